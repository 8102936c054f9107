"""Plots and pictures that are not vertical ionograms, which a model must decline to classify."""

import cv2
import numpy as np
from numpy.random import Generator

from echowatch.ingest.ionograms.sounding import EchoGrid
from echowatch.ingest.reading import Floats
from echowatch.simulate.ionograms.canvas import smooth_noise
from echowatch.simulate.ionograms.ionosphere import random_ionosphere

SIZE = 480
INK = (255,)
ACROSS = np.linspace(0, 1, SIZE)


def random_lookalike(rng: Generator) -> EchoGrid:
    """Draw a mask of 0 and 255, such as the picture reader would cut from a chart, text or a photograph."""
    panels = [_panel(rng) for _ in range(rng.choice([1, 1, 1, 1, 1, 1, 2, 3]))]
    mask = np.concatenate(panels, axis=int(rng.random() < 0.3))
    if rng.random() < 0.3:
        top, bottom, left, right = rng.integers(0, SIZE // 3, 4).tolist()
        mask = cv2.copyMakeBorder(mask, top, bottom, left, right, cv2.BORDER_CONSTANT)
    mask = cv2.resize(mask, (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)
    if rng.random() < 0.2:
        mask *= rng.random(mask.shape, np.float32) < rng.uniform(0.3, 0.9)
    if rng.random() < 0.2:
        mask.put(rng.integers(mask.size, size=rng.integers(3000)), 255)
    return mask


def add_annotations(rng: Generator, mask: EchoGrid) -> None:
    """Draw what people add to any plot, and a reader may leave: a legend, words, a box, rules or a colour bar."""
    height, width = mask.shape
    x, y = int(width * rng.uniform(0.02, 0.85)), int(height * rng.uniform(0.75, 0.97))
    choice = rng.integers(5)
    if choice == 0:
        step = max(int(height * rng.uniform(0.03, 0.06)), 2)
        x = int(width * rng.uniform(0.7, 0.9))
        for row in range(y, max(y - step * int(rng.integers(2, 11)), 0), -step):
            mask[row - int(step * 0.6) : row, x : x + width // 25] = 255
    elif choice == 1:
        _write(rng, mask, x, height - y, height / 1100, rng.integers(6, 30))
    elif choice == 2:
        x, y = int(width * rng.uniform(0, 0.5)), int(height * rng.uniform(0.05, 0.5))
        cv2.rectangle(mask, (x, y), (x + int(width * rng.uniform(0.1, 0.5)), y + height // rng.integers(4, 16)), INK)
    elif choice == 3:
        dots = rng.integers(1, 7)
        mask[:: height // rng.integers(4, 12), ::dots] = mask[::dots, :: width // rng.integers(4, 12)] = 255
    else:
        mask[int(height * rng.uniform(0, 0.5)) :, -max(width // rng.integers(15, 60), 1) :] = 255


def _panel(rng: Generator) -> EchoGrid:
    mask = np.zeros((SIZE, SIZE), np.uint8)
    painters = (
        *(
            _waves,
            _time_series,
            _time_series,
            _functions,
            _functions,
            _profiles,
            _scatter,
            _bars,
            _error_bars,
            _spectrum,
        ),
        *(_shapes, _text, _clouds, _contours, _cells, _stripes, _day_plot, _layers, _loops, _lines, _oblique, _oblique),
    )
    for _ in range(rng.choice([1, 1, 1, 2])):
        painters[rng.integers(len(painters))](rng, mask)
    if rng.random() < 0.3:
        add_annotations(rng, mask)
    return mask


def _curve(rng: Generator, mask: EchoGrid, x: Floats, y: Floats) -> None:
    """Draw a curve through shares of the plot, as a solid line, a dashed one or markers."""
    points = (np.stack([x, y], axis=1).clip(-1, 2) * SIZE).astype(np.int32)
    style, thickness = rng.random(), int(rng.choice([1, 1, 2, 2, 3, 5]))
    if style < 0.7:
        cv2.polylines(mask, [points], False, INK, thickness)
    elif style < 0.85:
        cv2.polylines(
            mask, np.array_split(points, min(len(points), int(rng.integers(30, 90))))[::2], False, INK, thickness
        )
    if style > 0.85 or style < 0.1:
        for point in points[:: max(len(points) // rng.integers(8, 60), 1)].tolist():
            cv2.circle(mask, point, thickness + 2, INK, cv2.FILLED)


def _filling(rng: Generator, values: Floats) -> Floats:
    """Scale values as a plotting program does, so that they nearly fill their axis."""
    margin = rng.choice([0.0, 0.045, 0.045, rng.uniform(0, 0.25)])
    return margin + (1 - 2 * margin) * (values - values.min()) / max(np.ptp(values), 1e-9)


def _family(rng: Generator, mask: EchoGrid, curves: list[Floats], upright: bool = False) -> None:
    along = _filling(rng, ACROSS)
    for values in _filling(rng, np.array(curves)):
        _curve(rng, mask, *((values, along) if upright else (along, values)))


def _waves(rng: Generator, mask: EchoGrid) -> None:
    decay = np.exp(-rng.choice([0, 3]) * ACROSS)
    waves = [rng.normal() + decay * np.sin(ACROSS * rng.uniform(3, 60) + rng.uniform(0, 6)) for _ in range(4)]
    _family(rng, mask, waves[: rng.integers(1, 5)])


def _time_series(rng: Generator, mask: EchoGrid) -> None:
    shared, jitter = (
        smooth_noise(rng, SIZE, 1, rng.integers(20, 200)) ** rng.choice([1, 1, 2, 3]),
        rng.exponential(0.12),
    )
    own = [smooth_noise(rng, SIZE, 0.3, 60) + smooth_noise(rng, SIZE, jitter, rng.integers(1, 6)) for _ in range(5)]
    _family(rng, mask, [shared + rng.normal(0, 0.6) + each for each in own[: rng.integers(1, 6)]])


def _functions(rng: Generator, mask: EchoGrid) -> None:
    """Growth, decay, saturation and bell curves. They run from one side to the other, as a trace does not."""
    shapes = (
        lambda k: np.exp(6 * k * ACROSS),
        lambda k: np.exp(-9 * k * ACROSS),
        lambda k: (ACROSS + 0.001) ** (2 * k),
        lambda k: np.tanh(12 * k * (ACROSS - k)),
        lambda k: np.exp(-(((ACROSS - k) / (0.3 * k)) ** 2)),
        lambda k: k * ACROSS,
        lambda k: np.floor(ACROSS * 12 * k),
    )
    shape, jitter = shapes[rng.integers(len(shapes))], rng.choice([0, 0, 0.03])
    curves = [shape(rng.uniform(0.2, 1)) * (1 + smooth_noise(rng, SIZE, jitter, 4)) for _ in range(rng.integers(1, 6))]
    _family(rng, mask, [curve[:: rng.choice([1, 1, 1, -1])] for curve in curves])


def _profiles(rng: Generator, mask: EchoGrid) -> None:
    """Density or temperature against height."""
    curves = []
    for _ in range(rng.integers(1, 5)):
        z = (ACROSS - rng.uniform(0.25, 0.5)) / rng.uniform(0.05, 0.15)
        chapman = np.exp(0.5 * (1 - z - np.exp(-z))) + 0.1 * np.exp(-(((ACROSS - 0.12) / 0.03) ** 2))
        curves.append((chapman * rng.uniform(0.3, 1)) ** rng.choice([0.2, 1]) + smooth_noise(rng, SIZE, 0.02, 30))
    _family(rng, mask, curves, upright=True)


def _scatter(rng: Generator, mask: EchoGrid) -> None:
    count, radius = int(np.exp(rng.uniform(3.2, 7))), int(rng.integers(1, 7))
    x, y = (
        rng.normal(size=(count, 2)) @ rng.normal(size=(2, 2)) + rng.normal(0, 3, (3, 2))[rng.integers(3, size=count)]
    ).T
    if rng.random() < 0.5:
        x = rng.random(count)
        y = smooth_noise(rng, SIZE, 1, 200)[(x * SIZE).astype(int)] + rng.normal(0, rng.uniform(0.05, 0.6), count)
    for point in (SIZE * np.stack([_filling(rng, x), _filling(rng, y)], axis=1)).astype(int).tolist():
        cv2.circle(mask, point, radius, INK, cv2.FILLED)


def _bars(rng: Generator, mask: EchoGrid) -> None:
    width = int(rng.integers(3, 70))
    tops = np.abs(smooth_noise(rng, SIZE // width + 1, 1, rng.choice([1, 4, 20])))
    tops = (tops / tops.max()).repeat(width)[:SIZE] * (np.arange(SIZE) % width < width * rng.uniform(0.3, 1.3))
    bars = ACROSS[:, None] < 0.95 * tops
    mask[bars if rng.random() < 0.75 else bars.T] = 255


def _error_bars(rng: Generator, mask: EchoGrid) -> None:
    count, half_width = rng.integers(4, 40), int(rng.integers(1, 9))
    centres = (SIZE * _filling(rng, smooth_noise(rng, count, 1, 5))).astype(int).tolist()
    for x, y in zip(np.linspace(20, SIZE - 20, count).astype(int).tolist(), centres, strict=True):
        reach = int(rng.integers(8, 60))
        cv2.line(mask, (x, y - reach), (x, y + reach), INK, 2)
        cv2.rectangle(mask, (x - half_width, y - reach // 3), (x + half_width, y + reach // 3), INK, 2)


def _spectrum(rng: Generator, mask: EchoGrid) -> None:
    peaks = sum(rng.random() / (1 + ((ACROSS - rng.random()) / rng.uniform(0.002, 0.04)) ** 2) for _ in range(4))
    floor = rng.normal(0, 0.5) * ACROSS + rng.normal(0, rng.uniform(0, 0.05), SIZE)
    _family(rng, mask, [rng.choice([1, 1, -1]) * peaks + floor])


def _shapes(rng: Generator, mask: EchoGrid) -> None:
    for _ in range(rng.integers(1, 9)):
        (x, y), (width, height) = rng.integers(0, SIZE, 2).tolist(), rng.integers(12, 160, 2).tolist()
        thickness = int(rng.choice([cv2.FILLED, cv2.FILLED, 2]))
        if rng.random() < 0.5:
            cv2.rectangle(mask, (x, y), (x + width, y + height), INK, thickness)
        else:
            cv2.ellipse(mask, (x, y), (width, height), rng.uniform(0, 180), 0, 360, INK, thickness)


def _write(rng: Generator, mask: EchoGrid, x: int, y: int, scale: float, letters: int | np.integer) -> None:
    text = np.zeros_like(mask)
    words = "".join(rng.choice(list("etaoinshrdlu0123   "), letters))
    cv2.putText(text, words, (x, y), cv2.FONT_HERSHEY_SIMPLEX, scale, INK)
    mask[text[::-1] > 60] = 255


def _text(rng: Generator, mask: EchoGrid) -> None:
    scale, left = rng.uniform(0.35, 1.2), int(rng.integers(0, 150))
    for y in range(rng.integers(20, 200), rng.integers(260, SIZE), int(45 * scale)):
        _write(rng, mask, left, y, scale, rng.integers(8, 60))


def _field(rng: Generator, sizes: tuple[int, ...] = (4, 12, 40, 160)) -> Floats:
    """A random surface, with detail of these numbers of cells. It may be drawn out along one axis."""
    stretch, slope = rng.choice([1, 1, 3]), rng.uniform(0.6, 1.5)
    octaves = (rng.standard_normal((n * stretch, n), np.float32) / n**slope for n in sizes)
    field = np.sum([cv2.resize(each, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC) for each in octaves], axis=0)
    return (field - field.mean()) / field.std()


def _clouds(rng: Generator, mask: EchoGrid) -> None:
    mask[_field(rng) > rng.uniform(-0.5, 1.6)] = 255


def _contours(rng: Generator, mask: EchoGrid) -> None:
    levels = np.floor(_field(rng, (3, 6, 30)) * rng.uniform(0.3, 3))
    mask[cv2.morphologyEx(levels, cv2.MORPH_GRADIENT, np.ones((rng.integers(2, 4),) * 2)) > 0] = 255


def _cells(rng: Generator, mask: EchoGrid) -> None:
    cells = (rng.random(rng.integers(5, 70, 2)) < rng.uniform(0.1, 0.8)).astype(np.uint8) * 255
    mask |= cv2.resize(cells, mask.shape, interpolation=cv2.INTER_NEAREST)


def _stripes(rng: Generator, mask: EchoGrid) -> None:
    """Spectrograms and stacks of days, in which rows of speckle repeat."""
    rows = np.sin(ACROSS * rng.uniform(20, 150))[:, None] * rng.uniform(0, 2) + smooth_noise(rng, SIZE, 1, 4)[:, None]
    field = rows + smooth_noise(rng, SIZE, 1, 150) + rng.standard_normal(mask.shape, np.float32)
    mask[field > rng.uniform(0.5, 3.5)] = 255


def _speckled(rng: Generator, mask: EchoGrid, low: Floats, high: Floats) -> None:
    kept = rng.random(mask.shape, np.float32) < rng.uniform(0.15, 1.2) + smooth_noise(rng, SIZE, 0.25, 3)
    mask[(ACROSS[:, None] > low) & (ACROSS[:, None] < high) & kept] = 255


def _day_plot(rng: Generator, mask: EchoGrid) -> None:
    """A day of soundings as frequency against time, which makes a dome around noon."""
    dome = np.exp(-(np.abs((ACROSS - rng.uniform(0.25, 0.75)) / rng.uniform(0.15, 0.35)) ** rng.uniform(1.5, 4)))
    floor = rng.uniform(0.03, 0.15)
    high = floor + rng.uniform(0.03, 0.15) + rng.uniform(0.3, 0.7) * dome + smooth_noise(rng, SIZE, 0.03, 15)
    _speckled(rng, mask, floor + rng.uniform(0, 0.2) * dome, high)


def _layers(rng: Generator, mask: EchoGrid) -> None:
    """Echo power against height and time, in which layers wander up and down across the whole plot."""
    for _ in range(rng.integers(1, 4)):
        low = rng.uniform(0.1, 0.8) + smooth_noise(rng, SIZE, 0.13, rng.integers(30, 120))
        _speckled(rng, mask, low, low + rng.uniform(0.02, 0.2) * np.exp(smooth_noise(rng, SIZE, 0.6, 30)))


def _loops(rng: Generator, mask: EchoGrid) -> None:
    """Orbits, spirals and polar plots."""
    angle = ACROSS * rng.choice([1, 1, 3]) * 2 * np.pi
    for _ in range(rng.integers(1, 4)):
        radius = rng.uniform(0.1, 0.45) * (1 - rng.choice([0, 0.8]) * ACROSS) + smooth_noise(rng, SIZE, 0.04, 50)
        _curve(rng, mask, 0.5 + radius * np.cos(angle), 0.5 + radius * np.sin(angle * rng.choice([1, 1, 2])))


def _lines(rng: Generator, mask: EchoGrid) -> None:
    """Straight strokes, as in a diagram."""
    starts = rng.integers(SIZE, size=(int(np.exp(rng.uniform(1, 5))), 2))
    ends = starts + rng.normal(0, 500 / len(starts) ** 0.6, starts.shape) * rng.choice([0, 1, 1], starts.shape)
    cv2.polylines(mask, list(np.stack([starts, ends], axis=1).astype(np.int32)), False, INK, int(rng.integers(1, 4)))


def _oblique(rng: Generator, mask: EchoGrid) -> None:
    """A sounding between two distant places. Its low and high rays meet in a nose, so each trace folds back."""
    ionosphere, half_path = random_ionosphere(rng, False, 8.0), rng.uniform(350, 1500)
    vertical = ionosphere.fo_f2 * np.linspace(rng.uniform(0.25, 0.6), rng.uniform(0.96, 0.998), 1500)
    heights = ionosphere.virtual_height(vertical)
    paths = np.array([np.hypot(hops * heights, half_path) for hops in range(1, rng.integers(2, 5))])
    frequencies = vertical * paths / (np.arange(1, len(paths) + 1)[:, None] * heights)
    x = frequencies / frequencies.max() * rng.uniform(0.35, 0.95)
    y = rng.uniform(0.15, 0.55) + (paths - paths.min()) / np.ptp(paths) * rng.uniform(0.1, 0.45)
    blur = rng.choice([0.002, 0.004, 0.02])
    for _ in range(rng.integers(1, 4)):
        cells = np.array([y + rng.exponential(blur, y.shape), x + rng.normal(0, 0.003, x.shape)]) * SIZE
        mask[tuple(cells.astype(int).clip(0, SIZE - 1))] = 255
    mask[:, rng.integers(SIZE, size=rng.integers(25))] |= (rng.random((SIZE, 1)) < 0.1).astype(np.uint8) * 255
