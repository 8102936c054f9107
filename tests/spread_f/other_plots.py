"""Kinds of plot that the simulator does not draw, so that no model has trained on them."""

import io

import numpy as np
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram, linkage
from scipy.spatial import Voronoi, voronoi_plot_2d


def _surface(rng):
    x, y = np.meshgrid(*[np.linspace(-3, 3, 25)] * 2)
    return x, y, np.sin(x * rng.uniform(0.5, 2)) * np.cos(y * rng.uniform(0.5, 2)) + rng.normal(0, 0.2) * x


def _flow(rng):
    x, y, z = _surface(rng)
    return x, y, *np.gradient(z)


def _in_three_dimensions(axes):
    axes.set_axis_off()
    return axes.figure.add_subplot(projection="3d")


def _gantt(axes, rng):
    for row, start in enumerate(rng.uniform(0, 3, 9).cumsum()):
        axes.broken_barh([(start, rng.uniform(1, 6))], (row, 0.6), color=f"C{row}")


def _logistic_map(axes, rng):
    rate, x = np.linspace(rng.uniform(2.4, 3.3), 4, 500), np.full(500, 0.4)
    for step in range(140):
        x = rate * x * (1 - x)
        if step > 100:
            axes.plot(rate, x, ",", color="C0")


def _eye_diagram(axes, rng):
    signal = np.convolve(rng.choice([-1, 1], 200).repeat(20), np.hanning(rng.integers(15, 30)), "same")
    axes.plot((signal + rng.normal(0, 0.3, signal.size)).reshape(-1, 40).T, color="C0", linewidth=0.5)


def _star_colours(axes, rng):
    colour = rng.beta(2, 2, 1500)
    axes.plot(colour, -(colour**3) - colour + rng.normal(0, 0.05, 1500), ".", markersize=2)
    axes.plot(rng.normal(0.7, 0.08, 300), rng.normal(0, 0.1, 300), ".", markersize=2)


def _hysteresis(axes, rng):
    field = np.linspace(-4, 4, 100)
    for side in rng.uniform(0.4, 1.5) * np.array([-1, 1]):
        axes.plot(field, np.tanh(field + side), color="C3")


def _ridges(axes, rng):
    x = np.linspace(-4, 4, 200)
    for row in range(rng.integers(5, 12)):
        axes.fill_between(x, row, row + 1.5 * np.exp(-((x - rng.normal()) ** 2)), alpha=0.8)


KINDS = {
    "pie": lambda axes, rng: axes.pie(rng.random(rng.integers(3, 8))),
    "violin": lambda axes, rng: axes.violinplot(rng.gamma(rng.uniform(1, 6, 5), size=(200, 5))),
    "arrows": lambda axes, rng: axes.quiver(*_flow(rng), color="C0"),
    "streamlines": lambda axes, rng: axes.streamplot(*_flow(rng), density=0.6),
    "hexagons": lambda axes, rng: axes.hexbin(*rng.normal(size=(2, 3000)), gridsize=rng.integers(15, 40), mincnt=1),
    "stems": lambda axes, rng: axes.stem(rng.normal(size=rng.integers(15, 60))),
    "stacked areas": lambda axes, rng: axes.stackplot(range(20), rng.random((4, 20)).cumsum(axis=1)),
    "event raster": lambda axes, rng: axes.eventplot(rng.gamma(rng.uniform(2, 8), size=(12, 40))),
    "triangles": lambda axes, rng: axes.triplot(*rng.random((2, rng.integers(15, 80)))),
    "dendrogram": lambda axes, rng: dendrogram(linkage(rng.normal(size=(30, 3)), "ward"), ax=axes),
    "voronoi": lambda axes, rng: voronoi_plot_2d(Voronoi(rng.random((30, 2))), axes, line_colors="C2"),
    "wire frame": lambda axes, rng: _in_three_dimensions(axes).plot_wireframe(*_surface(rng)),
    "wind barbs": lambda axes, rng: axes.barbs(*(40 * each[::3, ::3] for each in _flow(rng)), color="C0"),
    "waveform": lambda axes, rng: axes.plot(rng.normal(size=3000) * np.exp(-(np.arange(3000) % 1100) / 200)),
    "parallel coordinates": lambda axes, rng: axes.plot(rng.random((5, rng.integers(8, 40)))),
    "quantiles": lambda axes, rng: axes.plot(np.sort(rng.normal(size=200)), np.sort(rng.standard_t(4, 200)), "."),
    "random walk": lambda axes, rng: axes.plot(*rng.normal(size=(2, 1500)).cumsum(axis=1)),
    "gantt": _gantt,
    "bifurcations": _logistic_map,
    "eye diagram": _eye_diagram,
    "star colours": _star_colours,
    "hysteresis": _hysteresis,
    "ridges": _ridges,
}


def other_plot(kind, seed):
    """A PNG without numbers on its axes, which would let the reader refuse it before the network sees it."""
    rng = np.random.default_rng(seed)
    figure = Figure((rng.uniform(5, 8), rng.uniform(4, 6)), dpi=90)
    KINDS[kind](axes := figure.add_subplot(), rng)
    axes.set(xticks=[], yticks=[])
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
