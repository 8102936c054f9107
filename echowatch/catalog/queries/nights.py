"""Listing nights, with reviews applied and the indices joined to them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.nights import NIGHT_SITES
from echowatch.catalog.queries.event_list import PLACE_COLUMNS
from echowatch.catalog.queries.night_filters import among, in_months, index_tests, night_edges, place_tests
from echowatch.catalog.queries.selection import EACH_TYPE, INDEX_NAMES, Selection
from echowatch.catalog.queries.typed_rows import typed_rows
from echowatch.catalog.reviews.records import UNKNOWN_TYPE
from echowatch.core.columns import Column

FLUX_UNITS = "1e-22 W m-2 Hz-1"
NIGHT_COLUMN = Column("night", "date", "The date of the evening. A night runs from noon to noon in mean solar time.")
_COMMON = (
    *PLACE_COLUMNS,
    NIGHT_COLUMN,
    Column(
        "verdict",
        "text",
        "The stream's name if the night had an event. Otherwise quiet if usable_share is at least 0.5, and unsure if"
        " it is less. It is missing if the night has only scaled values.",
    ),
    Column("sunset", "time", "Sunset at the ground. It is missing in polar day and night."),
    Column("sunrise", "time", "The next sunrise."),
    Column("onset", "time", "The start of the night's first event."),
    Column("local_onset", "local time", "The onset in mean solar time."),
    Column("minutes_from_sunset", "integer", "The time from sunset to the onset.", "min"),
    Column("end", "time", "The end of the night's last event."),
    Column("duration_s", "integer", "The time that the events cover, with the short gaps inside them.", "s"),
    Column("type", "text", "The type of spread that lasted longest."),
    Column("events", "integer", "The number of events. One that lasts past noon counts in both nights.", "1"),
    Column("onset_seen", "flag", "False if noon or a lack of usable data cuts the onset short."),
    Column("end_seen", "flag", "False if noon or a lack of usable data cuts the end short, or the event is open."),
    Column(
        "usable_share", "number", "The usable share of the time from sunset to sunrise, or else of all 24 hours.", "1"
    ),
    Column("observed_s", "number", "The usable time from noon to noon.", "s"),
    Column("unusable_s", "number", "The time with data that could not be used.", "s"),
    Column("detected_s", "number", "The usable time with a detection, as rates count it.", "s"),
)
_STREAM_COLUMNS = {
    "spread-f": (
        Column(
            "max_hF_km",
            "number",
            "The greatest h'F from sunset to sunrise, except any 1.5 times both neighbours.",
            "km",
        ),
        Column("max_hF_time", "time", "The time of the greatest h'F."),
        Column("sunset_hF_km", "number", "The h'F nearest to sunset, if one is within 30 minutes of it.", "km"),
        Column("hF_rise_km", "number", "How far h'F rose above that in the 3 hours after sunset.", "km"),
    ),
    "insects": (
        Column("take_off", "time", "The start of the take-off that is nearest to sunset."),
        Column("take_off_minutes_from_sunset", "integer", "The time from sunset to that take-off.", "min"),
        Column("take_offs", "integer", "The number of take-offs.", "1"),
        Column("layers", "integer", "The number of layers.", "1"),
        Column("layer_s", "number", "The time with at least one layer.", "s"),
        Column("layer_top_m", "number", "The highest top of a layer, above ground.", "m"),
        Column("mean_count", "number", "The mean number of targets in a scan, from sunset to sunrise.", "1"),
        Column("mean_occupancy", "number", "For Cloudnet, the mean share of cells with insects in that time.", "1"),
    ),
}
_INDICES = (
    Column("kp", "number", "The greatest Kp from noon to noon. 3.3 means 3+.", "1"),
    Column("ap", "number", "The mean ap from noon to noon.", "2 nT"),
    Column("f107", "number", "The observed F10.7 on the night's date.", FLUX_UNITS),
    Column(
        "f107_mean", "number", "The mean F10.7 of the 81 days around that date, if 75 of them are known.", FLUX_UNITS
    ),
)
_OFFSET = "(number * 86400 + 43200 - noon)"


def night_sites(db: Connection, selection: Selection) -> list[tuple[str, str]]:
    """Return the stream and code of each selected site that has nights."""
    return [
        (stream, site) for stream, site in db.execute(f"{NIGHT_SITES} ORDER BY 1, 2") if selection.allows(stream, site)
    ]


def night_columns(db: Connection, selection: Selection) -> list[Column]:
    """Return the columns that the nights of the selected streams have."""
    streams = {*selection.stream, *(stream for stream, _ in night_sites(db, selection))}
    own = (column for stream, columns in _STREAM_COLUMNS.items() if stream in streams for column in columns)
    return [*_COMMON, *own, *_INDICES]


def nights(
    db: Connection,
    selection: Selection,
    columns: Sequence[Column],
    newest_first: bool = False,
    limit: int = -1,
    offset: int = 0,
) -> Iterator[Sequence[Any]]:
    """Iterate over the selected nights, in order of date and site."""
    order = f"number {'DESC' if newest_first else 'ASC'}, site, stream"
    return typed_rows(
        db, columns, f"nights WHERE {_where(selection)} ORDER BY {order} LIMIT {limit:d} OFFSET {offset:d}"
    )


def night_starts(db: Connection, selection: Selection) -> list[tuple[int, float]]:
    """Return the number and the first noon of each night that has the selected indices and holds a selected time."""
    own = replace(selection, months=(), verdict=(), type=())
    if not selection.whole_nights:
        times: dict[str, Any] = {
            name: edge._replace(is_date=False) for name in ("since", "until") if (edge := getattr(selection, name))
        }
        own = replace(own, **times)
    return list(map(tuple, db.execute(f"SELECT number, noon FROM nights WHERE {_where(own)} ORDER BY number")))


def usable_nights(db: Connection, stream: str, site: str) -> list[int]:
    """Return the numbers of the nights of which enough was usable to call them quiet."""
    query = "SELECT number FROM night_totals WHERE stream = ? AND site = ? AND is_usable"
    return [number for (number,) in db.execute(query, (stream, site))]


def count_without_indices(db: Connection, selection: Selection) -> int:
    """Count the nights that are left out because they lack an index by which the selection filters or splits."""
    limits: dict[str, Any] = {f"{edge}_{name}": None for name in INDEX_NAMES for edge in ("min", "max")}
    used = {name.partition("_")[2] for name in limits if getattr(selection, name) is not None}
    if not (used := used | ({selection.split.name} if selection.split else set())):
        return 0
    missing = " OR ".join(f"{name} IS NULL" for name in used)
    where = _where(replace(selection, type=(), verdict=(), **limits))
    return db.execute(f"SELECT count(*) FROM nights WHERE {where} AND ({missing})").fetchone()[0]


def _where(selection: Selection) -> str:
    tests = [*place_tests(selection), *index_tests(selection)]
    tests += [
        f"number {'>=' if edge == 'since' else '<'} {night}" for edge, night in night_edges(selection, _OFFSET).items()
    ]
    if selection.months:
        tests.append(in_months(selection.months, "night"))
    if selection.verdict:
        tests.append(among("verdict", selection.verdict))
    if selection.type and EACH_TYPE not in selection.type:
        tests.append("detected_s AND " + among(f"coalesce(type, '{UNKNOWN_TYPE}')", selection.type))
    return " AND ".join(tests) or "true"
