"""The plots and colour bars of a figure, and which of the plots is the ionogram."""

import re
from typing import NamedTuple

import cv2
import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.axis_labels import read_title
from echowatch.ingest.ionograms.colours import contrast
from echowatch.ingest.ionograms.plot_axes import Axes, read_axes
from echowatch.ingest.ionograms.plot_frame import Frame, Pixels, find_frame

MIN_INK = 14
MIN_PANEL_SIDE = 60
MIN_PANEL_SHARE = 0.015
MIN_BAR_ASPECT = 5
MIN_SIDE_DRAWN = 0.85
MAX_PANELS = 16
_IONOGRAM_TITLE = re.compile(r"ionogram|original|\bordinary|\bo[- ]?mode|total power")


class Panel(NamedTuple):
    """A plot, its axes, and the rectangles beside it that may be colour bars."""

    frame: Frame
    axes: Axes = Axes()
    bars: tuple[Frame, ...] = ()
    is_framed: bool = True


def find_ionogram(pixels: Pixels, grey: Pixels) -> Panel:
    """Return the plot that is the ionogram, or else the whole picture. Raise BadInput if none or several could be."""
    frames, bars = _rectangles(pixels, grey)
    if len(frames) > MAX_PANELS:
        raise BadInput(f"the picture has {len(frames)} panels: save the ionogram alone")
    if not frames and (frame := find_frame(grey)):
        frames = [frame]
    panels = [Panel(frame, read_axes(grey, frame), _bars_of(frame, bars)) for frame in frames]
    # In a picture that is all plot, interference and flat traces can also make a small rectangle.
    panels = [panel for panel in panels if any(panel.axes) or sum(frame.area for frame in frames) > 0.2 * grey.size]
    if not panels:
        return Panel(Frame(0, 0, *grey.shape[::-1]), is_framed=False)
    return _choose(panels, grey)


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


def _rectangles(pixels: Pixels, grey: Pixels) -> tuple[list[Frame], list[Frame]]:
    """Return the plots and the bars that stand out from the page. A picture without a plain margin has none."""
    page = np.atleast_3d(pixels)
    rim = np.concatenate([page[1], page[-2], page[:, 1], page[:, -2]])
    paper = np.median(rim, axis=0)
    if (np.abs(rim - paper).max(axis=1) <= MIN_INK).mean() < 0.6 or np.ptp(paper) > 30:
        return [], []
    # Closing joins the cells that white grid lines cut out of a grey ground.
    ink = (contrast(pixels, paper) > MIN_INK).view(np.uint8)
    closed = cv2.morphologyEx(ink, cv2.MORPH_CLOSE, np.ones((3 + 2 * (max(grey.shape) // 1200),) * 2, np.uint8))
    frames, bars = [], []
    for outline in cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)[0]:
        left, top, width, height = cv2.boundingRect(outline)
        is_large = max(width, height) >= MIN_PANEL_SIDE and min(width, height) >= 5
        if is_large and cv2.contourArea(outline, oriented=True) <= 0:  # a hole runs the other way round
            part = Frame(left, top, left + width, top + height)
            for frame in _split(ink, part):
                short, long = sorted((frame.width, frame.height))
                if long >= MIN_BAR_ASPECT * short:
                    bars.append(frame)
                elif short >= MIN_PANEL_SIDE and frame.area >= MIN_PANEL_SHARE * grey.size:
                    frames.append(frame)
    # A border holds its plots, and a plot holds only small boxes such as a legend.
    frames = [
        f
        for f in frames
        if sum(other.area for other in frames if f.holds(other)) < 0.35 * f.area or f.area < 0.8 * grey.size
    ]
    return [frame for frame in frames if not any(other.holds(frame) for other in frames)], bars


def _split(ink: Pixels, part: Frame) -> list[Frame]:
    """Trim the ticks and labels from a patch of ink. It must have a left and a lower side, as a pair of axes has."""
    patch = ink[part.inside]
    columns, rows = (_long_lines(cv2.reduce(patch, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()) for axis in (0, 1))
    if not (columns.size and rows.size):
        return []
    left, bottom = int(columns[0]), int(rows[-1]) + 1
    right = int(columns[-1] if columns[-1] > 0.7 * part.width else np.flatnonzero(patch[rows[-1]])[-1]) + 1
    top = int(rows[0] if rows[0] < 0.3 * part.height else np.flatnonzero(patch[:, left])[0])
    if right - left < max(5, 0.2 * part.width) or bottom - top < max(5, 0.2 * part.height):
        return []
    inside = patch[top:bottom, left:right]
    if min(inside[:, :3].max(axis=1).mean(), inside[-3:].max(axis=0).mean()) < MIN_SIDE_DRAWN:
        return []
    limit = 3 + max(inside.shape) // 200
    sides = (inside.T, inside, inside.T[::-1], inside[::-1])
    a, b, c, d = (_line_width(side[: limit + 1], 1 + max(inside.shape) // 700) for side in sides)
    return [Frame(part.left + left + a, part.top + top + b, part.left + right - c, part.top + bottom - d)]


def _long_lines(lengths: Pixels) -> Pixels:
    return np.flatnonzero(lengths >= MIN_SIDE_DRAWN * lengths.max())


def _line_width(rows: Pixels, usual: int) -> int:
    """Return the width of the line along the first rows. In a filled plot it cannot be seen, and is taken as usual."""
    is_drawn = rows.mean(axis=1) > MIN_SIDE_DRAWN
    return usual if is_drawn.all() else int(is_drawn.argmin())
