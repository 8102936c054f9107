"""The plots and colour bars of a figure, and which of the plots is the ionogram."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.pictures.axis_labels import read_title
from echowatch.ingest.ionograms.pictures.colours import contrast
from echowatch.ingest.ionograms.pictures.plot_axes import Axes, read_axes
from echowatch.ingest.ionograms.pictures.plot_frame import PAGE_SHARE, Frame, Pixels, find_frame
from echowatch.ingest.ionograms.pictures.printed_text import ink_runs

MIN_INK = 14
MIN_PANEL_SIDE = 60
MIN_PANEL_SHARE = 0.015
MIN_BAR_WIDTH, MIN_BAR_ASPECT = 6, 5
MIN_SIDE_DRAWN = 0.85
MAX_PANELS, MAX_PATCHES = 16, 60
_IONOGRAM_TITLE = re.compile(r"ionogram|original|\bordinary|\bo[- ]?mode|total power")


class Panel(NamedTuple):
    """A plot, its axes, and the rectangles beside it that may be colour bars."""

    frame: Frame
    axes: Axes = Axes()
    bars: tuple[Frame, ...] = ()
    is_framed: bool = True


def find_ionogram(pixels: Pixels, grey: Pixels) -> Panel:
    """Return the plot that is the ionogram, or else the whole picture. Raise BadInput if none or several could be."""
    frames, bars = _rectangles(pixels)
    if len(frames) > MAX_PANELS:
        raise BadInput(f"the picture has {len(frames)} panels: save the ionogram alone")
    if not frames and (frame := find_frame(grey)):
        frames = [frame]
    panels = [_panel(grey, frame, bars) for frame in frames]
    # In a picture that is all plot, interference and flat traces can also make a rectangle, but a small or dim one.
    are_large = sum(frame.area for frame in frames) > 0.2 * grey.size
    panels = [panel for panel in panels if any(panel.axes) or (are_large and _has_clear_side(grey, panel.frame))]
    if not panels:
        return Panel(Frame(0, 0, *grey.shape[::-1]), is_framed=False)
    return _choose(panels, grey)


def _has_clear_side(grey: Pixels, frame: Frame) -> bool:
    """Return whether there is light paper or a bright line along the left side."""
    side = grey[frame.top : frame.bottom, max(frame.left - 5, 0) : frame.left + 1]
    return bool(np.median(side.max(axis=1)) > 100)


def _panel(grey: Pixels, frame: Frame, bars: list[Frame]) -> Panel:
    """Read a rectangle's axes. One that has none may be a whole page that was pasted into the picture."""
    axes = read_axes(grey, frame)
    if not any(axes) and (inner := find_frame(page := grey[frame.inside])) and all((own := read_axes(page, inner))[:2]):
        return Panel(inner.moved(frame.left, frame.top), own)
    return Panel(frame, axes, _bars_of(frame, bars))


def _choose(panels: list[Panel], grey: Pixels) -> Panel:
    largest = max(panel.frame.area for panel in panels)
    chosen = [panel for panel in panels if panel.axes.height_km and panel.axes.frequency_mhz]
    if not chosen:
        large = [panel for panel in panels if panel.frame.area > 0.4 * largest]
        if objections := [panel.axes.objection for panel in large if panel.axes.objection]:
            subject = "it is not" if len(large) == 1 else f"none of its {len(large)} panels is"
            raise BadInput(f"{subject} a vertical ionogram: {objections[0]}")
        chosen = large
    else:
        # Panels of one size often share their axes, and only the outer ones have labels.
        sizes = [panel.frame.area for panel in chosen]
        chosen += [
            panel
            for panel in panels
            if panel not in chosen and _shares_axis(panel, chosen) and 0.9 < panel.frame.area / max(sizes) < 1.1
        ]
    largest = max(panel.frame.area for panel in chosen)
    if len(chosen := [panel for panel in chosen if panel.frame.area > 0.4 * largest]) == 1:
        return chosen[0]
    named = [panel for panel in chosen if _IONOGRAM_TITLE.search(read_title(grey, panel.frame, "top", 2))]
    if len(named) != 1:
        raise BadInput(f"the picture has {len(chosen)} panels that could each be the ionogram: save one alone")
    return named[0]


def _shares_axis(panel: Panel, others: list[Panel]) -> bool:
    height, frequency, _ = panel.axes
    in_row = any(abs(other.frame.top - panel.frame.top) < 3 for other in others)
    return (frequency if in_row else height) is not None


def _bars_of(frame: Frame, bars: list[Frame]) -> tuple[Frame, ...]:
    """Return the bars that stand beside a plot or lie along it, nearest first."""

    def gap(bar: Frame) -> int:
        across = max(bar.left - frame.right, frame.left - bar.right)
        return max(across, bar.top - frame.bottom, frame.top - bar.bottom)

    return tuple(sorted((bar for bar in bars if gap(bar) >= 0), key=gap)[:2])


def _rectangles(pixels: Pixels) -> tuple[list[Frame], list[Frame]]:
    """Return the plots and the bars that stand out from the page. A picture without a plain margin has none."""
    page = np.atleast_3d(pixels)
    rim = np.concatenate([page[1], page[-2], page[:, 1], page[:, -2]])
    paper = np.median(rim, axis=0)
    if (np.abs(rim - paper).max(axis=1) <= MIN_INK).mean() < 0.6 or np.ptp(paper) > 30:
        return [], []
    ink = (contrast(pixels, paper) > MIN_INK).view(np.uint8)
    found = list(_outlined(ink))
    bars = [box for box in found if max(box.width, box.height) >= MIN_BAR_ASPECT * min(box.width, box.height)]
    frames = [
        box
        for box in found
        if box not in bars and min(box.width, box.height) >= MIN_PANEL_SIDE and box.area >= MIN_PANEL_SHARE * ink.size
    ]
    # The page's border holds its plots, and a plot holds only small boxes such as a legend.
    held = {frame: sum(other.area for other in frames if frame.holds(other)) for frame in frames}
    frames = [frame for frame in frames if held[frame] < 0.35 * frame.area or frame.area < PAGE_SHARE * ink.size]
    return [frame for frame in frames if not any(other.holds(frame) for other in frames)], bars


def _outlined(ink: Pixels) -> Iterator[Frame]:
    """Yield the rectangle within each large patch of ink that has one."""
    # Closing joins the cells that white grid lines cut out of a grey ground.
    closed = cv2.morphologyEx(ink, cv2.MORPH_CLOSE, np.ones((3 + 2 * (max(ink.shape) // 1200),) * 2, np.uint8))
    _, parts, boxes, _ = cv2.connectedComponentsWithStats(closed)
    sides = boxes[:, [cv2.CC_STAT_WIDTH, cv2.CC_STAT_HEIGHT]]
    large = np.flatnonzero((sides.max(axis=1) >= MIN_PANEL_SIDE) & (sides.min(axis=1) >= MIN_BAR_WIDTH))
    for part in sorted(large[large > 0], key=lambda part: -sides[part].prod())[:MAX_PATCHES]:
        left, top, width, height, _ = boxes[part].tolist()
        box = Frame(left, top, left + width, top + height)
        if frame := _trimmed(ink[box.inside] & (parts[box.inside] == part), 6 + max(ink.shape) // 70):
            yield from _parted(ink, frame.moved(left, top))


def _parted(ink: Pixels, frame: Frame) -> list[Frame]:
    """Part a filled plot from its colour bar, if a label or the specks of JPEG have joined the two."""
    cover = ink[frame.inside].mean(axis=0)
    gaps = [run for run in ink_runs(cover < 0.5) if run.stop - run.start > 3 and run.start > 0.8 * frame.width]
    if not gaps or np.median(cover) < 0.5 or frame.width - (gap := gaps[-1]).stop < MIN_BAR_WIDTH:
        return [frame]
    # A band without data has the plot's outline above and below it.
    around = ink[max(frame.top - 3, 0) : frame.top + 1, frame.left + gap.start + 1 : frame.left + gap.stop - 1]
    if around.all(axis=1).any():
        return [frame]
    return [frame._replace(right=frame.left + gap.start - 2), frame._replace(left=frame.left + gap.stop + 2)]


def _trimmed(patch: Pixels, longest_tick: int) -> Frame | None:
    """Trim the ticks and labels from a patch of ink. It must have a left and a lower side, as a pair of axes has."""
    columns, rows = _long_lines(patch) if len(patch) > patch.shape[1] else _long_lines(patch.T)[::-1]
    (left, right), (top, bottom) = ((int(lines[0]), int(lines[-1]) + 1) for lines in (columns, rows))
    # An outline may lack some sides, and then the lines that are drawn run on past the others.
    left, right = _extended(patch, rows[-1], left, right, longest_tick)
    top, bottom = _extended(patch.T, columns[0], top, bottom, longest_tick)
    inside = patch[top:bottom, left:right]
    if min(inside.shape) < MIN_BAR_WIDTH or inside.size < 0.15 * patch.size:
        return None
    lower, leftmost = (
        patch[max(rows[-1] - 2, 0) : rows[-1] + 1, left:right],
        patch[top:bottom, columns[0] : columns[0] + 3],
    )
    if min(lower.max(axis=0).mean(), leftmost.max(axis=1).mean()) < MIN_SIDE_DRAWN:
        return None
    depth, usual = 4 + max(inside.shape) // 200, 1 + max(inside.shape) // 700
    a, b, c, d = (_line_width(side[:depth], usual) for side in (inside.T, inside, inside.T[::-1], inside[::-1]))
    return (
        Frame(left + a, top + b, right - c, bottom - d) if min(right - left - a - c, bottom - top - b - d) > 2 else None
    )


def _extended(patch: Pixels, row: int, start: int, stop: int, longest_tick: int) -> tuple[int, int]:
    """Return the ends of a row's line, if it runs on further than a tick does and not just into a label."""
    run = max(ink_runs(patch[row], 3), key=lambda run: run.stop - run.start)
    around = patch[max(row - longest_tick // 2, 0) : row + longest_tick // 2]
    thickness = np.sort(around.sum(axis=0)[run])[(run.stop - run.start) // 4]

    def is_line(part: slice) -> bool:
        return part.stop - part.start > longest_tick and np.median(around[:, part].sum(axis=0)) <= min(
            thickness + 1, len(around) / 2 + 2
        )

    return run.start if is_line(slice(run.start, start)) else start, run.stop if is_line(
        slice(stop, run.stop)
    ) else stop


def _long_lines(patch: Pixels) -> tuple[Pixels, Pixels]:
    """Return the columns and the rows of a tall patch that are drawn from end to end."""
    lengths = patch.sum(axis=0, dtype=np.int32)
    columns = np.flatnonzero(lengths >= MIN_SIDE_DRAWN * lengths.max())
    # Ticks and labels lengthen some rows, which matters in a narrow bar.
    body = patch[:, columns[0] : columns[-1] + 1] if np.ptp(columns) > 0.15 * patch.shape[1] else patch
    lengths = body.sum(axis=1, dtype=np.int32)
    return columns, np.flatnonzero(lengths >= MIN_SIDE_DRAWN * lengths.max())


def _line_width(rows: Pixels, usual: int) -> int:
    """Return the width of the line along the first rows. In a filled plot it cannot be seen, and is taken as usual."""
    is_drawn = rows.mean(axis=1) > MIN_SIDE_DRAWN
    return usual if is_drawn.all() else int(is_drawn.argmin())
