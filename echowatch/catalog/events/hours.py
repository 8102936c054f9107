"""Observed and detected seconds in each hour of a site's local time, so that years of rates read few rows."""

import json
import sqlite3
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from echowatch.catalog.events.presence import Presence, marks_and_reviews
from echowatch.catalog.extents import Span
from echowatch.catalog.rows import LOOKS_IN_SPAN
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE, SLACK_S

_SITE = "stream = :stream AND site = :site"
_OFFSET = f"coalesce((SELECT longitude FROM stations WHERE code = site), 0) * {SECONDS_PER_DEGREE}"
OBSERVED, UNUSABLE, DETECTED = " observed", " unusable", " detected"
HOUR_S = 3600
REBUILD_STEP_S = 10 * DAY_S


def refresh_hours(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> None:
    """Count afresh the hours that looks starting in the span can reach."""
    place = {"stream": stream, "site": site}
    db.execute(f"INSERT OR IGNORE INTO clocks SELECT stream, site, {_OFFSET} FROM site_totals WHERE {_SITE}", place)
    last_look = db.execute(
        f"""SELECT offset_s, end + hold_s FROM clocks JOIN coverage USING (stream, site)
            WHERE {_SITE} AND start <= :high ORDER BY start DESC LIMIT 1""",
        place | {"high": high + SLACK_S},
    ).fetchone()
    if last_look is None:
        return
    offset, reach = last_look
    first, last = int((low - SLACK_S + offset) // HOUR_S), int((max(high, reach) + offset) // HOUR_S)
    hours: defaultdict[int, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for name, start, end in _stretches(db, stream, site, first * HOUR_S - offset, (last + 1) * HOUR_S - offset):
        start, end = start + offset, end + offset
        for hour in range(max(int(start // HOUR_S), first), min(int(end // HOUR_S), last) + 1):
            if (seconds := min(end, (hour + 1) * HOUR_S) - max(start, hour * HOUR_S)) > 0:
                hours[hour][name] += seconds
    db.execute(f"DELETE FROM hours WHERE {_SITE} AND hour BETWEEN {first} AND {last}", place)
    db.executemany(
        "INSERT INTO hours VALUES (?, ?, ?, ?, ?, ?, ?)",
        ((stream, site, hour, *_hour_row(seconds)) for hour, seconds in hours.items()),
    )


def set_clocks(db: sqlite3.Connection, only_missing: bool = False) -> None:
    """Count every hour of the sites that have none yet, or whose longitude has changed."""
    query = f"""SELECT stream, site FROM site_totals LEFT JOIN clocks USING (stream, site)
                WHERE {"offset_s IS NULL" if only_missing else f"offset_s IS NOT {_OFFSET}"}"""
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


def _stretches(
    db: sqlite3.Connection, stream: str, site: str, low: float, high: float
) -> Iterator[tuple[str, float, float]]:
    """Each a total or a kind, and a span that counts towards it."""
    looks = db.execute(
        f"""SELECT window_id, start, end, seconds, usable, detected, hold_s FROM coverage
            WHERE {LOOKS_IN_SPAN} ORDER BY start""",
        {"stream": stream, "site": site, "low": low, "high": high},
    ).fetchall()
    if not looks:
        return
    marks, reviews = marks_and_reviews(db, stream, site, (looks[0][1], high), {look[0] for look in looks})
    present, drawn = _unions(marks), _unions(mark for mark in marks if mark.window_id is None)
    by_window = defaultdict(list)
    for mark in marks:
        by_window[mark.window_id].append(mark)
    judged_by_eye = [review.extent.start for review in reviews if review.extent.start == review.extent.end]
    for window_id, start, end, seconds, usable, detected, hold_s in looks:
        if not (usable or (hold_s and any(abs(time - start) <= SLACK_S for time in judged_by_eye))):
            yield UNUSABLE, start, start + seconds
            continue
        yield OBSERVED, start, start + seconds
        if not hold_s:
            yield from (
                (name, *part) for name, spans in present.items() for part in _within(spans, start, start + seconds)
            )
        elif detected or drawn:
            # A look that stands for the time after it is detected as a whole, or not at all.
            unions = [*drawn.items(), *(_unions(by_window[window_id]).items() if detected else ())]
            names = {name for name, spans in unions if any(_within(spans, start - SLACK_S, end + SLACK_S))}
            yield from ((name, start, start + seconds) for name in names)


def _unions(marks: Iterable[Presence]) -> dict[str, list[Span]]:
    unions: dict[str, list[Span]] = {}
    for mark in sorted(marks, key=lambda mark: mark.start):
        for spans in (unions.setdefault(mark.kind, []), unions.setdefault(DETECTED, [])):
            if spans and mark.start <= spans[-1][1]:
                spans[-1] = spans[-1][0], max(spans[-1][1], mark.end)
            else:
                spans.append((mark.start, mark.end))
    return unions


def _within(spans: list[Span], low: float, high: float) -> Iterator[Span]:
    index = bisect_left(spans, low, key=lambda span: span[1])
    while index < len(spans) and spans[index][0] <= high:
        yield max(spans[index][0], low), min(spans[index][1], high)
        index += 1
