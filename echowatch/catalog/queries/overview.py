"""Summaries of the catalogue for the pages, `status` and the metrics."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import HOUR_S
from echowatch.catalog.queries.event_list import NEWEST, Record, matching_sql
from echowatch.catalog.queries.selection import Selection
from echowatch.core.times import SLACK_S, iso

INPUT_STATES = ("pending", "done", "rejected")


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


def observed_hours(db: Connection, stream: str, site: str, low: float, high: float) -> Iterator[tuple[int, str]]:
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


def undecided_sounding(db: Connection, selection: Selection, skip: int) -> Record | None:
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


def input_counts(db: Connection) -> dict[str, dict[str, int]]:
    """Return the number of inputs in each state, for each stream."""
    counts: dict[str, dict[str, int]] = {}
    query = """SELECT stream, state, count FROM input_totals
               UNION ALL SELECT stream, 'pending', count(*) FROM files WHERE pending GROUP BY stream"""
    for stream, state, count in db.execute(query):
        counts.setdefault(stream, dict.fromkeys(INPUT_STATES, 0))[state] = count
    return counts


def site_totals(db: Connection) -> list[Record]:
    """Return each site's newest time, and its observed and detected seconds."""
    return _records(db, "SELECT stream, site, newest, observed_s, detected_s FROM site_totals ORDER BY stream, site")


def event_totals(db: Connection) -> list[Record]:
    """Return the number of events, and of open ones, for each site and kind."""
    return _records(
        db,
        """SELECT stream, site, kind, sum(count * (state IN ('open', 'closed'))) AS events,
                  sum(count * (state = 'open')) AS open
           FROM event_totals GROUP BY stream, site, kind""",
    )


def known_names(db: Connection) -> dict[str, list[str]]:
    """Return the streams, sites and kinds for which the catalogue has data."""
    tables = {"stream": "site_totals", "site": "site_totals", "kind": "event_totals"}
    return {
        name: [row[0] for row in db.execute(f"SELECT DISTINCT {name} FROM {table} ORDER BY 1")]
        for name, table in tables.items()
    }


def source_states(db: Connection) -> list[Record]:
    """Return each source's last success and current error."""
    return _records(
        db,
        """SELECT stream, site, name AS source, succeeded, error FROM sources
           WHERE coalesce(succeeded, error) IS NOT NULL""",
    )


def unread_files(db: Connection) -> list[Record]:
    """Return each reason why files in the inbox are not read, with their number and an example."""
    return _records(db, "SELECT * FROM unread_files")


def waiting_alerts(db: Connection) -> list[Record]:
    """Return how many alerts wait for each webhook, with the time and error of the oldest."""
    query = "SELECT webhook, count(*) AS waiting, min(made) AS since, error FROM alerts WHERE delivered IS NULL"
    return _records(db, f"{query} GROUP BY webhook")


def latest_faults(db: Connection, limit: int) -> list[Record]:
    """Return the latest inputs that were rejected, or were read only in part."""
    query = "SELECT stream, name, state, reason, finished FROM inputs WHERE reason IS NOT NULL"
    return _records(db, f"{query} ORDER BY finished DESC LIMIT ?", limit)


def _records(db: Connection, query: str, *parameters: object) -> list[Record]:
    return [dict(row) for row in db.execute(query, parameters)]
