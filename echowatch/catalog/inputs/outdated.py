"""Finding the inputs and windows that the present settings, code or models would treat differently."""

import json
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.ledger import FILE_COLUMNS, FILES_WITH_READERS, QueuedFile, ReaderSpec, file_from
from echowatch.core.records import Window

# Why something is outdated.
SETTINGS, READER, MODEL, DETECTOR, DATA = "settings", "reader", "model", "detector", "data"
NO_SETTINGS, ONLY_DOWNLOADED = "{}", '{"downloaded": true}'
PAGE = 1000

_IN_SCOPE = "stream = :stream AND site = coalesce(:site, site) AND end >= :start AND start < :end"
_OUTDATED_WINDOW = f"""{_IN_SCOPE} AND (id IN stale_windows OR engine_id IN (
    SELECT id FROM engines WHERE model_sha256 != :model_sha256 OR detector_version != :detector_version))"""


class Wanted(NamedTuple):
    """How a stream's inputs would be read and analysed now."""

    reader_version: int
    reader_model: str
    detector_version: int
    model_sha256: str
    settings: Mapping[str, list[str]]
    """For each configured site, those of its own files and those of its downloads."""

    def why_outdated(self, reader: ReaderSpec) -> str | None:
        """Return why an input that was read in this way is outdated, or None if it is not."""
        own, downloaded = self.settings.get(reader.site, (NO_SETTINGS, ONLY_DOWNLOADED))
        # Settings that were not recorded are taken to be the defaults.
        if (NO_SETTINGS if reader.settings == "null" else reader.settings) not in (own, downloaded):
            return SETTINGS
        return (
            MODEL
            if reader.model_sha256 != self.reader_model
            else READER
            if reader.version != self.reader_version
            else None
        )


class Scope(NamedTuple):
    """The part of the catalogue that a command works on."""

    stream: str
    site: str | None = None
    start: float = -inf
    end: float = inf


def outdated_readers(db: Connection, stream: str, wanted: Wanted) -> dict[int, str]:
    """Return the id of each outdated way of reading, with the reason."""
    rows = db.execute("SELECT id, site, settings, version, model_sha256 FROM readers WHERE stream = ?", (stream,))
    return {id_: cause for id_, *reader in rows if (cause := wanted.why_outdated(ReaderSpec(*reader)))}


def files_read_by(db: Connection, reader_id: int, after_input: int) -> list[tuple[int, QueuedFile]]:
    """Return the next files whose current version was read in one way, each after the id of that input."""
    query = f"""SELECT {FILE_COLUMNS}, input_id FROM inputs INDEXED BY inputs_by_reader
                CROSS JOIN files ON input_id = inputs.id JOIN readers ON readers.id = reader_id
                WHERE reader_id = ? AND inputs.id > ? ORDER BY inputs.id LIMIT {PAGE}"""
    return [(row["input_id"], file_from(row)) for row in db.execute(query, (reader_id, after_input))]


def files_in(db: Connection, scope: Scope, after_id: int) -> list[QueuedFile]:
    """Return the next files whose current version has observations in the scope."""
    query = f"""SELECT {FILE_COLUMNS} FROM {FILES_WITH_READERS} WHERE +files.stream = :stream AND files.id > :after
                AND EXISTS (SELECT 1 FROM observations INDEXED BY observations_by_input
                            WHERE input_id = inputs.id AND {_IN_SCOPE})
                ORDER BY files.id LIMIT {PAGE}"""
    return list(map(file_from, db.execute(query, scope._asdict() | {"after": after_id})))


def count_inputs(db: Connection, reader_id: int) -> tuple[int, int]:
    """Count the inputs that were read in one way, and those of them that their files have since overwritten.

    The earlier parts of a growing list are not counted, since they are read again with its last.
    """
    query = """SELECT count(*) FROM inputs WHERE reader_id = :id"""
    former = """SELECT count(*), coalesce(sum(NOT read_in_parts), 0) FROM inputs INDEXED BY inputs_by_former_file
                JOIN files ON files.id = former_file_id WHERE former_file_id IS NOT NULL AND reader_id = :id
                AND NOT EXISTS (SELECT 1 FROM files WHERE input_id = inputs.id)"""
    (total,), (formers, overwritten) = (db.execute(each, {"id": reader_id}).fetchone() for each in (query, former))
    return total - formers + overwritten, overwritten


def window_counts(db: Connection, stream: str, wanted: Wanted) -> Iterator[tuple[str, int]]:
    """Yield each reason for which some of a stream's windows are outdated, with their number."""
    query = "SELECT count(*) FROM windows WHERE engine_id IN (SELECT id FROM engines WHERE {}) AND stream = :stream"
    conditions = {
        MODEL: query.format("model_sha256 != :model_sha256"),
        DETECTOR: query.format("model_sha256 = :model_sha256 AND detector_version != :detector_version"),
        DATA: "SELECT count(*) FROM stale_windows CROSS JOIN windows ON id = window_id WHERE stream = :stream",
    }
    for cause, each in conditions.items():
        if count := db.execute(each, wanted._asdict() | {"stream": stream}).fetchone()[0]:
            yield cause, count


def count_outdated_windows(db: Connection, scope: Scope, wanted: Wanted) -> int:
    """Count the windows in the scope that are to be inferred again."""
    return db.execute(f"SELECT count(*) FROM windows WHERE {_OUTDATED_WINDOW}", _values(scope, wanted)).fetchone()[0]


def outdated_windows(db: Connection, scope: Scope, wanted: Wanted, after: Window | None, limit: int) -> list[Window]:
    """Return the next windows that are to be inferred again, in order of site and time, without observations."""
    query = f"""SELECT site, start, end FROM windows INDEXED BY sqlite_autoindex_windows_1
                WHERE {_OUTDATED_WINDOW} AND (site, start) > (:at, :past) ORDER BY site, start LIMIT :limit"""
    place = {"at": after.site if after else "", "past": after.start if after else -inf, "limit": limit}
    return [Window(site, start, end, ()) for site, start, end in db.execute(query, _values(scope, wanted) | place)]


def stale_windows(db: Connection, stream: str, after_id: int, limit: int) -> dict[int, Window]:
    """Return the next windows whose observations have changed, by their ids."""
    query = """SELECT id, site, start, end FROM stale_windows CROSS JOIN windows ON id = window_id
               WHERE stream = ? AND window_id > ? ORDER BY window_id LIMIT ?"""
    return {id_: Window(site, start, end, ()) for id_, site, start, end in db.execute(query, (stream, after_id, limit))}


def mark_stale(db: Connection, stream: str, windows: list[Window]) -> None:
    """Record that these windows' observations have changed."""
    query = "INSERT OR IGNORE INTO stale_windows SELECT id FROM windows WHERE stream = ? AND site = ? AND start = ?"
    db.executemany(query, ((stream, window.site, window.start) for window in windows))


def remember_wanted(db: Connection, settings_sha256: str, wanted: Mapping[str, Wanted]) -> None:
    """Store what the settings with this hash ask for, in place of what earlier settings did."""
    db.execute("DELETE FROM wanted_versions")
    db.execute("INSERT INTO wanted_versions VALUES (?, ?)", (settings_sha256, json.dumps(wanted)))


def remembered_wanted(db: Connection, settings_sha256: str) -> dict[str, Wanted] | None:
    """Return what the settings with this hash ask for, if that is stored."""
    row = db.execute("SELECT versions FROM wanted_versions WHERE settings_sha256 = ?", (settings_sha256,)).fetchone()
    return row and {stream: Wanted(*values) for stream, values in json.loads(row[0]).items()}


def _values(scope: Scope, wanted: Wanted) -> dict[str, object]:
    return scope._asdict() | wanted._asdict()
