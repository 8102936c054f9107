"""The values that describe a review, and reading them from the catalogue."""

import json
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from echowatch.catalog.extents import Extent
from echowatch.core.records import Details
from echowatch.core.times import SLACK_S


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
    """A person's statement that `label` is present in `parts`, or with no label, that nothing is there.

    It applies within `extent`, where the detector found `kind` or should have found it.
    """

    stream: str
    site: str
    kind: str
    extent: Extent
    verdict: ReviewVerdict
    label: str | None
    parts: Sequence[Part] = ()
    details: Details = field(default_factory=dict)
    reviewer: str = ""
    note: str = ""
    replaces: int | None = None
    id: int = 0
    made: float = 0.0


def standing_reviews(
    db: sqlite3.Connection, stream: str, site: str, low: float, high: float, with_parts: bool = True
) -> list[Review]:
    """Return the reviews that touch a span and are neither undone nor replaced, oldest first."""
    rows = db.execute(
        """SELECT * FROM standing_reviews WHERE stream = :stream AND site = :site AND end >= :low AND start BETWEEN
           :low - (SELECT max(end - start) FROM reviews WHERE stream = :stream AND site = :site) AND :high""",
        {"stream": stream, "site": site, "low": low - SLACK_S, "high": high + SLACK_S},
    )
    return sorted((review_from(db, row, with_parts) for row in rows.fetchall()), key=lambda review: review.id)


def review_parts(db: sqlite3.Connection, review_id: int, low: float = -inf, high: float = inf) -> list[Part]:
    """Return the parts of a review that touch a span, in order of time."""
    query = """SELECT start, end, bottom_m, top_m, mask FROM review_parts WHERE review_id = :id AND end >= :low
               AND start BETWEEN :low - (SELECT max(end - start) FROM review_parts WHERE review_id = :id) AND :high
               ORDER BY start"""
    return [Part(*part) for part in db.execute(query, {"id": review_id, "low": low, "high": high})]


def review_from(db: sqlite3.Connection, row: sqlite3.Row, with_parts: bool = True) -> Review:
    """Build a review from its row."""
    return Review(
        extent=Extent(row["start"], row["end"], row["bottom_m"], row["top_m"], json.loads(row["bbox"] or "null")),
        verdict=ReviewVerdict(row["verdict"]),
        parts=review_parts(db, row["id"]) if with_parts else (),
        details=json.loads(row["details"]),
        **{
            name: row[name]
            for name in ("stream", "site", "kind", "label", "reviewer", "note", "replaces", "id", "made")
        },
    )
