"""What is drawn over a plot and is not echoes: text, legends, boxes, ruled lines and fitted curves.

The functions that erase change a mask of 0 and 255 in place.
"""

from typing import NamedTuple

import cv2
import numpy as np

from echowatch.ingest.ionograms.pictures.colours import MIN_CHROMA, chroma, contrast, hue, hue_distance, planes
from echowatch.ingest.ionograms.pictures.plot_frame import Frame, Pixels
from echowatch.ingest.ionograms.pictures.printed_text import Reading, ink_runs, read_line

RULED_SHARE = 0.8
MIN_TEXT_HEIGHT, MAX_TEXT_SHARE = 6, 0.08
MAX_WORDS, MAX_TEXT_COLOURS = 80, 6
# SAO Explorer draws its cursors, fitted traces and remarks in yellow: red and green above this, blue not.
YELLOW_LEVEL = 70


class Word(NamedTuple):
    """A word or a line of text in a plot."""

    box: Frame
    text: str
    is_certain: bool
    """A few dots can pass for one or two characters, but not for more."""


def find_words(ink: Pixels) -> list[Word]:
    """Find and read the upright text in ink that is bright on a ground of 0."""
    lit = (ink > max(0.4 * ink.max(), 30)).view(np.uint8)
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(lit)
    widths, heights = boxes[:, cv2.CC_STAT_WIDTH], boxes[:, cv2.CC_STAT_HEIGHT]
    is_glyph = (
        (heights >= MIN_TEXT_HEIGHT - 1) & (heights <= max(MAX_TEXT_SHARE * len(ink), 24)) & (widths < 8 * heights)
    )
    # A letter has strokes, where a dot or a patch of echoes is solid.
    is_shaped = is_glyph & (boxes[:, cv2.CC_STAT_AREA] < 0.72 * widths * heights) & (widths > 2)
    is_glyph[0] = is_shaped[0] = False
    if not is_shaped.any():
        return []
    height = int(np.median(heights[is_shaped]))
    joined = cv2.dilate(is_glyph[parts].view(np.uint8), np.ones((1, height | 1), np.uint8))
    _, words, lines, _ = cv2.connectedComponentsWithStats(joined)
    shaped = np.unique(words[is_shaped[parts]])
    found = [
        Frame(x, y, x + w, y + h) for x, y, w, h, _ in lines[shaped].tolist() if MIN_TEXT_HEIGHT <= h <= 3 * height
    ]
    found = sorted(found, key=lambda box: -box.width)[:MAX_WORDS]
    readings = [read_line(ink[box.inside]) for box in found]
    return [Word(box, each.text, _is_certain(each)) for box, each in zip(found, readings, strict=True) if each.text]


def _is_certain(reading: Reading) -> bool:
    shapes = len(set(reading.text) - set(" .,:-+/()[]^il1"))
    return shapes >= 3 and reading.mean_confidence > (0.75 if shapes >= 6 else 0.85)


def erase_words(mask: Pixels, words: list[Word], only: Pixels | None = None) -> None:
    """Erase the certain words and those in line with them, or just the pixels of theirs that `only` marks."""
    certain = [word.box for word in words if word.is_certain]
    for box, _, _ in words:
        if any(_in_line(box, other) for other in certain):
            region = _grown(box, 1 + box.height // 5).inside
            mask[region][... if only is None else only[region]] = 0


def erase_coloured_text(mask: Pixels, plot: Pixels) -> None:
    """Erase text from among coloured echoes. Each colour is searched alone, so that echoes do not join its letters."""
    hues, strength = hue(plot), chroma(plot)
    counts = np.bincount(hues[mask > 0], minlength=180)
    for _ in range(MAX_TEXT_COLOURS):
        is_near = hue_distance(np.arange(180), int(counts.argmax())) <= 7
        if counts[is_near].sum() < 40:
            break
        counts[is_near] = 0
        own = is_near[hues] & (strength > MIN_CHROMA // 2)
        before = np.count_nonzero(mask[own])
        words = find_words(strength * own)
        erase_words(mask, words, own)
        # A colour that is mostly text is the writer's, and so are its arrows and underlines.
        if sum(word.is_certain for word in words) >= 3 and np.count_nonzero(mask[own]) < 0.5 * before:
            mask[own] = 0


def erase_legend_keys(mask: Pixels, words: list[Word]) -> list[tuple[str, Frame]]:
    """Erase the keys that stand before a legend's words, and return each word with the place of its key."""
    keys = [(word, key) for word in words if (key := _key_before(mask, word.box))]
    named = []
    for word, key in keys:
        in_column = sum(
            abs(key.left - k.left) + abs(word.box.left - w.box.left) <= word.box.height / 2 for w, k in keys
        )
        in_row = sum(_in_line(word.box, w.box) and abs(key.width - k.width) <= 2 for w, k in keys)
        if max(in_column, in_row) > 1 or word.is_certain:
            named.append((word.text, key))
    for _, key in named:
        mask[_grown(key, 2).inside] = 0
    return named


def erase_boxes(mask: Pixels) -> None:
    """Erase the rectangles that hold text, as a legend does, and the outlines of others."""
    for outline in cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        if min(width, height) < 12 or width * height > 0.3 * mask.size:
            continue
        if cv2.contourArea(outline) > 0.93 * (width - 1) * (height - 1) and cv2.arcLength(outline, True) < 2.1 * (
            width + height
        ):
            box = Frame(left, top, left + width, top + height)
            inner = _grown(box, -3 - min(width, height) // 30).inside
            held = mask[inner].copy()
            is_filled = held.mean() > 128
            if any(word.is_certain for word in find_words(~held if is_filled else held)):
                mask[box.inside] = 0
            elif held.mean() < 50:
                mask[box.inside] = 0
                mask[inner] = held


def erase_labelled_patches(mask: Pixels, grey: Pixels) -> None:
    """Erase the solid patches that have text written on them, even if a trace runs into them."""
    closed = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((9, 9), np.uint8))
    solid = cv2.morphologyEx(closed, cv2.MORPH_OPEN, np.ones((13, 41), np.uint8))
    for left, top, width, height, area in cv2.connectedComponentsWithStats(solid)[2][1:].tolist():
        box = Frame(left, top, left + width, top + height)
        if 0.85 * box.area < area < 0.3 * mask.size:
            patch = grey[_grown(box, -2).inside]
            if any(word.is_certain for word in find_words(contrast(patch, np.median(patch)[None]))):
                mask[_grown(box, 2).inside] = 0


def erase_ruled_lines(mask: Pixels) -> bool:
    """Clear rows and columns that are lit from end to end, and say whether any column was."""
    columns, rows = (_is_ruled(mask, axis) for axis in (0, 1))
    _erase_rows(mask.T, columns)
    # Range spread can also reach from end to end, but it is thick.
    _erase_rows(mask, thin_lines(rows))
    return bool(columns.any())


def erase_dotted_lines(mask: Pixels) -> None:
    """Clear the thin rows and columns of a dotted or dashed grid."""
    reach = max(mask.shape) // 60 | 1
    for view, axis, shape in ((mask.T, 0, (reach, 1)), (mask, 1, (1, reach))):
        joined = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones(shape, np.uint8))
        _erase_rows(view, thin_lines(_is_ruled(joined, axis)))


def _is_ruled(mask: Pixels, axis: int) -> Pixels:
    return cv2.reduce(mask, axis, cv2.REDUCE_AVG).ravel() > 255 * RULED_SHARE


def _erase_rows(mask: Pixels, rows: Pixels) -> None:
    if not rows.any():
        return
    # Resampling smears a line over its neighbours.
    erased = np.convolve(rows, (1, 1, 1), "same") > 0
    if (kept := np.flatnonzero(~erased)).size:
        # Where echoes lie on both sides, they lay under the line too.
        after = np.searchsorted(kept, np.flatnonzero(erased))
        mask[erased] = mask[kept[np.maximum(after - 1, 0)]] & mask[kept[np.minimum(after, kept.size - 1)]]


def thin_lines(is_lit: Pixels) -> Pixels:
    """Keep only the runs of lit rows that are as thin as a drawn line."""
    is_thin = np.zeros_like(is_lit)
    for run in ink_runs(is_lit):
        is_thin[run] = run.stop - run.start <= 3 + len(is_lit) // 300
    return is_thin


def erase_yellow_strokes(mask: Pixels, plot: Pixels) -> None:
    """Erase SAO Explorer's yellow curves. Yellow echoes are kept, since they are dots and patches."""
    red, green, blue = planes(plot)
    yellow = ((cv2.min(red, green) >= YELLOW_LEVEL) & (blue <= YELLOW_LEVEL)).view(np.uint8) & mask
    outlines, _ = cv2.findContours(yellow, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # A stroke's outline runs along it and back, and encloses next to nothing.
    strokes = [line for line in outlines if len(line) > 40 and cv2.contourArea(line) < 0.5 * len(line)]
    cv2.drawContours(mask, strokes, -1, (0,), cv2.FILLED)


def _key_before(mask: Pixels, word: Frame) -> Frame | None:
    """Return the swatch, marker or stroke that is level with a word and a little to its left."""
    left, top = max(word.left - 5 * word.height, 0), max(word.top - word.height // 3, 0)
    patch = mask[top : word.bottom + word.height // 3, left : word.left + 1]
    for run in ink_runs(patch[len(patch) // 2 - 1 : len(patch) // 2 + 1].any(axis=0), word.height / 2)[-1:]:
        rows = next(r for r in ink_runs(patch[:, run].any(axis=1)) if r.stop >= len(patch) // 2)
        if run.start > 0 and rows.stop - rows.start < len(patch):
            return Frame(left + run.start, top + rows.start, left + run.stop, top + rows.stop)
    return None


def _in_line(box: Frame, other: Frame) -> bool:
    """Return whether two words are neighbours in one line or one column."""
    across, down = (
        max(box.left - other.right, other.left - box.right),
        max(box.top - other.bottom, other.top - box.bottom),
    )
    is_level = abs(box.bottom - other.bottom) <= other.height / 3 and across < 6 * other.height
    return is_level or (abs(box.left - other.left) <= 2 and down < 1.5 * other.height)


def _grown(box: Frame, by: int) -> Frame:
    return Frame(max(box.left - by, 0), max(box.top - by, 0), box.right + by, box.bottom + by)
