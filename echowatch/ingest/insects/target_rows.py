"""Parsing a stretch of a target list into columns of numbers, and naming the rows that will not parse."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Floats
from echowatch.ingest.insects.table import Table

TEXT_COLUMNS = ("time", "date")


class Targets(NamedTuple):
    time: Floats
    height_m: Floats
    distance_m: Floats | None
    """Along the ground. None if the list gives heights only."""


def position_columns(table: Table) -> tuple[str, ...]:
    for wanted in (("x", "y", "z"), ("range", "elevation"), ("range", "z")):
        if set(wanted) <= table.columns.keys():
            return wanted
    if table.columns.keys() & {"x", "y"}:
        raise BadInput("its header has only one of x and y: name the other in the site's input.columns")
    return ("z",)


def parse_rows(table: Table, data: bytes, first_line: int) -> tuple[Targets, list[str]]:
    """`data` is whole lines. Returns the good rows, and a message for each bad one."""
    # Arrow is some twenty times faster, but says neither which row it failed on nor why.
    with suppress(pa.ArrowInvalid):
        if (columns := _parse_quickly(table, data)) and all(np.isfinite(values).all() for values in columns.values()):
            return _targets(table, columns), []
    columns, faults = _parse_carefully(table, data, first_line)
    return _targets(table, columns), faults


def _parse_quickly(table: Table, data: bytes) -> dict[str, Floats] | None:
    types = {name: pa.string() for name in TEXT_COLUMNS if name in table.columns}
    types |= dict.fromkeys(position_columns(table), pa.float64())
    names = {table.columns[name]: name for name in types}
    parsed = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[names.get(i, str(i)) for i in range(len(table.names))],
        ),
        pyarrow.csv.ParseOptions(delimiter=table.separator),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point=table.decimal),
    )
    if not parsed.num_rows or (b'"' in data and parsed.num_rows < data.count(b"\n")):
        return None  # an open quote may have swallowed lines
    arrays = {name: parsed[name].combine_chunks() for name in types}
    times = table.times(arrays.pop("time"), arrays.pop("date", None))
    return {"time": times} | {name: array.to_numpy(zero_copy_only=False) for name, array in arrays.items()}


def _parse_carefully(table: Table, data: bytes, first_line: int) -> tuple[dict[str, Floats], list[str]]:
    rows, faults = table.data_rows(data, first_line)
    texts = {name: [row[index] for row in rows.values()] for name, index in table.columns.items()}
    columns = {name: table.numbers(texts[name]) for name in position_columns(table)}
    columns["time"] = table.times_of(list(rows.values()))
    lines, good = list(rows), np.ones(len(rows), bool)
    for name, values in columns.items():
        expected = "a date and time" if name == "time" else "a number"
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            faults.setdefault(lines[index], f"{name} {texts[name][index][:40]!r} is not {expected}")
            good[index] = False
    return {name: values[good] for name, values in columns.items()}, [f"line {n}: {faults[n]}" for n in sorted(faults)]


def _targets(table: Table, columns: dict[str, Floats]) -> Targets:
    time = columns.pop("time")
    scaled = {name: values * table.scale(name) for name, values in columns.items()}
    if "x" in scaled:
        return Targets(time, scaled["z"], np.sqrt(scaled["x"] ** 2 + scaled["y"] ** 2))
    if "elevation" in scaled:
        return Targets(
            time, scaled["range"] * np.sin(scaled["elevation"]), scaled["range"] * np.abs(np.cos(scaled["elevation"]))
        )
    if "range" in scaled:
        return Targets(time, scaled["z"], np.sqrt(np.maximum(scaled["range"] ** 2 - scaled["z"] ** 2, 0)))
    return Targets(time, scaled["z"], None)
