"""Finding events, with people's reviews applied to them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries.selection import ACCEPTED, ANY, UNREVIEWED, Selection
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.errors import EchowatchError

Record = dict[str, Any]
"""A query's result as named fields, as commands and pages show it."""

EVENT_FIELDS = (
    *("id", "stream", "site", "state", "kind", "start", "end", "score"),
    *("bottom_m", "top_m", "local_start", "local_end", "review"),
)
BATCH_ROWS = 500
OLDEST, NEWEST, LEAST_CERTAIN = "start, site, kind, bottom_m", "start DESC", "score"
EVERYTHING = Selection()
MONTH_S = 2_629_746  # a twelfth of the mean year
RARE_SCORE_EVENTS = 3000  # a range of scores with fewer events than this is searched by score

_OFFSET = f"(SELECT longitude * {SECONDS_PER_DEGREE} FROM stations WHERE code = {{}})"
_LONGEST = "max((SELECT max(end - start) FROM events), coalesce((SELECT max(end - start) FROM event_reviews), 0))"
_COLUMNS = "id, stream, site, state, kind, start, end, score, bottom_m, top_m, review, details"
# The two halves of the view reviewed_events. Queried separately, each uses an index, and SQLite merges them.
_UNREVIEWED = """(SELECT *, NULL AS review FROM events INDEXED BY {index} WHERE state IN ('open', 'closed'))
                 WHERE {where} AND id NOT IN (SELECT event_id FROM event_reviews)"""
_REVIEWED = """(SELECT event_id AS id, *, (SELECT state FROM events WHERE id = event_id) AS state FROM event_reviews)
               WHERE {where}"""
_CONDITIONS = {
    "since": f"end >= :since AND start >= :since - {_LONGEST}",
    "until": "start < :until",
    "above": "top_m >= :above",
    "below": "bottom_m <= :below",
    "min_score": "score >= :min_score",
    "max_score": "score <= :max_score",
    "min_duration": "end - start >= :min_duration",
    "max_duration": "end - start <= :max_duration",
    "state": "state = :state",
}
_REVIEW_CONDITIONS = {None: "review != 'rejected'", ACCEPTED: "review != 'rejected'", ANY: "true"}


class NoSuchEvent(EchowatchError, LookupError):
    """No event has ever had the id that was asked for."""


class EventBatch:
    """A group of events, as rows or as columns. Exports use columns, which is twice as fast."""

    def __init__(self, rows: list[sqlite3.Row]) -> None:
        self._rows, self._details = rows, json.loads(f"[{','.join([row[-1] for row in rows])}]")

    def records(self) -> list[Record]:
        """Return each event with its own fields followed by its details."""
        own = [dict(zip(EVENT_FIELDS, row, strict=False)) for row in self._rows]
        return [{**fields, **details, **fields} for fields, details in zip(own, self._details, strict=True)]

    def columns(self, detail_names: Iterable[str]) -> list[Sequence[Any]]:
        """Return a column for each of `EVENT_FIELDS`, and then one for each named detail."""
        *own, _ = zip(*self._rows, strict=True)
        return [*own, *([details.get(name) for details in self._details] for name in detail_names)]


def events(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[Record]:
    """Iterate over the selected events. Merged and withdrawn ones are left out, and by default so are rejected ones."""
    return records_of(batches(db, selection, order, limit, offset))


def event(db: Connection, event_id: int) -> Record:
    """Return one event. A merged id gives the event that it joined, and a withdrawn event is given as it last was."""
    found = db.execute(
        "SELECT coalesce(merged_into, id) FROM events WHERE id = ?", (event_id if 0 < event_id < 2**63 else 0,)
    ).fetchone()
    for table in ("reviewed_events", "(SELECT *, NULL AS review FROM events)") if found else ():
        if row := db.execute(_with_iso_times(f"SELECT {_COLUMNS} FROM {table} WHERE id = ?"), tuple(found)).fetchone():
            return EventBatch([row]).records()[0]
    raise NoSuchEvent(f"there is no event {event_id}")


def batches(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[EventBatch]:
    """Iterate over the same events as `events`, in batches."""
    matching, values = matching_sql(db, selection, order)
    query = f"{matching} ORDER BY {order} LIMIT :limit OFFSET :offset"
    cursor = db.execute(_with_iso_times(query), values | {"limit": limit, "offset": offset})
    return map(EventBatch, iter(lambda: cursor.fetchmany(BATCH_ROWS), []))


def records_of(found: Iterable[EventBatch]) -> Iterator[Record]:
    """Iterate over the events in some batches."""
    return chain.from_iterable(map(EventBatch.records, found))


def detail_types(db: Connection, selection: Selection = EVERYTHING) -> dict[str, set[str]]:
    """Return the names of the selected events' details, each with the JSON types of its values."""
    matching, values = matching_sql(db, selection)
    query = f"SELECT DISTINCT key, type FROM ({matching}), json_each(details)"
    types: dict[str, set[str]] = {}
    for key, type_ in sorted(map(tuple, db.execute(query, values))):
        types.setdefault(key, set()).add(type_)
    return {key: found for key, found in types.items() if key not in EVENT_FIELDS}


def integrity_fault(db: Connection) -> str | None:
    """Return the first damage that SQLite finds in the catalogue, or None."""
    (result,) = db.execute("PRAGMA quick_check(1)").fetchone()
    return None if result == "ok" else result


def matching_sql(db: Connection, selection: Selection, order: str = OLDEST) -> tuple[str, dict[str, object]]:
    """Return a query for the selected events, and its parameters. `order` only helps to choose the index."""
    where, values = _conditions(selection)
    halves = []
    if selection.review in (None, ANY, UNREVIEWED):
        halves.append(_UNREVIEWED.format(index=_best_index(db, selection, order), where=where))
    if selection.review != UNREVIEWED:
        halves.append(
            _REVIEWED.format(where=f"{_REVIEW_CONDITIONS.get(selection.review, 'review = :review')} AND {where}")
        )
    return " UNION ALL ".join(f"SELECT {_COLUMNS} FROM {half}" for half in halves), values


def _best_index(db: Connection, selection: Selection, order: str) -> str:
    """Choose the index to search. SQLite has no statistics here, so it cannot know that a range of scores is rare."""
    scores = (selection.min_score or 0, 1 if selection.max_score is None else selection.max_score)
    many_match = f"""SELECT 1 FROM events WHERE state IN ('open', 'closed') AND score BETWEEN ? AND ?
                     LIMIT 1 OFFSET {RARE_SCORE_EVENTS}"""
    if order == LEAST_CERTAIN or (scores != (0, 1) and not db.execute(many_match, scores).fetchone()):
        return "events_by_score"
    return "events_by_site" if len(selection.site) == 1 else "events_listed"


def _conditions(selection: Selection) -> tuple[str, dict[str, object]]:
    values: dict[str, object] = {name: getattr(selection, name) for name in (*_CONDITIONS, "review")}
    values |= {name: moment.time for name in ("since", "until") if (moment := getattr(selection, name))}
    tests = [test for name, test in _CONDITIONS.items() if values[name] is not None]
    for name in ("stream", "kind", "site"):
        if chosen := {f"{name}{index}": value for index, value in enumerate(getattr(selection, name))}:
            tests.insert(0, f"{name} IN (:{', :'.join(chosen)})")
            values |= chosen
    # One site's offset is looked up once, rather than for each event.
    offset = f"coalesce({_OFFSET.format(':site0' if len(selection.site) == 1 else 'site')}, 0)"
    if selection.months:
        tests.append(_touches_months(selection.months, offset))
    if selection.hours:
        tests.append(_touches_hours(selection.hours, offset))
    return " AND ".join(tests) or "true", values


def _touches_months(months: tuple[int, ...], offset: str) -> str:
    """Return SQL to test that an event starts or ends in one of the months. A quick, rough test comes first."""
    near = " OR ".join(
        f"({{0}} + {4 * DAY_S + (2401 - month) * MONTH_S}) % {12 * MONTH_S} < {MONTH_S + 8 * DAY_S}" for month in months
    )
    names = ", ".join(f"'{month:02}'" for month in months)
    test = f"({near}) AND strftime('%m', {{0}} + {offset}, 'unixepoch') IN ({names})"
    return f"({test.format('start')} OR {test.format('end')})"


def _touches_hours(hours: tuple[int, ...], offset: str) -> str:
    """Return SQL to test that an event starts in one of the hours, or lasts until the next of them begins."""
    waits = [min((chosen - hour) % 24 for chosen in hours) for hour in range(24)]
    cases = " ".join(f"WHEN {hour} THEN {wait * 3600}" for hour, wait in enumerate(waits))
    # Whole days are added so that times before 1970 divide the same way.
    local = f"CAST(start + {offset} + {100_000 * DAY_S} AS INTEGER)"
    return f"end - start >= CASE {local} / 3600 % 24 {cases} END - {local} % 3600"


def _with_iso_times(query: str) -> str:
    """Wrap a query so that it gives times as text. SQLite formats them several times faster than Python."""

    def text(time: str) -> str:
        return f"replace(datetime(CAST({time} AS INTEGER), 'unixepoch'), ' ', 'T')"

    offset = f"longitude * {SECONDS_PER_DEGREE}"
    return f"""SELECT id, stream, site, state, kind, {text("start")} || 'Z', {text("end")} || 'Z', score,
                      bottom_m, top_m, {text(f"start + {offset}")}, {text(f"end + {offset}")}, review, details
               FROM ({query}) LEFT JOIN stations ON code = site"""
