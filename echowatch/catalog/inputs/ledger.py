"""The ledger: a durable queue of files, the inputs that were read from them, and what a backfill has left to do."""

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from math import inf
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.core.records import Window

_OUTDATED = """FROM windows JOIN engines ON engines.id = engine_id
               WHERE stream = :stream AND model_sha256 != :model_sha256 AND site = coalesce(:site, site)
               AND windows.end > :start AND start < :end"""


class QueuedFile(NamedTuple):
    """A file that is waiting to be processed."""

    id: int
    site: str
    path: Path
    signature: str
    """Changes whenever the file does."""
    bookmark: str | None
    """How far a growing file has been read."""
    done_sha256: str | None = None
    """The hash of its content when it was last processed."""

    @property
    def size(self) -> int:
        """The file's size in bytes, which is the first part of its signature."""
        size, colon, _ = self.signature.partition(":")
        return int(size) if colon else 0


class InputKey(NamedTuple):
    """What identifies an input. The hash alone does not, since two soundings can have identical bytes."""

    stream: str
    site: str
    name: str
    sha256: str


def is_finished(db: Connection, stream: str, path: Path) -> bool:
    """Return whether the file has been processed, and is not waiting to be tried again."""
    query = "SELECT 1 FROM files WHERE stream = ? AND path = ? AND NOT pending AND signature != ''"
    return db.execute(query, (stream, os.fsencode(path))).fetchone() is not None


def has_file(db: Connection, stream: str, path: Path) -> bool:
    """Return whether the file is in the ledger, in any state."""
    query = "SELECT 1 FROM files WHERE stream = ? AND path = ?"
    return db.execute(query, (stream, os.fsencode(path))).fetchone() is not None


def enqueue(db: Connection, stream: str, site: str, files: Iterable[tuple[Path, str]]) -> None:
    """Queue each file, given with its signature, unless it is known and unchanged."""
    db.executemany(
        """INSERT INTO files (stream, site, path, signature, pending) VALUES (?, ?, ?, ?, 1)
           ON CONFLICT DO UPDATE SET site = excluded.site, signature = excluded.signature, pending = 1
           WHERE signature != excluded.signature""",
        ((stream, site, os.fsencode(path), signature) for path, signature in files),
    )


def next_files(db: Connection, stream: str, limit: int, except_ids: Iterable[int] = ()) -> list[QueuedFile]:
    """Return the files that have waited longest in a stream's queue."""
    rows = db.execute(
        """SELECT id, site, path, signature, bookmark,
                  (SELECT sha256 FROM inputs WHERE id = input_id AND state = 'done' AND site = files.site)
           FROM files WHERE pending AND stream = ? AND id NOT IN (SELECT value FROM json_each(?))
           ORDER BY id LIMIT ?""",
        (stream, json.dumps(list(except_ids)), limit),
    )
    return [QueuedFile(id_, site, Path(os.fsdecode(path)), *rest) for id_, site, path, *rest in rows]


def register_file(db: Connection, stream: str, file: QueuedFile) -> QueuedFile:
    """Add a file that did not come through the queue to the ledger, and return it with its id."""
    query = """INSERT INTO files (stream, site, path, signature, pending) VALUES (?, ?, ?, ?, 0)
               ON CONFLICT DO UPDATE SET site = excluded.site, signature = iif(pending, signature, excluded.signature)
               RETURNING id"""
    return file._replace(
        id=db.execute(query, (stream, file.site, os.fsencode(file.path), file.signature)).fetchone()[0]
    )


def forget_file(db: Connection, file: QueuedFile) -> None:
    """Remove a file that disappeared before it was read. It is queued again if it comes back."""
    db.execute("DELETE FROM files WHERE id = ? AND signature = ?", (file.id, file.signature))


def retry_rejected(db: Connection) -> None:
    """Make the next scan queue every rejected file again, since the settings or the readers may have changed."""
    db.execute("""UPDATE files SET signature = ''
           WHERE NOT pending AND input_id IN (SELECT id FROM inputs WHERE state = 'rejected')""")


def queue_rejected(db: Connection, names: Sequence[str]) -> int:
    """Queue the named rejected inputs, or all if none is named. Return how many files were queued."""
    query = """UPDATE files SET pending = 1 WHERE input_id IN (SELECT id FROM inputs WHERE state = 'rejected'
               AND (:names = '[]' OR name IN (SELECT value FROM json_each(:names))))"""
    return db.execute(query, {"names": json.dumps(names)}).rowcount


def known_input(db: Connection, key: InputKey) -> tuple[int, str] | tuple[None, None]:
    """Return an input's id and state, or two Nones if it is new."""
    query = "SELECT id, state FROM inputs WHERE stream = ? AND site = ? AND name = ? AND sha256 = ?"
    return db.execute(query, key).fetchone() or (None, None)


def record_input(db: Connection, key: InputKey, rejection: str | None, note: str | None) -> int:
    """Record an input as done or rejected, and return its id. One that is already done stays as it is."""
    return db.execute(
        """INSERT INTO inputs (stream, site, name, sha256, state, reason, finished) VALUES (?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET reason = iif(state = 'done', reason, excluded.reason),
                                     state = iif(state = 'done', state, excluded.state)
           RETURNING id""",
        (*key, "rejected" if rejection else "done", rejection or note, time.time()),
    ).fetchone()[0]


def finish_file(db: Connection, file: QueuedFile, input_id: int, try_again: bool, bookmark: str | None) -> None:
    """Take a file off the queue, unless it has changed meanwhile. With `try_again`, the next scan queues it again."""
    earlier = db.execute("SELECT input_id FROM files WHERE id = ?", (file.id,)).fetchone()[0]
    db.execute(
        """UPDATE files SET input_id = :input, bookmark = :bookmark, pending = signature != :signature,
                            signature = iif(:try_again AND signature = :signature, '', signature)
           WHERE id = :id""",
        {"input": input_id, "signature": file.signature, "try_again": try_again, "id": file.id, "bookmark": bookmark},
    )
    # The rejection of a half-written file no longer applies once the file has changed.
    db.execute(
        """DELETE FROM inputs WHERE id = :id AND state = 'rejected'
           AND NOT EXISTS (SELECT 1 FROM files WHERE input_id = :id)""",
        {"id": earlier},
    )


class Scope(NamedTuple):
    """Selects the results to reprocess: those in a span of time that another model produced."""

    stream: str
    model_sha256: str
    site: str | None
    start: float
    end: float


def unfinished_file(db: Connection, stream: str, site: str, path: Path, signature: str) -> QueuedFile | None:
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
