"""Quickly finding the largest rectangle on a page, which on a Digisonde's page is the plot."""

from itertools import combinations
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[Any]

EDGE_CONTRAST = 48
STRIDE = 4
MIN_SIDE_SHARE = 0.3
MIN_SIDE_DRAWN = 0.93
MAX_LINES = 90
# A rectangle that takes this much of the picture may be the page's border, with the plot inside it.
PAGE_SHARE = 0.85


class Frame(NamedTuple):
    """The pixels within a plot's outline. As in a slice, `right` and `bottom` lie just past them."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def inside(self) -> tuple[slice, slice]:
        return np.s_[self.top : self.bottom, self.left : self.right]

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def area(self) -> int:
        return self.width * self.height

    def moved(self, across: int, down: int) -> "Frame":
        """Return the rectangle at another place."""
        return Frame(self.left + across, self.top + down, self.right + across, self.bottom + down)

    def holds(self, other: "Frame") -> bool:
        """Return whether another rectangle lies within this one."""
        across = self.left <= other.left and other.right <= self.right
        return other != self and across and self.top <= other.top and other.bottom <= self.bottom


class _Line(NamedTuple):
    """A long straight edge: the rows or columns that it occupies, and a 1 for each sample on it."""

    first: int
    last: int
    drawn: bytes

    @property
    def middle(self) -> float:
        return (self.first + self.last) / 2

    @property
    def crosses_picture(self) -> bool:
        return min(sum(self.drawn[:3]), sum(self.drawn[-3:])) >= 2

    def drawn_between(self, start: "_Line", end: "_Line") -> float:
        low, high = start.last // STRIDE + 1, end.first // STRIDE
        return self.drawn.count(1, low, high) / (high - low) if high > low else 0.0


_Sides = tuple[_Line, _Line, _Line, _Line]


def find_frame(grey: Pixels) -> Frame | None:
    """Find the rectangle around the plot. Return None if the picture has none."""
    rows, columns = _lines(grey[:, ::STRIDE]), _lines(cv2.transpose(grey[::STRIDE]))
    if max(len(rows), len(columns)) > MAX_LINES or not (sides := _largest_box(rows, columns, grey.shape)):
        return None
    if sum(side.crosses_picture for side in sides) >= 3:
        return None  # the grid of a plot that was cropped inside its frame
    left, top, right, bottom = _inside_page_border(sides, rows, columns, grey.shape) or sides
    return Frame(left.last, top.last, right.first + 1, bottom.first + 1)


def _lines(samples: Pixels) -> list[_Line]:
    """Rows of `samples` where brightness changes along much of the row. A drawn line gives two."""
    # Repeating the outer rows lets a side that lies on the picture's very edge be seen.
    samples = cv2.copyMakeBorder(np.ascontiguousarray(samples), 1, 1, 0, 0, cv2.BORDER_REPLICATE)
    edges = cv2.threshold(cv2.absdiff(samples[2:], samples[:-2]), EDGE_CONTRAST, 1, cv2.THRESH_BINARY)[1]
    length, reach = edges.shape[1], max(2, len(samples) // 300)
    long_rows = np.flatnonzero(cv2.reduce(edges, 1, cv2.REDUCE_SUM, dtype=cv2.CV_32S) >= MIN_SIDE_SHARE * length)
    lines: list[_Line] = []
    for row in long_rows.tolist():
        # Text and echoes make many edges in a row too, but broken ones.
        if b"\1" * (length // 8) not in (drawn := edges[row].tobytes()):
            continue
        if lines and row - lines[-1].last <= reach:
            either = int.from_bytes(lines[-1].drawn) | int.from_bytes(drawn)
            lines[-1] = _Line(lines[-1].first, row, either.to_bytes(length))
        else:
            lines.append(_Line(row, row, drawn))
    return lines


def _largest_box(rows: list[_Line], columns: list[_Line], shape: tuple[int, ...]) -> _Sides | None:
    if len(rows) < 2:
        return None
    best, best_area = None, 0.0
    for left, right in _pairs(columns, shape[1]):
        width = right.middle - left.middle
        if width * (rows[-1].middle - rows[0].middle) <= best_area:
            break
        spanning = [row for row in rows if row.drawn_between(left, right) >= MIN_SIDE_DRAWN]
        for top, bottom in _pairs(spanning, shape[0]):
            if (area := width * (bottom.middle - top.middle)) <= best_area:
                break
            if min(left.drawn_between(top, bottom), right.drawn_between(top, bottom)) >= MIN_SIDE_DRAWN:
                best, best_area = (left, top, right, bottom), area
    return best


def _pairs(lines: list[_Line], extent: int) -> list[tuple[_Line, _Line]]:
    """Return the pairs of lines that could be opposite sides of a plot, furthest apart first."""
    apart = [(a, b) for a, b in combinations(lines, 2) if b.first - a.last >= MIN_SIDE_SHARE * extent]
    return sorted(apart, key=lambda pair: pair[0].middle - pair[1].middle)


def _inside_page_border(
    outer: _Sides, rows: list[_Line], columns: list[_Line], shape: tuple[int, ...]
) -> _Sides | None:
    left, top, right, bottom = outer
    if (right.middle - left.middle) * (bottom.middle - top.middle) < PAGE_SHARE * shape[0] * shape[1]:
        return None
    inner = _largest_box(
        [row for row in rows if top.last < row.first < bottom.first],
        [column for column in columns if left.last < column.first < right.first],
        shape,
    )
    # Grid lines make boxes too, but theirs run on to the outer one.
    return inner if inner and inner[3].drawn_between(left, inner[0]) < 0.6 else None
