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
from echowatch.catalog.queries.event_list import EVENT_FIELDS, EventBatch, Record
from echowatch.catalog.queries.selection import Selection
from echowatch.core.times import DAY_S

if TYPE_CHECKING:
    from echowatch.catalog.queries.rates import Rate

PARQUET_GROUP_BATCHES = 40
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')
_NEEDS_CARE = re.compile(r"[^\w :.\0-]|\0[ -]", re.ASCII)


def write_events(db: Connection, selection: Selection, found: Iterable[EventBatch], form: str, out: TextIO) -> None:
    """Write events as csv, json or geojson. The CSV columns depend on the selection that the events came from."""
    if form == "csv":
        names = list(event_list.detail_types(db, selection))
        write_csv([*EVENT_FIELDS, *names], (batch.columns(names) for batch in found), out)
    elif form == "json":
        write_json(event_list.records_of(found), out)
    else:
        out.write('{"type": "FeatureCollection", "features": ')
        write_json(_features(db, event_list.records_of(found)), out)
        out.write("}\n")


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


def write_parquet(found: Iterable[EventBatch], detail_types: Mapping[str, set[str]], out: BinaryIO) -> None:
    """Write events as Parquet, with a typed column for each of their details."""
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    utc, local = pa.timestamp("ms", "UTC"), pa.timestamp("ms")
    times = {"start": utc, "end": utc, "local_start": local, "local_end": local}
    types = dict.fromkeys(EVENT_FIELDS, pa.string()) | dict.fromkeys(("score", "bottom_m", "top_m"), pa.float64())
    types |= dict.fromkeys(("id", "duration_s"), pa.int64()) | dict.fromkeys(("start_seen", "end_seen"), pa.bool_())
    typed = (({"integer"}, pa.int64()), ({"integer", "real"}, pa.float64()), ({"true", "false"}, pa.bool_()))
    for name, seen in detail_types.items():
        types[name] = next((type_ for allowed, type_ in typed if seen - {"null"} <= allowed), pa.string())
    nested = {name for name, seen in detail_types.items() if types[name] == pa.string() and seen != {"text"}}

    def table(batch: EventBatch) -> Any:
        columns = dict(zip(types, batch.columns(detail_types), strict=True))
        return pa.table(columns | {name: list(map(_as_text, columns[name])) for name in nested}, pa.schema(types))

    tables = map(table, found)
    with parquet.ParquetWriter(out, pa.schema(types | times)) as writer:
        while group := list(islice(tables, PARQUET_GROUP_BATCHES)):
            writer.write_table(pa.concat_tables(group).cast(writer.schema))


def length_in_words(seconds: float) -> str:
    """Format a duration in minutes, hours or days."""
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * DAY_S else f"{seconds / DAY_S:.0f} days"


def unusable_in_words(series: Sequence["Rate"]) -> str:
    """Say how much of the time behind some rates was unusable, and why."""
    reasons = sum((Counter(rate.unusable_reasons) for rate in series), Counter[str]())
    if not reasons:
        return "Nothing was unusable."
    lost_h = sum(reasons.values())
    whole = f"{lost_h:.1f} of {lost_h + sum(rate.observed_h for rate in series):.1f} h"
    if series[0].passes is not None:
        lost = sum(rate.unusable_passes or 0 for rate in series)
        whole = f"{lost} of {lost + sum(rate.passes or 0 for rate in series)} passes"
    return (
        f"Unusable: {whole}. " + "; ".join(f"{hours / lost_h:.0%} {why}" for why, hours in reasons.most_common()) + "."
    )


def _features(db: Connection, records: Iterable[Record]) -> Iterator[Record]:
    points = {
        station.code: {"type": "Point", "coordinates": [station.longitude, station.latitude]}
        for station in stations(db).values()
        if station.latitude is not None and station.longitude is not None
    }
    for record in records:
        geometry = record.pop("polygon", None) or points.get(record["site"])
        yield {"type": "Feature", "id": record["id"], "geometry": geometry, "properties": record}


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
