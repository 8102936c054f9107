"""What each sounding shows, once the reviews of it and of its episode are applied in the order they were made."""

import sqlite3
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from echowatch.catalog.reviews.records import TYPE_SQL, Review, review_parts, standing_reviews, type_in
from echowatch.core.times import SLACK_S


class Sounding(NamedTuple):
    """One sounding, as it counts in lists, rates and datasets."""

    time: float
    end: float
    """The end of the time that it stands for."""
    usable: bool
    reason: str | None
    score: float | None
    kind: str | None
    """None if it shows nothing, or is unusable."""
    type: str | None
    event_id: int | None
    """The detector's event, which may be listed under another id."""
    bottom_m: float | None
    top_m: float | None
    review: Review | None = None
    """The review that decided what it shows."""


def has_soundings(db: sqlite3.Connection, stream: str, site: str) -> bool:
    """Return whether a site's observations are instants, each of which stands for the time after it."""
    row = db.execute("SELECT hold_s FROM coverage WHERE stream = ? AND site = ? LIMIT 1", (stream, site)).fetchone()
    return bool(row and row[0])


def reviewed_soundings(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> list[Sounding]:
    """Return the soundings that were made from `low` to `high`, in order of time."""
    query = f"""SELECT own.start, own.start + seconds, usable, reason, own.score, kind,
                       {TYPE_SQL.format("found.details")}, event_id, bottom_m, top_m
                FROM coverage AS own LEFT JOIN detections AS found INDEXED BY detections_by_window
                ON found.window_id = own.window_id AND found.start = own.start
                WHERE own.stream = ? AND own.site = ? AND own.start BETWEEN ? AND ? AND hold_s ORDER BY own.start"""
    soundings = [Sounding(*row) for row in db.execute(query, (stream, site, low, high))]
    times = [sounding.time for sounding in soundings]

    def during(start: float, end: float) -> range:
        return range(bisect_left(times, start - SLACK_S), bisect_right(times, end + SLACK_S))

    for review in standing_reviews(db, stream, site, low, high) if soundings else ():
        parts = review_parts(db, review.id, low - SLACK_S, high + SLACK_S)
        named = {index for part in parts if part.start == part.end for index in during(*part[:2])}
        spanned = {index for part in parts if part.start < part.end for index in during(*part[:2])}
        for index in during(*review.extent[:2]):
            is_named = review.is_of_one_sounding or index in named
            soundings[index] = _reviewed(soundings[index], review, is_named, index in spanned)
    return soundings


def _reviewed(sounding: Sounding, review: Review, is_named: bool, is_spanned: bool) -> Sounding:
    """Apply a review to a sounding in its time.

    A sounding that the review names is decided, even if it was unsure. One that only lies in a rejected episode, or in
    the span of a missed one, is decided if it is usable. A span does not overrule a label of that one sounding.
    """
    has_own_label = sounding.review is not None and sounding.review.is_of_one_sounding
    is_covered = (is_spanned and not has_own_label) if review.label else True
    if is_named or (is_covered and sounding.usable):
        sounding = sounding._replace(usable=True, reason=None, kind=review.label, review=review)
    return sounding._replace(type=type_in(review.details) or sounding.type)
