"""Finding the inputs and windows that the present settings, code or models would treat differently."""

import json
from collections.abc import Iterator, Mapping
from math import inf
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.nights import refresh_nights_of
from echowatch.catalog.inputs.ledger import FILE_COLUMNS, FILES_WITH_READERS, QueuedFile, ReaderSpec, file_from
from echowatch.core.records import Window
from echowatch.core.stations import site_code

# Why something is outdated.
SETTINGS, READER, MODEL, DETECTOR, DATA = "settings", "reader", "model", "detector", "data"
NO_SETTINGS, NOT_RECORDED = "{}", "null"
PAGE = 1000
_HAS_OBSERVATIONS = "EXISTS (SELECT 1 FROM observations WHERE input_id = inputs.id)"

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
        if self._has_other_settings(reader):
            return SETTINGS
        if reader.site and reader.site not in self.settings and reader.settings not in (NO_SETTINGS, NOT_RECORDED):
            return None  # without the site's settings, its files would be read wrongly
        # What a reader kept for another model does no harm to one that needs nothing.
        if self.reader_model and reader.model_sha256 != self.reader_model:
            return MODEL
        return READER if reader.version != self.reader_version else None

    def _has_other_settings(self, reader: ReaderSpec) -> bool:
        """Taking a site out of the settings changes none of its results."""
        if reader.site not in self.settings or reader.settings in self.settings[reader.site]:
            return False
        # Settings that were not recorded are taken to be the defaults.
        recorded, wanted = json.loads(reader.settings) or {}, [json.loads(each) for each in self.settings[reader.site]]
        for name, table in list(recorded.items()):
            if isinstance(table, dict) and all(key == site_code(key) for key in table):
                kept = {
                    code: value
                    for code, value in table.items()
                    if code in self.settings or code in wanted[0].get(name, ())
                }
                recorded[name] = kept
        return {name: value for name, value in recorded.items() if value != {}} not in wanted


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


def carry_over_unaffected(db: Connection, stream: str, wanted: Wanted) -> None:
    """Record the new settings for the inbox's inputs if those differ only in the time zones of other sites."""
    settings = wanted.settings[""][0]
    new = json.loads(settings)
    new_zones = new.pop("time_zones", {})
    query = "SELECT id, settings FROM readers WHERE stream = ? AND site = '' AND settings != ?"
    for reader_id, recorded in db.execute(query, (stream, settings)).fetchall():
        old = json.loads(recorded) or {}
        old_zones = old.pop("time_zones", {})
        changed = [code for code in old_zones | new_zones if old_zones.get(code) != new_zones.get(code)]
        if old != new or not changed:
            continue
        values = {"id": reader_id, "settings": settings, "changed": json.dumps(changed)}
        values["new_id"] = db.execute(
            """INSERT INTO readers SELECT NULL, stream, site, :settings, version, model_sha256, echowatch FROM readers
               WHERE id = :id ON CONFLICT DO UPDATE SET site = site RETURNING id""",
            values,
        ).fetchone()[0]
        db.execute(
            """WITH changed AS (
                   SELECT coalesce(code, value) FROM json_each(:changed) LEFT JOIN site_aliases ON alias = value
               )
               UPDATE inputs SET reader_id = :new_id WHERE reader_id = :id
               AND NOT EXISTS (SELECT 1 FROM observations WHERE input_id = inputs.id AND +site IN changed)
               AND NOT EXISTS (SELECT 1 FROM forgotten WHERE input_id = inputs.id AND site IN changed)""",
            values,
        )


def files_read_by(
    db: Connection, reader_id: int, after_input: int, with_data: bool = False
) -> list[tuple[int, QueuedFile]]:
    """Return the next files whose current version was read in one way, each after the id of that input."""
    query = f"""SELECT {FILE_COLUMNS}, input_id FROM inputs INDEXED BY inputs_by_reader
                CROSS JOIN files ON input_id = inputs.id JOIN readers ON readers.id = reader_id
                WHERE reader_id = ? AND inputs.id > ? AND (NOT ? OR {_HAS_OBSERVATIONS})
                ORDER BY inputs.id LIMIT {PAGE}"""
    return [(row["input_id"], file_from(row)) for row in db.execute(query, (reader_id, after_input, with_data))]


def files_in(db: Connection, scope: Scope, after_id: int) -> list[QueuedFile]:
    """Return the next files whose current version has observations in the scope."""
    query = f"""SELECT {FILE_COLUMNS} FROM {FILES_WITH_READERS} WHERE +files.stream = :stream AND files.id > :after
                AND EXISTS (SELECT 1 FROM observations INDEXED BY observations_by_input
                            WHERE input_id = inputs.id AND {_IN_SCOPE})
                ORDER BY files.id LIMIT {PAGE}"""
    return list(map(file_from, db.execute(query, scope._asdict() | {"after": after_id})))


def count_inputs(db: Connection, reader_id: int) -> tuple[int, int]:
    """Count the inputs with data that were read in one way, and those of them that their files have since overwritten.

    The earlier parts of a growing list are not counted, since they are read again with its last.
    """
    query = f"SELECT count(*) FROM inputs WHERE reader_id = :id AND {_HAS_OBSERVATIONS}"
    former = f"""SELECT count(*), count(*) FILTER (WHERE first_part_id IS NULL OR inputs.id < first_part_id)
                FROM inputs INDEXED BY inputs_by_former_file
                JOIN files ON files.id = former_file_id WHERE former_file_id IS NOT NULL AND reader_id = :id
                AND NOT EXISTS (SELECT 1 FROM files WHERE input_id = inputs.id) AND {_HAS_OBSERVATIONS}"""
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
    """Record that these windows' observations have changed. One that is not stored is added, with no results."""
    query = "INSERT OR IGNORE INTO windows SELECT NULL, ?, ?, ?, ?, id FROM engines LIMIT 1"
    db.executemany(query, ((stream, window.site, window.start, window.end) for window in windows))
    query = "INSERT OR IGNORE INTO stale_windows SELECT id FROM windows WHERE stream = ? AND site = ? AND start = ?"
    db.executemany(query, ((stream, window.site, window.start) for window in windows))
    if not db.execute("SELECT 1 FROM engines").fetchone():
        # A catalogue with only scaled values can store no window, and has nothing to infer.
        refresh_nights_of(db, stream, windows)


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
