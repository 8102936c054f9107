"""Finding events, with people's reviews applied to them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.edges import END_SEEN, START_SEEN
from echowatch.catalog.queries.night_filters import has_indices, night_at, night_edges, noon_edges
from echowatch.catalog.queries.selection import ACCEPTED, ANY, EACH_TYPE, UNREVIEWED, Selection
from echowatch.catalog.reviews.answer import listed_id
from echowatch.catalog.reviews.records import TYPE_SQL, UNKNOWN_TYPE
from echowatch.core.columns import Column
from echowatch.core.nights import NOON_S
from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE
from echowatch.errors import EchowatchError

Record = dict[str, Any]
"""A query's result as named fields, as commands and pages show it."""

PLACE_COLUMNS = Column("stream", "text", "The kind of instrument."), Column("site", "text", "The site's code.")
EVENT_COLUMNS = (
    Column("id", "integer", "The event's number in the catalogue."),
    *PLACE_COLUMNS,
    Column("state", "text", "open if new data could still extend the event, and otherwise closed."),
    Column("kind", "text", "What was found."),
    Column("start", "time", "The start."),
    Column("end", "time", "The end."),
    Column("score", "number", "The detector's mean confidence, from 0 to 1.", "1"),
    Column(
        "bottom_m", "number", "The lowest height. It is virtual for an ionosonde, and above ground for insects.", "m"
    ),
    Column("top_m", "number", "The greatest height.", "m"),
    Column("local_start", "local time", "The start in mean solar time."),
    Column("local_end", "local time", "The end in mean solar time."),
    Column("review", "text", "The verdict of a person, if one has reviewed the event."),
    Column("duration_s", "integer", "The time from the start to the end.", "s"),
    Column("type", "text", "The type of spread, or what changed on the ground."),
    Column("start_seen", "flag", "Whether there is usable data just before the start."),
    Column("end_seen", "flag", "Whether there is usable data just after the end."),
)
EVENT_FIELDS = tuple(column.name for column in EVENT_COLUMNS)
BATCH_ROWS = 500
OLDEST, NEWEST, LEAST_CERTAIN = "start, site, kind, bottom_m", "start DESC", "score"
ORDERS = {
    **{"newest": NEWEST, "oldest": OLDEST, "longest": "length DESC", "shortest": "length"},
    **{"highest-score": "score DESC", "lowest-score": LEAST_CERTAIN},
}
EVERYTHING = Selection()
MONTH_S = 2_629_746  # a twelfth of the mean year
RARE_EVENTS = 3000  # a range of scores, or a type, with fewer events than this is searched by its own index

_OFFSET = f"(SELECT longitude * {SECONDS_PER_DEGREE} FROM stations WHERE code = {{}})"
_LONGEST = "max((SELECT max(end - start) FROM events), coalesce((SELECT max(end - start) FROM event_reviews), 0))"
_TYPE = f"coalesce({TYPE_SQL.format('details')}, '{UNKNOWN_TYPE}')"  # as the indexes by type have it
_COLUMNS = "id, stream, site, state, kind, start, end, score, bottom_m, top_m, review, details, end - start AS length"
# The two halves of the view reviewed_events. Queried separately, each uses an index, and SQLite merges them.
_UNREVIEWED = """(SELECT *, NULL AS review FROM events INDEXED BY {index} WHERE state IN ('open', 'closed'))
                 WHERE {where} AND id NOT IN (SELECT event_id FROM event_reviews)"""
_REVIEWED = """(SELECT event_id AS id, *,
                coalesce((SELECT state FROM events WHERE id = last_event_id), 'closed') AS state
                FROM event_reviews) WHERE {where}"""
_CONDITIONS = {
    "since": f"(end > :since OR start = :since) AND start >= :since - {_LONGEST}",
    "until": "start < :until",
    "above": "top_m >= :above",
    "below": "bottom_m <= :below",
    "min_score": "score >= :min_score",
    "max_score": "score <= :max_score",
    "min_duration": "end - start >= :min_duration",
    "max_duration": "end - start <= :max_duration",
    "state": "state = :state",
}
_REVIEW_CONDITIONS = {
    None: "coalesce(review, '') NOT IN ('rejected', 'joined')",
    ACCEPTED: "review NOT IN ('rejected', 'joined')",
    ANY: "review IS NOT 'joined'",
    UNREVIEWED: "review IS NULL",
}


class NoSuchEvent(EchowatchError, LookupError):
    """No event has ever had the id that was asked for."""


class EventBatch:
    """A group of events, as rows or as columns. Exports use columns, which is twice as fast."""

    def __init__(self, rows: list[sqlite3.Row]) -> None:
        self._rows, self._details = rows, json.loads(f"[{','.join([row[-1] for row in rows])}]")

    def records(self) -> list[Record]:
        """Return each event with its own fields followed by its details."""
        own = [dict(zip(EVENT_FIELDS, values, strict=True)) for values in zip(*self.columns(()), strict=True)]
        return [{**fields, **details, **fields} for fields, details in zip(own, self._details, strict=True)]

    def columns(self, detail_names: Iterable[str]) -> list[Sequence[Any]]:
        """Return a column for each of `EVENT_FIELDS`, and then one for each named detail."""
        *own, start_seen, end_seen, _ = zip(*self._rows, strict=True)
        flags = [list(map(bool, column)) for column in (start_seen, end_seen)]
        return [*own, *flags, *([details.get(name) for details in self._details] for name in detail_names)]


def events(
    db: Connection, selection: Selection = EVERYTHING, order: str = OLDEST, limit: int = -1, offset: int = 0
) -> Iterator[Record]:
    """Iterate over the selected events. Merged and withdrawn ones are left out, and by default so are rejected ones."""
    return records_of(batches(db, selection, order, limit, offset))


def count(db: Connection, selection: Selection = EVERYTHING, most: int | None = None) -> int:
    """Count the selected events, but stop at `most`."""
    matching, values = matching_sql(db, selection, columns="1")
    return db.execute(f"SELECT count(*) FROM ({matching} LIMIT :most)", values | {"most": most or -1}).fetchone()[0]


def event(db: Connection, event_id: int) -> Record:
    """Return one event. A merged id gives the event that it joined, and a withdrawn event is given as it last was."""
    found = listed_id(db, event_id)
    for table in ("reviewed_events", "(SELECT *, NULL AS review FROM events)") if found else ():
        if row := db.execute(_with_iso_times(f"SELECT {_COLUMNS} FROM {table} WHERE id = ?"), (found,)).fetchone():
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


def matching_sql(
    db: Connection, selection: Selection, order: str = OLDEST, columns: str = _COLUMNS
) -> tuple[str, dict[str, object]]:
    """Return a query for the selected events, and its parameters. `order` only helps to choose the index."""
    where, values = _conditions(selection)
    halves = []
    if selection.review in (None, ANY, UNREVIEWED):
        halves.append(_UNREVIEWED.format(index=_best_index(db, selection, order), where=where))
    review = _REVIEW_CONDITIONS.get(selection.review, "review = :review")
    halves.append(_REVIEWED.format(where=f"{review} AND {where}"))
    return " UNION ALL ".join(f"SELECT {columns} FROM {half}" for half in halves), values


def _best_index(db: Connection, selection: Selection, order: str) -> str:
    """Choose the index to search. SQLite has no statistics here, so it cannot know that a score or a type is rare."""

    def is_rare(index: str, where: str, values: Sequence[object]) -> bool:
        query = f"SELECT 1 FROM events INDEXED BY {index} WHERE state IN ('open', 'closed') AND {where}"
        return not db.execute(f"{query} LIMIT 1 OFFSET {RARE_EVENTS}", values).fetchone()

    scores = (selection.min_score or 0, 1 if selection.max_score is None else selection.max_score)
    if order == LEAST_CERTAIN or (scores != (0, 1) and is_rare("events_by_score", "score BETWEEN ? AND ?", scores)):
        return "events_by_score"
    types = () if selection.counted or EACH_TYPE in selection.type else selection.type
    if types and is_rare("events_by_type", f"{_TYPE} IN ({', '.join('?' * len(types))})", types):
        return "events_by_type"
    # Going through all events in the wanted order is quick only if many of them match.
    sorting = {"length": "events_by_length", "score": "events_by_score"}.get(order.split()[0])
    if sorting and count(db, selection, 4 * RARE_EVENTS) == 4 * RARE_EVENTS:
        return sorting
    return "events_by_site" if len(selection.site) == 1 else "events_listed"


def selected_hours(selection: Selection) -> str:
    """Return SQL to test that `hour`, on a clock with `offset_s`, has the dates and indices that rates select.

    A date is local, so that days and months are whole, and a time is rounded to the nearest hour.
    """
    if selection.whole_nights:
        edges = {name: f"{night} * 24 + 12" for name, night in night_edges(selection, "offset_s").items()}
    else:
        edges = {
            name: f"({moment.time} + {0 if moment.is_date else 'offset_s'}) / 3600.0 - 0.5"
            for name in ("since", "until")
            if (moment := getattr(selection, name))
        }
    tests = [f"hour {'>=' if name == 'since' else '<'} {hour}" for name, hour in edges.items()]
    return " AND ".join([*tests, *has_indices(selection, night_at("hour * 3600", "0"))]) or "true"


def _conditions(selection: Selection) -> tuple[str, dict[str, object]]:
    values: dict[str, object] = {name: getattr(selection, name) for name in (*_CONDITIONS, "review")}
    # Local dates and rounded hours reach at most a day further than the same filters do in UTC, and so do nights.
    margin_s = DAY_S * (selection.counted or selection.whole_nights)
    margins = {"since": -margin_s, "until": margin_s}
    values |= {name: moment.time + margins[name] for name in margins if (moment := getattr(selection, name))}
    among = {}
    for name in ("site", "kind", "stream", "type"):
        chosen = {f"{name}{index}": value for index, value in enumerate(getattr(selection, name))}
        if chosen and not (name == "type" and EACH_TYPE in selection.type):
            among[name] = f"{name} IN (:{', :'.join(chosen)})"
            values |= chosen
    tests = [test for name, test in among.items() if name != "type"]
    tests += [test for name, test in _CONDITIONS.items() if values[name] is not None]
    if selection.counted:
        tests.append(_holds_detected_time(selection, among))
        return " AND ".join(tests), values
    # One site's offset is looked up once, rather than for each event.
    offset = f"coalesce({_OFFSET.format(':site0' if len(selection.site) == 1 else 'site')}, 0)"
    if selection.whole_nights:
        tests += [
            f"{'end >' if name == 'since' else 'start <'} {noon}"
            for name, noon in noon_edges(selection, offset).items()
        ]
    tests += has_indices(selection, night_at("start", offset))
    if selection.months:
        in_months = _in_months(selection.months, f"{offset} - {NOON_S * selection.whole_nights}")
        tests.append(f"({in_months.format('start')} OR {in_months.format('max(start, end - 1)')})")
    if selection.hours:
        tests.append(_touches_hours(selection.hours, offset))
    if "type" in among:
        tests.append(f"{_TYPE}{among['type'].removeprefix('type')}")
    return " AND ".join(tests) or "true", values


def _holds_detected_time(selection: Selection, among: dict[str, str]) -> str:
    """Return SQL to test that an event holds some of the detected time in the selected hours."""
    tests = [selected_hours(selection), *(test for name, test in among.items() if name != "kind")]
    if selection.hours:
        tests.append(f"(hour % 24 + 24) % 24 IN ({', '.join(map(str, selection.hours))})")
    if selection.months:
        tests.append(_in_months(selection.months, str(-NOON_S * selection.whole_nights)).format("hour * 3600"))
    return (
        f"+id IN (SELECT event_id FROM clocks CROSS JOIN event_hours USING (stream, site) WHERE {' AND '.join(tests)})"
    )


def _in_months(months: tuple[int, ...], offset: str) -> str:
    """Return SQL to test that a time, to be filled in, is in one of the months. A quick, rough test comes first."""
    near = " OR ".join(
        f"({{0}} + {4 * DAY_S + (2401 - month) * MONTH_S}) % {12 * MONTH_S} < {MONTH_S + 8 * DAY_S}" for month in months
    )
    names = ", ".join(f"'{month:02}'" for month in months)
    return f"({near}) AND strftime('%m', {{0}} + {offset}, 'unixepoch') IN ({names})"


def _touches_hours(hours: tuple[int, ...], offset: str) -> str:
    """Return SQL to test that an event starts in one of the hours, or lasts into the next of them."""
    waits = [min((chosen - hour) % 24 for chosen in hours) for hour in range(24)]
    cases = " ".join(f"WHEN {hour} THEN {wait * 3600 + bool(wait)}" for hour, wait in enumerate(waits))
    # Whole days are added so that times before 1970 divide the same way.
    local = f"CAST(start + {offset} + {100_000 * DAY_S} AS INTEGER)"
    return f"end - start >= CASE {local} / 3600 % 24 {cases} END - {local} % 3600"


def _with_iso_times(query: str) -> str:
    """Wrap a query so that it gives times as text. SQLite formats them several times faster than Python."""

    def text(time: str) -> str:
        return f"replace(datetime(CAST({time} AS INTEGER), 'unixepoch'), ' ', 'T')"

    offset = f"longitude * {SECONDS_PER_DEGREE}"
    return f"""SELECT id, stream, site, state, kind, {text("start")} || 'Z', {text("end")} || 'Z', score,
                      bottom_m, top_m, {text(f"start + {offset}")}, {text(f"end + {offset}")}, review,
                      CAST(end AS INTEGER) - CAST(start AS INTEGER), {TYPE_SQL.format("details")},
                      {START_SEEN}, state != 'open' AND {END_SEEN}, details
               FROM ({query}) AS own LEFT JOIN stations ON code = site"""
