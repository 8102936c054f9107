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

_HELD = """(SELECT start, end FROM observations WHERE input_id = :id
            UNION ALL SELECT start, end FROM forgotten WHERE input_id = :id)"""


class Version(NamedTuple):
    """One input that was read from a file."""

    id: int
    name: str
    sha256: str
    settings: str
    is_latest: bool
    """Whether the file held it when it was last read. A list that is read in parts holds several."""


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
    payload: bytes
    id: int | None = None


class KnownFile(NamedTuple):
    """A file as it was when the ledger last saw it."""

    id: int
    path: Path
    signature: str


def versions_near(db: Connection, file_id: int, known_id: int | None, span: Span, is_whole: bool) -> list[Version]:
    """Return the versions that a reading of the file could replace, and the input `known_id` if that is done.

    They are those near `span` and the current one. For a whole reading, they include all the parts of a list.
    """
    query = """SELECT inputs.id, name, sha256, settings,
                      coalesce(inputs.id = input_id OR former_file_id = :file AND inputs.id >= first_part_id, 0)
               FROM files CROSS JOIN inputs JOIN readers ON readers.id = reader_id
               WHERE files.id = :file AND inputs.id IN (
                   SELECT :known UNION SELECT input_id
                   UNION SELECT id FROM inputs
                   WHERE former_file_id = :file AND former_end >= :start AND former_start <= :end
                   UNION SELECT id FROM inputs WHERE :is_whole AND former_file_id = :file AND id >= first_part_id
               )"""
    values = {"known": known_id, "file": file_id, "start": span[0], "end": span[1], "is_whole": is_whole}
    return [Version(*row) for row in db.execute(query, values)]


def has_former_versions(db: Connection, file_id: int) -> bool:
    """Return whether any earlier version of the file is still stored."""
    return db.execute("SELECT 1 FROM inputs WHERE former_file_id = ?", (file_id,)).fetchone() is not None


def other_files_with(db: Connection, input_id: int, file_id: int) -> list[KnownFile]:
    """Return the other files whose current version is this input. They are copies of it, or where it was before."""
    return _files(db, "input_id = ? AND id != ?", input_id, file_id)


def other_files_with_identity(db: Connection, stream: str, identity: int, file_id: int) -> list[KnownFile]:
    """Return the other files of a stream that had this identity when they were read."""
    return _files(db, "identity = ? AND id != ? AND +stream = ? AND input_id IS NOT NULL", identity, file_id, stream)


def files_holding(db: Connection, input_id: int) -> list[KnownFile]:
    """Return the files that held this input, or this part of a list, when they were last read."""
    condition = """id IN (SELECT id FROM files WHERE input_id = ?1 UNION SELECT files.id FROM inputs
                          JOIN files ON files.id = former_file_id WHERE inputs.id = ?1 AND ?1 >= first_part_id)"""
    return _files(db, condition, input_id)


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
    query = """UPDATE files SET (input_id, first_part_id) = (SELECT input_id, first_part_id FROM files WHERE id = ?)
               WHERE id = ? RETURNING input_id"""
    (input_id,) = db.execute(query, (old_file_id, file_id)).fetchone()
    detach(db, [old_file_id])
    return input_id


def detach(db: Connection, file_ids: Iterable[int]) -> None:
    """Make files hold no version, so that each is read whole if it is ever seen again."""
    query = "UPDATE files SET input_id = NULL, identity = NULL, bookmark = NULL, first_part_id = NULL WHERE id = ?"
    db.executemany(query, ((file_id,) for file_id in file_ids))


def span_of(db: Connection, input_id: int) -> Span | None:
    """Return the time that an input's observations and forgotten pieces cover, or None if it has neither."""
    start, end = db.execute(f"SELECT min(start), max(end) FROM {_HELD}", {"id": input_id}).fetchone()
    return None if start is None else (start, end)


def spans_of(db: Connection, input_id: int) -> list[Span]:
    """Return the time of each of an input's observations and forgotten pieces."""
    return list(map(tuple, db.execute(f"SELECT * FROM {_HELD}", {"id": input_id})))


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


def delete_observation(db: Connection, observation_id: int) -> bool:
    """Delete an observation, and return whether it was there. The windows that it reaches must be inferred again."""
    return bool(db.execute("DELETE FROM observations WHERE id = ?", (observation_id,)).rowcount)


def rivals_of(db: Connection, stream: str, input_id: int, own: Observation) -> list[tuple[str, Observation]]:
    """Return the observations of other inputs at the same site and time, each with the path or name of its input."""
    query = """SELECT coalesce((SELECT path FROM files WHERE input_id = inputs.id), CAST(name AS BLOB)),
                      observations.site, start, end, payload FROM observations JOIN inputs ON inputs.id = input_id
               WHERE observations.stream = ? AND observations.site = ? AND start = ? AND input_id != ?"""
    rows = db.execute(query, (stream, own.site, own.start, input_id))
    return [(path.decode(errors="backslashreplace"), Observation(*row)) for path, *row in rows]


def twins_of(db: Connection, stream: str, stored: StoredObservation) -> list[StoredObservation]:
    """Return the observations of other inputs that are exactly the same as this one."""
    own = stored.observation
    query = """SELECT id, input_id FROM observations
               WHERE stream = ? AND site = ? AND start = ? AND input_id != ? AND payload = ?"""
    rows = db.execute(query, (stream, own.site, own.start, stored.input_id, own.payload))
    return [StoredObservation(id_, input_id, own) for id_, input_id in rows]


def forgotten_pieces(db: Connection, input_id: int) -> list[Forgotten]:
    """Return what was forgotten of an input."""
    query = "SELECT input_id, site, start, end, payload, id FROM forgotten WHERE input_id = ?"
    return [Forgotten(*row) for row in db.execute(query, (input_id,))]


def store_forgotten(db: Connection, piece: Forgotten) -> None:
    """Store a forgotten piece, in place of the one with its id if it has one."""
    db.execute(
        "INSERT OR REPLACE INTO forgotten (input_id, site, start, end, payload, id) VALUES (?, ?, ?, ?, ?, ?)", piece
    )


def delete_forgotten(db: Connection, piece: Forgotten) -> None:
    """Stop keeping a piece out of the catalogue."""
    db.execute("DELETE FROM forgotten WHERE id = ?", (piece.id,))
