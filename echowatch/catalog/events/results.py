"""Storing observations, and replacing what was found in a window."""

import json
import sqlite3
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Extent, extent_of
from echowatch.catalog.rows import COVERAGE_COLUMNS, SUMMARY_COLUMNS, coverage_row, summary_row
from echowatch.core.records import Coverage, Detection, Findings, Observation, Window

if TYPE_CHECKING:
    from echowatch.engines.bundle import Bundle

# The bound on the start lets the index serve: no observation is longer than a window.
_REACHING = """stream = :stream AND site = :site AND start >= :low - :length AND start < :high AND end >= :low"""


class Fingerprint(NamedTuple):
    """Enough to tell that a window's observations have changed."""

    observations: int
    payload_bytes: int


def register_engine(db: Connection, bundle: "Bundle", backend: str, runtime: str) -> int:
    key, card = (bundle.sha256, runtime), json.dumps(bundle.card)
    known = db.execute("SELECT id FROM engines WHERE model_sha256 = ? AND runtime = ? AND card = ?", (*key, card))
    query = """INSERT INTO engines (model_sha256, runtime, backend, card) VALUES (?, ?, ?, ?)
               ON CONFLICT DO UPDATE SET card = excluded.card RETURNING id"""
    return (known.fetchone() or db.execute(query, (*key, backend, card)).fetchone())[0]


def add_observations(db: Connection, stream: str, input_id: int, observations: Iterable[Observation]) -> None:
    db.executemany(
        "INSERT INTO observations (input_id, stream, site, start, end, payload) VALUES (?, ?, ?, ?, ?, ?)",
        ((input_id, stream, each.site, each.start, each.end, each.payload) for each in observations),
    )


def drop_observations(db: Connection, input_id: int, sites: Iterable[str]) -> None:
    db.executemany("DELETE FROM observations WHERE input_id = ? AND site = ?", ((input_id, site) for site in sites))


def stored_observations(
    db: Connection, stream: str, window: Window, context_s: float, except_inputs: Collection[int] = ()
) -> list[Observation]:
    query = f"SELECT input_id, site, start, end, payload FROM observations WHERE {_REACHING}"
    rows = db.execute(query, _reach(stream, window, context_s))
    return [Observation(*row) for input_id, *row in rows if input_id not in except_inputs]


def weight(db: Connection, stream: str, window: Window, context_s: float) -> Fingerprint:
    query = f"SELECT count(*), coalesce(sum(length(payload)), 0) FROM observations WHERE {_REACHING}"
    return Fingerprint(*db.execute(query, _reach(stream, window, context_s)).fetchone())


def fingerprint(observations: Collection[Observation]) -> Fingerprint:
    return Fingerprint(len(observations), sum(len(each.payload) for each in observations))


def replace_window(
    db: Connection, stream: str, window: Window, context_s: float, findings: Findings, engine_id: int
) -> tuple[Findings, set[int]]:
    """Return the part of the findings that is news, and the events that the replaced detections belonged to."""
    window_id = db.execute(
        """INSERT INTO windows (stream, site, start, end, engine_id) VALUES (?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET engine_id = excluded.engine_id RETURNING id""",
        (stream, window.site, window.start, window.end, engine_id),
    ).fetchone()[0]
    db.execute(
        f"INSERT OR IGNORE INTO window_inputs SELECT :window, input_id FROM observations WHERE {_REACHING}",
        {"window": window_id, **_reach(stream, window, context_s)},
    )
    db.execute(
        """INSERT INTO site_totals (stream, site, newest, arrived) VALUES (?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET newest = max(newest, excluded.newest), arrived = excluded.arrived""",
        (stream, window.site, max(look.end for look in findings.coverage), time.time()),
    )
    place = (window_id, stream, window.site)
    detections, disturbed = _replace_detections(db, place, findings.detections)
    return Findings(_replace_coverage(db, place, findings.coverage), detections), disturbed


def _replace_coverage(db: Connection, place: tuple[int, str, str], looks: Sequence[Coverage]) -> list[Coverage]:
    old = db.execute("DELETE FROM coverage WHERE window_id = ? RETURNING start, outcome", place[:1])
    seen = set(map(tuple, old))
    db.executemany(
        f"INSERT INTO coverage (window_id, stream, site, {COVERAGE_COLUMNS}) VALUES (?, ?, ?{', ?' * 9})",
        ((*place, *coverage_row(look)) for look in looks),
    )
    return [look for look in looks if (look.start, look.outcome) not in seen]


def _replace_detections(
    db: Connection, place: tuple[int, str, str], detections: Sequence[Detection]
) -> tuple[list[Detection], set[int]]:
    old = db.execute("DELETE FROM detections WHERE window_id = ? RETURNING *", place[:1]).fetchall()
    heirs = [(_predecessor_event(detection, old), detection) for detection in detections]
    db.executemany(
        f"""INSERT INTO detections (window_id, stream, site, event_id, mask, {SUMMARY_COLUMNS})
            VALUES (?, ?, ?{", ?" * 9})""",
        ((*place, event, found.mask, *summary_row(found)) for event, found in heirs),
    )
    return [found for event, found in heirs if event is None], {row["event_id"] for row in old}


def _reach(stream: str, window: Window, context_s: float) -> dict[str, object]:
    low, high, length = window.start - context_s, window.end + context_s, window.end - window.start
    return {"stream": stream, "site": window.site, "low": low, "high": high, "length": length}


def _predecessor_event(detection: Detection, old: Sequence[sqlite3.Row]) -> int | None:
    """A redone detection stays in the event of the one that it replaces, which is how events keep their ids."""
    claims = [(_likeness(detection, row), row["event_id"]) for row in old if row["kind"] == detection.kind]
    best = max((likeness for likeness, _ in claims), default=0)
    # Near ties go to the oldest event, as in any merge.
    return min((event_id for likeness, event_id in claims if likeness >= best / 2 and likeness > 0), default=None)


def _likeness(detection: Detection, row: sqlite3.Row) -> float:
    """The time that the two share, scaled by how alike their heights are. Instants share their minute."""
    if bbox := detection.details.get("bbox"):
        # Events of one pass differ only in their place and in what changed there.
        is_same = (detection.start, detection.details.get("change")) == (
            row["start"],
            json.loads(row["details"]).get("change"),
        )
        return is_same * Extent(row["start"], row["end"], bbox=bbox).likeness(extent_of(row))
    shared_s = max(min(detection.end, row["end"]) - max(detection.start, row["start"]) + 60, 0)
    if detection.bottom_m is None or detection.top_m is None or row["top_m"] is None:
        return shared_s
    lows, highs = (detection.bottom_m, row["bottom_m"]), (detection.top_m, row["top_m"])
    return shared_s * max(min(highs) - max(lows), 0) / max(max(highs) - min(lows), 1)
