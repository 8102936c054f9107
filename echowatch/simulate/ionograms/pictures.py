"""Drawing a sweep as the pictures that archives hold. Pictures are RGB or grey arrays."""

import io
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from echowatch.ingest.ionograms.pictures import ips42
from echowatch.ingest.ionograms.pictures.plot_frame import Pixels
from echowatch.simulate.ionograms.sweep import Sweep

Colour = tuple[int, int, int]
WHITE, BLACK, YELLOW = (255, 255, 255), (0, 0, 0), (230, 230, 0)
LEGEND: dict[str, Colour] = {
    "NNE": (16, 222, 255),
    "E": (66, 173, 255),
    "W": (181, 0, 156),
    "Vo-": (255, 66, 156),
    "Vo+": (255, 0, 49),
    "SSW": (247, 181, 173),
    "X-": (0, 128, 0),
    "X+": (129, 184, 96),
    "SSE": (214, 216, 6),
    "NNW": (41, 0, 231),
}
ORDINARY_KEY, EXTRAORDINARY_KEY = 3, 6
COLOUR_MAPS = (cv2.COLORMAP_JET, cv2.COLORMAP_VIRIDIS, cv2.COLORMAP_INFERNO, cv2.COLORMAP_PLASMA, cv2.COLORMAP_HOT)
RESAMPLINGS = (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR)
TABLE = ("foF2", "foF1", "foE", "fxI", "foEs", "fmin", "MUF(D)", "M(D)", "h'F", "h'E", "hmF2", "yF2", "B0")


@dataclass(frozen=True)
class Layout:
    """The size, frame and colours of a Digisonde picture."""

    width: int = 700
    height: int = 600
    box: tuple[int, int, int, int] = (160, 50, 640, 520)
    """Left, top, right and bottom of the plot's frame."""
    theme: Literal["white", "black", "black-in-white"] = "white"
    dot_gap: float = 0.0
    """The share of each cell left blank around the weakest echoes' dots."""


def random_layout(rng: Generator) -> Layout:
    """Draw a layout like those of real archives."""
    sizes = ((700, 600), (800, 600), (900, 600), (550, 730), (640, 480))
    width, height = sizes[rng.integers(len(sizes))]
    left = int(rng.integers(150, 190) if width >= 700 else rng.integers(45, 70))
    box = (left, int(rng.integers(6, 60)), width - int(rng.integers(48, 75)), height - int(rng.integers(28, 85)))
    theme = rng.choice(["white", "white", "black", "black-in-white"])
    return Layout(width, height, box, theme, rng.choice([0, 0.3, 0.55]))


def draw_digisonde(rng: Generator, sweep: Sweep, layout: Layout, title: str = "") -> Pixels:
    """Draw a sweep as a Digisonde page, with axes, legend and table."""
    page = np.full((layout.height, layout.width, 3), 0 if layout.theme == "black" else 255, np.uint8)
    left, top, right, bottom = layout.box
    if layout.theme == "black-in-white":
        page[top:bottom, left:right] = 0
    ink = WHITE if layout.theme == "black" else BLACK
    _draw_axes(page, sweep, layout, ink)
    _draw_echoes(rng, page[top:bottom, left:right], sweep, layout.dot_gap)
    if rng.random() < 0.8:
        _draw_scaling(page[top:bottom, left:right], sweep, on_black=layout.theme != "white")
    cv2.rectangle(page, (left, top), (right, bottom), ink)
    _draw_margins(page, layout, title, ink)
    return page


def draw_ips42(rng: Generator, sweep: Sweep) -> Pixels:
    """Draw a sweep as a one-bit IPS-42 frame."""
    frame = sweep.lit[::-1].astype(np.uint8) * 255
    frame[:, :90] |= (rng.random((ips42.HEIGHT, 90)) < rng.uniform(0, 0.012)).astype(np.uint8) * 255
    frame[:17, ips42.TICK_COLUMNS] = 255
    frame[0, 256:512] = 255
    return frame


def draw_power(rng: Generator, sweep: Sweep) -> Pixels:
    """Draw a sweep's power in a colour map, as research sounders do, with no frame or axes."""
    lowest_db, highest_db = rng.uniform(-6, 2), rng.uniform(0.8, 1.5) * max(sweep.snr_db.max(), 30)
    levels = (255 * (sweep.snr_db[::-1] - lowest_db) / (highest_db - lowest_db)).clip(0, 255).astype(np.uint8)
    levels = cv2.resize(levels, rng.integers(300, 460, 2).tolist(), interpolation=int(rng.choice(RESAMPLINGS)))
    return cv2.cvtColor(cv2.applyColorMap(levels, int(rng.choice(COLOUR_MAPS))), cv2.COLOR_BGR2RGB)


def degrade(rng: Generator, page: Pixels) -> Pixels:
    """At random, rescale a picture, compress it as JPEG or turn it grey, as figures and web pages do."""
    if rng.random() < 0.35:
        page = cv2.resize(page, None, fx=rng.uniform(0.7, 1.2), fy=rng.uniform(0.7, 1.2), interpolation=cv2.INTER_AREA)
    if rng.random() < 0.1:
        packed = cv2.imencode(".jpg", page, (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(60, 95))))[1]
        page = np.asarray(cv2.imdecode(packed, cv2.IMREAD_COLOR))
    return cv2.cvtColor(page, cv2.COLOR_RGB2GRAY) if rng.random() < 0.06 else page


def to_png(picture: Pixels) -> bytes:
    """Encode a picture as PNG."""
    Image.fromarray(picture).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def _draw_echoes(rng: Generator, plot: Pixels, sweep: Sweep, dot_gap: float) -> None:
    """Each echo is a dot coloured by its mode or direction, and sized by its amplitude."""
    rows, columns = np.nonzero(sweep.lit)
    keys = np.where(sweep.extraordinary[rows, columns], EXTRAORDINARY_KEY, ORDINARY_KEY) + rng.integers(2)
    stray = rng.random(rows.size) < np.where(sweep.scattered[rows, columns], 0.7, 0.05)
    keys[stray] = rng.integers(len(LEGEND), size=np.count_nonzero(stray))
    colours = np.array(list(LEGEND.values()), np.uint8)[keys]
    cell = np.array(plot.shape[:2]) / sweep.lit.shape
    fill = 1 - dot_gap * np.clip((24 - sweep.snr_db[rows, columns]) / 15, 0.4, 1)
    dot_height, dot_width = (np.maximum(np.rint(np.ceil(side) * fill), 1) for side in cell)
    y, x = ((sweep.lit.shape[0] - 1 - rows) * cell[0]).astype(int), (columns * cell[1]).astype(int)
    for dy, dx in np.ndindex(*np.ceil(cell).astype(int)):
        on = (dy < dot_height) & (dx < dot_width) & (y + dy < plot.shape[0]) & (x + dx < plot.shape[1])
        plot[y[on] + dy, x[on] + dx] = colours[on]


def _position(values: Pixels, axis: Pixels, length: int) -> Pixels:
    """The pixel of each value, if each of the axis's even steps is in the middle of its cell."""
    return np.rint(((values - axis[0]) / (axis[1] - axis[0]) + 0.5) / axis.size * length).astype(np.int32)


def _draw_axes(page: Pixels, sweep: Sweep, layout: Layout, ink: Colour) -> None:
    left, top, right, bottom = layout.box
    frequencies, heights = sweep.sounder.frequencies, sweep.sounder.heights
    grid = (176, 176, 176) if layout.theme == "white" else (56, 56, 64)
    megahertz = np.arange(np.ceil(frequencies[0]), frequencies[-1], 1 if frequencies[-1] < 13 else 2)
    for value, x in zip(megahertz, left + _position(megahertz, frequencies, right - left), strict=True):
        cv2.line(page, (x, top), (x, bottom), grid)
        _write(page, f"{value:.0f}", x, bottom + 20, ink, align=0.5)
    kilometres = np.arange(100, heights[-1], 50 if heights[-1] < 850 else 100)
    for value, y in zip(kilometres, bottom - _position(kilometres, heights, bottom - top), strict=True):
        cv2.line(page, (left, y), (right, y), grid)
        cv2.line(page, (left - 5, y), (left, y), ink)
        _write(page, f"{value:.0f}", left - 9, y + 5, ink, align=1)


def _draw_scaling(plot: Pixels, sweep: Sweep, on_black: bool) -> None:
    """The scaler's density profile and fitted trace, and SAO Explorer's cursors."""
    ionosphere, sounder = sweep.ionosphere, sweep.sounder

    def points(frequencies: Pixels, heights: Pixels) -> list[Pixels]:
        x = _position(frequencies, sounder.frequencies, plot.shape[1])
        return [np.stack([x, plot.shape[0] - _position(heights, sounder.heights, plot.shape[0])], axis=1)]

    heights = np.linspace(95, ionosphere.hm_f2 + 0.9 * ionosphere.ym_f2, 80)
    cv2.polylines(plot, points(ionosphere.plasma_frequency(heights), heights), False, WHITE if on_black else BLACK)
    frequencies = np.linspace(sounder.lowest_mhz, 0.995 * ionosphere.fo_f2, 80)
    trace = points(frequencies, ionosphere.virtual_height(frequencies) - sounder.pulse_km / 2)
    cv2.polylines(plot, trace, False, YELLOW if on_black else BLACK)
    for x in trace[0][[0, -1], 0] if on_black else ():
        cv2.line(plot, (x, 0), (x, plot.shape[0]), YELLOW)


def _draw_margins(page: Pixels, layout: Layout, title: str, ink: Colour) -> None:
    left, top, right, _ = layout.box
    for row, (name, colour) in enumerate(LEGEND.items()):
        cv2.rectangle(page, (right + 6, top + 18 * row), (right + 44, top + 18 * row + 16), colour, cv2.FILLED)
        _write(page, name, right + 8, top + 18 * row + 13, WHITE)
    for row, name in enumerate(TABLE if left > 140 else ()):
        _write(page, f"{name}   N/A", 6, top + 10 + 20 * row, ink)
    _write(page, title, left + 40, top - 12, ink)


def _write(page: Pixels, text: str, x: int, baseline: int, colour: Colour, align: float = 0) -> None:
    font = (cv2.FONT_HERSHEY_SIMPLEX, 0.45)
    width = cv2.getTextSize(text, *font, 1)[0][0]
    cv2.putText(page, text, (int(x - align * width), int(baseline)), *font, colour, 1, cv2.LINE_AA)
