"""Finding events, as people's reviews have left them."""

import json
import sqlite3
from collections.abc import Iterator
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.selection import ACCEPTED, ANY, UNREVIEWED, Selection
from echowatch.errors import EchowatchError
from echowatch.times import DAY_S, SECONDS_PER_DEGREE

Record = dict[str, Any]
EVENT_FIELDS = (
    *("id", "stream", "site", "state", "kind", "start", "end", "score"),
    *("bottom_m", "top_m", "local_start", "local_end", "review"),
)
OLDEST, NEWEST, LEAST_CERTAIN = "start, site, kind, bottom_m", "start DESC", "score"
EVERYTHING = Selection()

_OFFSET = f"(SELECT longitude * {SECONDS_PER_DEGREE} FROM stations WHERE code = site)"
_LOCAL = f"coalesce({_OFFSET}, 0)"
_LONGEST = "max((SELECT max(end - start) FROM events), coalesce((SELECT max(end - start) FROM event_reviews), 0))"
_COLUMNS = """id, stream, site, state, kind, start, end, score, bottom_m, top_m, review, details"""
_TESTS = {
    "since": f"end >= :since AND start >= :since - {_LONGEST}",
    "until": "start < :until",
    "above": "top_m >= :above",
    "below": "bottom_m <= :below",
    "min_score": "+score >= :min_score",
    "max_score": "+score <= :max_score",
    "min_duration": "+(end - start) >= :min_duration",
    "max_duration": "+(end - start) <= :max_duration",
    "state": "state = :state",
}
_REVIEW_TESTS = {
    None: "review IS NOT 'rejected'",
    ANY: "true",
    UNREVIEWED: "review IS NULL",
    ACCEPTED: "review != 'rejected'",
}


class NoSuchEvent(EchowatchError, LookupError):
    """No event ever had that id."""


def events(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[Record]:
    """Neither merged into another nor withdrawn, and unless asked for, not rejected."""
    where, values = _conditions(selection)
    query = f"SELECT {_COLUMNS} FROM reviewed_events WHERE {where} ORDER BY {order} LIMIT :limit OFFSET :offset"
    return map(_record, db.execute(_spelt_out(query), values | {"limit": limit, "offset": offset}))


def event(db: Connection, event_id: int) -> Record:
    """A merged id leads to the event that took it in. A withdrawn event is given as it last stood."""
    found = db.execute(
        "SELECT coalesce(merged_into, id) FROM events WHERE id = ?", (event_id if 0 < event_id < 2**63 else 0,)
    ).fetchone()
    for table in ("reviewed_events", "(SELECT *, NULL AS review FROM events)") if found else ():
        if row := db.execute(_spelt_out(f"SELECT {_COLUMNS} FROM {table} WHERE id = ?"), tuple(found)).fetchone():
            return _record(row)
    raise NoSuchEvent(f"there is no event {event_id}")


def detail_types(db: Connection, selection: Selection = EVERYTHING) -> dict[str, set[str]]:
    """The fields that only some kinds have, by name, each with the JSON types of its values."""
    where, values = _conditions(selection)
    query = (
        f"""SELECT DISTINCT key, type FROM (SELECT details FROM reviewed_events WHERE {where}), json_each(details)"""
    )
    types: dict[str, set[str]] = {}
    for key, type_ in sorted(map(tuple, db.execute(query, values))):
        types.setdefault(key, set()).add(type_)
    return {key: found for key, found in types.items() if key not in EVENT_FIELDS}


def integrity_fault(db: Connection) -> str | None:
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if result == "ok" else result


def _spelt_out(query: str) -> str:
    """SQLite writes times several times faster than Python."""

    def text(time: str, zone: str) -> str:
        return f"strftime('%Y-%m-%dT%H:%M:%S{zone}', CAST({time} AS INTEGER), 'unixepoch')"

    return f"""SELECT id, stream, site, state, kind, {text("start", "Z")}, {text("end", "Z")}, score, bottom_m, top_m,
                      {text(f"start + {_OFFSET}", "")}, {text(f"end + {_OFFSET}", "")}, review, details
               FROM ({query})"""


def _record(row: sqlite3.Row) -> Record:
    record = dict(zip(EVENT_FIELDS, row, strict=False))
    return record | json.loads(row[-1]) | record


def _conditions(selection: Selection) -> tuple[str, dict[str, object]]:
    values: dict[str, object] = {name: getattr(selection, name) for name in (*_TESTS, "review")}
    values |= {name: moment.time for name in ("since", "until") if (moment := getattr(selection, name))}
    tests = [test for name, test in _TESTS.items() if values[name] is not None]
    tests.append(_REVIEW_TESTS.get(selection.review, "review = :review"))
    for name in ("stream", "kind", "site"):
        if chosen := {f"{name}{index}": value for index, value in enumerate(getattr(selection, name))}:
            # The plus keeps SQLite to an index that is in time order.
            tests.append(f"{'' if name == 'site' and len(chosen) == 1 else '+'}{name} IN (:{', :'.join(chosen)})")
            values |= chosen
    if selection.hours:
        tests.append(_touches_hours(selection.hours))
    if selection.months:
        months = ", ".join(f"'{month:02}'" for month in selection.months)
        month = f"strftime('%m', {{}} + {_LOCAL}, 'unixepoch') IN ({months})"
        tests.append(f"({month.format('start')} OR {month.format('end')})")
    return " AND ".join(tests), values


def _touches_hours(hours: tuple[int, ...]) -> str:
    """It starts in one of the hours, or lasts until the next of them begins."""
    waits = [min((chosen - hour) % 24 for chosen in hours) for hour in range(24)]
    cases = " ".join(f"WHEN {hour} THEN {wait * 3600}" for hour, wait in enumerate(waits))
    # Whole days are added so that times before 1970 divide the same way.
    local = f"CAST(start + {_LOCAL} + {100_000 * DAY_S} AS INTEGER)"
    return f"end - start >= CASE {local} / 3600 % 24 {cases} END - {local} % 3600"
