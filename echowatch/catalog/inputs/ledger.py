"""The ledger: a durable queue of files, and the inputs that were read from them."""

import json
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.connection import Connection

# The values of files.pending. A file is read again only when no new one waits.
NEW, READ_AGAIN = 1, 2

FILE_COLUMNS = """files.id, files.site, path, signature, bookmark, sha256,
                  readers.site, settings, version, model_sha256"""
FILES_WITH_READERS = """files LEFT JOIN inputs ON inputs.id = input_id AND state = 'done'
                        LEFT JOIN readers ON readers.id = reader_id"""
_NAMED = "(:names = '[]' OR name IN (SELECT value FROM json_each(:names)))"


class ReaderSpec(NamedTuple):
    """Everything besides a file's content and name that decides what is read from it."""

    site: str
    settings: str
    """As JSON."""
    version: int
    model_sha256: str
    """The hash of the network that the reader runs, or what it keeps for the model. It is usually empty."""


class QueuedFile(NamedTuple):
    """A file that is waiting to be processed."""

    id: int
    """0 if it is not in the ledger yet."""
    site: str
    path: Path
    signature: str
    """Changes whenever the file does."""
    bookmark: str | None = None
    """How far a growing file has been read."""
    done_sha256: str | None = None
    """The hash of its content when it was last read, unless it was rejected then."""
    done_with: ReaderSpec | None = None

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


def file_from(row: sqlite3.Row) -> QueuedFile:
    """Build a file from a row that begins with `FILE_COLUMNS`."""
    id_, site, path, signature, bookmark, sha256, *reader = row[:10]
    done_with = ReaderSpec(*reader) if reader[0] is not None else None
    return QueuedFile(id_, site, Path(os.fsdecode(path)), signature, bookmark, sha256, done_with)


def is_finished(db: Connection, stream: str, path: Path) -> bool:
    """Return whether the file has been processed, and is not waiting to be tried again."""
    query = "SELECT 1 FROM files WHERE stream = ? AND path = ? AND NOT pending AND signature != ''"
    return db.execute(query, (stream, os.fsencode(path))).fetchone() is not None


def has_file(db: Connection, stream: str, path: Path) -> bool:
    """Return whether the file is in the ledger, in any state."""
    query = "SELECT 1 FROM files WHERE stream = ? AND path = ?"
    return db.execute(query, (stream, os.fsencode(path))).fetchone() is not None


def find_file(db: Connection, stream: str, path: Path) -> QueuedFile | None:
    """Return what the ledger has of a file. One that is still in the queue is returned with no signature."""
    query = f"SELECT {FILE_COLUMNS}, pending FROM {FILES_WITH_READERS} WHERE files.stream = ? AND path = ?"
    row = db.execute(query, (stream, os.fsencode(path))).fetchone()
    return row and (file_from(row)._replace(signature="") if row["pending"] else file_from(row))


def enqueue(db: Connection, stream: str, site: str, files: Iterable[tuple[Path, str]]) -> None:
    """Queue each file, given with its signature, unless it is known, unchanged and still of the same site."""
    db.executemany(
        f"""INSERT INTO files (stream, site, path, signature, pending) VALUES (?, ?, ?, ?, {NEW})
            ON CONFLICT DO UPDATE SET site = excluded.site, signature = excluded.signature,
                                      pending = iif(signature = excluded.signature, {READ_AGAIN}, {NEW})
            WHERE signature != excluded.signature OR site != excluded.site""",
        ((stream, site, os.fsencode(path), signature) for path, signature in files),
    )


def queue_again(db: Connection, file_ids: Iterable[int]) -> None:
    """Queue files to be read whole again, behind the new ones."""
    query = f"UPDATE files SET pending = iif(pending, pending, {READ_AGAIN}), bookmark = NULL WHERE id = ?"
    db.executemany(query, ((file_id,) for file_id in file_ids))


def files_read_in_parts(db: Connection, before: float) -> list[int]:
    """Return the ids of the files that were last read in part, and have not grown since `before`."""
    query = """SELECT files.id FROM files INDEXED BY files_read_in_parts JOIN inputs ON inputs.id = input_id
               WHERE first_part_id IS NOT NULL AND NOT pending AND finished < ?"""
    return [file_id for (file_id,) in db.execute(query, (before,))]


def next_files(db: Connection, stream: str, limit: int, except_ids: Iterable[int] = ()) -> list[QueuedFile]:
    """Return the next files in a stream's queue."""
    query = f"""SELECT {FILE_COLUMNS} FROM {FILES_WITH_READERS}
                WHERE pending AND files.stream = ? AND files.id NOT IN (SELECT value FROM json_each(?))
                ORDER BY pending, files.id LIMIT ?"""
    return list(map(file_from, db.execute(query, (stream, json.dumps(list(except_ids)), limit))))


def register_file(db: Connection, stream: str, file: QueuedFile) -> tuple[int, int | None]:
    """Return a file's id and the id of its input. A file that did not come through the queue is added first."""
    if file.id and (row := db.execute("SELECT id, input_id FROM files WHERE id = ?", (file.id,)).fetchone()):
        return row
    query = """INSERT INTO files (stream, site, path, signature, pending) VALUES (?, ?, ?, ?, 0)
               ON CONFLICT DO UPDATE SET site = excluded.site, signature = iif(pending, signature, excluded.signature)
               RETURNING id, input_id"""
    return db.execute(query, (stream, file.site, os.fsencode(file.path), file.signature)).fetchone()


def file_went_away(db: Connection, file: QueuedFile) -> None:
    """Take a file that no longer exists off the queue. What was read from it before stays."""
    query = """DELETE FROM files WHERE id = :id AND signature = :signature
               AND NOT EXISTS (SELECT 1 FROM inputs WHERE id = input_id AND state = 'done')
               AND NOT EXISTS (SELECT 1 FROM inputs WHERE former_file_id = :id)"""
    db.execute(query, values := {"id": file.id, "signature": file.signature})
    db.execute("UPDATE files SET pending = 0, first_part_id = NULL WHERE id = :id AND signature = :signature", values)


def follow_home(db: Connection, root: Path) -> None:
    """Record where the home is. If it was moved or copied, change the paths of the files inside it."""
    paths = {"new": os.fsencode(f"{root}/"), "old": db.execute("SELECT max(path) FROM home").fetchone()[0]}
    if paths["old"] == paths["new"]:
        return
    with suppress(OSError):  # it may be the same folder, as a container sees it
        if paths["old"] and root.samefile(os.fsdecode(paths["old"])):
            return
    query = """UPDATE OR IGNORE files SET path = CAST(:new || substr(path, length(:old) + 1) AS BLOB)
               WHERE substr(path, 1, length(:old)) = :old"""
    db.execute(query, paths)
    db.execute("DELETE FROM home")
    db.execute("INSERT INTO home VALUES (:new)", paths)


def retry_rejected(db: Connection) -> None:
    """Make the next scan queue every rejected file again, since the settings or the readers may have changed."""
    db.execute("""UPDATE files SET signature = ''
           WHERE NOT pending AND input_id IN (SELECT id FROM inputs WHERE state = 'rejected')""")


def queue_rejected(db: Connection, names: Sequence[str]) -> int:
    """Queue the named rejected inputs, or all if none is named. Return how many files were queued."""
    query = f"""UPDATE files SET pending = {NEW}
                WHERE input_id IN (SELECT id FROM inputs WHERE state = 'rejected' AND {_NAMED})"""
    return db.execute(query, {"names": json.dumps(names)}).rowcount


def known_input(db: Connection, key: InputKey) -> tuple[int, str] | tuple[None, None]:
    """Return an input's id and state, or two Nones if it is new."""
    query = "SELECT id, state FROM inputs WHERE stream = ? AND site = ? AND name = ? AND sha256 = ?"
    return db.execute(query, key).fetchone() or (None, None)


def register_reader(db: Connection, stream: str, reader: ReaderSpec, echowatch_version: str) -> int:
    """Record how inputs are being read, and return the id of that record."""
    columns, values = "stream, site, settings, version, model_sha256, echowatch", (stream, *reader, echowatch_version)
    db.execute(f"INSERT OR IGNORE INTO readers ({columns}) VALUES (?, ?, ?, ?, ?, ?)", values)
    return db.execute(f"SELECT id FROM readers WHERE ({columns}) = (?, ?, ?, ?, ?, ?)", values).fetchone()[0]


def record_input(db: Connection, key: InputKey, reader_id: int | None, reason: str | None) -> int:
    """Record an input as done by a reader, or with none as rejected. Return its id."""
    return db.execute(
        """INSERT INTO inputs (stream, site, name, sha256, state, reader_id, reason, finished)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?)
           ON CONFLICT DO UPDATE SET (state, reader_id, reason) = (excluded.state, excluded.reader_id, excluded.reason)
           RETURNING id""",
        (*key, "done" if reader_id else "rejected", reader_id, reason, time.time()),
    ).fetchone()[0]


def set_note(db: Connection, input_id: int, note: str) -> None:
    """Record what the user should know about an input that is done."""
    db.execute("UPDATE inputs SET reason = ?, finished = ? WHERE id = ?", (note, time.time(), input_id))


class FileOutcome(NamedTuple):
    """What the ledger keeps about a file once it has been read."""

    input_id: int | None
    identity: int | None
    bookmark: str | None
    is_part: bool
    try_again: bool
    """Whether the next scan is to queue it again."""


def finish_file(db: Connection, file: QueuedFile, outcome: FileOutcome) -> None:
    """Take a file off the queue, unless it or its site has changed meanwhile."""
    db.execute(
        """UPDATE files SET input_id = :input_id, identity = :identity, bookmark = :bookmark,
                            first_part_id = iif(:is_part, coalesce(first_part_id, input_id), NULL),
                            pending = signature != :signature OR site != :site,
                            signature = iif(:try_again AND signature = :signature, '', signature)
           WHERE id = :id""",
        outcome._asdict() | {"id": file.id, "signature": file.signature, "site": file.site},
    )
