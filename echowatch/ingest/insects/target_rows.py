"""Parsing the rows of a CSV list of targets into times, heights and distances."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from echowatch.errors import BadInput
from echowatch.ingest.insects.table import TEXT_COLUMNS, CsvLayout, Faults
from echowatch.ingest.reading import Floats
from echowatch.ingest.timestamps import RecordTimes


class Targets(NamedTuple):
    """The times and positions of some targets."""

    time: Floats
    height_m: Floats
    distance_m: Floats | None
    """Along the ground. None if the list gives heights only."""


def position_columns(table: CsvLayout) -> tuple[str, ...]:
    """Return the quantities that give a target's position in this file."""
    for wanted in (("x", "y", "z"), ("range", "elevation"), ("range", "z")):
        if set(wanted) <= table.columns.keys():
            return wanted
    if table.columns.keys() & {"x", "y"}:
        raise BadInput("its header has only one of x and y: name the other in the site's input.columns")
    return ("z",)


def parse_rows(table: CsvLayout, data: bytes, first_line: int, times: RecordTimes) -> tuple[Targets, Faults, Faults]:
    """Parse whole lines. Return the good rows, the rows that cannot be parsed, and those with unusable times."""
    # Arrow is some twenty times faster, but says neither which row it failed on nor why.
    with suppress(pa.ArrowInvalid):
        columns = _parse_quickly(table, data)
        if columns and all(np.isfinite(values).all() for values in columns.values()):
            trial = replace(times)
            columns["time"], reasons = trial.choose(columns["time"])
            if not reasons:
                times.previous, times.is_certain = trial.previous, trial.is_certain
                return _targets(table, columns), {}, {}
    columns, lines, faults = _parse_carefully(table, data, first_line)
    columns["time"], reasons = times.choose(columns["time"])
    good = np.isfinite(columns["time"])
    targets = _targets(table, {name: values[good] for name, values in columns.items()})
    return targets, faults, {int(lines[index]): reason for index, reason in reasons.items()}


def _parse_quickly(table: CsvLayout, data: bytes) -> dict[str, Floats] | None:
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
    times = table.times({name: arrays.pop(name) for name in TEXT_COLUMNS if name in arrays})
    return {"time": times} | {name: array.to_numpy(zero_copy_only=False) for name, array in arrays.items()}


def _parse_carefully(table: CsvLayout, data: bytes, first_line: int) -> tuple[dict[str, Floats], np.ndarray, Faults]:
    """Return the columns and line numbers of the rows that can be parsed, and the faults of the others."""
    rows, faults = table.data_rows(data, first_line)
    texts = {name: [row[index] for row in rows.values()] for name, index in table.columns.items()}
    columns = {name: table.numbers(texts[name]) for name in position_columns(table)}
    columns["time"] = table.times_of(list(rows.values()))
    lines, good = list(rows), np.ones(len(rows), bool)
    for name, values in columns.items():
        expected = "a date and time" if name == "time" else "a number"
        for index in np.flatnonzero(~np.isfinite(np.atleast_2d(values)[0])).tolist():
            faults.setdefault(lines[index], f"{name} {texts[name][index][:40]!r} is not {expected}")
            good[index] = False
    return {name: values[..., good] for name, values in columns.items()}, np.array(lines)[good], faults


def _targets(table: CsvLayout, columns: dict[str, Floats]) -> Targets:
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
