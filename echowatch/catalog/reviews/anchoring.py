"""Linking reviews, which are anchored to a site, a time and a height, to the events that are there now."""

import json
import sqlite3
from collections import Counter
from typing import NamedTuple

from echowatch.catalog.extents import Extent, Span, enclosing_extent, extent_of
from echowatch.catalog.reviews.records import Review, ReviewVerdict, standing_reviews
from echowatch.core.times import SLACK_S

_NEAR = """stream = :stream AND site = :site AND end >= :low
           AND start BETWEEN :low - (SELECT max(end - start) FROM events) AND :high"""
_STANDING = "state IN ('open', 'closed')"
_DETECTED = "EXISTS (SELECT 1 FROM detections WHERE event_id = events.id)"


class NearbyReviews(NamedTuple):
    """The reviews and events in a span that is so wide that no review in it touches an event outside it."""

    low: float
    high: float
    reviews: list[Review]
    """Without their parts, of which a long event has many."""
    events: list[sqlite3.Row]
    """Only the events that have detections."""

    def matching_events(self) -> dict[int, list[int]]:
        """Return, for each review's id, the ids of the events that it applies to."""
        by_kind: dict[str, dict[int, Extent]] = {}
        for row in self.events:
            by_kind.setdefault(row["kind"], {})[row["id"]] = extent_of(row)
        return {review.id: _matching_events(review, by_kind.get(review.kind, {})) for review in self.reviews}


def nearby_reviews(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> NearbyReviews:
    """Widen a span until it holds every review of its events, and return what is in it."""
    query = f"SELECT * FROM events WHERE {_STANDING} AND {_NEAR} AND {_DETECTED}"
    while True:
        events = db.execute(query, _near(stream, site, low, high)).fetchall()
        first, last = min([low, *(row["start"] for row in events)]), max([high, *(row["end"] for row in events)])
        reviews = standing_reviews(db, stream, site, first, last, with_parts=False)
        reach = enclosing_extent([Extent(low, high), *(review.extent for review in reviews)])
        if (reach.start, reach.end) == (low, high):
            return NearbyReviews(low, high, reviews, events)
        low, high = reach.start, reach.end


def _matching_events(review: Review, events: dict[int, Extent]) -> list[int]:
    """Return the event most like the review, and any other pieces of it, but no event that runs beside those."""
    extent = review.extent
    if review.verdict == ReviewVerdict.MISSED:
        # A thin layer that was missed can lie within the heights that another drifts through.
        events = {event_id: event for event_id, event in events.items() if event.is_level_with(extent)}
    candidates = [event_id for event_id, event in events.items() if _matches(extent, event)]
    chosen: list[int] = []
    for event_id in sorted(candidates, key=lambda each: (-events[each].similarity(extent), events[each].start)):
        event = events[event_id]
        if not any(event.start <= events[other].end - 60 and events[other].start <= event.end - 60 for other in chosen):
            chosen.append(event_id)
    return chosen


def _matches(review: Extent, event: Extent) -> bool:
    if event.start > review.end + SLACK_S or event.end < review.start - SLACK_S:
        return False
    has_grown = review.is_mostly_in(event) and event.fractions_inside(review)[0] < 0.5
    return has_grown or event.is_mostly_in(review)


def has_reviews(db: sqlite3.Connection, stream: str, site: str) -> bool:
    """Return whether the site has ever had a review in this stream."""
    return db.execute("SELECT 1 FROM reviews WHERE stream = ? AND site = ?", (stream, site)).fetchone() is not None


def was_observed(db: sqlite3.Connection, stream: str, site: str, extent: Extent) -> bool:
    """Return whether the site has any coverage in this time."""
    query = "SELECT end FROM coverage WHERE stream = ? AND site = ? AND start <= ? ORDER BY start DESC LIMIT 1"
    latest = db.execute(query, (stream, site, extent.end + SLACK_S)).fetchone()
    return latest is not None and latest[0] >= extent.start - SLACK_S


def count_without_data(db: sqlite3.Connection, limit: int) -> dict[str, int]:
    """Count, for each site, those of the newest standing reviews at whose time nothing was observed."""
    rows = db.execute("SELECT stream, site, start, end FROM standing_reviews ORDER BY id DESC LIMIT ?", (limit,))
    return Counter(site for stream, site, *span in rows.fetchall() if not was_observed(db, stream, site, Extent(*span)))


def anchor_reviews(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> Span:
    """Link each event near a span to the latest review that covers most of it. Return the span that was updated."""
    nearby = nearby_reviews(db, stream, site, low, high)
    near = _near(stream, site, nearby.low, nearby.high)
    db.execute(f"DELETE FROM event_reviews WHERE event_id IN (SELECT id FROM events WHERE {_NEAR})", near)
    db.execute(f"UPDATE events SET state = 'withdrawn' WHERE {_STANDING} AND {_NEAR} AND NOT {_DETECTED}", near)
    matches, events = nearby.matching_events(), {row["id"]: row for row in nearby.events}
    for review in nearby.reviews:
        covered = [events[id_] for id_ in matches[review.id] if extent_of(events[id_]).is_mostly_in(review.extent)]
        if matches[review.id]:
            _merge_stand_in(db, review, matches[review.id][0])
        elif review.label and was_observed(db, stream, site, review.extent):
            covered = [_stand_in(db, review)]
        for event in covered:
            _link(db, review, event, is_sole=len(covered) == 1)
    return nearby.low, nearby.high


def _near(stream: str, site: str, low: float, high: float) -> dict[str, object]:
    return {"stream": stream, "site": site, "low": low - SLACK_S, "high": high + SLACK_S}


def _link(db: sqlite3.Connection, review: Review, event: sqlite3.Row, is_sole: bool) -> None:
    is_drawn = is_sole and review.verdict in (ReviewVerdict.CORRECTED, ReviewVerdict.MISSED)
    drawn = "SELECT min(start), max(end), min(bottom_m), max(top_m) FROM review_parts WHERE review_id = ?"
    extent = Extent(*db.execute(drawn, (review.id,)).fetchone()) if is_drawn else extent_of(event)
    heights = extent[2:4] if extent.top_m is not None else (event["bottom_m"], event["top_m"])
    db.execute(
        "INSERT OR REPLACE INTO event_reviews VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, json_patch(?, ?))",
        (
            *(event["id"], review.id, review.verdict, review.stream, review.site, review.label or review.kind),
            *(extent.start, extent.end, event["score"], *heights, event["details"], json.dumps(review.details)),
        ),
    )


def _stand_in(db: sqlite3.Connection, review: Review) -> sqlite3.Row:
    """Return an event that lists what a person saw and the detector does not. It keeps its earlier id if possible."""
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
    """Merge a review's stand-in event into the event that the detector has now found."""
    db.execute(
        """UPDATE events SET state = 'merged', merged_into = ?
           WHERE id = (SELECT event_id FROM stand_ins WHERE review_id = ?) AND state = 'withdrawn'""",
        (survivor, review.id),
    )
