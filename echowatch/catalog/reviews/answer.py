"""What each listed event holds. Rates, exports, pictures and datasets all read it from here."""

import json
import sqlite3
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from echowatch.catalog.extents import COVERAGE_IN_SPAN, Span
from echowatch.catalog.reviews.claims import remaining_parts
from echowatch.catalog.reviews.records import (
    PART_COLUMNS,
    TYPE_SQL,
    UNKNOWN_TYPE,
    Part,
    Review,
    detected_parts,
    find_review,
    review_parts,
    standing_reviews,
)
from echowatch.catalog.reviews.shapes import clipped, cut
from echowatch.catalog.reviews.soundings import has_soundings, reviewed_soundings
from echowatch.core.times import SLACK_S

# A change on the ground counts for the pass that first showed it, not for those that confirm it.
PASS_S = 600
_LISTED = f"""SELECT event_id, joined_to, review, kind, start, end, {TYPE_SQL.format("details")} AS type,
              instr(details, '"bbox"') AS has_place FROM event_reviews"""


class Stretch(NamedTuple):
    """A stretch of observed time, as reviews have left it."""

    start: float
    end: float
    reason: str | None
    """Why it is unusable, or None if it is usable."""
    is_pass: bool = False


class Piece(NamedTuple):
    """One part of a listed event."""

    event_id: int | None
    """None only while a commit has not yet joined its detections."""
    kind: str
    type: str | None
    part: Part
    counted: Span
    """The time for which it counts in rates, as far as that is usable."""
    is_reviewed: bool


class Answer(NamedTuple):
    """What was observed in a span of time, and what the listed events hold of it. Both may reach beyond the span."""

    stretches: list[Stretch]
    pieces: list[Piece]


def answer(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> Answer:
    """Return what a site's observations show from `low` to `high`, with all reviews applied."""
    if has_soundings(db, stream, site):
        return _of_soundings(db, stream, site, low, high)
    values = {"stream": stream, "site": site, "low": low, "high": high}
    query = f"""SELECT start, start + seconds, iif(usable, NULL, reason), instr(details, '"relative_orbit"') > 0,
                window_id FROM coverage WHERE {COVERAGE_IN_SPAN} ORDER BY start"""
    coverage = db.execute(query, values).fetchall()
    pieces = _of_windows(db, stream, site, (low, high), {row[-1] for row in coverage})
    return Answer([Stretch(*row[:-1]) for row in coverage], list(dict.fromkeys(pieces)))


def listed_id(db: sqlite3.Connection, event_id: int) -> int | None:
    """Return the id under which an event is listed now, or None if there never was such an event.

    The episode that another was merged into can be split later. The merged id then leads to the piece at its own time.
    """
    query = """SELECT coalesce(joined_to, merged_into, id) AS listed, own.* FROM events AS own
               LEFT JOIN event_reviews ON event_id = coalesce(merged_into, id) WHERE id = ?"""
    if not (event := db.execute(query, (event_id if 0 < event_id < 2**63 else 0,)).fetchone()):
        return None
    if event["state"] == "merged" and has_soundings(db, event["stream"], event["site"]):
        lengths = "SELECT max(end - start) AS length FROM events UNION SELECT max(end - start) FROM event_reviews"
        (longest,) = db.execute(f"SELECT max(length) FROM ({lengths})").fetchone()
        query = """SELECT id, start FROM reviewed_events WHERE stream = :stream AND site = :site
                   AND start >= :start - :longest AND start < :end AND end > :start ORDER BY start"""
        if piece := db.execute(query, dict(event, longest=longest)).fetchone():
            return piece["id"]
    return event["listed"]


def event_parts(db: sqlite3.Connection, event_id: int) -> list[Part]:
    """Return where a listed event is, in order of time. For a rejected one, return what was rejected."""
    listed = db.execute("SELECT * FROM event_reviews WHERE event_id = ?", (event_id,)).fetchone()
    if listed is None:
        return detected_parts(db, event_id)
    start, end = listed["start"], listed["end"]
    if listed["review"] != "rejected":
        pieces = answer(db, listed["stream"], listed["site"], start, end).pieces
        return sorted(dict.fromkeys(each.part for each in pieces if each.event_id == event_id), key=lambda p: p[:2])
    review = find_review(db, listed["review_id"])
    while review:
        # An episode's end is the time of the next sounding.
        parts = [part for part in review_parts(db, review.id) if part.start < end - 1]
        if parts := [left for part in parts for left in clipped(part, start - 1, end + 1)]:
            return parts
        review = find_review(db, review.replaces)
    # A rejection by an earlier echowatch has no parts, and its soundings may have joined another episode since.
    soundings = reviewed_soundings(db, listed["stream"], listed["site"], start, max(start, end - 1))
    parts = [Part(each.time, each.time, each.bottom_m, each.top_m) for each in soundings if each.event_id]
    return parts or detected_parts(db, event_id)


def _of_soundings(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> Answer:
    values = {"stream": stream, "site": site, "low": low, "high": high}
    query = f"SELECT coalesce((SELECT start FROM coverage WHERE {COVERAGE_IN_SPAN} ORDER BY start), :low)"
    (first,) = db.execute(query, values).fetchone()
    soundings = reviewed_soundings(db, stream, site, first, high)
    query = f"""{_LISTED} WHERE stream = :stream AND site = :site AND end >= :low AND joined_to IS NULL
                AND start BETWEEN :low - (SELECT max(end - start) FROM event_reviews) AND :high
                AND review IS NOT 'rejected' ORDER BY start"""
    episodes = db.execute(query, values | {"low": first}).fetchall()
    pieces = []
    for each in soundings:
        if each.kind:
            index = bisect_right(episodes, each.time, key=lambda row: row["start"]) - 1
            event_id = (
                episodes[index]["event_id"] if index >= 0 and each.time < episodes[index]["end"] else each.event_id
            )
            part, type_ = Part(each.time, each.time, each.bottom_m, each.top_m), each.type or UNKNOWN_TYPE
            pieces.append(Piece(event_id, each.kind, type_, part, (each.time, each.end), each.review is not None))
    return Answer([Stretch(each.time, each.end, None if each.usable else each.reason) for each in soundings], pieces)


def _of_windows(db: sqlite3.Connection, stream: str, site: str, span: Span, window_ids: set[int]) -> Iterator[Piece]:
    """Yield what the reviews leave of the windows' detections, and then the reviews' own parts."""
    query = f"""SELECT {PART_COLUMNS}, event_id, kind, {TYPE_SQL.format("details")} AS type,
                instr(details, '"bbox"') AS has_place FROM detections
                WHERE window_id IN (SELECT value FROM json_each(?))"""
    detections = db.execute(query, (json.dumps(list(window_ids)),)).fetchall()
    times = [*span, *(time for row in detections for time in row[:2])]
    low, high = min(times) - SLACK_S, max(times) + SLACK_S
    reviews = {each.id: each for each in standing_reviews(db, stream, site, low, high) if each.label}
    drawn = {review.id: remaining_parts(db, review, low, high) for review in reviews.values()}
    cuts = _cuts(db, {row["event_id"] for row in detections}, reviews, drawn)
    for row in detections:
        listed = _listed(db, row["event_id"]) if row["event_id"] in cuts else None
        for part in cut(Part(*row[:5]), cuts.get(row["event_id"], ())):
            yield _piece(listed or row, part, is_reviewed=bool(listed and listed["review"]))
    for review_id, parts in drawn.items():
        for (event_id,) in db.execute("SELECT event_id FROM review_links WHERE review_id = ?", (review_id,)).fetchall():
            yield from (_piece(_listed(db, event_id), part, is_reviewed=True) for part in parts)


def _cuts(
    db: sqlite3.Connection, event_ids: set[int], reviews: dict[int, Review], drawn: dict[int, list[Part]]
) -> dict[int, list[Span]]:
    """Return, for each claimed event, the times at which its detections are removed or give way to a review's parts."""
    cuts: defaultdict[int, list[Span]] = defaultdict(list)
    query = "SELECT * FROM review_claims WHERE event_id IN (SELECT value FROM json_each(?))"
    for event_id, review_id, low, high in db.execute(query, (json.dumps(list(event_ids)),)):
        is_verdict = review_id in reviews and not reviews[review_id].is_addition
        seen = [part[:2] for part in drawn[review_id]] if is_verdict else []
        cuts[event_id] += seen if low is None else [(low, high)]
    return dict(cuts)


def _listed(db: sqlite3.Connection, event_id: int) -> sqlite3.Row:
    row = db.execute(f"{_LISTED} WHERE event_id = ?", (event_id,)).fetchone()
    return _listed(db, row["joined_to"]) if row and row["joined_to"] else row


def _piece(event: sqlite3.Row, part: Part, is_reviewed: bool) -> Piece:
    counted = part.start, min(part.end, part.start + PASS_S) if event["has_place"] else part.end
    return Piece(event["event_id"], event["kind"], event["type"], part, counted, is_reviewed)
