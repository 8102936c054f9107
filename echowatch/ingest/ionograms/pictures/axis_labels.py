"""What is printed along one side of a plot: its ticks, their labels and the title."""

import re
from functools import lru_cache
from operator import itemgetter
from typing import Literal, NamedTuple

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.pictures.printed_text import ink_runs, read_line

Side = Literal["left", "right", "bottom", "top"]

MAX_LABELS = 60
MIN_GLYPH_HEIGHT = 5
MIN_CONFIDENCE = 0.4
_NUMBER = re.compile(r"(-?\d+(?:[.,]\d+)?)|(?:(\d)x)?10\^(-?\d)")
_LOOKALIKES = str.maketrans("oli", "011", " ")


class Label(NamedTuple):
    """A tick's label, and its position along the axis in pixels."""

    position: float
    text: str

    @property
    def number(self) -> float | None:
        if not (match := _NUMBER.fullmatch(re.sub(r",(?=\d{3}$)", "", self.text.translate(_LOOKALIKES)))):
            return None
        return float(match[1].replace(",", ".")) if match[1] else int(match[2] or 1) * 10.0 ** int(match[3])


class Margin(NamedTuple):
    """The labels and ticks along one side of a plot."""

    labels: tuple[Label, ...] = ()
    ticks: tuple[float, ...] = ()
    depth: int = 0
    """How far from the plot the labels end."""


def read_margin(grey: Pixels, frame: Frame, side: Side, depth: int) -> Margin:
    """Read the labels that lie within `depth` pixels of a side, and move each to its tick."""
    strip, start = _strip(grey, frame, side, depth, overhang=depth // 2 if side == "bottom" else depth // 5)
    if min(strip.shape) <= MIN_GLYPH_HEIGHT:
        return Margin()
    ends = (frame.left, frame.right) if side == "bottom" else (frame.top, frame.bottom)
    margin = _margin(strip.tobytes(), strip.shape, side, start, ends)
    if len(margin.ticks) < max(0.6 * len(margin.labels), 3) and margin.labels:
        ticks = _inner_ticks(grey, frame, side)
        return margin._replace(labels=_at_ticks(margin.labels, ticks, 2 + depth / 40), ticks=ticks)
    return margin


def read_title(grey: Pixels, frame: Frame, side: Side, labels_depth: int = 0) -> str:
    """Return the first two lines of text past the labels that are centred on a side, as a title is."""
    length = frame.height if side in ("left", "right") else frame.width
    strip, start = _strip(grey, frame, side, labels_depth + max(length // 6, 45), overhang=length // 8)
    if min((strip := strip[labels_depth:]).shape) <= MIN_GLYPH_HEIGHT:
        return ""
    ink = _ink(strip)
    lit = (ink > max(0.4 * ink.max(), 40)).view(np.uint8)
    heights = cv2.connectedComponentsWithStats(lit)[2][1:, cv2.CC_STAT_HEIGHT]
    if not (heights := heights[heights >= MIN_GLYPH_HEIGHT - 1]).size:
        return ""
    joined = cv2.dilate(lit, np.ones((1, int(1.5 * np.median(heights)) | 1), np.uint8))
    middle = (frame.top if side in ("left", "right") else frame.left) + length / 2 - start
    lines = [
        ink[top : top + height, left : left + width]
        for left, top, width, height, _ in sorted(
            cv2.connectedComponentsWithStats(joined)[2][1:].tolist(), key=itemgetter(1)
        )
        if height > MIN_GLYPH_HEIGHT and abs(left + width / 2 - middle) < max(0.05 * length, 0.3 * width)
    ]
    # Text beside a plot is turned to read upwards, but on the right it may also read downwards.
    flips = {"bottom": [(1, 1)], "top": [(-1, 1)], "left": [(-1, -1)], "right": [(1, -1), (-1, 1)]}[side]
    return " ".join(read_line(line[::down, ::across]).text for line in lines[:2] for down, across in flips)


def _strip(grey: Pixels, frame: Frame, side: Side, depth: int, overhang: int) -> tuple[Pixels, int]:
    """Return the page beside a side, with the plot above its first row, and where it starts along the axis."""
    page, (left, top, right, bottom) = grey, frame
    if side in ("left", "right"):
        page, (top, left, bottom, right) = grey.T, frame
    along = slice(max(left - overhang, 0), right + overhang)
    if side in ("bottom", "right"):
        return page[bottom : bottom + depth, along], along.start
    return page[max(top - depth, 0) : top, along][::-1], along.start


def _ink(strip: Pixels) -> Pixels:
    paper = np.bincount(strip[::2, ::3].ravel()).argmax()
    return cv2.absdiff(np.ascontiguousarray(strip), np.full(strip.shape, paper, np.uint8))


@lru_cache(64)
def _margin(pixels: bytes, shape: tuple[int, int], side: Side, start: int, ends: tuple[int, int]) -> Margin:
    """Read a strip along an axis with these ends. Cached, because a station draws the same labels every time."""
    ink = _ink(np.frombuffer(pixels, np.uint8).reshape(shape))
    lit = (ink > max(0.35 * ink.max(), 40)).view(np.uint8)
    is_outline = lit[: 3 + len(lit) // 30, ends[0] - start : ends[1] - start].mean(axis=1) > 0.6
    outline = int(np.flatnonzero(is_outline).max(initial=-1)) + 1
    lit[:outline] = 0
    along = slice(max(ends[0] - start - outline - 2, 0), ends[1] - start + outline + 2)
    ticks = _tick_positions(ink[outline : outline + 2, along].min(axis=0), start + along.start)
    is_tick = _is_tick(lit, outline)
    ink[is_tick] = lit[is_tick] = 0
    words = _words_across(lit) if side == "bottom" else _words_down(lit)
    if not 0 < len(words) <= MAX_LABELS:
        return Margin(ticks=ticks)
    upright = [ink[word] if side == "bottom" else ink[word][:: -1 if side == "left" else 1].T for word in words]
    labels = tuple(
        Label(start + (along.start + along.stop) / 2, reading.text)
        for (_, along), reading in zip(words, map(read_line, upright), strict=True)
        if reading.confidence >= MIN_CONFIDENCE
    )
    reach = 0.4 * float(np.median([len(word) for word in upright]))
    return Margin(_at_ticks(labels, ticks, reach), ticks, max(across.stop for across, _ in words) + 1)


def _is_tick(lit: Pixels, outline: int) -> Pixels:
    """Find the ticks. They touch the outline or, where that is not drawn, are thin and end before the labels begin."""
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(lit)
    _, tops, widths, heights, _ = boxes.T
    is_touching = tops <= outline + 1
    first_glyph = tops[~is_touching & (widths > 3) & (heights > 2)].min(initial=len(lit))
    is_free = (heights > widths) & (tops + heights < first_glyph) & (np.count_nonzero(is_touching[1:]) < 3)
    return (is_touching | is_free)[parts] & (parts > 0)


def _words_across(lit: Pixels) -> list[tuple[slice, slice]]:
    """Find the words in the first line of text below a plot."""
    lines = [run for run in ink_runs(lit.any(axis=1)) if run.stop - run.start >= MIN_GLYPH_HEIGHT]
    return [
        (line, word)
        for line in lines[:1]
        for word in ink_runs(lit[line].any(axis=0), 0.55 * (line.stop - line.start))
        if word.start > 0 and word.stop < lit.shape[1] and line.stop < len(lit)
    ]


def _words_down(lit: Pixels) -> list[tuple[slice, slice]]:
    """Find the words in the column of text that is nearest to the side of a plot."""
    boxes = cv2.connectedComponentsWithStats(lit)[2][1:]
    if not (glyphs := boxes[boxes[:, cv2.CC_STAT_WIDTH] >= MIN_GLYPH_HEIGHT]).size:
        return []
    near = np.sort(glyphs[:, cv2.CC_STAT_TOP])[min(2, len(glyphs) - 1)]
    height = float(np.median(glyphs[glyphs[:, cv2.CC_STAT_TOP] <= near + 2, cv2.CC_STAT_WIDTH]))
    words = []
    for line in ink_runs(lit[near : near + round(height)].any(axis=0)):
        if 0.7 * height <= line.stop - line.start <= 1.6 * height:
            runs = ink_runs(lit[:, line].any(axis=1), 0.55 * height)
            words.append((next(run for run in runs if run.stop > near), line))
    return [word for word in words if word[0].stop < len(lit)]


def _inner_ticks(grey: Pixels, frame: Frame, side: Side) -> tuple[float, ...]:
    """Return the positions of ticks or grid lines that lie inside the outline."""
    plot = grey[frame.inside]
    edge = {"bottom": plot[-3:], "left": plot[:, :3].T, "right": plot[:, -3:].T}[side]
    return _tick_positions(
        np.abs(edge.astype(np.int16) - np.sort(edge[1])[edge.shape[1] // 2]).min(axis=0),
        frame.left if side == "bottom" else frame.top,
    )


def _tick_positions(ink: Pixels, start: int) -> tuple[float, ...]:
    paper = int(np.sort(ink)[len(ink) // 2])
    return _run_middles((ink > paper + max(30, 0.3 * (int(ink.max()) - paper))).tobytes(), start)


@lru_cache(64)
def _run_middles(flags: bytes, start: int) -> tuple[float, ...]:
    return tuple(start + (run.start + run.stop) / 2 for run in ink_runs(np.frombuffer(flags, bool)))


@lru_cache(64)
def _at_ticks(labels: tuple[Label, ...], ticks: tuple[float, ...], reach: float) -> tuple[Label, ...]:
    """Move the labels to their ticks, since text is centred only to a pixel or two."""
    if not (labels and ticks):
        return labels
    offsets = np.array([min((tick - label.position for tick in ticks), key=abs) for label in labels])
    if (is_near := np.abs(offsets) <= reach).mean() < 0.6:
        return labels
    offsets[~is_near] = np.median(offsets[is_near])
    return tuple(Label(label.position + float(by), label.text) for label, by in zip(labels, offsets, strict=True))
