"""Reading what lies behind the events: coverage, windows, inputs, models and reviews."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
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


class OriginalFile(NamedTuple):
    """The file from which a sounding was read."""

    time: float
    payload_bytes: int
    """Tells it from the other files of that time."""
    name: str
    sha256: str
    path: Path | None
    """None if the file has since been overwritten."""
    identity: int | None


def sounding_files(db: Connection, stream: str, site: str, low: float, high: float) -> list[OriginalFile]:
    """Return the files of the soundings from `low` to `high`. A sounding is an observation of one instant."""
    query = """SELECT start, length(payload), name, sha256, path, identity FROM observations
               JOIN inputs ON inputs.id = observations.input_id LEFT JOIN files ON files.input_id = inputs.id
               WHERE observations.stream = ? AND observations.site = ? AND start BETWEEN ? AND ? AND end = start
               ORDER BY start, name, path"""
    return [
        OriginalFile(time, size, name, sha256, path and Path(os.fsdecode(path)), identity)
        for time, size, name, sha256, path, identity in db.execute(query, (stream, site, low, high))
    ]


def review_place(db: Connection, review_id: int) -> tuple[str, str, float, float]:
    """Return a review's stream, site, start and end."""
    return tuple(db.execute("SELECT stream, site, start, end FROM reviews WHERE id = ?", (review_id,)).fetchone())


def review_ids_after(db: Connection, review_id: int) -> list[int]:
    """Return the ids of the reviews that were made after one. With 0, these are all of them."""
    return [id_ for (id_,) in db.execute("SELECT id FROM reviews WHERE id > ? ORDER BY id", (review_id,))]


def newest_review_id(db: Connection) -> int:
    """Return the id of the newest review, or 0 if there is none."""
    return db.execute("SELECT coalesce(max(id), 0) FROM reviews").fetchone()[0]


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
