"""What a backfill has still to do."""

import os
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.core.records import Window


class Scope(NamedTuple):
    """Selects the results to reprocess: those in a span of time that another model produced."""

    stream: str
    model_sha256: str
    site: str | None
    start: float
    end: float


_OUTDATED = """FROM windows JOIN engines ON engines.id = engine_id
               WHERE stream = :stream AND model_sha256 != :model_sha256 AND site = coalesce(:site, site)
               AND windows.end > :start AND start < :end"""


def unless_done(db: Connection, stream: str, site: str, path: Path, signature: str) -> QueuedFile | None:
    """Return a file for a backfill to process, or None if it is done and unchanged.

    A rejected file is tried again. The file is not in the daemon's queue, so its id is 0.
    """
    query = """SELECT signature = ? AND NOT pending AND state = 'done', bookmark
               FROM files LEFT JOIN inputs ON inputs.id = input_id WHERE files.stream = ? AND path = ?"""
    is_done, bookmark = db.execute(query, (signature, stream, os.fsencode(path))).fetchone() or (False, None)
    return None if is_done else QueuedFile(0, site, path, signature, bookmark)


def count_outdated_windows(db: Connection, scope: Scope) -> int:
    """Count the windows that another model processed."""
    return db.execute(f"SELECT count(*) {_OUTDATED}", scope._asdict()).fetchone()[0]


def outdated_windows(db: Connection, scope: Scope, after: Window | None, limit: int) -> list[Window]:
    """Return the next windows that another model processed, in order of site and time, without observations."""
    query = f"""SELECT site, start, windows.end {_OUTDATED} AND (site, start) > (:at, :past)
                ORDER BY site, start LIMIT :limit"""
    place = {"at": after.site if after else "", "past": after.start if after else -inf, "limit": limit}
    return [Window(site, start, end, ()) for site, start, end in db.execute(query, scope._asdict() | place)]


def outdated_scenes(db: Connection, scope: Scope) -> Iterator[tuple[str, Path]]:
    """Return the site and file of each result whose details name another model, as those of a map do."""
    query = """SELECT DISTINCT files.site, path FROM coverage AS map
               JOIN observations AS seen ON (seen.stream, seen.site) = (map.stream, map.site)
                    AND seen.start BETWEEN map.start - 10 AND map.end
               JOIN files USING (input_id)
               WHERE map.stream = :stream AND map.site = coalesce(:site, map.site)
               AND map.end > :start AND map.start < :end AND json_extract(details, '$.model_sha256') != :model_sha256
               ORDER BY map.start"""
    return ((site, Path(os.fsdecode(path))) for site, path in db.execute(query, scope._asdict()).fetchall())
