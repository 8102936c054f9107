"""A plot's axes, from the numbers printed along its frame.

An axis counts as known only if most of its labels, as read, lie on one straight line. A misread digit cannot do
that by chance, so a picture gets either the right scale or none.
"""

from functools import cache, lru_cache
from itertools import combinations

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from echowatch.ingest.ionograms.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.sounding import Axis

MIN_LABELS, MAX_LABELS, MIN_AGREEING_SHARE = 5, 60, 0.5
MIN_GLYPH_HEIGHT = 7
# The ranges that each end of an axis can have.
PLAUSIBLE_KM = ((-20, 160), (350, 2000))
PLAUSIBLE_MHZ = ((-0.3, 4), (4, 35))

Label = tuple[float, float]
"""A position along the axis in pixels, and the number read there."""

CELL = (12, 16)
INK = 110
# A digit with its spacing is about this wide for its height, in the faces that plots use.
DIGIT_ASPECT = 0.78


def read_axes(grey: Pixels, frame: Frame) -> tuple[Axis | None, Axis | None]:
    """Read the height axis in km and the frequency axis in MHz. An axis that cannot be read is None."""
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
    """Read the numbers in a strip beside the frame. Cached, because a station draws the same labels every time."""
    if min(shape) < MIN_GLYPH_HEIGHT:
        return ()
    strip = np.frombuffer(pixels, np.uint8).reshape(shape)
    ink = _without_ticks(cv2.absdiff(strip, np.full_like(strip, np.median(strip))), vertical)
    words = _words_down(ink) if vertical else _words_across(ink)
    numbers = ((position, read_number(word)) for position, word in words[:MAX_LABELS])
    return tuple((position, number) for position, number in numbers if number is not None)


def _without_ticks(ink: Pixels, vertical: bool) -> Pixels:
    """Erase the ticks, which touch the frame while the labels do not."""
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


def ink_runs(has_ink: Pixels, max_gap: int = 0) -> list[slice]:
    """Return the runs of set flags in a row, bridging gaps of up to `max_gap`."""
    where = np.flatnonzero(has_ink)
    parts = np.split(where, np.flatnonzero(np.diff(where) > max_gap + 1) + 1) if where.size else []
    return [slice(int(part[0]), int(part[-1]) + 1) for part in parts]


def read_number(word: Pixels) -> float | None:
    """Read a printed number by matching its digits to templates.

    `word` is ink from 0 to 255, cropped to the number. Misreadings happen, so check the result.
    """
    height, text = len(word), ""
    for run in ink_runs(word.max(axis=0) > INK):
        glyph = word[:, run]
        if glyph[: height * 2 // 3].max() <= INK:
            text += "."
            continue
        touching = max(1, round(glyph.shape[1] / height / DIGIT_ASPECT))
        for digit in np.array_split(glyph, touching, axis=1):
            text += str(int((_templates() @ _features(digit)).argmax()) % 10)
    return float(text) if text.replace(".", "", 1).isdigit() else None


def _features(glyph: Pixels) -> Pixels:
    """Blur and normalise a digit, so that boldness and serifs matter little."""
    # A 1 keeps its slimness; stretched to the cell, it would look like any other blot.
    margin = max(0, round(0.3 * len(glyph) - glyph.shape[1] / 2))
    cell = cv2.resize(np.pad(glyph, ((0, 0), (margin, margin))).astype(np.float32), CELL, interpolation=cv2.INTER_AREA)
    blurred = cv2.GaussianBlur(cell, (0, 0), 0.9, borderType=cv2.BORDER_CONSTANT).ravel()
    centred = blurred - blurred.mean()
    return centred / max(float(np.linalg.norm(centred)), 1e-6)


@cache
def _templates() -> Pixels:
    """Draw 0 to 9 in Pillow's font at several stroke widths, with and without a foot on the 1."""
    rows, font = [], ImageFont.load_default(40)
    for stroke, footed in ((0, False), (1, True), (2, False), (3, True)):
        for digit in "0123456789":
            image = Image.new("L", (60, 60))
            draw = ImageDraw.Draw(image)
            draw.text((15, 5), digit, 255, font, stroke_width=stroke)
            if digit == "1" and footed and (box := image.getbbox()):
                draw.rectangle((box[0], box[3] - 3, box[2] + 6, box[3] - 1), 255)
            rows.append(_features(np.asarray(image.crop(image.getbbox()))))
    return np.array(rows)
