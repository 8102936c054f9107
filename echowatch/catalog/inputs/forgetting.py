"""Finding what `forget` is to remove, and letting `retry` bring it back."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.outdated import Scope
from echowatch.catalog.inputs.versions import StoredObservation
from echowatch.core.records import Observation

# A part of a growing list is named NAME@OFFSET. See `_named` for the values.
_NAMED_INPUTS = """SELECT id FROM inputs WHERE EXISTS (
    SELECT 1 FROM json_each(:names) AS named
    WHERE (name = named.key OR rtrim(name, '0123456789') = named.key || '@') AND EXISTS (
        SELECT 1 FROM json_each(named.value) AS ending WHERE ending.value = '' OR EXISTS (
            SELECT 1 FROM files WHERE (input_id = inputs.id OR files.id = former_file_id)
            AND substr(CAST(files.path AS TEXT), -length(ending.value)) = ending.value)))"""
_CHOSEN = f"""stream = :stream AND site = coalesce(:site, site) AND start < :end AND (end > :start OR start = :start)
              AND (:names = '{{}}' OR input_id IN ({_NAMED_INPUTS}))"""


class Chosen(NamedTuple):
    """What `forget` would remove at one site."""

    stream: str
    site: str
    start: float
    end: float
    inputs: int
    observations: int
    events: int
    """Those that have a detection from these inputs in this time."""


def count_chosen(db: Connection, scope: Scope, names: Sequence[str]) -> list[Chosen]:
    """Sum up the observations in a scope, for each site. With `names`, only those of the named inputs count."""
    query = f"""SELECT stream, site, max(min(start), :start), min(max(end), :end), count(DISTINCT input_id), count(*)
                FROM observations WHERE {_CHOSEN} GROUP BY site"""
    events = f"""SELECT count(DISTINCT event_id) FROM detections WHERE stream = :stream AND site = :site
                 AND start <= :last AND end >= :first AND (:names = '{{}}' OR window_id IN (
                     SELECT window_id FROM window_inputs WHERE input_id IN ({_NAMED_INPUTS})))"""
    values = scope._asdict() | {"names": _named(names)}
    return [
        Chosen(*row, db.execute(events, values | {"site": row[1], "first": row[2], "last": row[3]}).fetchone()[0])  # type: ignore[call-arg]
        for row in db.execute(query, values).fetchall()
    ]


def chosen_ids(db: Connection, scope: Scope, names: Sequence[str]) -> list[int]:
    """Return the ids of the observations that `count_chosen` counts."""
    values = scope._asdict() | {"names": _named(names)}
    return [id_ for (id_,) in db.execute(f"SELECT id FROM observations WHERE {_CHOSEN}", values)]


def still_chosen(db: Connection, scope: Scope, names: Sequence[str], ids: Sequence[int]) -> list[StoredObservation]:
    """Return those of the observations that are still in the scope. A running daemon may have replaced some."""
    query = f"""SELECT id, input_id, site, start, end, payload FROM observations NOT INDEXED
                WHERE id IN (SELECT value FROM json_each(:ids)) AND {_CHOSEN}"""
    rows = db.execute(query, scope._asdict() | {"names": _named(names), "ids": json.dumps(ids)})
    return [StoredObservation(id_, input_id, Observation(*row)) for id_, input_id, *row in rows]


def count_forgotten(db: Connection) -> int:
    """Count the inputs of which anything is forgotten."""
    return db.execute("SELECT count(DISTINCT input_id) FROM forgotten").fetchone()[0]


def forgotten_inputs(db: Connection, names: Sequence[str]) -> list[tuple[int, str]]:
    """Return the id and stream of each named input of which anything is forgotten, or of all if none is named."""
    query = f"""SELECT id, stream FROM inputs WHERE id IN (SELECT input_id FROM forgotten)
                AND (:names = '{{}}' OR id IN ({_NAMED_INPUTS}))"""
    return list(map(tuple, db.execute(query, {"names": _named(names)})))


def _named(names: Sequence[str]) -> str:
    """Return, as JSON, how the path of a file with each name must end. A bare name matches in any folder."""
    endings: dict[str, list[str]] = {}
    for name in names:
        parts = [part for part in Path(os.path.normpath(name)).parts if part not in ("..", "/")]
        endings.setdefault(Path(name).name, []).append("/" + "/".join(parts) if len(parts) > 1 else "")
    return json.dumps(endings)
