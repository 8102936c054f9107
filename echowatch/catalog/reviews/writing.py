"""Writing reviews. Each changes events and rates in the transaction that stores it."""

import json
import time
from collections.abc import Sequence
from dataclasses import replace

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import refresh_hours
from echowatch.catalog.extents import Extent, enclosing_extent, extent_of
from echowatch.catalog.reviews.anchoring import anchor_reviews, was_observed
from echowatch.catalog.reviews.records import Part, Review, ReviewVerdict, review_from, standing_reviews
from echowatch.core.records import Details
from echowatch.core.times import DAY_S, iso
from echowatch.errors import EchowatchError

MAX_TEXT = 2000
MAX_MISSED_DAYS = 31


class ReviewError(EchowatchError):
    """A review cannot be made as asked."""


def review_event(
    db: Connection,
    event_id: int,
    verdict: ReviewVerdict,
    *,
    label: str | None = None,
    details: Details | None = None,
    parts: Sequence[Part] | None = None,
    reviewer: str = "",
    note: str = "",
) -> int:
    """Review an event, and return the review's id.

    It replaces the event's earlier review, and keeps that one's label and mask unless it gives others.
    """
    event = db.execute(
        """SELECT * FROM events WHERE state IN ('open', 'closed')
           AND id = (SELECT coalesce(merged_into, id) FROM events WHERE id = ?)""",
        (event_id,),
    ).fetchone()
    if event is None:
        raise ReviewError(f"there is no event {event_id} to review")
    earlier = current_review(db, event["id"])
    seen = event_parts(db, event["id"]) if parts is None else parts
    extent = enclosing_extent([extent_of(event), *(Extent(*part[:4]) for part in seen)])
    review = Review(event["stream"], event["site"], event["kind"], extent, verdict, None, reviewer=reviewer, note=note)
    if verdict != ReviewVerdict.REJECTED:
        if not seen:
            raise ReviewError("nothing would be left of the event: reject it instead")
        label = label or (earlier and earlier.label) or event["kind"]
        details = (earlier.details if earlier else {}) | (details or {})
        review = replace(review, verdict=_combined_verdict(verdict, earlier), label=label, parts=seen, details=details)
    # One that also covers another piece of a split event must still apply to that piece.
    if earlier and earlier.extent.fractions_inside(extent)[0] > 0.99:
        review = replace(review, replaces=earlier.id)
    return _add_review(db, review, event["id"])


def review_sounding(
    db: Connection, stream: str, site: str, when: float, kind: str, present: bool, reviewer: str = "", note: str = ""
) -> int:
    """Record whether one sounding shows `kind`, and return the review's id. An unsure one then counts as observed."""
    sounding = db.execute(
        """SELECT start, detected FROM coverage WHERE stream = :stream AND site = :site AND hold_s
           AND start BETWEEN :when - 60 AND :when + 60 ORDER BY abs(start - :when)""",
        {"stream": stream, "site": site, "when": when},
    ).fetchone()
    if sounding is None:
        raise ReviewError(f"{site} has no single {stream} observation at {iso(when)}")
    when, extent = sounding["start"], Extent(sounding["start"], sounding["start"])
    verdict = (
        ReviewVerdict.REJECTED
        if not present
        else ReviewVerdict.CONFIRMED
        if sounding["detected"]
        else ReviewVerdict.MISSED
    )
    same = [each.id for each in standing_reviews(db, stream, site, when, when) if each.extent.is_mostly_in(extent)]
    label, parts = (kind, [Part(when, when)]) if present else (None, [])
    review = Review(stream, site, kind, extent, verdict, label, parts, {}, reviewer, note, max(same, default=None))
    return _add_review(db, review)


def add_missed_event(
    db: Connection, stream: str, site: str, kind: str, parts: Sequence[Part], reviewer: str = "", note: str = ""
) -> int:
    """Add an event that the detector missed, and return the review's id."""
    extent = enclosing_extent([Extent(*part[:4]) for part in parts])
    if not 0 <= extent.end - extent.start <= MAX_MISSED_DAYS * DAY_S:
        raise ReviewError(f"a missed event must end after it starts, and within {MAX_MISSED_DAYS} days")
    if (extent.bottom_m is None) != (extent.top_m is None) or (extent.bottom_m or 0) > (extent.top_m or 0):
        raise ReviewError("give both a bottom and a top, or neither. The bottom must not be above the top")
    if not was_observed(db, stream, site, extent):
        raise ReviewError(f"{site} has no {stream} observations from {iso(extent.start)} to {iso(extent.end)}")
    return _add_review(db, Review(stream, site, kind, extent, ReviewVerdict.MISSED, kind, parts, {}, reviewer, note))


def undo_review(db: Connection, review_id: int) -> None:
    """Undo a review, so that the one which it replaced applies again. It stays in the log."""
    query = "UPDATE reviews SET undone = ? WHERE id = (SELECT id FROM standing_reviews WHERE id = ?)"
    if not db.execute(query, (time.time(), review_id)).rowcount:
        raise ReviewError(f"there is no standing review {review_id} to undo")
    _apply(db, review_id)


def current_review(db: Connection, event_id: int) -> Review | None:
    """Return the review that applies to an event, if there is one."""
    query = "SELECT * FROM reviews WHERE id = (SELECT review_id FROM event_reviews WHERE event_id = ?)"
    row = db.execute(query, (event_id,)).fetchone()
    return row and review_from(db, row)


def event_parts(db: Connection, event_id: int) -> list[Part]:
    """Return where an event is: as a person drew it, or else its detections without the rejected soundings."""
    review = current_review(db, event_id)
    query = "SELECT stream, site, start, end, bottom_m, top_m, mask FROM detections WHERE event_id = ? ORDER BY start"
    rows = db.execute(query, (event_id,)).fetchall()
    if review and (not rows or review.verdict in (ReviewVerdict.CORRECTED, ReviewVerdict.MISSED)):
        return list(review.parts)
    nearby = standing_reviews(db, rows[0]["stream"], rows[0]["site"], rows[0]["start"], rows[-1]["end"]) if rows else []
    rejected = [r.extent for r in nearby if r.extent.start == r.extent.end and not r.label and r != review]
    return [Part(*row[2:]) for row in rows if not any(Extent(*row[2:4]).is_mostly_in(each) for each in rejected)]


def _add_review(db: Connection, review: Review, event_id: int | None = None) -> int:
    """Store and apply a review, and return its id. It is listed under `event_id` if the detector loses the event."""
    if max(len(review.note), len(review.reviewer)) > MAX_TEXT:
        raise ReviewError(f"a note or a name can have at most {MAX_TEXT} characters")
    bbox = review.extent.bbox and json.dumps(review.extent.bbox)
    (review_id,) = db.execute(
        f"INSERT INTO reviews VALUES (NULL{', ?' * 15}, NULL) RETURNING id",
        (
            *(review.stream, review.site, review.kind, *review.extent[:4], bbox, review.verdict, review.label),
            *(json.dumps(review.details), review.reviewer, review.note, time.time(), review.replaces),
        ),
    ).fetchone()
    db.executemany("INSERT INTO review_parts VALUES (?, ?, ?, ?, ?, ?)", ((review_id, *part) for part in review.parts))
    if event_id:
        db.execute("INSERT INTO stand_ins VALUES (?, ?)", (review_id, event_id))
    _apply(db, review_id)
    return review_id


def _combined_verdict(verdict: ReviewVerdict, earlier: Review | None) -> ReviewVerdict:
    """Return the stronger verdict, so that confirming a drawing or a new label does not credit it to the detector."""
    order = (
        ReviewVerdict.REJECTED,
        ReviewVerdict.CONFIRMED,
        ReviewVerdict.RELABELLED,
        ReviewVerdict.MISSED,
        ReviewVerdict.CORRECTED,
    )
    return max(verdict, earlier.verdict, key=order.index) if earlier else verdict


def _apply(db: Connection, review_id: int) -> None:
    """Update the events and hours under a review, and under the one that it replaces."""
    stream, site, start, end = db.execute(
        """SELECT stream, site, min(start), max(end) FROM reviews
           WHERE id IN (:id, (SELECT replaces FROM reviews WHERE id = :id))""",
        {"id": review_id},
    ).fetchone()
    refresh_hours(db, stream, site, *anchor_reviews(db, stream, site, start, end))
