"""Turning the records around a window into the network's input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Window
from echowatch.engines.bundle import Array
from echowatch.ingest.eiscat.profiles import MAX_GATES, ProfileRecords, decode
from echowatch.ingest.reading import Floats

COLUMN_S = 60
WINDOW_COLUMNS, CONTEXT_COLUMNS = 96, 16
COLUMNS = WINDOW_COLUMNS + 2 * CONTEXT_COLUMNS
# Columns turn over 7 s before the minute, where no usual cadence has its midpoints, so jitter moves no record.
PHASE_S = 7
MAX_RESOLUTION_KM = 1.2
PMSE_KM = (80.0, 90.0)
MIN_PMSE_SPAN_KM = 5.0
# The network is given heights relative to this.
REFERENCE_KM = 85
MAX_INTEGRATION_S = 660


@dataclass(frozen=True)
class GriddedRecords:
    """Usable records on one set of altitudes."""

    records: ProfileRecords
    column: NDArray[np.intp]
    """The column of each record."""
    column_s: int
    is_own: NDArray[np.bool_]
    """Whether each record is the window's own, rather than context."""
    altitude_km: Floats
    log_density: Floats
    """Record by altitude, NaN where nothing was measured."""

    @property
    def spacing_km(self) -> float:
        """The mean distance between gates."""
        return float(np.ptp(self.altitude_km)) / (len(self.altitude_km) - 1)


def window_records(window: Window) -> tuple[ProfileRecords, NDArray[np.intp]]:
    """Return the records of a window and its context, one for each time, and the column of each."""
    records = decode(window.observations)
    column = _column(records, window)
    # Column 0 begins before the context does, so whether its records are at hand would depend on their files.
    records = records[(column > 0) & (column < COLUMNS)]
    records = _without_superseded(records[np.lexsort((records["end"], records["start"]))])
    return records, _column(records, window)


def _column(records: ProfileRecords, window: Window) -> NDArray[np.intp]:
    middle = (records["start"] + records["end"]) / 2
    return ((middle + PHASE_S - window.start) // COLUMN_S).astype(np.intp) + CONTEXT_COLUMNS


def is_in_window(column: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which columns belong to the window and not to its context."""
    return (column >= CONTEXT_COLUMNS) & (column < CONTEXT_COLUMNS + WINDOW_COLUMNS)


def faults(records: ProfileRecords) -> NDArray[np.object_]:
    """Return for each record the reason why it cannot show PMSE, or None."""
    altitude, resolution = records["altitude_km"], records["resolution_km"]
    measured = (altitude >= PMSE_KM[0]) & (altitude <= PMSE_KM[1]) & np.isfinite(records["log_density"])
    is_known = np.isfinite(resolution)
    reasons = np.full(len(records), None, object)
    reasons[records["end"] - records["start"] > MAX_INTEGRATION_S] = (
        "records over 11 minutes long are too long to resolve PMSE"
    )
    reasons[measured.sum(axis=1) * np.where(is_known, resolution, 0) < MIN_PMSE_SPAN_KM] = (
        "too few gates with a density between 80 and 90 km"
    )
    reasons[is_known & (resolution > MAX_RESOLUTION_KM)] = (
        f"gates coarser than {MAX_RESOLUTION_KM} km cannot resolve PMSE"
    )
    return reasons


def grid_records(records: ProfileRecords, minute: NDArray[np.intp]) -> GriddedRecords:
    """Put the records on one set of altitudes, and give each a column.

    A long record gets one column. Repeated over its minutes, its noise would look like layers.
    """
    minutes_each = max(int(np.median(records["end"] - records["start"]) / COLUMN_S + 0.05), 1)
    altitude_km = usual_altitudes(records)
    log_density = regrid(records["altitude_km"], records["log_density"], altitude_km)
    column = minute // minutes_each
    return GriddedRecords(records, column, minutes_each * COLUMN_S, is_in_window(minute), altitude_km, log_density)


def usual_altitudes(records: ProfileRecords) -> Floats:
    """Return the gates that most records have. Using them avoids resampling thin layers."""
    sizes = np.isfinite(records["altitude_km"]).sum(axis=1)
    size = np.bincount(sizes).argmax()
    return np.median(records["altitude_km"][sizes == size, :size], axis=0)


def regrid(altitude_km: Floats, values: Array, onto_km: Floats) -> Floats:
    """Resample each row of `values` to the altitudes `onto_km` by nearest gate, with NaN beyond its gates."""
    rows = np.arange(len(values))[:, None]
    sizes = np.isfinite(altitude_km).sum(axis=1, keepdims=True)
    # Lifting each row far above the last lets one search serve them all.
    lifted = np.nan_to_num(altitude_km, nan=500) + 1000.0 * rows
    borders = ((lifted[:, 1:] + lifted[:, :-1]) / 2).ravel()
    nearest = np.searchsorted(borders, onto_km + 1000.0 * rows) - rows * (altitude_km.shape[1] - 1)
    spacing = (altitude_km[rows, sizes - 1] - altitude_km[:, :1]) / np.maximum(sizes - 1, 1)
    return np.where(np.abs(altitude_km[rows, nearest] - onto_km) <= spacing, values[rows, nearest], np.nan)


def to_columns(scene: GriddedRecords) -> Floats:
    """Return log density as altitude by column. Short records are averaged, and long ones fill any holes."""
    records, measured = scene.records, np.isfinite(scene.log_density)
    weights = measured * np.maximum(records["end"] - records["start"], 0.01)[:, None]
    columns, firsts = np.unique(scene.column, return_index=True)
    total = np.add.reduceat(weights * 10.0 ** np.nan_to_num(scene.log_density.astype(float)), firsts)
    weight = np.add.reduceat(weights, firsts)
    picture = np.full((COLUMNS, len(scene.altitude_km)), np.nan, np.float32)
    for index in np.flatnonzero((reach := (records["end"] - records["start"]) / scene.column_s) > 1.02):
        side = int(np.ceil((reach[index] - 1) / 2))
        picture[max(scene.column[index] - side, 0) : scene.column[index] + side + 1] = scene.log_density[index]
    picture[columns] = np.log10(np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0))
    return picture.T


def network_input(log_density: Floats, altitude_km: Floats) -> Array:
    """Return planes of density (0 for none), height above 85 km and gate spacing, padded to the most gates."""
    gates, columns = log_density.shape
    planes = np.zeros((3, MAX_GATES, columns), np.float32)
    planes[0, :gates] = np.nan_to_num(log_density)
    planes[1, :gates] = altitude_km[:, None] - REFERENCE_KM
    planes[2, :gates] = np.ptp(altitude_km) / (gates - 1)
    return planes


def _without_superseded(records: ProfileRecords) -> ProfileRecords:
    """Keep one of any two records where one holds the other's midpoint: the usable, fitted, later, longer one."""
    start, end = records["start"], np.maximum(records["end"], records["start"] + 0.01)
    middle = (start + end) / 2
    if (middle[1:] >= end[:-1]).all() and (start[1:] > middle[:-1]).all():
        return records
    content = [record.tobytes() for record in records]
    usable = ~faults(records).astype(bool)
    rank = list(zip(usable, records["fitted"], records["analysed"], end - start, content, strict=True))
    kept = np.zeros(len(records), bool)
    for index in sorted(range(len(records)), key=rank.__getitem__, reverse=True):
        holds_it = (start <= middle[index]) & (middle[index] < end)
        held_by_it = (start[index] <= middle) & (middle < end[index])
        kept[index] = not (kept & (holds_it | held_by_it)).any()
    return records[kept]
