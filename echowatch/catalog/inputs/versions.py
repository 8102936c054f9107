"""The versions of each file, the observations that each version gave, and what was forgotten of them.

A file's current version is the input that `files.input_id` names. An earlier version stays, as a former one, for as
long as it has observations at times that no later version has covered.
"""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Span
from echowatch.core.records import Observation
from echowatch.core.times import DAY_S

# A new time zone moves a file's times by less than this.
LARGEST_SHIFT_S = 2 * DAY_S
_HELD = """(SELECT start, end FROM observations WHERE input_id = :id
            UNION ALL SELECT start, end FROM forgotten WHERE input_id = :id)"""


class Version(NamedTuple):
    """One input that was read from a file."""

    id: int
    sha256: str
    settings: str


class StoredObservation(NamedTuple):
    """An observation with its id in the catalogue."""

    id: int
    input_id: int
    observation: Observation


class Forgotten(NamedTuple):
    """A piece of an input that the user told echowatch to forget."""

    input_id: int
    site: str
    start: float
    end: float
    checksum: int
    """Of its payload."""
    id: int | None = None


class KnownFile(NamedTuple):
    """A file as it was when the ledger last saw it."""

    id: int
    path: Path
    signature: str


def versions_near(
    db: Connection, file_id: int, input_ids: Iterable[int | None], span: Span, reader_id: int
) -> list[Version]:
    """Return those of two inputs that are done, and the file's former versions that `span` could replace."""
    first, second = input_ids
    query = f"""SELECT inputs.id, sha256, settings FROM inputs JOIN readers ON readers.id = reader_id
                WHERE inputs.id IN (
                    SELECT :first UNION SELECT :second UNION SELECT id FROM inputs WHERE former_file_id = :file
                    AND former_end >= :start - {LARGEST_SHIFT_S} AND former_start <= :end + {LARGEST_SHIFT_S}
                    AND (reader_id != :reader OR former_end >= :start AND former_start <= :end)
                )"""
    values = {"first": first, "second": second, "file": file_id, "start": span[0], "end": span[1], "reader": reader_id}
    return [Version(*row) for row in db.execute(query, values)]


def has_former_versions(db: Connection, file_id: int) -> bool:
    """Return whether any earlier version of the file is still stored."""
    return db.execute("SELECT 1 FROM inputs WHERE former_file_id = ?", (file_id,)).fetchone() is not None


def other_files_with(db: Connection, input_id: int, file_id: int) -> list[KnownFile]:
    """Return the other files whose current version is this input. They are copies of it, or where it was before."""
    return _files(db, "input_id = ? AND id != ?", input_id, file_id)


def other_files_with_inode(db: Connection, stream: str, inode: int, file_id: int) -> list[KnownFile]:
    """Return the other files of a stream that had this inode."""
    return _files(db, "inode = ? AND id != ? AND +stream = ? AND input_id IS NOT NULL", inode, file_id, stream)


def other_files_of_series(db: Connection, stream: str, prefix: str, file_id: int) -> list[KnownFile]:
    """Return the other files that have been read whose paths are this prefix, a version number and an extension."""
    first, last = os.fsencode(f"{prefix}0"), os.fsencode(f"{prefix}:")
    condition = "stream = ? AND path >= ? AND path < ? AND id != ? AND input_id IS NOT NULL ORDER BY path"
    return [
        each
        for each in _files(db, condition, stream, first, last, file_id)
        if str(each.path)[len(prefix) :].count(".") == 1
    ]


def _files(db: Connection, condition: str, *values: object) -> list[KnownFile]:
    rows = db.execute(f"SELECT id, path, signature FROM files WHERE {condition}", values)
    return [KnownFile(id_, Path(os.fsdecode(path)), signature) for id_, path, signature in rows]


def take_over(db: Connection, old_file_id: int, file_id: int) -> int:
    """Give a file the versions that it had under another name. Return the id of the current one."""
    db.execute("UPDATE inputs SET former_file_id = ? WHERE former_file_id = ?", (file_id, old_file_id))
    (input_id,) = db.execute("SELECT input_id FROM files WHERE id = ?", (old_file_id,)).fetchone()
    detach(db, [old_file_id])
    return input_id


def detach(db: Connection, file_ids: Iterable[int]) -> None:
    """Make files hold no version, so that each is read whole if it is ever seen again."""
    query = "UPDATE files SET input_id = NULL, inode = NULL, bookmark = NULL, read_in_parts = 0 WHERE id = ?"
    db.executemany(query, ((file_id,) for file_id in file_ids))


def span_of(db: Connection, input_id: int) -> Span | None:
    """Return the time that an input's observations and forgotten pieces cover, or None if it has neither."""
    start, end = db.execute(f"SELECT min(start), max(end) FROM {_HELD}", {"id": input_id}).fetchone()
    return None if start is None else (start, end)


def supersede(db: Connection, input_id: int, file_id: int) -> None:
    """Keep what is left of an input as a former version of the file. With nothing left, delete it."""
    if span := span_of(db, input_id):
        query = "UPDATE inputs SET former_file_id = ?, former_start = ?, former_end = ? WHERE id = ?"
        db.execute(query, (file_id, *span, input_id))
    elif not db.execute("SELECT 1 FROM files WHERE input_id = ?", (input_id,)).fetchone():
        db.execute("DELETE FROM window_inputs WHERE input_id = ?", (input_id,))
        db.execute("DELETE FROM inputs WHERE id = ?", (input_id,))


def observations_of(db: Connection, input_id: int, span: Span) -> list[StoredObservation]:
    """Return an input's observations that touch a span."""
    query = "SELECT id, site, start, end, payload FROM observations WHERE input_id = ? AND end >= ? AND start <= ?"
    return [StoredObservation(id_, input_id, Observation(*row)) for id_, *row in db.execute(query, (input_id, *span))]


def add_observations(db: Connection, stream: str, input_id: int, observations: Iterable[Observation]) -> None:
    """Store observations of an input."""
    db.executemany(
        "INSERT INTO observations (input_id, stream, site, start, end, payload) VALUES (?, ?, ?, ?, ?, ?)",
        ((input_id, stream, each.site, each.start, each.end, each.payload) for each in observations),
    )


def move_observation(db: Connection, observation_id: int, input_id: int) -> None:
    """Record that an unchanged observation now comes from another input."""
    db.execute("UPDATE observations SET input_id = ? WHERE id = ?", (input_id, observation_id))


def delete_observation(db: Connection, observation_id: int) -> None:
    """Delete an observation. The windows that it reaches must then be inferred again."""
    db.execute("DELETE FROM observations WHERE id = ?", (observation_id,))


def rivals_of(db: Connection, stream: str, input_id: int, own: Observation) -> list[tuple[str, Observation]]:
    """Return the observations of other inputs at the same site and time, each with the name of its input."""
    query = """SELECT name, observations.site, start, end, payload FROM observations JOIN inputs ON inputs.id = input_id
               WHERE observations.stream = ? AND observations.site = ? AND start = ? AND input_id != ?"""
    return [(name, Observation(*row)) for name, *row in db.execute(query, (stream, own.site, own.start, input_id))]


def forgotten_pieces(db: Connection, input_id: int) -> list[Forgotten]:
    """Return what was forgotten of an input."""
    query = "SELECT input_id, site, start, end, checksum, id FROM forgotten WHERE input_id = ?"
    return [Forgotten(*row) for row in db.execute(query, (input_id,))]


def store_forgotten(db: Connection, piece: Forgotten) -> None:
    """Store a forgotten piece, in place of the one with its id if it has one."""
    db.execute(
        "INSERT OR REPLACE INTO forgotten (input_id, site, start, end, checksum, id) VALUES (?, ?, ?, ?, ?, ?)", piece
    )


def delete_forgotten(db: Connection, piece: Forgotten) -> None:
    """Stop keeping a piece out of the catalogue."""
    db.execute("DELETE FROM forgotten WHERE id = ?", (piece.id,))
