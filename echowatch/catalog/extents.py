"""Where something lies in time, height and place, and how much two such extents overlap."""

import json
from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

from echowatch.core.times import SLACK_S

Span = tuple[float, float]
"""A start time and an end time."""
# Coverage rows do not overlap, so of those that start before a span, only the last can reach into it.
COVERAGE_IN_SPAN = """stream = :stream AND site = :site AND start <= :high AND start >= coalesce(
    (SELECT max(start) FROM coverage WHERE stream = :stream AND site = :site AND start <= :low), :low)"""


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

    def _fractions_inside(self, other: "Extent") -> list[float]:
        """Return the fraction of this extent that is inside the other, for each axis. Time is the first."""
        return [
            max(min(own[1], its[1]) - max(own[0], its[0]), 0) / max(own[1] - own[0], 1e-12) if own and its else 1.0
            for own, its in zip(self._axes(), other._axes(), strict=True)
        ]

    def similarity(self, other: "Extent") -> float:
        """Return 1 for equal extents, 0 for two that do not overlap, and otherwise a value between."""
        return prod(self._fractions_inside(other)) * prod(other._fractions_inside(self))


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


def united(spans: Iterable[Span], gap_s: float = 0) -> list[Span]:
    """Join the spans that are at most `gap_s` apart, and return them in order."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start - result[-1][1] <= gap_s:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def without(span: Span, cuts: Iterable[Span]) -> list[Span]:
    """Return what is left of a span when others are cut out of it."""
    left = [span]
    for low, high in cuts:
        if low <= span[1] and high >= span[0]:
            sides = [side for start, end in left for side in ((start, min(end, low)), (max(start, high), end))]
            left = [(start, end) for start, end in sides if start < end]
    return left
