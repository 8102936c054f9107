"""When each kind of event was present: what the detector found, as people have corrected it."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from typing import NamedTuple

from echowatch.catalog.extents import Extent, Span
from echowatch.catalog.reviews.anchoring import has_reviews, surroundings
from echowatch.catalog.reviews.records import Review, ReviewVerdict
from echowatch.core.times import SLACK_S

# A change on the ground counts for the pass that first showed it, not for those that confirm it.
PASS_S = 600


class Presence(NamedTuple):
    start: float
    end: float
    kind: str
    source: int | Review
    """The event that detected it, or the review that drew it."""
    window_id: int | None = None


def marks_and_reviews(
    db: sqlite3.Connection, stream: str, site: str, span: Span, window_ids: Collection[int]
) -> tuple[list[Presence], list[Review]]:
    query = """SELECT start, iif(instr(details, '"bbox"'), min(end, start + ?), end), kind, event_id, window_id
               FROM detections WHERE window_id IN (SELECT value FROM json_each(?))"""
    marks = [Presence(*row) for row in db.execute(query, (PASS_S, json.dumps(list(window_ids))))]
    if not has_reviews(db, stream, site):
        return marks, []
    around = surroundings(db, stream, site, *span)
    concerns = around.concerns()
    for review in around.reviews:
        if review.label != review.kind or review.verdict == ReviewVerdict.CORRECTED:
            marks = [piece for mark in marks for piece in _after(review, concerns[review.id], mark)]
        if review.label:
            latest = review.extent.start + PASS_S if review.extent.bbox else review.extent.end
            marks += [Presence(part.start, min(part.end, latest), review.label, review) for part in review.parts]
    return marks, around.reviews


def _after(review: Review, event_ids: list[int], mark: Presence) -> Iterator[Presence]:
    """What a review leaves of an earlier mark. Data that came after it is relabelled with the rest."""
    low, high = _cut(review.extent, mark)
    if mark.start > high or mark.end < low or not _is_about(review, event_ids, mark):
        yield mark
        return
    if mark.start < low:
        yield mark._replace(end=low)
    if mark.end > high:
        yield mark._replace(start=high)
    if review.label and review.verdict != ReviewVerdict.CORRECTED:
        yield mark._replace(start=max(mark.start, low), end=min(mark.end, high), kind=review.label)


def _cut(extent: Extent, mark: Presence) -> Span:
    """A mark that is left beside the cut must not catch the sounding that was cut out."""
    slack = SLACK_S if mark.start == mark.end else 2 * SLACK_S + 1 if extent.start == extent.end else 0
    return extent.start - slack, extent.end + slack


def _is_about(review: Review, event_ids: list[int], mark: Presence) -> bool:
    if isinstance(mark.source, Review):
        return mark.source.kind == review.kind and mark.source.extent.is_level_with(review.extent)
    return mark.source in event_ids
