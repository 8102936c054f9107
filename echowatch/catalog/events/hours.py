"""Counting the observed and detected seconds in each hour of a site's local time, as reviews have corrected them.

Rates are calculated from these totals, so that many years need few rows.
"""

import json
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from echowatch.catalog.extents import Extent, Span
from echowatch.catalog.reviews.anchoring import has_reviews, nearby_reviews
from echowatch.catalog.reviews.records import Review, ReviewVerdict, review_parts
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE, SLACK_S

# Coverage rows do not overlap, so of those that start before a span, only the last can reach into it.
COVERAGE_IN_SPAN = """stream = :stream AND site = :site AND start <= :high AND start >= coalesce(
    (SELECT max(start) FROM coverage WHERE stream = :stream AND site = :site AND start <= :low), :low)"""
_SITE = "stream = :stream AND site = :site"
_OFFSET = f"coalesce((SELECT longitude FROM stations WHERE code = site), 0) * {SECONDS_PER_DEGREE}"
# The space keeps these totals apart from the names of kinds.
OBSERVED, UNUSABLE, DETECTED = " observed", " unusable", " detected"
HOUR_S = 3600
REBUILD_STEP_S = 10 * DAY_S
# A change on the ground counts for the pass that first showed it, not for those that confirm it.
PASS_S = 600


class Presence(NamedTuple):
    """A span of time in which one kind of event was present."""

    start: float
    end: float
    kind: str
    source: int | Review
    """The event that detected it, or the review that drew it."""
    window_id: int | None = None


def refresh_hours(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> None:
    """Recount every hour that is reached by coverage which starts from `low` to `high`."""
    place = {"stream": stream, "site": site}
    db.execute(f"INSERT OR IGNORE INTO clocks SELECT stream, site, {_OFFSET} FROM site_totals WHERE {_SITE}", place)
    query = f"""SELECT offset_s, (
                    SELECT end + hold_s FROM coverage WHERE {_SITE} AND start <= :high ORDER BY start DESC
                ) FROM clocks WHERE {_SITE}"""
    if not (clock := db.execute(query, place | {"high": high + SLACK_S}).fetchone()):
        return
    offset, reach = clock
    first, last = int((low - SLACK_S + offset) // HOUR_S), int((max(high, reach or high) + offset) // HOUR_S)
    # A sounding that was removed may have stood for a part of the next hour.
    last += db.execute(f"SELECT count(*) FROM hours WHERE {_SITE} AND hour = {last + 1}", place).fetchone()[0]
    hours: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, start, end in _counted_spans(db, stream, site, first * HOUR_S - offset, (last + 1) * HOUR_S - offset):
        start, end = start + offset, end + offset
        for hour in range(max(int(start // HOUR_S), first), min(int(end // HOUR_S), last) + 1):
            if (seconds := min(end, (hour + 1) * HOUR_S) - max(start, hour * HOUR_S)) > 0:
                hours[hour][name] += seconds
    db.execute(f"DELETE FROM hours WHERE {_SITE} AND hour BETWEEN {first} AND {last}", place)
    db.executemany(
        "INSERT INTO hours VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((stream, site, hour, *_hour_row(seconds)) for hour, seconds in hours.items()),
    )


def set_clocks(db: sqlite3.Connection) -> None:
    """Set each site's local time from its longitude, and recount its hours if that is new or has changed."""
    query = f"""SELECT stream, site FROM site_totals LEFT JOIN clocks USING (stream, site)
                WHERE offset_s IS NOT {_OFFSET}"""
    for stream, site in db.execute(query).fetchall():
        place = {"stream": stream, "site": site}
        db.execute(f"DELETE FROM clocks WHERE {_SITE}", place)
        db.execute(f"DELETE FROM hours WHERE {_SITE}", place)
        following, done = f"SELECT min(start) FROM coverage WHERE {_SITE} AND start > :done", -1e18
        while (start := db.execute(following, place | {"done": done}).fetchone()[0]) is not None:
            refresh_hours(db, stream, site, start, done := start + REBUILD_STEP_S)


def _hour_row(seconds: dict[str, float]) -> tuple[float, float, float, str | None]:
    observed, unusable, detected = (round(seconds.pop(name, 0), 3) for name in (OBSERVED, UNUSABLE, DETECTED))
    by_kind = {kind: round(seconds[kind], 3) for kind in sorted(seconds)}
    return observed, unusable, detected, json.dumps(by_kind, separators=(",", ":")) if by_kind else None


def _counted_spans(
    db: sqlite3.Connection, stream: str, site: str, low: float, high: float
) -> Iterator[tuple[str, float, float]]:
    """Yield the name of a total or of a kind, and the start and end of a span that counts towards it."""
    coverage = db.execute(
        f"""SELECT window_id, start, end, seconds, usable, detected, hold_s FROM coverage
            WHERE {COVERAGE_IN_SPAN} ORDER BY start""",
        {"stream": stream, "site": site, "low": low, "high": high},
    ).fetchall()
    if not coverage:
        return
    presences, reviews = _reviewed_presences(db, stream, site, (coverage[0][1], high), {row[0] for row in coverage})
    present, drawn = _unions(presences), _unions(presence for presence in presences if presence.window_id is None)
    by_window = defaultdict(list)
    for presence in presences:
        by_window[presence.window_id].append(presence)
    reviewed_soundings = [review.extent.start for review in reviews if review.extent.start == review.extent.end]
    for window_id, start, end, seconds, usable, detected, hold_s in coverage:
        if not (usable or (hold_s and any(abs(time - start) <= SLACK_S for time in reviewed_soundings))):
            yield UNUSABLE, start, start + seconds
            continue
        yield OBSERVED, start, start + seconds
        if not hold_s:
            yield from (
                (name, *part) for name, spans in present.items() for part in _within(spans, start, start + seconds)
            )
        elif detected or drawn:
            # A sounding stands for the time after it, which counts as detected wholly or not at all.
            unions = [*drawn.items(), *(_unions(by_window[window_id]).items() if detected else ())]
            names = {name for name, spans in unions if any(_within(spans, start - SLACK_S, end + SLACK_S))}
            yield from ((name, start, start + seconds) for name in names)


def _unions(presences: Iterable[Presence]) -> dict[str, list[Span]]:
    """Join overlapping presences, for each kind and for all kinds together."""
    unions: dict[str, list[Span]] = {}
    for presence in sorted(presences, key=lambda presence: presence.start):
        for spans in (unions.setdefault(presence.kind, []), unions.setdefault(DETECTED, [])):
            if spans and presence.start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], presence.end)
            else:
                spans.append((presence.start, presence.end))
    return unions


def _within(spans: list[Span], low: float, high: float) -> Iterator[Span]:
    """Yield the parts of sorted spans that lie from `low` to `high`."""
    index = bisect_left(spans, low, key=lambda span: span[1])
    while index < len(spans) and spans[index][0] <= high:
        yield max(spans[index][0], low), min(spans[index][1], high)
        index += 1


def _reviewed_presences(
    db: sqlite3.Connection, stream: str, site: str, span: Span, window_ids: Collection[int]
) -> tuple[list[Presence], list[Review]]:
    """Return the windows' detections as reviews have corrected them, and those reviews."""
    query = """SELECT start, iif(instr(details, '"bbox"'), min(end, start + ?), end), kind, event_id, window_id
               FROM detections WHERE window_id IN (SELECT value FROM json_each(?))"""
    presences = [Presence(*row) for row in db.execute(query, (PASS_S, json.dumps(list(window_ids))))]
    if not has_reviews(db, stream, site):
        return presences, []
    nearby = nearby_reviews(db, stream, site, *span)
    matches = nearby.matching_events()
    for review in nearby.reviews:
        if review.label != review.kind or review.verdict == ReviewVerdict.CORRECTED:
            presences = [
                piece for presence in presences for piece in _apply_review(review, matches[review.id], presence)
            ]
        if review.label:
            latest = review.extent.start + PASS_S if review.extent.bbox else review.extent.end
            parts = review_parts(db, review.id, span[0] - SLACK_S, span[1] + SLACK_S)
            presences += [Presence(part.start, min(part.end, latest), review.label, review) for part in parts]
    return presences, nearby.reviews


def _apply_review(review: Review, event_ids: list[int], presence: Presence) -> Iterator[Presence]:
    """Yield what a review leaves of a presence. Data that came after the review is relabelled with the rest."""
    low, high = _reviewed_span(review.extent, presence)
    if presence.start > high or presence.end < low or not _applies_to(review, event_ids, presence):
        yield presence
        return
    if presence.start < low:
        yield presence._replace(end=low)
    if presence.end > high:
        yield presence._replace(start=high)
    if review.label and review.verdict != ReviewVerdict.CORRECTED:
        yield presence._replace(start=max(presence.start, low), end=min(presence.end, high), kind=review.label)


def _reviewed_span(extent: Extent, presence: Presence) -> Span:
    """Return the time that a review covers, widened so that what remains cannot touch a reviewed sounding."""
    slack = SLACK_S if presence.start == presence.end else 2 * SLACK_S + 1 if extent.start == extent.end else 0
    return extent.start - slack, extent.end + slack


def _applies_to(review: Review, event_ids: list[int], presence: Presence) -> bool:
    if isinstance(presence.source, Review):
        return presence.source.kind == review.kind and presence.source.extent.is_level_with(review.extent)
    return presence.source in event_ids
