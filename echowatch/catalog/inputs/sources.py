"""Each source's position and latest outcome, and the files in the inbox that no source reads."""

import json
import os
import time
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import aliases
from echowatch.core.times import SLACK_S

_ONE = "stream = ? AND site = ? AND name = ?"


class SourceKey(NamedTuple):
    """What identifies a watched folder or a poller."""

    stream: str
    site: str
    name: str


def register_sources(db: Connection, keys: Collection[SourceKey]) -> None:
    """Record the configured sources. Any other keeps its position, in case it returns, but leaves the reports."""
    db.executemany("INSERT OR IGNORE INTO sources (stream, site, name) VALUES (?, ?, ?)", keys)
    retired = [tuple(row) for row in db.execute("SELECT stream, site, name FROM sources") if tuple(row) not in keys]
    db.executemany(f"UPDATE sources SET succeeded = NULL, error = NULL, failing_since = NULL WHERE {_ONE}", retired)


def position(db: Connection, key: SourceKey) -> Any:
    """Return the position that a source last saved, or None."""
    stored = db.execute(f"SELECT position FROM sources WHERE {_ONE}", key).fetchone()[0]
    return stored and json.loads(stored)


def save_position(db: Connection, key: SourceKey, value: Any) -> None:
    """Save how far a source has got, as any value that JSON can hold."""
    text = json.dumps(value)
    db.execute(f"UPDATE sources SET position = ? WHERE {_ONE} AND position IS NOT ?", (text, *key, text))


def files_to_retry(db: Connection, key: SourceKey) -> list[Path]:
    """Return the site's rejected files that are to be tried again."""
    query = """SELECT path FROM inputs INDEXED BY inputs_with_faults CROSS JOIN files ON input_id = inputs.id
               WHERE reason IS NOT NULL AND signature = '' AND files.stream = ? AND files.site = ?"""
    return [Path(os.fsdecode(path)) for (path,) in db.execute(query, (key.stream, key.site))]


def has_sounding(db: Connection, stream: str, site: str, moment: float | None) -> bool:
    """Return whether a sounding of this time has been analysed for a site, which may have been renamed."""
    query = "SELECT 1 FROM coverage WHERE stream = ? AND site = ? AND start BETWEEN ? AND ?"
    return moment is not None and bool(
        db.execute(query, (stream, aliases(db).get(site, site), moment - SLACK_S, moment + SLACK_S)).fetchone()
    )


def has_pending_files(db: Connection, stream: str, site: str) -> bool:
    """Return whether any of a site's files is waiting to be processed."""
    query = "SELECT 1 FROM files INDEXED BY files_pending WHERE pending AND stream = ? AND site = ?"
    return db.execute(query, (stream, site)).fetchone() is not None


def record_poll(db: Connection, key: SourceKey, error: str | None) -> None:
    """Record that a poll or a scan succeeded, or why it failed and when the failures began."""
    change = "failing_since = coalesce(failing_since, ?)" if error else "succeeded = ?, failing_since = NULL"
    db.execute(f"UPDATE sources SET {change}, error = ? WHERE {_ONE}", (time.time(), error, *key))


def record_catching_up(db: Connection, key: SourceKey, message: str) -> None:
    """Record that a poll had no fault, but left work for the next one."""
    db.execute(f"UPDATE sources SET failing_since = NULL, error = ? WHERE {_ONE}", (message, *key))


def record_unread(db: Connection, rows: Iterable[tuple[str, int, str]]) -> None:
    """Store each reason why files in the inbox are not read, with their number and one of their paths."""
    db.execute("DELETE FROM unread_files")
    db.executemany("INSERT INTO unread_files VALUES (?, ?, ?)", rows)
