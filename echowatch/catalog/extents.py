"""Where in time, height and place something lies, and which events a review is about."""

import json
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from echowatch.core.times import SLACK_S

Span = tuple[float, float]


class Extent(NamedTuple):
    """An unknown height or place matches any."""

    start: float
    end: float
    bottom_m: float | None = None
    top_m: float | None = None
    bbox: Sequence[float] | None = None

    def axes(self) -> list[Span | None]:
        heights = None if self.bottom_m is None or self.top_m is None else (self.bottom_m - 1, self.top_m + 1)
        place = [(self.bbox[0], self.bbox[2]), (self.bbox[1], self.bbox[3])] if self.bbox else [None, None]
        return [(self.start - SLACK_S, self.end + SLACK_S), heights, *place]

    def shares_inside(self, other: "Extent") -> list[float]:
        """How much of this lies inside the other: along time first, and then along each further axis."""
        return [
            max(min(own[1], its[1]) - max(own[0], its[0]), 0) / max(own[1] - own[0], 1e-12) if own and its else 1.0
            for own, its in zip(self.axes(), other.axes(), strict=True)
        ]

    def likeness(self, other: "Extent") -> float:
        """1 for the same, and 0 for two that do not meet."""
        return prod(self.shares_inside(other)) * prod(other.shares_inside(self))

    def is_mostly_in(self, other: "Extent") -> bool:
        return min(self.shares_inside(other)) >= 0.5

    def is_level_with(self, other: "Extent") -> bool:
        """Whether most of it lies in the other's heights and place, at whatever time."""
        return min(self.shares_inside(other)[1:]) >= 0.5


def hull(extents: Sequence[Extent]) -> Extent:
    bottoms = [each.bottom_m for each in extents if each.bottom_m is not None]
    tops = [each.top_m for each in extents if each.top_m is not None]
    start, end = min(each.start for each in extents), max(each.end for each in extents)
    return Extent(start, end, min(bottoms, default=None), max(tops, default=None), extents[0].bbox)


def extent_of(row: Any) -> Extent:
    """Of an event's row."""
    bbox = json.loads(row["details"]).get("bbox") if '"bbox"' in row["details"] else None
    return Extent(row["start"], row["end"], row["bottom_m"], row["top_m"], bbox)


def concerned(review: Extent, events: dict[int, Extent]) -> list[int]:
    """The event most like the review, and any other pieces of it. Events that run beside those are left alone."""
    met = [event_id for event_id, event in events.items() if _meet(review, event)]
    chosen: list[int] = []
    for event_id in sorted(met, key=lambda each: (-events[each].likeness(review), events[each].start)):
        event = events[event_id]
        if not any(event.start <= events[other].end - 60 and events[other].start <= event.end - 60 for other in chosen):
            chosen.append(event_id)
    return chosen


def _meet(review: Extent, event: Extent) -> bool:
    if event.start > review.end + SLACK_S or event.end < review.start - SLACK_S:
        return False
    has_grown = review.is_mostly_in(event) and event.shares_inside(review)[0] < 0.5
    return has_grown or event.is_mostly_in(review)
