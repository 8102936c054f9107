"""The values that describe a review, and reading them from the catalogue."""

import json
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from echowatch.catalog.extents import Extent
from echowatch.core.records import TYPE_DETAILS, Details
from echowatch.core.times import SLACK_S

UNKNOWN_TYPE = "unknown"
PART_COLUMNS = "start, end, bottom_m, top_m, mask"
TYPE_SQL = "coalesce({})".format(", ".join(f"json_extract({{0}}, '$.{name}')" for name in TYPE_DETAILS))
"""SQL for the type in a column of details, whose name is to be filled in."""


class ReviewVerdict(StrEnum):
    """What a reviewer decided."""

    CONFIRMED = "confirmed"
    REJECTED = "rejected"
    RELABELLED = "relabelled"
    MISSED = "missed"
    CORRECTED = "corrected"


class Part(NamedTuple):
    """An unbroken stretch of time in which the label is present. Without a mask, it fills its heights."""

    start: float
    end: float
    bottom_m: float | None = None
    top_m: float | None = None
    mask: bytes | None = None


@dataclass(frozen=True, slots=True)
class Review:
    """A person's statement that `label` is present in its parts, or with no label, that nothing is there.

    It applies within `extent`, where the detector found `kind` or should have found it. The parts of a rejection are
    what was rejected.
    """

    stream: str
    site: str
    kind: str
    extent: Extent
    verdict: ReviewVerdict
    label: str | None
    details: Details = field(default_factory=dict)
    reviewer: str = ""
    note: str = ""
    replaces: int | None = None
    id: int = 0
    made: float = 0.0

    @property
    def is_of_one_sounding(self) -> bool:
        """Whether it covers only an instant."""
        return self.extent.start == self.extent.end

    @property
    def is_addition(self) -> bool:
        """Whether it only adds something, and is no verdict on an event that was listed."""
        return self.verdict == ReviewVerdict.MISSED and self.replaces is None


@dataclass(eq=False)
class ReviewedEvent:
    """What is listed as one event: some of the detector's events, as some reviews have changed them."""

    extent: Extent
    events: list[sqlite3.Row]
    """The detector's, in order of time."""
    reviews: list[Review]
    """Oldest first. They are all labelled, or else there is one, which rejects the event."""
    shown: Review | None
    """The review whose verdict it has. None if too little of it was reviewed."""
    details: Details = field(default_factory=dict)
    """Those that replace the detector's."""
    score: float | None = None
    """Set if it differs from that of the first of `events`."""


def standing_reviews(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> list[Review]:
    """Return the reviews that touch a span and are neither undone nor replaced, oldest first."""
    rows = db.execute(
        """SELECT * FROM standing_reviews WHERE stream = :stream AND site = :site AND end >= :low AND start BETWEEN
           :low - (SELECT max(end - start) FROM reviews WHERE stream = :stream AND site = :site) AND :high""",
        {"stream": stream, "site": site, "low": low - SLACK_S, "high": high + SLACK_S},
    )
    return sorted(map(review_from, rows), key=lambda review: review.id)


def find_review(db: sqlite3.Connection, review_id: int | None) -> Review | None:
    """Return the review with this id, whether or not it stands."""
    row = db.execute("SELECT * FROM reviews WHERE id = ?", (review_id,)).fetchone()
    return row and review_from(row)


def last_labelled(db: sqlite3.Connection, review: Review | None) -> Review | None:
    """Return the review, or if it is a rejection, the labelled review that was rejected."""
    while review and not review.label:
        review = find_review(db, review.replaces)
    return review


def review_parts(
    db: sqlite3.Connection, review_id: int, low: float = -inf, high: float = inf, table: str = "review_parts"
) -> list[Part]:
    """Return the parts of a review that touch a span, in order of time. `table` may also be review_scopes."""
    query = f"""SELECT {PART_COLUMNS} FROM {table} WHERE review_id = :id AND end >= :low
                AND start BETWEEN :low - (SELECT max(end - start) FROM {table} WHERE review_id = :id) AND :high
                ORDER BY start"""
    return [Part(*part) for part in db.execute(query, {"id": review_id, "low": low, "high": high})]


def detected_parts(db: sqlite3.Connection, event_id: int, low: float = -inf, high: float = inf) -> list[Part]:
    """Return the detections of one of the detector's events that touch a span, in order of time."""
    query = f"""SELECT {PART_COLUMNS} FROM detections WHERE event_id = :id AND end >= :low AND start BETWEEN
                coalesce((SELECT max(start) FROM detections WHERE event_id = :id AND start <= :low), :low) AND :high
                ORDER BY start"""
    return [Part(*part) for part in db.execute(query, {"id": event_id, "low": low, "high": high})]


def details_of(reviews: Iterable[Review]) -> Details:
    """Return the details that some reviews give. A later one overrules an earlier."""
    return {name: value for review in reviews for name, value in review.details.items()}


def type_in(details: Details) -> str | None:
    """Return the type that some details give, if any."""
    return next((details[name] for name in TYPE_DETAILS if details.get(name)), None)


def review_from(row: sqlite3.Row) -> Review:
    """Build a review from its row."""
    names = ("stream", "site", "kind", "label", "reviewer", "note", "replaces", "id", "made")
    return Review(
        extent=Extent(row["start"], row["end"], row["bottom_m"], row["top_m"], json.loads(row["bbox"] or "null")),
        verdict=ReviewVerdict(row["verdict"]),
        details=json.loads(row["details"]),
        **{name: row[name] for name in names},
    )
