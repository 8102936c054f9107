"""The stored windows that people have reviewed, for datasets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.results import stored_observations
from echowatch.catalog.extents import Span
from echowatch.catalog.reviews.records import Review, standing_reviews
from echowatch.core.records import Window
from echowatch.core.times import SLACK_S

_REVIEWED = """
    SELECT DISTINCT windows.id, windows.site, windows.start, windows.end, longitude
    FROM standing_reviews AS reviews
    JOIN windows ON windows.stream = reviews.stream AND windows.site = reviews.site
        AND windows.start BETWEEN reviews.start - :slack - :length AND reviews.end + :slack
    LEFT JOIN stations ON code = windows.site
    WHERE reviews.stream = :stream ORDER BY windows.site, windows.start"""
_UNREVIEWED = """
    SELECT start, end FROM detections
    WHERE window_id = ? AND NOT EXISTS (SELECT 1 FROM event_reviews WHERE event_id = detections.event_id)"""


class ReviewedWindow(NamedTuple):
    """A window with its observations and reviews, from which a dataset's samples are made."""

    window: Window
    reviews: Sequence[Review]
    """Oldest first. Where two overlap, the later one holds."""
    longitude: float | None = None
    unreviewed: Sequence[Span] = ()
    """The times of detections that nobody has reviewed."""
    unusable: Sequence[Span] = ()


def reviewed_windows(db: Connection, stream: str, window_s: float, context_s: float) -> Iterator[ReviewedWindow]:
    """Yield a stream's windows that have reviews, in order of site and time."""
    rows = db.execute(_REVIEWED, {"stream": stream, "slack": SLACK_S, "length": window_s}).fetchall()
    for window_id, site, start, end, longitude in rows:
        window = Window(site, start, end, ())
        unusable = db.execute("SELECT start, end FROM coverage WHERE window_id = ? AND NOT usable", (window_id,))
        yield ReviewedWindow(
            replace(window, observations=stored_observations(db, stream, window, context_s)),
            standing_reviews(db, stream, site, start, end),
            longitude,
            [tuple(row) for row in db.execute(_UNREVIEWED, (window_id,))],
            [tuple(row) for row in unusable],
        )
