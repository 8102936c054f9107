"""Finding what `forget` is to remove, and letting `retry` bring it back."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs import ledger, versions
from echowatch.catalog.inputs.outdated import Scope
from echowatch.catalog.inputs.versions import StoredObservation
from echowatch.core.records import Observation

# A part of a growing list is named NAME@OFFSET.
_NAMED_INPUTS = """SELECT id FROM inputs WHERE EXISTS (
    SELECT 1 FROM json_each(:names) WHERE name = value OR rtrim(name, '0123456789') = value || '@')"""
_CHOSEN = f"""stream = :stream AND site = coalesce(:site, site) AND start < :end AND (end > :start OR start = :start)
              AND (:names = '[]' OR input_id IN ({_NAMED_INPUTS}))"""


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
                 AND start <= :last AND end >= :first AND (:names = '[]' OR window_id IN (
                     SELECT window_id FROM window_inputs WHERE input_id IN ({_NAMED_INPUTS})))"""
    values = scope._asdict() | {"names": json.dumps(names)}
    return [
        Chosen(*row, db.execute(events, values | {"site": row[1], "first": row[2], "last": row[3]}).fetchone()[0])  # type: ignore[call-arg]
        for row in db.execute(query, values).fetchall()
    ]


def chosen_ids(db: Connection, scope: Scope, names: Sequence[str]) -> list[int]:
    """Return the ids of the observations that `count_chosen` counts."""
    values = scope._asdict() | {"names": json.dumps(names)}
    return [id_ for (id_,) in db.execute(f"SELECT id FROM observations WHERE {_CHOSEN}", values)]


def still_chosen(db: Connection, scope: Scope, names: Sequence[str], ids: Sequence[int]) -> list[StoredObservation]:
    """Return those of the observations that are still in the scope. A running daemon may have replaced some."""
    query = f"""SELECT id, input_id, site, start, end, payload FROM observations NOT INDEXED
                WHERE id IN (SELECT value FROM json_each(:ids)) AND {_CHOSEN}"""
    rows = db.execute(query, scope._asdict() | {"names": json.dumps(names), "ids": json.dumps(ids)})
    return [StoredObservation(id_, input_id, Observation(*row)) for id_, input_id, *row in rows]


def queue_forgotten(db: Connection, names: Sequence[str]) -> int:
    """Queue the files of the named forgotten inputs, or of all if none is named. Return how many were queued."""
    values = {"names": json.dumps(names)}
    inputs = f"SELECT DISTINCT input_id FROM forgotten WHERE :names = '[]' OR input_id IN ({_NAMED_INPUTS})"
    query = f"""SELECT id, input_id FROM files WHERE input_id IN ({inputs})
                OR id IN (SELECT former_file_id FROM inputs WHERE id IN ({inputs}))"""
    files = db.execute(query, values).fetchall()
    db.execute(f"DELETE FROM forgotten WHERE input_id IN ({inputs})", values)
    versions.detach(db, (file_id for file_id, _ in files))
    for file_id, input_id in files:
        if input_id:
            versions.supersede(db, input_id, file_id)
    ledger.queue_again(db, (file_id for file_id, _ in files))
    return len(files)
