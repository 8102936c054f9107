"""Ready counts as CSV: a row per scan, a row per height, or a row per cell. VPTS is read only to be declined."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from echowatch.errors import BadInput
from echowatch.ingest.insects.matrix import count_matrix
from echowatch.ingest.insects.scans import HIGHEST_M, Scans
from echowatch.ingest.insects.table import UNITS, CsvLayout, Faults, check_bad_rows, first_fault, is_time_heading
from echowatch.ingest.netcdf import MAX_CELLS
from echowatch.ingest.reading import Floats, Site, joined_notes
from echowatch.ingest.timestamps import left_out, usable_times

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
    """Read the lines below the header of a count matrix. Bad rows are left out, unless each row is a height."""
    rows, faults = table.data_rows(data, table.header_lines + 1)
    if not rows:
        raise BadInput(first_fault(faults) or "the table has no rows")
    if "time" not in table.columns:
        return _from_heights(table, rows, faults, site)
    if "z" in table.columns:
        return _from_cells(table, rows, faults, site)
    labels = _labels(table, rows)
    counts = np.stack([_column(table, rows, faults, index, may_be_empty=True) for index in labels], axis=1)
    heights = _heights(table, list(labels.values()))
    times, note = _times(table, rows, faults)
    return replace(count_matrix(site, times, heights, counts), note=note)


def _labels(table: CsvLayout, rows: Rows) -> dict[int, str]:
    """Return the headings of the columns of counts, by their index."""
    for index in (index for index, name in enumerate(table.names) if not name):
        if any(any(row[index : index + 1]) for row in rows.values()):
            raise BadInput(f"line {table.header_lines}: column {index + 1} has values but no heading")
    others = {index: name for index, name in enumerate(table.names) if name and index not in table.columns.values()}
    return {index: name for index, name in others.items() if not is_time_heading(name)}


def _is_vpts(table: CsvLayout) -> bool:
    return {"radar", "datetime", "height"} <= {name.lower() for name in table.names}


def _from_heights(table: CsvLayout, rows: Rows, faults: Faults, site: Site) -> Scans:
    """Read a table with one row per height. A bad row rejects it, since every scan would lack that height."""
    labels = _labels(table, rows)
    counts = np.stack([_column(table, rows, faults, index, may_be_empty=True) for index in labels])
    heights = _column(table, rows, faults, table.columns["z"]) * table.scale("z")
    if faults:
        raise BadInput(first_fault(faults))
    possible = table.times({"time": pa.array(labels.values())})
    if (is_bad := np.isnan(possible[0])).any():
        fault = f"line {table.header_lines}: {list(labels.values())[is_bad.argmax()][:40]!r} is not a date and time"
        check_bad_rows(fault, int(is_bad.sum()), int((~is_bad).sum()))
    times, note = usable_times(possible, lambda index: f"column {list(labels)[index] + 1}")
    return replace(count_matrix(site, times, heights, counts), note=note or None)


def _from_cells(table: CsvLayout, rows: Rows, faults: Faults, site: Site) -> Scans:
    """Read a table with one row per cell. A cell that has no row counts as zero, if its scan has any rows."""
    height = _column(table, rows, faults, table.columns["z"]) * table.scale("z")
    bad_counts: Faults = {}
    count = (
        height * 0 if _is_vpts(table) else _column(table, rows, bad_counts, table.columns["count"], may_be_empty=True)
    )
    time, note = _times(table, rows, faults)
    check_bad_rows(first_fault(bad_counts), len(bad_counts), len(rows) - len(bad_counts))
    kept = np.isfinite(time)
    (times, scan), (heights, row) = (np.unique(values[kept], return_inverse=True) for values in (time, height))
    if len(times) * len(heights) > MAX_CELLS:
        raise BadInput(f"its times and heights span more than the limit of {MAX_CELLS:,} cells")
    counts = np.zeros((len(times), len(heights)))
    counts[scan, row] = count[kept]
    if _stops_within_last_scan(scan, len(heights)):
        times[scan[-1]], note = np.nan, joined_notes(note, "its last scan is incomplete, and is left out")
    scans = count_matrix(site, times, heights, counts)
    fault = "VPTS holds densities, not counts of targets" if _is_vpts(table) else None
    note = joined_notes(note, left_out(first_fault(bad_counts), len(bad_counts)))
    return Scans(replace(scans.instrument, fault=fault), scans.records, note)


def _stops_within_last_scan(scan: np.ndarray, heights: int) -> bool:
    """Return whether the last scan lacks rows, in a table whose other scans mostly list every height."""
    sizes = np.bincount(scan)
    return len(sizes) > 1 and bool(sizes[scan[-1]] < heights <= np.median(np.delete(sizes, scan[-1])))


def _column(table: CsvLayout, rows: Rows, faults: Faults, index: int, may_be_empty: bool = False) -> Floats:
    """Read a column of numbers, and add the lines that hold something else to `faults`."""
    values, lines = table.numbers([row[index] for row in rows.values()]), list(rows)
    for line in (lines[position] for position in np.flatnonzero(np.isnan(values))):
        if not (may_be_empty and rows[line][index].lower() in EMPTY):
            faults.setdefault(line, f"{rows[line][index][:40]!r} is not a number")
    return values


def _times(table: CsvLayout, rows: Rows, faults: Faults) -> tuple[Floats, str | None]:
    """Return the time of each row, with NaN for a bad row, and a note about the bad rows."""
    possible, lines = table.times_of(list(rows.values())), np.array(list(rows))
    for line in lines[np.isnan(possible[0])].tolist():
        faults.setdefault(line, f"{rows[line][table.columns['time']][:40]!r} is not a date and time")
    good, times = ~np.isin(lines, list(faults)), np.full(len(rows), np.nan)
    check_bad_rows(first_fault(faults), len(faults), int(good.sum()))
    times[good], note = usable_times(possible[:, good], lambda index: f"line {lines[good][index]}")
    return times, joined_notes(left_out(first_fault(faults), len(faults)), note)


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
