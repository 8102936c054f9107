"""Writing records for other programs, one at a time, so that memory does not grow with their number."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import BinaryIO, TextIO

from echowatch.catalog import queries
from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import EVENT_FIELDS, Record
from echowatch.catalog.selection import Selection
from echowatch.catalog.sources import stations
from echowatch.times import DAY_S

FORMULA_STARTS = frozenset("=+-@\t\r\n")
PARQUET_GROUP_ROWS = 20_000


def write_events(db: Connection, selection: Selection, records: Iterable[Record], form: str, out: TextIO) -> None:
    """`form` is csv, json or geojson. The selection, which the records come from, decides the columns."""
    if form == "csv":
        write_csv(records, [*EVENT_FIELDS, *queries.detail_types(db, selection)], out)
    elif form == "json":
        write_json(records, out)
    else:
        out.write('{"type": "FeatureCollection", "features": ')
        write_json(_features(db, records), out)
        out.write("}\n")


def write_csv(records: Iterable[Record], fields: Sequence[str], out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_inert, fields))
    for record in records:
        writer.writerow([_inert(v) if type(v) in (str, dict, list) else v for v in map(record.get, fields)])


def write_json(records: Iterable[Record], out: TextIO) -> None:
    out.write("[")
    for index, record in enumerate(records):
        out.write((",\n" if index else "\n") + json.dumps(record))
    out.write("\n]\n")


def write_parquet(records: Iterable[Record], detail_types: Mapping[str, set[str]], out: BinaryIO) -> None:
    import pyarrow as pa  # slow to import
    from pyarrow import parquet

    utc, local = pa.timestamp("ms", "UTC"), pa.timestamp("ms")
    times = {"start": utc, "end": utc, "local_start": local, "local_end": local}
    types = dict.fromkeys(EVENT_FIELDS, pa.string()) | dict.fromkeys(("score", "bottom_m", "top_m"), pa.float64())
    types["id"] = pa.int64()
    typed = (({"integer"}, pa.int64()), ({"integer", "real"}, pa.float64()), ({"true", "false"}, pa.bool_()))
    for name, found in detail_types.items():
        types[name] = next((type_ for allowed, type_ in typed if found - {"null"} <= allowed), pa.string())
    nested = [name for name, found in detail_types.items() if types[name] == pa.string() and found != {"text"}]
    remaining = iter(records)
    with parquet.ParquetWriter(out, pa.schema(types | times)) as writer:
        while group := list(islice(remaining, PARQUET_GROUP_ROWS)):
            for record, name in ((record, name) for name in nested for record in group):
                record[name] = _as_text(record.get(name))
            writer.write_table(pa.Table.from_pylist(group, pa.schema(types)).cast(writer.schema))


def length_in_words(seconds: float) -> str:
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if seconds < 2 * DAY_S else f"{seconds / DAY_S:.0f} days"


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


def _inert(value: object) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    text = _as_text(value) or ""
    return f"'{text}" if text[:1] in FORMULA_STARTS or text.lstrip()[:1] in FORMULA_STARTS else text
