"""Joining detections into events, and keeping the observed time in step with the coverage."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.alerts import queue_changes
from echowatch.catalog.events.hours import COVERAGE_IN_SPAN, HOUR_S, refresh_hours
from echowatch.catalog.events.joining import Joiner
from echowatch.catalog.extents import Span
from echowatch.catalog.reviews.anchoring import anchor_reviews, has_reviews, nearby_reviews
from echowatch.core.records import Tracker, Window

_SITE = "stream = :stream AND site = :site"


def retrack(db: Connection, stream: str, tracker: Tracker, windows: Sequence[Window], affected: set[int]) -> None:
    """Update one site's events, hours and alerts after `windows` were replaced or emptied.

    `affected` holds the events that lost detections. The events are then those that joining all the site's detections
    would give, so the result does not depend on the order in which the data came.
    """
    site, changed = windows[0].site, [(window.start, window.end) for window in windows]
    # A window's records can stick out of it, though by less than its length.
    window_s = windows[0].end - windows[0].start
    reached = list(_merged(changed, window_s))
    for low, high in reached:
        _measure_coverage(db, {"stream": stream, "site": site, "low": low, "high": high})
    joiner = Joiner(db, stream, site, tracker, window_s)
    spans = _merged(changed + joiner.ends_to_check(max(changed)[1]), tracker.gap_s + window_s)
    regions = list(_merged(map(joiner.with_competitors, spans), 0, joiner.least_distance_s))
    is_reviewed = has_reviews(db, stream, site)
    before = _review_matches(db, stream, site, regions, affected) if is_reviewed else set()
    rejoined = joiner.rejoin(regions, reached, affected)
    db.executemany(
        """UPDATE events SET state = 'withdrawn' WHERE id = :id AND state IN ('open', 'closed')
           AND NOT EXISTS (SELECT 1 FROM detections WHERE event_id = :id)""",
        ({"id": event_id} for event_id in affected),
    )
    if is_reviewed:
        for span in _merged(regions + rejoined.detached, 0):
            anchor_reviews(db, stream, site, *span)
        # Elsewhere, the hours change only where a review now applies to other detections.
        after = _review_matches(db, stream, site, regions + rejoined.detached, ())
        changed += rejoined.moved + [span for span, *_ in before ^ after]
    for span in _merged(changed, window_s, HOUR_S):
        refresh_hours(db, stream, site, *span)
    queue_changes(db, stream, rejoined.event_ids | affected)


def close_silent(db: Connection, stream: str, silent_s: float) -> None:
    """Close the open events of sites that have sent nothing for `silent_s`. Later data can open them again."""
    closed = db.execute(
        """UPDATE events SET state = 'closed' WHERE state = 'open' AND stream = :stream
           AND site IN (SELECT site FROM site_totals WHERE stream = :stream AND arrived < :since) RETURNING id""",
        {"stream": stream, "since": time.time() - silent_s},
    )
    queue_changes(db, stream, [event_id for (event_id,) in closed])


def _merged(spans: Iterable[tuple[float, ...]], margin: float, bridged_s: float = 0) -> Iterator[tuple[float, float]]:
    """Widen each span by `margin`, and join those that are then no more than `bridged_s` apart."""
    (low, high), *rest = sorted(spans)
    for start, end in rest:
        if start - high > 2 * margin + bridged_s:
            yield low - margin, high + margin
            low = start
        high = max(high, end)
    yield low - margin, high + margin


def _measure_coverage(db: Connection, span: dict[str, object]) -> None:
    """Set the seconds of the coverage in a span, and of the row before it.

    A row counts until its hold ends or the next row starts, so that no time counts twice.
    """
    db.execute(
        f"""UPDATE coverage SET seconds = measured.seconds FROM (
                SELECT id, min(end + hold_s, coalesce(
                    (SELECT min(start) FROM coverage WHERE {_SITE} AND start > own.start), end + hold_s
                )) - start AS seconds
                FROM coverage AS own WHERE {COVERAGE_IN_SPAN}
            ) AS measured
            WHERE coverage.id = measured.id AND coverage.seconds != measured.seconds""",
        span,
    )


def _review_matches(
    db: Connection, stream: str, site: str, spans: list[Span], affected: Iterable[int]
) -> set[tuple[Span, int, int]]:
    """Return a review's span and id, and an event's id, for each event that a review near `spans` applies to.

    The `affected` events count even if they have no detections left.
    """
    query = """SELECT * FROM events WHERE id IN (SELECT value FROM json_each(?))
               AND NOT EXISTS (SELECT 1 FROM detections WHERE event_id = events.id)"""
    emptied = db.execute(query, (json.dumps(list(affected)),)).fetchall()
    found = set()
    for span in spans:
        nearby = nearby_reviews(db, stream, site, *span)
        matches = nearby._replace(events=nearby.events + emptied).matching_events()
        found |= {(review.extent[:2], review.id, each) for review in nearby.reviews for each in matches[review.id]}
    return found
