"""Finding events, as people's reviews have left them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.matching import COLUMNS, OLDEST, matching_sql
from echowatch.catalog.selection import Selection
from echowatch.errors import EchowatchError
from echowatch.times import SECONDS_PER_DEGREE

Record = dict[str, Any]
EVENT_FIELDS = (
    *("id", "stream", "site", "state", "kind", "start", "end", "score"),
    *("bottom_m", "top_m", "local_start", "local_end", "review"),
)
BATCH_ROWS = 500
EVERYTHING = Selection()


class NoSuchEvent(EchowatchError, LookupError):
    """No event ever had that id."""


class Batch:
    """Some events. Exports work a column at a time, which is twice as fast as by record."""

    def __init__(self, rows: list[sqlite3.Row]) -> None:
        self._rows, self._details = rows, json.loads(f"[{','.join([row[-1] for row in rows])}]")

    def records(self) -> list[Record]:
        own = [dict(zip(EVENT_FIELDS, row, strict=False)) for row in self._rows]
        return [{**fields, **details, **fields} for fields, details in zip(own, self._details, strict=True)]

    def columns(self, detail_names: Iterable[str]) -> list[Sequence[Any]]:
        *own, _ = zip(*self._rows, strict=True)
        return [*own, *([details.get(name) for details in self._details] for name in detail_names)]


def batches(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[Batch]:
    """Events that are neither merged into another nor withdrawn, and unless asked for, not rejected."""
    matching, values = matching_sql(db, selection, order)
    query = f"{matching} ORDER BY {order} LIMIT :limit OFFSET :offset"
    cursor = db.execute(_spelt_out(query), values | {"limit": limit, "offset": offset})
    return map(Batch, iter(lambda: cursor.fetchmany(BATCH_ROWS), []))


def events(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[Record]:
    return records_of(batches(db, selection, order, limit, offset))


def records_of(found: Iterable[Batch]) -> Iterator[Record]:
    return chain.from_iterable(map(Batch.records, found))


def event(db: Connection, event_id: int) -> Record:
    """A merged id leads to the event that took it in. A withdrawn event is given as it last stood."""
    found = db.execute(
        "SELECT coalesce(merged_into, id) FROM events WHERE id = ?", (event_id if 0 < event_id < 2**63 else 0,)
    ).fetchone()
    for table in ("reviewed_events", "(SELECT *, NULL AS review FROM events)") if found else ():
        if row := db.execute(_spelt_out(f"SELECT {COLUMNS} FROM {table} WHERE id = ?"), tuple(found)).fetchone():
            return Batch([row]).records()[0]
    raise NoSuchEvent(f"there is no event {event_id}")


def detail_types(db: Connection, selection: Selection = EVERYTHING) -> dict[str, set[str]]:
    """The fields that only some kinds have, by name, each with the JSON types of its values."""
    matching, values = matching_sql(db, selection)
    query = f"SELECT DISTINCT key, type FROM ({matching}), json_each(details)"
    types: dict[str, set[str]] = {}
    for key, type_ in sorted(map(tuple, db.execute(query, values))):
        types.setdefault(key, set()).add(type_)
    return {key: found for key, found in types.items() if key not in EVENT_FIELDS}


def integrity_fault(db: Connection) -> str | None:
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if result == "ok" else result


def _spelt_out(query: str) -> str:
    """SQLite writes times several times faster than Python."""

    def text(time: str) -> str:
        return f"replace(datetime(CAST({time} AS INTEGER), 'unixepoch'), ' ', 'T')"

    offset = f"longitude * {SECONDS_PER_DEGREE}"
    return f"""SELECT id, stream, site, state, kind, {text("start")} || 'Z', {text("end")} || 'Z', score,
                      bottom_m, top_m, {text(f"start + {offset}")}, {text(f"end + {offset}")}, review, details
               FROM ({query}) LEFT JOIN stations ON code = site"""
