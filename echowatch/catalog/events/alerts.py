"""The queue of alerts. One is added in the transaction that changes its event, and stays until it is delivered."""

import json
import sqlite3
import time
from collections.abc import Iterable
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import aliases
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.event_list import Record

OPENED = "opened"
LONGEST_WAIT_S = 300
# Reviews can join one of the detector's events to another, or list its growing end under an id of its own.
_LISTED_IDS = """
    SELECT :id UNION SELECT joined_to FROM event_reviews WHERE event_id = :id AND joined_to IS NOT NULL
    UNION SELECT event_id FROM events CROSS JOIN event_reviews AS listed ON listed.site = events.site
    AND listed.start BETWEEN events.start AND events.end WHERE id = :id AND last_event_id = :id"""
_AS_LISTED = """
    SELECT CASE WHEN joined_to THEN 'merged' WHEN event_id IS NULL THEN state
                ELSE coalesce((SELECT state FROM events AS last WHERE last.id = last_event_id), 'closed') END AS state,
           coalesce(joined_to, merged_into) AS merged_into, own.site, coalesce(listed.kind, own.kind) AS kind,
           coalesce(listed.start, own.start) AS start, coalesce(listed.end, own.end) AS end,
           coalesce(listed.score, own.score) AS score, coalesce(listed.details, own.details) AS details, review,
           (SELECT change FROM alerts WHERE alerts.event_id = own.id AND webhook = ?
            ORDER BY alerts.id DESC) AS last_alert
    FROM events AS own LEFT JOIN event_reviews AS listed ON event_id = own.id WHERE own.id = ?"""


class Rule(NamedTuple):
    """Which events of one stream a webhook is alerted to. An empty list allows everything."""

    webhook: str
    stream: str
    sites: list[str]
    kinds: list[str]
    min_score: float
    min_duration_s: float
    news_s: float
    """An event that ended longer ago than this raises no alert."""


class Alert(NamedTuple):
    """A change of an event, or a notice, that is waiting to be sent to a webhook."""

    id: int
    event_id: int | None
    change: str
    subject: Record
    made: float
    attempts: int


def set_rules(db: Connection, rules: Iterable[Rule]) -> None:
    """Set the rules for this connection only, so that no writer but the daemon queues alerts. Make all alerts due."""
    db.executemany("INSERT INTO temp.alert_rules VALUES (?, ?)", ((rule.stream, json.dumps(rule)) for rule in rules))
    db.execute("UPDATE alerts SET due = 0 WHERE delivered IS NULL")


def queue_changes(db: Connection, stream: str, event_ids: Iterable[int]) -> None:
    """Queue an alert for each change of these events that a rule asks for."""
    rules = [
        Rule(*json.loads(row[0])) for row in db.execute("SELECT rule FROM alert_rules WHERE stream = ?", (stream,))
    ]
    if any(rule.sites for rule in rules):
        renamed = aliases(db)
        rules = [
            rule._replace(sites=[*rule.sites, *(renamed.get(code, code) for code in rule.sites)]) for rule in rules
        ]
    listed = {id_ for event_id in event_ids for (id_,) in db.execute(_LISTED_IDS, {"id": event_id})} if rules else ()
    for rule, event_id in ((rule, event_id) for event_id in sorted(listed) for rule in rules):
        row = db.execute(_AS_LISTED, (rule.webhook, event_id)).fetchone()
        for change in _changes(rule, row):
            event = event_list.event(db, event_id)
            if event["id"] != event_id:
                event |= {"id": event_id, "state": row["state"], "merged_into": row["merged_into"]}
            _queue(db, rule.webhook, event_id, change, event)


def queue_notice(db: Connection, webhook: str, topic: str, notice: Record) -> None:
    """Queue an alert that is not about an event. The notice has its own `text`, and the path of its `page`."""
    _queue(db, webhook, None, topic, notice)


def _queue(db: Connection, webhook: str, event_id: int | None, change: str, subject: Record) -> None:
    db.execute(
        "INSERT INTO alerts (webhook, event_id, change, event, made) VALUES (?, ?, ?, ?, ?)",
        (webhook, event_id, change, json.dumps(subject), time.time()),
    )


def queue_endings(db: Connection, stream: str) -> None:
    """Queue alerts for announced events that a backfill or a review has ended, since those queue none themselves."""
    query = """SELECT event_id FROM alerts AS own CROSS JOIN events ON events.id = event_id
               WHERE change = 'opened' AND stream = ?
               AND (state != 'open' OR events.id IN (SELECT event_id FROM event_reviews)) AND NOT EXISTS (
                   SELECT 1 FROM alerts WHERE event_id = own.event_id AND webhook = own.webhook AND id > own.id
               )"""
    queue_changes(db, stream, {event_id for (event_id,) in db.execute(query, (stream,))})


def _changes(rule: Rule, event: sqlite3.Row) -> list[str]:
    """Return the changes to announce. A webhook that was told that an event opened is always told how it ended."""
    state, last_alert, is_recent = event["state"], event["last_alert"], event["end"] >= time.time() - rule.news_s
    if last_alert == OPENED:
        return [] if state == "open" else [state]
    if state == last_alert or not is_recent:
        return []
    if state in ("merged", "withdrawn"):
        return [state] if last_alert == "closed" else []
    return ([OPENED] if state == "open" else [OPENED, state]) if _is_wanted(rule, event) else []


def _is_wanted(rule: Rule, event: sqlite3.Row) -> bool:
    return (
        event["score"] >= rule.min_score
        and event["end"] - event["start"] >= rule.min_duration_s
        and all(event[name] in chosen for name, chosen in (("site", rule.sites), ("kind", rule.kinds)) if chosen)
        and event["review"] != "rejected"
        and not json.loads(event["details"]).get("provisional")
    )


def next_alert(db: Connection, webhook: str) -> Alert | None:
    """Return the webhook's oldest alert that is due, if there is one.

    An alert that failed delays only the later alerts of its own event. One that is due too far ahead is sent now, since
    the clock must have been set back.
    """
    row = db.execute(
        """SELECT id, event_id, change, event, made, attempts FROM alerts AS own
           WHERE webhook = :webhook AND delivered IS NULL AND (due <= :now OR due > :now + :longest) AND NOT EXISTS (
               SELECT 1 FROM alerts INDEXED BY alerts_by_event
               WHERE event_id = own.event_id AND webhook = own.webhook AND id < own.id AND delivered IS NULL
           ) ORDER BY id""",
        {"webhook": webhook, "now": time.time(), "longest": LONGEST_WAIT_S},
    ).fetchone()
    return row and Alert(*row)._replace(subject=json.loads(row["event"]))


def record_attempt(db: Connection, alert: Alert, error: str | None, retry_in_s: float | None) -> None:
    """Record that an alert was delivered, or else why it failed and when to try again, if ever."""
    now, is_over = time.time(), not error or retry_in_s is None
    db.execute(
        "UPDATE alerts SET attempts = attempts + 1, error = ?, due = ?, delivered = ? WHERE id = ?",
        (error, now + (retry_in_s or 0), now if is_over else None, alert.id),
    )


def refused_alerts(db: Connection, since: float) -> list[Record]:
    """Return how many alerts each webhook has refused for good, with the time and error of the latest."""
    query = """SELECT webhook, count(*) AS refused, max(delivered) AS latest, error FROM alerts
               INDEXED BY alerts_refused WHERE error IS NOT NULL AND delivered > ? GROUP BY webhook"""
    return [dict(row) for row in db.execute(query, (since,))]
