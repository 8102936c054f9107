"""Where something lies in time, height and place, and how much two such extents overlap."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from echowatch.core.times import SLACK_S

Span = tuple[float, float]
"""A start time and an end time."""


class Extent(NamedTuple):
    """A box in time, height and place. A height or place that is unknown matches any other."""

    start: float
    end: float
    bottom_m: float | None = None
    top_m: float | None = None
    bbox: Sequence[float] | None = None

    def _axes(self) -> list[tuple[float, float] | None]:
        heights = None if self.bottom_m is None or self.top_m is None else (self.bottom_m - 1, self.top_m + 1)
        place = [(self.bbox[0], self.bbox[2]), (self.bbox[1], self.bbox[3])] if self.bbox else [None, None]
        return [(self.start - SLACK_S, self.end + SLACK_S), heights, *place]

    def fractions_inside(self, other: "Extent") -> list[float]:
        """Return the fraction of this extent that is inside the other, for each axis. Time is the first."""
        return [
            max(min(own[1], its[1]) - max(own[0], its[0]), 0) / max(own[1] - own[0], 1e-12) if own and its else 1.0
            for own, its in zip(self._axes(), other._axes(), strict=True)
        ]

    def similarity(self, other: "Extent") -> float:
        """Return 1 for equal extents, 0 for two that do not overlap, and otherwise a value between."""
        return prod(self.fractions_inside(other)) * prod(other.fractions_inside(self))

    def is_mostly_in(self, other: "Extent") -> bool:
        """Return whether at least half of this extent is inside the other, along every axis."""
        return min(self.fractions_inside(other)) >= 0.5

    def is_level_with(self, other: "Extent") -> bool:
        """Return whether at least half of this extent is inside the other's heights and place, at any time."""
        return min(self.fractions_inside(other)[1:]) >= 0.5


def enclosing_extent(extents: Sequence[Extent]) -> Extent:
    """Return the smallest extent that holds all the times and heights. Its place is that of the first."""
    bottoms = [each.bottom_m for each in extents if each.bottom_m is not None]
    tops = [each.top_m for each in extents if each.top_m is not None]
    start, end = min(each.start for each in extents), max(each.end for each in extents)
    return Extent(start, end, min(bottoms, default=None), max(tops, default=None), extents[0].bbox)


def extent_of(row: Any) -> Extent:
    """Return the extent of a row of events or detections."""
    bbox = json.loads(row["details"]).get("bbox") if '"bbox"' in row["details"] else None
    return Extent(row["start"], row["end"], row["bottom_m"], row["top_m"], bbox)
