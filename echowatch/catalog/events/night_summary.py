"""Summing up one night: when its events began and ended, how much was usable, and what was measured."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from echowatch.catalog.events.counting import DETECTED, OBSERVED, UNUSABLE, Key, counted_spans, within
from echowatch.catalog.events.edges import END_SEEN, START_SEEN
from echowatch.catalog.extents import COVERAGE_IN_SPAN, Span, united
from echowatch.catalog.reviews.answer import Answer
from echowatch.catalog.reviews.records import UNKNOWN_TYPE
from echowatch.core.records import Details

# A night without an event counts as quiet only if this much of it was usable.
MIN_USABLE_SHARE = 0.5
# The evening rise of the F layer is over within three hours of sunset. A later one has another cause.
RISE_S = 3 * 3600
# A sounding this near to sunset gives the height from which the layer rises.
NEAR_SUNSET_S = 1800
# An h'F this many times that of both its neighbours was scaled from a multiple echo.
MULTIPLE_RATIO = 1.5
ACTIVITY_DETAILS = ("mean_count", "mean_occupancy")
_SHORTEST_S = 0.005  # the hours behind the rates are counted in hundredths of a second


class Night(NamedTuple):
    """One site's time from noon to noon."""

    stream: str
    site: str
    start: float
    end: float
    sun: Span | None
    """Sunset and sunrise."""

    @property
    def dark(self) -> Span:
        """The time from sunset to sunrise. Without these, it is all 24 hours."""
        return self.sun or (self.start, self.end)


def night_totals(db: sqlite3.Connection, night: Night, found: Answer) -> dict[str, Any] | None:
    """Return a night's columns for the table night_totals. Return None if it has no data, or only satellite passes."""
    if any(each.is_pass for each in found.stretches):
        return None
    spans, heights = _spans_in(night, found), _heights(db, night)
    if not (spans or heights):
        return None
    events = _event_spans(spans)
    share = round(_length(within(spans["time", OBSERVED], *night.dark)) / _length([night.dark]), 3)
    details = _rise(night, _believable(heights)) | _activity(db, night)
    return {
        **dict(zip(("sunset", "sunrise"), night.sun or (), strict=False)),
        **{f"{name}_s": round(_length(spans["time", name]), 3) for name in (OBSERVED, UNUSABLE, DETECTED)},
        "usable_share": share,
        "is_usable": share >= MIN_USABLE_SHARE,
        "events": len(events),
        "duration_s": sum(int(end) - int(start) for start, end in united(events.values())),
        "type": _commonest_type(spans),
        **_edges(db, night, events),
        "details": json.dumps(details | _kinds(night, found, spans, events), separators=(",", ":")),
    }


def _length(spans: Iterable[Span]) -> float:
    return sum(end - start for start, end in spans)


def _spans_in(night: Night, found: Answer) -> defaultdict[Key, list[Span]]:
    spans: defaultdict[Key, list[Span]] = defaultdict(list)
    for key, start, end in counted_spans(found):
        if (end := min(end, night.end)) - (start := max(start, night.start)) >= _SHORTEST_S:
            spans[key].append((start, end))
    return spans


def _event_spans(spans: dict[Key, list[Span]]) -> dict[int, Span]:
    """Return the first and the last detected time of each event in the night, in order of time."""
    events: defaultdict[int, list[Span]] = defaultdict(list)
    for (group, name), own in spans.items():
        if group == "event":
            events[name[0]] += own
    ends = {event_id: (min(own)[0], max(own)[1]) for event_id, own in events.items()}
    return dict(sorted(ends.items(), key=lambda pair: pair[1]))


def _commonest_type(spans: dict[Key, list[Span]]) -> str | None:
    """Return the type that lasted longest, or of two that tie, the earlier."""
    types = {name: own for (group, name), own in spans.items() if group == "type" and name != UNKNOWN_TYPE}
    return min(types, key=lambda name: (-round(_length(types[name])), types[name][0]), default=None)


def _edges(db: sqlite3.Connection, night: Night, events: dict[int, Span]) -> dict[str, Any]:
    """Return the night's onset and end, and whether there is usable data next to them."""
    if not events:
        return {}
    first, last = next(iter(events)), max(events, key=lambda event_id: events[event_id][1])
    query = f"""SELECT start AS onset, end, {START_SEEN} AS usable_before, {END_SEEN} AS usable_after
                FROM (SELECT ? AS stream, ? AS site, ? AS start, ? AS end, '' AS details) AS own"""
    edges = db.execute(query, (night.stream, night.site, events[first][0], events[last][1])).fetchone()
    return dict(edges) | {"first_event_id": first, "last_event_id": last}


def _kinds(night: Night, found: Answer, spans: dict[Key, list[Span]], events: dict[int, Span]) -> Details:
    """Return each kind's number of events, detected time and greatest height, and the start nearest to sunset."""
    kinds = {}
    for kind in sorted(name for group, name in spans if group == "kind"):
        own = [
            each
            for each in found.pieces
            if each.kind == kind and each.counted[0] < night.end and each.counted[1] > night.start
        ]
        starts = sorted(events[event_id][0] for event_id in events.keys() & {each.event_id for each in own})
        kinds[kind] = {
            "events": len(starts),
            "seconds": round(_length(spans["kind", kind]), 3),
            "top_m": max((each.part.top_m for each in own if each.part.top_m is not None), default=None),
            "start": min(starts, key=lambda start: abs(start - night.dark[0]), default=None),
        }
    return kinds


def _heights(db: sqlite3.Connection, night: Night) -> list[tuple[float, float | None]]:
    """Return the time and h'F of each of the night's soundings. The height is None where it was not scaled."""
    query = "SELECT time, hF_km FROM soundings WHERE stream = ? AND site = ? AND time >= ? AND time < ?"
    return sorted(map(tuple, db.execute(query, night[:4])), key=lambda pair: pair[0])


def _believable(heights: list[tuple[float, float | None]]) -> list[tuple[float, float]]:
    scaled = [(time, km) for time, km in heights if km is not None]
    triples = zip(scaled, scaled[1:], scaled[2:], strict=False)
    multiples = {own for before, own, after in triples if own[1] > MULTIPLE_RATIO * max(before[1], after[1])}
    return [each for each in scaled if each not in multiples]


def _rise(night: Night, heights: list[tuple[float, float]]) -> Details:
    """Return the greatest h'F of the dark hours, and how far it rose in the evening."""
    sunset, sunrise = night.dark
    if not (dark := [each for each in heights if sunset <= each[0] <= sunrise]):
        return {}
    time, height = max(dark, key=lambda each: each[1])
    details = {"max_hF_km": height, "max_hF_time": time}
    time, height = min(heights, key=lambda each: abs(each[0] - sunset))
    if night.sun and abs(time - sunset) <= NEAR_SUNSET_S:
        details["sunset_hF_km"] = height
        if evening := [km for later, km in dark if time < later <= sunset + RISE_S]:
            details["hF_rise_km"] = round(max(*evening, height) - height, 3)
    return details


def _activity(db: sqlite3.Connection, night: Night) -> Details:
    """Return the mean, over the dark hours, of each measure of activity that the coverage has."""
    query = f"""SELECT key, sum(value * dark_s) / sum(dark_s) FROM (
                    SELECT details, min(start + seconds, :high) - max(start, :low) AS dark_s FROM coverage
                    WHERE {COVERAGE_IN_SPAN} AND NOT hold_s
                ), json_each(details) WHERE dark_s > 0 AND key IN {ACTIVITY_DETAILS} AND value NOT NULL GROUP BY key"""
    values = {"stream": night.stream, "site": night.site, "low": night.dark[0], "high": night.dark[1]}
    return {name: float(f"{mean:.4g}") for name, mean in db.execute(query, values)}
