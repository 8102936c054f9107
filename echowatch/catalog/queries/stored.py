"""Reading what lies behind the events: coverage, windows, inputs, models and reviews."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.hours import COVERAGE_IN_SPAN
from echowatch.catalog.events.results import COVERAGE_COLUMNS, coverage_from, stored_observations
from echowatch.catalog.extents import Span
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.reviews.records import Review, standing_reviews
from echowatch.core.records import Coverage, Window
from echowatch.core.times import SLACK_S, iso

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


def coverage(db: Connection, stream: str, site: str, low: float, high: float) -> list[Coverage]:
    """Return a site's coverage from `low` to `high`, in time order."""
    query = f"SELECT {COVERAGE_COLUMNS} FROM coverage WHERE {COVERAGE_IN_SPAN} AND end >= :low ORDER BY start"
    return list(map(coverage_from, db.execute(query, {"stream": stream, "site": site, "low": low, "high": high})))


def windows(db: Connection, stream: str, site: str, low: float, high: float, context_s: float) -> list[Window]:
    """Return the windows that have coverage from `low` to `high`, each with its observations."""
    rows = db.execute(
        f"""SELECT start, end FROM windows
            WHERE id IN (SELECT window_id FROM coverage WHERE {COVERAGE_IN_SPAN} AND end >= :low) ORDER BY start""",
        {"stream": stream, "site": site, "low": low, "high": high},
    ).fetchall()
    bare = [Window(site, start, end, ()) for start, end in rows]
    return [replace(each, observations=stored_observations(db, stream, each, context_s)) for each in bare]


def event_span(db: Connection, event_id: int) -> Span:
    """Return an event's exact start and end, as any review has corrected them."""
    query = """SELECT start, end FROM event_reviews WHERE event_id = :id
               UNION ALL SELECT start, end FROM events WHERE id = :id"""
    start, end = db.execute(query, {"id": event_id}).fetchone()
    return start, end


def provenance(db: Connection, event_id: int) -> Record:
    """Return the inputs, models and reviews behind an event, and its reviews with the latest first."""
    own = "(SELECT window_id FROM detections WHERE event_id = :id)"
    inputs = f"""SELECT name, sha256, settings, version AS reader_version, nullif(echowatch, '') AS echowatch
                 FROM inputs LEFT JOIN readers ON readers.id = reader_id
                 WHERE inputs.id IN (SELECT input_id FROM window_inputs WHERE window_id IN {own})
                 ORDER BY name, sha256"""
    models = f"""SELECT json_extract(card, '$.name') AS name, model_sha256 AS sha256, backend, runtime,
                 detector_version, nullif(echowatch, '') AS echowatch
                 FROM engines WHERE id IN (SELECT engine_id FROM windows WHERE id IN {own})"""
    reviews = """WITH RECURSIVE chain(id) AS (
                     SELECT review_id FROM event_reviews WHERE event_id = :id
                     UNION SELECT replaces FROM reviews JOIN chain USING (id)
                 ) SELECT id, verdict, label, reviewer, note, made FROM reviews JOIN chain USING (id)
                 ORDER BY id DESC"""
    found = {
        name: [dict(row) for row in db.execute(query, {"id": event_id})]
        for name, query in (("inputs", inputs), ("models", models), ("reviews", reviews))
    }
    return found | {"reviews": [review | {"made": iso(review["made"])} for review in found["reviews"]]}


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
