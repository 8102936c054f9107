"""Ionograms with a known trace, drawn with matplotlib as scientists draw them."""

import io
from functools import cache

import cv2
import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

MHZ, KM = np.linspace(1.5, 14, 251), np.linspace(80, 800, 241)
FO_F2, X_SHIFT = 7.0, 0.7


def trace_km(mhz, critical=FO_F2):
    ratio = np.where((mhz > critical - 4.8) & (mhz < critical), mhz / critical, np.nan)
    return 220 + 50 * ratio * np.log((1 + ratio) / (1 - ratio))


@cache
def trace(critical=FO_F2):
    """The cells of a trace and its second hop, by height and frequency."""
    mhz = np.linspace(1.5, 14, 50_000)
    mhz = mhz[trace_km(mhz, critical) < 480]
    heights = np.concatenate([hop * trace_km(mhz, critical) + by for hop in (1, 2) for by in (0, 3, 6)])
    edges = [np.append(values, 2 * values[-1] - values[-2]) - (values[1] - values[0]) / 2 for values in (KM, MHZ)]
    return np.histogram2d(heights, np.tile(mhz, 6), edges)[0] > 0


@cache
def power_db():
    """Both modes 30 dB above the noise, which is higher at a few frequencies."""
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 2.5, (KM.size, MHZ.size)) + 12 * (rng.random(MHZ.size) < 0.04)
    return np.where(trace() | trace(FO_F2 + X_SHIFT), 30, noise)


def draw_power(axes, colours="viridis", bar="right", per_mhz=1, noise_db=0):
    mesh = axes.pcolormesh(
        MHZ * per_mhz, KM, power_db() + noise_db, cmap=colours, vmin=noise_db - 5, vmax=noise_db + 40
    )
    if bar:
        axes.figure.colorbar(mesh, location=bar, label="Power (dB)", pad=0.18 if bar == "bottom" else 0.03)
    label(axes, per_mhz)


def draw_dots(axes, colours=("red", "green"), legend=None, per_mhz=1):
    for colour, name, critical in zip(colours, ("O-mode", "X-mode"), (FO_F2, FO_F2 + X_SHIFT), strict=True):
        rows, columns = np.nonzero(trace(critical))
        axes.scatter(MHZ[columns] * per_mhz, KM[rows], 4, colour, marker="s", linewidths=0, label=name)
    if legend is not None:
        axes.legend(loc="upper right", markerscale=4, **legend)
    label(axes, per_mhz)


def label(axes, per_mhz=1):
    axes.set(xlabel=f"Frequency ({'MHz' if per_mhz == 1 else 'kHz'})", ylabel="Virtual height (km)")
    axes.set(xlim=(MHZ[0] * per_mhz, MHZ[-1] * per_mhz), ylim=KM[[0, -1]])


def logarithmic(axes, ticks=(2, 3, 5, 7, 10)):
    axes.set_xscale("log")
    if ticks:
        axes.set_xticks(ticks)
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())


def figure(*steps, style="default", size=(7, 5), dpi=100, panels=(1, 1), **grid):
    """Return a PNG. Each step is given the axes, or the array of them if there are several panels."""
    with matplotlib.style.context(style):
        page = Figure(size, dpi, layout="tight")
        axes = page.subplots(*panels, **grid)
        for step in steps:
            step(axes)
        page.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def on_true_cells(echoes, array):
    """Look up an array of the echoes at each of the drawn heights and frequencies, by the axes that were read."""
    rows, columns = (
        np.array([axis.fraction(value) * size for value in values]).astype(int).clip(0, size - 1)
        for axis, values, size in zip((echoes.height_km, echoes.frequency_mhz), (KM, MHZ), array.shape, strict=True)
    )
    return array[np.ix_(rows, columns)]


def found_and_stray(echoes):
    """Return the share of the traces that was found, and the number of echoes away from them, for their size."""
    lit, true = on_true_cells(echoes, echoes.grid > 0), trace() | trace(FO_F2 + X_SHIFT)
    near_lit, near_true = (cv2.dilate(each.astype(np.uint8), np.ones((n, n))) > 0 for each, n in ((lit, 3), (true, 5)))
    return (near_lit & true).sum() / true.sum(), (lit & ~near_true).sum() / true.sum()
