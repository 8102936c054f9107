"""A plot's axes, from the numbers printed along its frame.

An axis counts as known only if most of its labels, as read, lie on one straight line. A misread digit cannot do
that by chance, so a picture gets either the right scale or none.
"""

from functools import lru_cache
from itertools import combinations

import cv2
import numpy as np

from echowatch.ingest.ionograms.digits import INK, ink_runs, read_number
from echowatch.ingest.ionograms.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.sounding import Axis

MIN_LABELS, MAX_LABELS, MIN_AGREEING_SHARE = 5, 60, 0.5
MIN_GLYPH_HEIGHT = 7
# The ranges that each end of an axis can have.
PLAUSIBLE_KM = ((-20, 160), (350, 2000))
PLAUSIBLE_MHZ = ((-0.3, 4), (4, 35))

Label = tuple[float, float]
"""A position along the axis in pixels, and the number read there."""


def read_axes(grey: Pixels, frame: Frame) -> tuple[Axis | None, Axis | None]:
    """Height in km and frequency in MHz, at the edges of the region inside the frame."""
    rows, columns = frame.inside
    unit = max(round((frame.right - frame.left + frame.bottom - frame.top) / 100), 6)
    left, bottom = int(frame.left), int(frame.bottom)
    beside = grey[:, max(left - 5 * unit, 0) : max(left - 1, 0)][: bottom + unit]
    below = grey[bottom + 2 : bottom + 3 * unit]
    heights = _labels(beside.tobytes(), beside.shape, vertical=True)
    frequencies = _labels(below.tobytes(), below.shape, vertical=False)
    return (
        _fit(heights, rows.stop, rows.start, PLAUSIBLE_KM),
        _fit(frequencies, columns.start, columns.stop, PLAUSIBLE_MHZ),
    )


@lru_cache(64)
def _labels(pixels: bytes, shape: tuple[int, int], vertical: bool) -> tuple[Label, ...]:
    """Cached, because a station draws the same labels on every picture."""
    if min(shape) < MIN_GLYPH_HEIGHT:
        return ()
    strip = np.frombuffer(pixels, np.uint8).reshape(shape)
    ink = _without_ticks(cv2.absdiff(strip, np.full_like(strip, np.median(strip))), vertical)
    words = _words_down(ink) if vertical else _words_across(ink)
    numbers = ((position, read_number(word)) for position, word in words[:MAX_LABELS])
    return tuple((position, number) for position, number in numbers if number is not None)


def _without_ticks(ink: Pixels, vertical: bool) -> Pixels:
    """Ticks touch the frame; labels do not."""
    _, parts = cv2.connectedComponents((ink > INK).view(np.uint8))
    touching = np.zeros(parts.max() + 1, bool)
    touching[parts[:, -2:] if vertical else parts[:2]] = True
    touching[0] = False
    return np.where(touching[parts], 0, ink).astype(np.uint8)


def _words_down(ink: Pixels) -> list[tuple[float, Pixels]]:
    words = []
    for line in _text_lines(ink):
        nearest = ink_runs(ink[line].max(axis=0) > INK, (line.stop - line.start) // 2)[-1]
        words.append(((line.start + line.stop) / 2, ink[line, nearest]))
    return words


def _words_across(ink: Pixels) -> list[tuple[float, Pixels]]:
    return [
        ((word.start + word.stop) / 2, ink[line, word])
        for line in _text_lines(ink)[:1]
        for word in ink_runs(ink[line].max(axis=0) > INK, (line.stop - line.start) // 2)
    ]


def _text_lines(ink: Pixels) -> list[slice]:
    return [run for run in ink_runs(ink.max(axis=1) > INK) if run.stop - run.start >= MIN_GLYPH_HEIGHT]


@lru_cache(64)
def _fit(
    labels: tuple[Label, ...], low_edge: int, high_edge: int, plausible: tuple[tuple[float, float], ...]
) -> Axis | None:
    if len(labels) < MIN_LABELS:
        return None
    positions, numbers = np.array(labels).T
    tolerance = max(2.0, abs(high_edge - low_edge) / 250)
    agreeing = np.zeros(len(labels), bool)
    for (position, number), (other_position, other_number) in combinations(labels, 2):
        if number != other_number:
            expected = position + (numbers - number) * (other_position - position) / (other_number - number)
            agreeing = max(agreeing, np.abs(expected - positions) <= tolerance, key=np.count_nonzero)
    if agreeing.sum() < max(MIN_LABELS, MIN_AGREEING_SHARE * len(labels)):
        return None
    ends = np.polyval(np.polyfit(positions[agreeing], numbers[agreeing], 1), (low_edge, high_edge)).round(2).tolist()
    return Axis(*ends) if all(low <= end <= high for end, (low, high) in zip(ends, plausible, strict=True)) else None
