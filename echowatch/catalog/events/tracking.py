"""Joining detections into events, and keeping the observed time in step with the coverage."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.alerts import queue_changes
from echowatch.catalog.events.hours import HOUR_S, refresh_hours
from echowatch.catalog.events.results import (
    COVERAGE_COLUMNS,
    SUMMARY_COLUMNS,
    coverage_from,
    detection_from,
    summary_row,
)
from echowatch.catalog.reviews.anchoring import anchor_reviews, has_reviews
from echowatch.core.records import TrackedEvent, Tracker, Window

_SITE = "stream = :stream AND site = :site"


def retrack(db: Connection, stream: str, tracker: Tracker, windows: Sequence[Window], affected: set[int]) -> None:
    """Update one site's events, hours and alerts after `windows` were replaced.

    `affected` holds the events that lost detections. Every event that the change could reach is joined again from
    its detections, so the result does not depend on the order in which the data came.
    """
    site: dict[str, object] = {"stream": stream, "site": windows[0].site}
    newest = db.execute(f"SELECT newest FROM site_totals WHERE {_SITE}", site).fetchone()[0]
    still_open = db.execute(f"SELECT end, end FROM events WHERE state = 'open' AND {_SITE}", site).fetchall()
    changed = [(window.start, window.end) for window in windows]
    # A window's records can stick out of it, though by less than its length.
    window_s = windows[0].end - windows[0].start
    for low, high in _merged(changed, tracker.gap_s + window_s):
        _measure_coverage(db, site | {"low": low, "high": high})
    spans = _merged([*changed, *map(tuple, still_open)], tracker.gap_s + window_s)
    clusters = [_cluster(db, site, *span, tracker, window_s) for span in spans]
    touched = _rejoin(db, tracker, site, clusters, newest)
    db.executemany(
        """UPDATE events SET state = 'withdrawn' WHERE id = :id AND state IN ('open', 'closed')
           AND NOT EXISTS (SELECT 1 FROM detections WHERE event_id = :id)""",
        ({"id": event_id} for event_id in affected),
    )
    rejoined = [(rows[0]["start"], max(row["end"] for row in rows)) for rows in clusters if rows]
    if has_reviews(db, stream, windows[0].site):
        changed += [anchor_reviews(db, stream, windows[0].site, *span) for span in _merged(changed + rejoined, 0)]
    for span in _merged(changed, window_s, HOUR_S):
        refresh_hours(db, stream, windows[0].site, *span)
    queue_changes(db, stream, touched | affected)


def close_silent(db: Connection, stream: str, silent_s: float) -> None:
    """Close the open events of sites that have sent nothing for `silent_s`. Later data can open them again."""
    closed = db.execute(
        """UPDATE events SET state = 'closed' WHERE state = 'open' AND stream = :stream
           AND site IN (SELECT site FROM site_totals WHERE stream = :stream AND arrived < :since) RETURNING id""",
        {"stream": stream, "since": time.time() - silent_s},
    )
    queue_changes(db, stream, [event_id for (event_id,) in closed])


def _merged(spans: Iterable[tuple[float, ...]], margin: float, bridged_s: float = 0) -> Iterator[tuple[float, float]]:
    """Widen each span by `margin`, and join those that are then no more than `bridged_s` apart."""
    (low, high), *rest = sorted(spans)
    for start, end in rest:
        if start - high > 2 * margin + bridged_s:
            yield low - margin, high + margin
            low = start
        high = max(high, end)
    yield low - margin, high + margin


def _measure_coverage(db: Connection, span: dict[str, object]) -> None:
    """Set the seconds of each coverage row: until its hold ends or the next row starts, so that none counts twice."""
    db.execute(
        f"""UPDATE coverage SET seconds = measured.seconds FROM (
                SELECT id, min(end + hold_s, coalesce(
                    (SELECT min(start) FROM coverage WHERE {_SITE} AND start > own.start), end + hold_s
                )) - start AS seconds
                FROM coverage AS own WHERE {_SITE} AND start BETWEEN :low AND :high
            ) AS measured
            WHERE coverage.id = measured.id AND coverage.seconds != measured.seconds""",
        span,
    )


def _cluster(
    db: Connection, site: dict[str, object], low: float, high: float, tracker: Tracker, window_s: float
) -> list[sqlite3.Row]:
    """Return the detections in a span, and all others that joining them again could affect."""
    query = f"""SELECT id, event_id, {SUMMARY_COLUMNS} FROM detections
                WHERE {_SITE} AND start BETWEEN :low - :slack AND :high AND end >= :low ORDER BY start"""
    while rows := db.execute(query, site | {"low": low, "high": high, "slack": 2 * window_s}).fetchall():
        first, last = _reach(db, tracker, rows)
        if low <= first and last <= high:
            break
        low, high = min(low, first), max(high, last)
    return rows


def _reach(db: Connection, tracker: Tracker, rows: list[sqlite3.Row]) -> tuple[float, float]:
    """Return the span that can affect `rows`: a gap on either side if events compete, or else their own events."""
    first, last = rows[0]["start"], max(row["end"] for row in rows)
    if tracker.competes:
        return first - tracker.gap_s, last + tracker.gap_s
    return db.execute(
        """SELECT coalesce(min(start), :first), coalesce(max(end), :last) FROM events
           WHERE id IN (SELECT value FROM json_each(:ids))""",
        {"first": first, "last": last, "ids": json.dumps(list({row["event_id"] for row in rows}))},
    ).fetchone()


def _rejoin(
    db: Connection, tracker: Tracker, site: dict[str, object], clusters: list[list[sqlite3.Row]], newest: float
) -> set[int]:
    """Join the detections into events, and return the ids of the events that this touched.

    All clusters are joined together, since they may overlap or hold the pieces of a split event.
    """
    query = f"SELECT {COVERAGE_COLUMNS} FROM coverage WHERE {_SITE} AND start BETWEEN :low AND :high ORDER BY start"
    extents = [(rows[0]["start"], max(row["end"] for row in rows) + tracker.gap_s) for rows in clusters if rows]
    if not extents:
        return set()
    coverage = (
        row for low, high in _merged(extents, 0) for row in db.execute(query, site | {"low": low, "high": high})
    )
    distinct = {row["id"]: row for cluster in clusters for row in cluster}.values()
    rows = sorted(distinct, key=lambda row: (row["start"], row["end"], row["kind"], row["bottom_m"] or 0))
    events = tracker.join(list(map(detection_from, rows)), map(coverage_from, coverage), newest)
    return _store(db, site, events, rows)


def _store(db: Connection, site: dict[str, object], events: list[TrackedEvent], rows: list[sqlite3.Row]) -> set[int]:
    """Write the events, and return the ids touched. A merge keeps the oldest id, and a split's first part keeps it."""
    kept: set[int] = set()
    absorbed: dict[int, int] = {}
    for event in events:
        members = [rows[index] for index in event.members]
        earlier_ids = {row["event_id"] for row in members} - {None} - kept
        event_id = _write_event(db, site, event, min(earlier_ids, default=None))
        kept.add(event_id)
        absorbed = dict.fromkeys(earlier_ids, event_id) | absorbed
        moved = json.dumps([row["id"] for row in members if row["event_id"] != event_id])
        db.execute("UPDATE detections SET event_id = ? WHERE id IN (SELECT value FROM json_each(?))", (event_id, moved))
    db.executemany(
        "UPDATE events SET state = 'merged', merged_into = :survivor WHERE id = :id OR merged_into = :id",
        ({"id": old, "survivor": survivor} for old, survivor in absorbed.items() if old not in kept),
    )
    return kept | absorbed.keys()


def _write_event(db: Connection, site: dict[str, object], event: TrackedEvent, event_id: int | None) -> int:
    return db.execute(
        f"""INSERT INTO events (id, stream, site, state, {SUMMARY_COLUMNS}) VALUES (?{", ?" * 10})
            ON CONFLICT DO UPDATE SET (state, {SUMMARY_COLUMNS}) = (
                excluded.state, excluded.{SUMMARY_COLUMNS.replace(", ", ", excluded.")}
            ) RETURNING id""",
        (event_id, site["stream"], site["site"], "open" if event.is_open else "closed", *summary_row(event.summary)),
    ).fetchone()[0]
