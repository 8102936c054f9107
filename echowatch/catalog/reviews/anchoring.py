"""Tying reviews, which know only a site, a time and a height, to whatever events lie there now."""

import json
import sqlite3
from typing import NamedTuple

from echowatch.catalog.extents import Extent, Span, concerned, extent_of, hull
from echowatch.catalog.reviews.records import Review, ReviewVerdict, standing_reviews
from echowatch.core.times import SLACK_S

_NEAR = """stream = :stream AND site = :site AND end >= :low
           AND start BETWEEN :low - (SELECT max(end - start) FROM events) AND :high"""
_STANDING = "state IN ('open', 'closed')"
_DETECTED = "EXISTS (SELECT 1 FROM detections WHERE event_id = events.id)"


class Surroundings(NamedTuple):
    """A span so wide that no review in it touches an event outside it."""

    low: float
    high: float
    reviews: list[Review]
    events: list[sqlite3.Row]
    """Only those with detections."""

    def concerns(self) -> dict[int, list[int]]:
        """For each review, the events that it is about."""
        by_kind: dict[str, dict[int, Extent]] = {}
        for row in self.events:
            by_kind.setdefault(row["kind"], {})[row["id"]] = extent_of(row)
        return {review.id: _about(review, by_kind.get(review.kind, {})) for review in self.reviews}


def _about(review: Review, events: dict[int, Extent]) -> list[int]:
    if review.verdict == ReviewVerdict.MISSED:
        # A thin layer that was missed can lie within the heights that another drifts through.
        events = {event_id: event for event_id, event in events.items() if event.is_level_with(review.extent)}
    return concerned(review.extent, events)


def surroundings(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> Surroundings:
    query = f"SELECT * FROM events WHERE {_STANDING} AND {_NEAR} AND {_DETECTED}"
    while True:
        events = db.execute(query, _near(stream, site, low, high)).fetchall()
        first, last = min([low, *(row["start"] for row in events)]), max([high, *(row["end"] for row in events)])
        reviews = standing_reviews(db, stream, site, first, last)
        reach = hull([Extent(low, high), *(review.extent for review in reviews)])
        if (reach.start, reach.end) == (low, high):
            return Surroundings(low, high, reviews, events)
        low, high = reach.start, reach.end


def has_reviews(db: sqlite3.Connection, stream: str, site: str) -> bool:
    return db.execute("SELECT 1 FROM reviews WHERE stream = ? AND site = ?", (stream, site)).fetchone() is not None


def anchor_reviews(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> Span:
    """Give each event near the span the latest review that covers most of it. Return the span that this reached."""
    around = surroundings(db, stream, site, low, high)
    near = _near(stream, site, around.low, around.high)
    db.execute(f"DELETE FROM event_reviews WHERE event_id IN (SELECT id FROM events WHERE {_NEAR})", near)
    db.execute(f"UPDATE events SET state = 'withdrawn' WHERE {_STANDING} AND {_NEAR} AND NOT {_DETECTED}", near)
    concerns, events = around.concerns(), {row["id"]: row for row in around.events}
    for review in around.reviews:
        covered = [events[id_] for id_ in concerns[review.id] if extent_of(events[id_]).is_mostly_in(review.extent)]
        if concerns[review.id]:
            _merge_stand_in(db, review, concerns[review.id][0])
        elif review.label:
            covered = [_stand_in(db, review)]
        for event in covered:
            _link(db, review, event, is_sole=len(covered) == 1)
    return around.low, around.high


def _near(stream: str, site: str, low: float, high: float) -> dict[str, object]:
    return {"stream": stream, "site": site, "low": low - SLACK_S, "high": high + SLACK_S}


def _link(db: sqlite3.Connection, review: Review, event: sqlite3.Row, is_sole: bool) -> None:
    is_drawn = is_sole and review.verdict in (ReviewVerdict.CORRECTED, ReviewVerdict.MISSED)
    extent = hull([Extent(*part[:4]) for part in review.parts]) if is_drawn else extent_of(event)
    heights = extent[2:4] if extent.top_m is not None else (event["bottom_m"], event["top_m"])
    db.execute(
        "INSERT OR REPLACE INTO event_reviews VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, json_patch(?, ?))",
        (
            *(event["id"], review.id, review.verdict, review.stream, review.site, review.label or review.kind),
            *(extent.start, extent.end, event["score"], *heights, event["details"], json.dumps(review.details)),
        ),
    )


def _stand_in(db: sqlite3.Connection, review: Review) -> sqlite3.Row:
    """What a person saw stays listed though the detector does not see it, under the id that it had if possible."""
    event = db.execute(
        f"""UPDATE events SET state = 'closed', merged_into = NULL, (start, end, bottom_m, top_m) = (?, ?, ?, ?)
            WHERE id = (SELECT event_id FROM stand_ins WHERE review_id = ?) AND NOT {_DETECTED} RETURNING *""",
        (*review.extent[:4], review.id),
    ).fetchone()
    if event is None:
        event = db.execute(
            """INSERT INTO events (stream, site, kind, start, end, bottom_m, top_m, score, details, state)
               VALUES (?, ?, ?, ?, ?, ?, ?, 1, '{}', 'closed') RETURNING *""",
            (review.stream, review.site, review.kind, *review.extent[:4]),
        ).fetchone()
        db.execute("INSERT OR REPLACE INTO stand_ins VALUES (?, ?)", (review.id, event["id"]))
    return event


def _merge_stand_in(db: sqlite3.Connection, review: Review, survivor: int) -> None:
    db.execute(
        """UPDATE events SET state = 'merged', merged_into = ?
           WHERE id = (SELECT event_id FROM stand_ins WHERE review_id = ?) AND state = 'withdrawn'""",
        (survivor, review.id),
    )
