"""Storing the coverage and detections that were found in each window, and reading its observations."""

import json
import sqlite3
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Extent, extent_of
from echowatch.core.records import Coverage, Details, Detection, Findings, Observation, Window

if TYPE_CHECKING:
    from echowatch.engines.bundle import Bundle

SUMMARY_COLUMNS = "kind, start, end, score, bottom_m, top_m, details"
COVERAGE_COLUMNS = "start, end, outcome, usable, detected, hold_s, reason, score, details, labels"
# The bound on the start lets the index serve: no observation is longer than a window.
_IN_WINDOW = """stream = :stream AND site = :site AND start >= :low - :length AND start < :high AND end >= :low"""


def register_engine(
    db: Connection, bundle: "Bundle", detector_version: int, echowatch_version: str, backend: str, runtime: str
) -> int:
    """Record which model, code and back end are in use, and return the id of that record."""
    columns = "model_sha256, runtime, detector_version, echowatch, backend, card"
    values = bundle.sha256, runtime, detector_version, echowatch_version, backend, json.dumps(bundle.card)
    known = db.execute(f"SELECT id FROM engines WHERE ({columns}) = (?, ?, ?, ?, ?, ?)", values)
    query = f"""INSERT INTO engines ({columns}) VALUES (?, ?, ?, ?, ?, ?)
                ON CONFLICT DO UPDATE SET card = excluded.card RETURNING id"""
    return (known.fetchone() or db.execute(query, values).fetchone())[0]


def stored_observations(db: Connection, stream: str, window: Window, context_s: float) -> list[Observation]:
    """Return the observations in a window and in `context_s` on either side of it."""
    query = f"SELECT site, start, end, payload FROM observations WHERE {_IN_WINDOW}"
    return [Observation(*row) for row in db.execute(query, _window_bounds(stream, window, context_s))]


def link_inputs(db: Connection, stream: str, window: Window, context_s: float) -> None:
    """Record anew which inputs a stored window's observations come from."""
    if window_id := _window_id(db, stream, window):
        _link_inputs(db, window_id, _window_bounds(stream, window, context_s))


def _window_id(db: Connection, stream: str, window: Window) -> int | None:
    query = "SELECT id FROM windows WHERE stream = ? AND site = ? AND start = ?"
    row = db.execute(query, (stream, window.site, window.start)).fetchone()
    return row and row[0]


def _link_inputs(db: Connection, window_id: int, bounds: dict[str, object]) -> None:
    db.execute("DELETE FROM window_inputs WHERE window_id = ?", (window_id,))
    query = f"INSERT OR IGNORE INTO window_inputs SELECT :window, input_id FROM observations WHERE {_IN_WINDOW}"
    db.execute(query, bounds | {"window": window_id})


def delete_window(db: Connection, stream: str, window: Window) -> set[int] | None:
    """Delete a window with its results. Return the events of its detections, or None if it was not stored."""
    if not (window_id := _window_id(db, stream, window)):
        return None
    events = {
        row[0] for row in db.execute("DELETE FROM detections WHERE window_id = ? RETURNING event_id", (window_id,))
    }
    for table, column in (("coverage", "window_id"), ("window_inputs", "window_id"), ("windows", "id")):
        db.execute(f"DELETE FROM {table} WHERE {column} = ?", (window_id,))
    return events


def update_newest(db: Connection, stream: str, site: str, window_s: float) -> bool:
    """Find the time of a site's newest coverage again, or 0 if none is left. Return whether the site has totals."""
    own = "FROM coverage WHERE stream = :stream AND site = :site"
    updated = db.execute(
        f"""UPDATE site_totals
            SET newest = coalesce((SELECT max(end) {own} AND start >= (SELECT max(start) {own}) - :length), 0)
            WHERE stream = :stream AND site = :site""",
        {"stream": stream, "site": site, "length": window_s},
    )
    return bool(updated.rowcount)


def drop_site_if_empty(db: Connection, stream: str, site: str) -> None:
    """Take a site that has no coverage left out of the totals."""
    if db.execute("DELETE FROM site_totals WHERE stream = ? AND site = ? AND NOT newest", (stream, site)).rowcount:
        for table in ("hours", "clocks"):
            db.execute(f"DELETE FROM {table} WHERE stream = ? AND site = ?", (stream, site))


def replace_window(
    db: Connection, stream: str, window: Window, context_s: float, findings: Findings, engine_id: int
) -> tuple[Findings, set[int]]:
    """Replace a window's coverage and detections with new findings.

    Return the findings that were not there before, and the ids of the events that the old detections belonged to.
    """
    window_id = db.execute(
        """INSERT INTO windows (stream, site, start, end, engine_id) VALUES (?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET engine_id = excluded.engine_id RETURNING id""",
        (stream, window.site, window.start, window.end, engine_id),
    ).fetchone()[0]
    db.execute("DELETE FROM stale_windows WHERE window_id = ?", (window_id,))
    _link_inputs(db, window_id, _window_bounds(stream, window, context_s))
    db.execute(
        """INSERT INTO site_totals (stream, site, newest, arrived) VALUES (?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET newest = max(newest, excluded.newest), arrived = excluded.arrived""",
        (stream, window.site, max(each.end for each in findings.coverage), time.time()),
    )
    place = (window_id, stream, window.site)
    detections, affected = _replace_detections(db, place, findings.detections)
    return Findings(_replace_coverage(db, place, findings.coverage), detections), affected


def _replace_coverage(db: Connection, place: tuple[int, str, str], coverage: Sequence[Coverage]) -> list[Coverage]:
    old = db.execute("DELETE FROM coverage WHERE window_id = ? RETURNING start, outcome", place[:1])
    seen = set(map(tuple, old))
    db.executemany(
        f"INSERT INTO coverage (window_id, stream, site, {COVERAGE_COLUMNS}) VALUES (?, ?, ?{', ?' * 10})",
        ((*place, *_coverage_row(each)) for each in coverage),
    )
    return [each for each in coverage if (each.start, each.outcome) not in seen]


def _replace_detections(
    db: Connection, place: tuple[int, str, str], detections: Sequence[Detection]
) -> tuple[list[Detection], set[int]]:
    old = db.execute("DELETE FROM detections WHERE window_id = ? RETURNING *", place[:1]).fetchall()
    assigned = [(_predecessor_event(detection, old), detection) for detection in detections]
    db.executemany(
        f"""INSERT INTO detections (window_id, stream, site, event_id, mask, {SUMMARY_COLUMNS})
            VALUES (?, ?, ?{", ?" * 9})""",
        ((*place, event, found.mask, *summary_row(found)) for event, found in assigned),
    )
    return [found for event, found in assigned if event is None], {row["event_id"] for row in old}


def _window_bounds(stream: str, window: Window, context_s: float) -> dict[str, object]:
    low, high, length = window.start - context_s, window.end + context_s, window.end - window.start
    return {"stream": stream, "site": window.site, "low": low, "high": high, "length": length}


def _predecessor_event(detection: Detection, old: Sequence[sqlite3.Row]) -> int | None:
    """Return the event of the old detection that this one replaces. This is how events keep their ids."""
    candidates = [(_overlap(detection, row), row["event_id"]) for row in old if row["kind"] == detection.kind]
    best = max((overlap for overlap, _ in candidates), default=0)
    # Near ties go to the oldest event, as in any merge.
    return min((event_id for overlap, event_id in candidates if overlap >= best / 2 and overlap > 0), default=None)


def _overlap(detection: Detection, row: sqlite3.Row) -> float:
    """Return the seconds that two detections share, scaled by the overlap of their heights. An instant is a minute."""
    if bbox := detection.details.get("bbox"):
        # Events of one pass differ only in their place and in what changed there.
        is_same = (detection.start, detection.details.get("change")) == (
            row["start"],
            json.loads(row["details"]).get("change"),
        )
        return is_same * Extent(row["start"], row["end"], bbox=bbox).similarity(extent_of(row))
    shared_s = max(min(detection.end, row["end"]) - max(detection.start, row["start"]) + 60, 0)
    if detection.bottom_m is None or detection.top_m is None or row["top_m"] is None:
        return shared_s
    lows, highs = (detection.bottom_m, row["bottom_m"]), (detection.top_m, row["top_m"])
    return shared_s * max(min(highs) - max(lows), 0) / max(max(highs) - min(lows), 1)


def summary_row(found: Detection) -> tuple[Any, ...]:
    """Return a detection's values for `SUMMARY_COLUMNS`."""
    return found.kind, found.start, found.end, found.score, found.bottom_m, found.top_m, _json(found.details)


def _coverage_row(each: Coverage) -> tuple[Any, ...]:
    values = (each.start, each.end, each.outcome, each.usable, each.detected, each.hold_s, each.reason, each.score)
    return *values, _json(each.details), each.labels


def coverage_from(row: sqlite3.Row) -> Coverage:
    """Build a coverage value from a row of `COVERAGE_COLUMNS`."""
    start, end, outcome, usable, detected, hold_s, reason, score, details, labels = row
    return Coverage(
        start, end, outcome, bool(usable), bool(detected), hold_s, reason, score, json.loads(details), labels
    )


def _json(details: Details) -> str:
    return json.dumps(details, separators=(",", ":"), allow_nan=False)
