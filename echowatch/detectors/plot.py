"""The frame, axes and title that every stream's quick-look shares."""

import json
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from echowatch.core.atomic import atomic_write
from echowatch.core.times import DAY_S, iso
from echowatch.engines.bundle import Array

QUICKLOOK_SUFFIX = ".quicklook.png"
LEFT, TOP, RIGHT, BOTTOM = 70, 52, 40, 52
FRAME_KEY = "frame"

_font = cache(ImageFont.load_default)

Span = tuple[float, float]
Ticks = Iterable[tuple[float, str]]
"""Each a position from 0 to 1 along the axis, and its label."""


class Plot:
    def __init__(self, rgb: Array, title: str, subtitle: str, right: int = RIGHT) -> None:
        """`rgb` is the plot area at its final size, lowest row first."""
        self.height, self.width = rgb.shape[:2]
        self.image = Image.new("RGB", (LEFT + self.width + right, TOP + self.height + BOTTOM), "white")
        self.image.paste(Image.fromarray(np.ascontiguousarray(rgb[::-1])), (LEFT, TOP))
        self.frame: dict[str, float] = {}
        self.draw = ImageDraw.Draw(self.image)
        self.draw.rectangle((LEFT - 1, TOP - 1, LEFT + self.width, TOP + self.height), outline="black")
        self.write((LEFT, 8), title, "la", size=16)
        self.write((LEFT, 30), subtitle, "la")

    @classmethod
    def over_time(cls, rgb: Array, site: str, times: Span, heights_m: Span, subtitle: str, right: int = RIGHT) -> Self:
        first, last = times
        plot = cls(rgb, f"{site}  {iso(first)} to {iso(last)}", subtitle, right)
        plot.x_axis("Time (UTC)", _time_ticks(first, max(last, first + 1)))
        pixels = {"left": LEFT, "top": TOP, "width": plot.width, "height": plot.height}
        plot.frame = pixels | dict(
            zip(("start", "end", "bottom_m", "top_m"), map(float, (*times, *heights_m)), strict=True)
        )
        return plot

    def x_axis(self, label: str, ticks: Ticks) -> None:
        bottom = TOP + self.height
        for position, text in ticks:
            x = LEFT + position * self.width
            self.draw.line((x, bottom, x, bottom + 5), "black")
            self.write((x, bottom + 7), text, "ma")
        self.write((LEFT + self.width / 2, bottom + 28), label, "ma")

    def y_axis(self, label: str, ticks: Ticks) -> None:
        for position, text in ticks:
            y = TOP + (1 - position) * self.height
            self.draw.line((LEFT - 6, y, LEFT - 1, y), "black")
            self.write((LEFT - 9, y), text, "rm")
        self._write_upright(6, label)

    def colour_bar(self, colours: Array, label: str, ticks: Ticks) -> None:
        """`colours` is one column, as high as the plot."""
        left = LEFT + self.width + 14
        self.image.paste(Image.fromarray(colours[::-1].repeat(16, axis=1)), (left, TOP))
        for position, text in ticks:
            self.write((left + 21, TOP + (1 - position) * self.height), text, "lm")
        self._write_upright(left + 48, label)

    def _write_upright(self, x: int, label: str) -> None:
        strip = Image.new("RGB", (self.height, 20), "white")
        ImageDraw.Draw(strip).text((self.height / 2, 2), label, "black", _font(13), "ma")
        self.image.paste(strip.transpose(Image.Transpose.ROTATE_90), (x, TOP))

    def write(self, xy: tuple[float, float], text: str, anchor: str, size: int = 13) -> None:
        self.draw.text(xy, text, "black", _font(size), anchor)

    def label(self, xy: tuple[float, float], text: str) -> None:
        """Legible on any background."""
        self.draw.text(xy, text, "black", _font(14), "ld", stroke_width=2, stroke_fill="white")

    def save(self, stem: Path) -> None:
        with atomic_write(stem.with_name(stem.name + QUICKLOOK_SUFFIX)) as file:
            self.write_png(file)

    def write_png(self, file: BinaryIO) -> None:
        """The file says where its axes lie, so that what is drawn on it can be turned into times and heights."""
        notes = PngInfo()
        notes.add_text(FRAME_KEY, json.dumps(self.frame))
        self.image.save(file, "PNG", pnginfo=notes, compress_level=3)


def record_at_each_pixel(start: Array, end: Array, width: int) -> tuple[Array, Array]:
    """Along a time axis: which record each pixel shows, and whether it has one."""
    times = start[0] + (np.arange(width) + 0.5) / width * (end.max() - start[0])
    record = np.searchsorted(start, times, "right") - 1
    return record, times <= end[record] + 1


def _time_ticks(first: float, last: float, most: int = 12) -> Ticks:
    steps = (60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200)
    step = next((s for s in steps if last - first <= most * s), DAY_S * np.ceil((last - first) / DAY_S / most))
    times = np.arange(np.ceil(first / step), np.floor(last / step) + 1) * step
    return [((t - first) / (last - first), iso(t)[11:16] if t % DAY_S else iso(t)[:10]) for t in times]


def round_values(low: float, high: float, most: int = 12) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten, between `low` and `high`."""
    decade = 10 ** np.floor(np.log10((high - low) / most))
    step = next(decade * factor for factor in (1, 2, 5, 10) if (high - low) / (decade * factor) <= most)
    return (np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step).tolist()
