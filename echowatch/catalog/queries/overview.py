"""Summaries of the catalogue for the pages."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import HOUR_S
from echowatch.catalog.queries.event_list import NEWEST, Record, matching_sql
from echowatch.catalog.queries.selection import Selection
from echowatch.core.times import SLACK_S, iso


class EventSpan(NamedTuple):
    """The few fields of an event that the timeline draws."""

    id: int
    stream: str
    site: str
    kind: str
    start: int
    end: int
    review: str | None


def live_sites(db: Connection) -> list[Record]:
    """Return each site with its newest coverage, the time since the coverage before it, and its open events."""
    query = """SELECT totals.stream, totals.site, name, newest, outcome, usable, detected, reason, newest - (
                   SELECT max(start) FROM coverage AS earlier
                   WHERE stream = totals.stream AND site = totals.site AND start < coverage.start
               ) AS pause_s, (
                   SELECT json_group_array(id) FROM events INDEXED BY events_open
                   WHERE state = 'open' AND stream = totals.stream AND site = totals.site
                   AND id NOT IN (SELECT event_id FROM event_reviews WHERE event_id = id AND review = 'rejected')
               ) AS open
               FROM site_totals AS totals LEFT JOIN stations ON code = totals.site JOIN coverage ON coverage.id = (
                   SELECT id FROM coverage WHERE stream = totals.stream AND site = totals.site ORDER BY start DESC
               ) ORDER BY 1, 2"""
    return [dict(row) | {"open": json.loads(row["open"])} for row in db.execute(query)]


def watched_hours(db: Connection, stream: str, site: str, low: float, high: float) -> Iterator[tuple[int, str]]:
    """Return the start of each hour that has data, and whether it was `observed`, `partly` observed or `unusable`."""
    state = f"iif(observed_s >= {0.9 * HOUR_S}, 'observed', iif(observed_s, 'partly', 'unusable'))"
    query = f"""SELECT json_group_array(CAST(hour * {HOUR_S} - offset_s AS INTEGER)), json_group_array({state})
                FROM clocks JOIN hours USING (stream, site) WHERE stream = :stream AND site = :site
                AND hour BETWEEN (:low + offset_s) / {HOUR_S} - 1 AND (:high + offset_s) / {HOUR_S}"""
    columns = db.execute(query, {"stream": stream, "site": site, "low": low, "high": high}).fetchone()
    return zip(*map(json.loads, columns), strict=True)


def event_spans(db: Connection, selection: Selection, limit: int) -> list[EventSpan]:
    """Return the newest selected events for the timeline. One JSON value reaches Python much faster than many rows."""
    matching, values = matching_sql(db, selection)
    query = f"""SELECT json_group_array(json_array(id, stream, site, kind, CAST(start AS INTEGER), CAST(end AS INTEGER),
                review)) FROM ({matching} ORDER BY {NEWEST} LIMIT {limit})"""
    return list(map(EventSpan._make, json.loads(db.execute(query, values).fetchone()[0])))


def undecided_look(db: Connection, selection: Selection, skip: int) -> Record | None:
    """Return the unsure, unreviewed sounding whose score is nearest to 0.5, after skipping `skip` of them."""
    query = f"""SELECT stream, site, start FROM coverage AS sounding WHERE NOT usable AND score IS NOT NULL
                AND (:stream = '[]' OR stream IN (SELECT value FROM json_each(:stream)))
                AND (:site = '[]' OR site IN (SELECT value FROM json_each(:site)))
                AND NOT EXISTS (SELECT 1 FROM standing_reviews WHERE stream = sounding.stream AND site = sounding.site
                                AND start BETWEEN sounding.start - {SLACK_S} AND sounding.start + {SLACK_S}
                                AND end = start)
                ORDER BY abs(score - 0.5) LIMIT 1 OFFSET :skip"""
    values = {"stream": json.dumps(selection.stream), "site": json.dumps(selection.site), "skip": skip}
    row = db.execute(query, values).fetchone()
    return row and dict(row)


def review_log(db: Connection, limit: int) -> list[Record]:
    """Return the latest reviews, including those that were undone or replaced."""
    query = """SELECT id, made, reviewer, verdict, site, coalesce(label, kind) AS kind, start, end, note, CASE
                   WHEN undone THEN 'undone'
                   WHEN EXISTS (SELECT 1 FROM standing_reviews WHERE id = made.id) THEN 'stands' ELSE 'replaced'
               END AS state FROM reviews AS made ORDER BY id DESC LIMIT ?"""
    rows = db.execute(query, (limit,))
    return [dict(row) | {name: iso(row[name]) for name in ("made", "start", "end")} for row in rows]
