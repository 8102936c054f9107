"""Writing CSV, JSON, GeoJSON and Parquet in batches, so that a long list needs little memory."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, BinaryIO, TextIO

from echowatch.catalog.connection import Connection
from echowatch.catalog.inputs.sites import stations
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.event_list import EVENT_COLUMNS, EVENT_FIELDS, EventBatch, Record
from echowatch.catalog.queries.selection import Selection
from echowatch.core.columns import Column, ColumnType
from echowatch.core.stations import Station
from echowatch.core.times import DAY_S

if TYPE_CHECKING:
    from echowatch.catalog.queries.rates import Rate

PARQUET_GROUP_BATCHES = 40
_JSON_TYPES: dict[ColumnType, set[str]] = {
    "integer": {"integer"},
    "number": {"integer", "real"},
    "flag": {"true", "false"},
}
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_NEEDS_CARE = re.compile(r"[^\w :.\0-]|\0[ -]", re.ASCII)


def write_events(db: Connection, selection: Selection, found: Iterable[EventBatch], form: str, out: TextIO) -> None:
    """Write events as csv, json, geojson or parquet. The columns depend on the selection that they came from."""
    if form == "csv":
        names = list(event_list.detail_types(db, selection))
        write_csv([*EVENT_FIELDS, *names], (batch.columns(names) for batch in found), out)
    elif form == "json":
        write_json(event_list.records_of(found), out)
    elif form == "geojson":
        write_geojson(event_list.records_of(found), stations(db), out)
    else:
        write_parquet(*typed_events(found, event_list.detail_types(db, selection)), out.buffer)


def typed_events(
    found: Iterable[EventBatch], detail_types: Mapping[str, set[str]]
) -> tuple[list[Column], Iterator[list[Sequence[Any]]]]:
    """Return a typed column for each field and detail of some events, and their values in groups of columns."""
    columns = [*EVENT_COLUMNS, *(Column(name, _column_type(seen)) for name, seen in detail_types.items())]
    nested = {name for name, seen in detail_types.items() if _column_type(seen) == "text" and seen != {"text"}}

    def values(batch: EventBatch) -> list[Sequence[Any]]:
        pairs = zip(columns, batch.columns(detail_types), strict=True)
        return [list(map(_as_text, own)) if column.name in nested else own for column, own in pairs]

    return columns, map(values, found)


def write_csv(fields: Sequence[str], groups: Iterable[Iterable[Sequence[object]]], out: TextIO) -> None:
    """Write a heading of `fields`, and then groups of rows. Each group is given as its columns."""
    out.write(",".join(_cells(fields)) + "\n")
    for columns in groups:
        out.write("\n".join([*map(",".join, zip(*map(_cells, columns), strict=True)), ""]))


def write_json(records: Iterable[Record], out: TextIO) -> None:
    """Write a JSON array with one record on each line."""
    out.write("[")
    for index, record in enumerate(records):
        out.write((",\n" if index else "\n") + json.dumps(record))
    out.write("\n]\n")


def write_geojson(records: Iterable[Record], sites: Mapping[str, Station], out: TextIO) -> None:
    """Write records as features. Each lies in its own `polygon` if it has one, and otherwise at its `site`."""
    out.write('{"type": "FeatureCollection", "features": ')
    write_json(_features(records, sites), out)
    out.write("}\n")


def write_parquet(columns: Sequence[Column], groups: Iterable[Sequence[Sequence[Any]]], out: BinaryIO) -> None:
    """Write groups of rows as Parquet. Each group is given as its columns."""
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    plain = {"integer": pa.int64(), "number": pa.float64(), "flag": pa.bool_()}
    times = {"time": pa.timestamp("ms", "UTC"), "local time": pa.timestamp("ms"), "date": pa.date32()}
    given, stored = (
        pa.schema({each.name: types.get(each.type, pa.string()) for each in columns})
        for types in (plain, plain | times)
    )
    tables = (pa.table(dict(zip(given.names, group, strict=True)), given) for group in groups)
    with parquet.ParquetWriter(out, stored) as writer:
        while some := list(islice(tables, PARQUET_GROUP_BATCHES)):
            writer.write_table(pa.concat_tables(some).cast(stored))


def length_in_words(seconds: float) -> str:
    """Format a duration in minutes, hours or days."""
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * DAY_S else f"{seconds / DAY_S:.0f} days"


def unusable_in_words(series: Sequence["Rate"]) -> str:
    """Say how much of the time behind some rates was unusable, and why."""
    reasons = sum((Counter(rate.unusable_reasons) for rate in series), Counter[str]())
    if not any(rate.has_unusable for rate in series):
        return "Nothing was unusable."
    lost_h = sum(reasons.values())
    whole = f"{lost_h:.1f} of {lost_h + sum(rate.observed_h for rate in series):.1f} h"
    if tallies := [rate.tally for rate in series if rate.tally]:
        lost = sum(each.unusable for each in tallies)
        whole = f"{lost} of {lost + sum(each.usable for each in tallies)} {tallies[0].several}"
        # A night that is counted in several hours' bins is in the sum as many times.
        whole += ", summed over the hours" * (series[0].nights is not None and "hour" in series[0].bin)
    causes = "; ".join(f"{hours / lost_h:.0%} {why}" for why, hours in reasons.most_common())
    return f"Unusable: {whole}. {causes or 'Too little was observed'}."


def _features(records: Iterable[Record], sites: Mapping[str, Station]) -> Iterator[Record]:
    points = {
        station.code: {"type": "Point", "coordinates": [station.longitude, station.latitude]}
        for station in sites.values()
        if station.latitude is not None and station.longitude is not None
    }
    for record in records:
        geometry = record.pop("polygon", None) or points.get(record.get("site", ""))
        identity = {"id": record["id"]} if "id" in record else {}
        yield {"type": "Feature", **identity, "geometry": geometry, "properties": record}


def _column_type(json_types: set[str]) -> ColumnType:
    return next((type_ for type_, allowed in _JSON_TYPES.items() if json_types - {"null"} <= allowed), "text")


def _as_text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)


def _cells(column: Sequence[Any]) -> Iterable[str]:
    """Format a column for CSV. Most columns are all numbers or all plain words, which need no escaping."""
    kinds = set(map(type, column))
    if kinds <= {int, float, bool}:
        return map(repr, column)
    if kinds == {str} and not _NEEDS_CARE.search("\0".join(("", *set(column)))):
        return column
    return ["" if value is None else _cell(value) for value in column]


def _cell(value: object) -> str:
    """Format one value for CSV. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if isinstance(value, int | float):
        return repr(value)
    text = _as_text(value) or ""
    if text[:1].isspace() or text.startswith(tuple("=+-@")):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if _NEEDS_QUOTES.search(text) else text
