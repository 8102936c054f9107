"""Ready counts as CSV: a row per scan, a row per height, or a row per cell. VPTS is read only to be declined."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from echowatch.errors import BadInput
from echowatch.ingest.insects.matrix import count_matrix
from echowatch.ingest.insects.scans import HIGHEST_M, Floats, Scans
from echowatch.ingest.insects.table import UNITS, CsvLayout
from echowatch.ingest.netcdf import MAX_CELLS
from echowatch.ingest.reading import Site

EMPTY = {"", "na", "nan", "n/a", "null", "-"}
_HEIGHT_LABEL = re.compile(r"[^\d]*?(?P<number>\d[\d., ]*?(e[-+]?\d+)?)[ _]?(?P<unit>km|m|ft)?", re.IGNORECASE)

Rows = dict[int, list[str]]
"""By line number."""


def is_matrix(table: CsvLayout) -> bool:
    """Return whether the CSV file holds ready counts, and not a list of targets."""
    has_positions = {"time", "z"} <= table.columns.keys() or "range" in table.columns
    return (
        not has_positions or _is_vpts(table) or ("count" in table.columns and not table.columns.keys() & {"x", "range"})
    )


def read_matrix(table: CsvLayout, data: bytes, site: Site) -> Scans:
    """Read the lines below the header of a count matrix."""
    rows, faults = table.data_rows(data, table.header_lines + 1)
    if faults or not rows:
        raise BadInput(f"line {min(faults)}: {faults[min(faults)]}" if faults else "the table has no rows")
    if {"time", "z"} <= table.columns.keys():
        return _from_cells(table, rows, site)
    labels = {index: name for index, name in enumerate(table.names) if name and index not in table.columns.values()}
    for index in (index for index, name in enumerate(table.names) if not name):
        if any(any(row[index : index + 1]) for row in rows.values()):
            raise BadInput(f"line {table.header_lines}: column {index + 1} has values but no heading")
    counts = np.stack([_column(table, rows, index, may_be_empty=True) for index in labels], axis=1)
    if "time" in table.columns:
        return count_matrix(site, _times(table, rows), _heights(table, list(labels.values())), counts)
    times = table.times(pa.array(labels.values()), None)
    if np.isnan(times).any():
        label = list(labels.values())[np.isnan(times).argmax()]
        raise BadInput(f"line {table.header_lines}: {label[:40]!r} is not a date and time")
    return count_matrix(site, times, _column(table, rows, table.columns["z"]) * table.scale("z"), counts.T)


def _is_vpts(table: CsvLayout) -> bool:
    return {"radar", "datetime", "height"} <= {name.lower() for name in table.names}


def _from_cells(table: CsvLayout, rows: Rows, site: Site) -> Scans:
    """Read a table with one row per cell. A cell that has no row counts as zero, if its scan has any rows."""
    times, scan = np.unique(_times(table, rows), return_inverse=True)
    heights, row = np.unique(_column(table, rows, table.columns["z"]) * table.scale("z"), return_inverse=True)
    if len(times) * len(heights) > MAX_CELLS:
        raise BadInput(f"its times and heights span more than the limit of {MAX_CELLS:,} cells")
    counts = np.zeros((len(times), len(heights)))
    if _is_vpts(table):
        scans = count_matrix(site, times, heights, counts)
        return replace(scans, instrument=replace(scans.instrument, fault="VPTS holds densities, not counts of targets"))
    counts[scan, row] = _column(table, rows, table.columns["count"], may_be_empty=True)
    return count_matrix(site, times, heights, counts)


def _column(table: CsvLayout, rows: Rows, index: int, may_be_empty: bool = False) -> Floats:
    values, lines = table.numbers([row[index] for row in rows.values()]), list(rows)
    for line in (lines[position] for position in np.flatnonzero(np.isnan(values))):
        if not (may_be_empty and rows[line][index].lower() in EMPTY):
            raise BadInput(f"line {line}: {rows[line][index][:40]!r} is not a number")
    return values


def _times(table: CsvLayout, rows: Rows) -> Floats:
    if np.isnan(times := table.times_of(list(rows.values()))).any():
        line = list(rows)[np.isnan(times).argmax()]
        raise BadInput(f"line {line}: {rows[line][table.columns['time']][:40]!r} is not a date and time")
    return times


def _heights(table: CsvLayout, labels: list[str]) -> Floats:
    """Read heights from column labels. Their order shows whether the comma in 1,008 is a decimal mark."""
    matches = []
    for label in labels:
        if not (match := _HEIGHT_LABEL.fullmatch(label)):
            raise BadInput(f"line {table.header_lines}: {label[:40]!r} is not a height")
        matches.append(match)
    scales = [UNITS[table.settings.length_unit or (match["unit"] or "m").lower()] for match in matches]
    for decimal in ".,":
        heights = replace(table, decimal=decimal).numbers([match["number"] for match in matches]) * scales
        # Read with the wrong mark, kilometres such as 1,104 come out in order too, but far out of reach.
        if ((np.diff(heights) > 0).all() or (np.diff(heights) < 0).all()) and heights.min() < HIGHEST_M:
            return heights
    raise BadInput(f"line {table.header_lines}: the heights are not numbers in rising or falling order")
