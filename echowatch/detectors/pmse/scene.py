"""Turning the records around a window into the network's input."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Window
from echowatch.detectors.pmse.altitudes import common_altitudes, values_at
from echowatch.detectors.pmse.faults import faults
from echowatch.detectors.pmse.levels import as_log_density, divide_by_noise
from echowatch.engines.bundle import Array
from echowatch.ingest.eiscat.beams import pointing
from echowatch.ingest.eiscat.profiles import MAX_GATES, ProfileRecords, decode, subset
from echowatch.ingest.reading import Floats

COLUMN_S = 60
WINDOW_COLUMNS, CONTEXT_COLUMNS = 96, 16
COLUMNS = WINDOW_COLUMNS + 2 * CONTEXT_COLUMNS
# Columns turn over 7 s before the minute, where no usual cadence has its midpoints, so jitter moves no record.
PHASE_S = 7
# The network is given heights relative to this.
REFERENCE_KM = 85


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
    """Record by altitude, NaN where nothing was measured. For power, it is log10 of the power over the noise."""

    @property
    def spacing_km(self) -> float:
        """The mean distance between gates."""
        return float(self.altitude_km[-1] - self.altitude_km[0]) / (len(self.altitude_km) - 1)


def window_records(window: Window) -> tuple[ProfileRecords, NDArray[np.intp]]:
    """Return the records of a window and its context, one for each time, and the column of each.

    Power is divided by its noise level.
    """
    records = decode(sorted(window.observations, key=lambda each: each.start))
    column = _column(records, window)
    # Column 0 begins before the context does, so whether its records are at hand would depend on their files.
    records = _without_superseded(subset(records, (column > 0) & (column < COLUMNS)))
    divide_by_noise(records)
    return records, _column(records, window)


def _column(records: ProfileRecords, window: Window) -> NDArray[np.intp]:
    middle = (records["start"] + records["end"]) / 2
    return ((middle + PHASE_S - window.start) // COLUMN_S).astype(np.intp) + CONTEXT_COLUMNS


def is_in_window(column: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return which columns belong to the window and not to its context."""
    return (column >= CONTEXT_COLUMNS) & (column < CONTEXT_COLUMNS + WINDOW_COLUMNS)


def grid_records(records: ProfileRecords, minute: NDArray[np.intp]) -> GriddedRecords:
    """Put the records on one set of altitudes, and give each a column.

    A long record gets one column. Repeated over its minutes, its noise would look like layers.
    """
    lengths = np.sort(records["end"] - records["start"])
    minutes_each = max(int(lengths[len(lengths) // 2] / COLUMN_S + 0.05), 1)
    altitude_km = common_altitudes(records)
    log_density = values_at(records, altitude_km)
    column = minute // minutes_each
    return GriddedRecords(records, column, minutes_each * COLUMN_S, is_in_window(minute), altitude_km, log_density)


def to_columns(scene: GriddedRecords) -> Floats:
    """Return log density as altitude by column. Short records are averaged, and long ones fill any holes."""
    values, lengths = scene.log_density, scene.records["end"] - scene.records["start"]
    if not (is_density := scene.records["is_density"]).all():
        values = np.where(is_density[:, None], values, as_log_density(values))
    picture = np.full((COLUMNS, len(scene.altitude_km)), np.nan, np.float32)
    for index in ((reach := lengths / scene.column_s) > 1.02).nonzero()[0]:
        side = int(np.ceil((reach[index] - 1) / 2))
        picture[max(scene.column[index] - side, 0) : scene.column[index] + side + 1] = values[index]
    if (scene.column[1:] > scene.column[:-1]).all():
        picture[scene.column] = values
    else:
        columns, firsts = np.unique(scene.column, return_index=True)
        picture[columns] = _mean_of_logs(values, np.maximum(lengths, 0.01), firsts)
    return picture.T


def _mean_of_logs(values: Floats, seconds: Floats, firsts: NDArray[np.intp]) -> Floats:
    """Average the runs of rows that begin at `firsts`, on a linear scale."""
    weights = np.isfinite(values) * seconds[:, None]
    total = np.add.reduceat(weights * 10.0 ** np.fmax(values, 0, dtype=float), firsts)
    weight = np.add.reduceat(weights, firsts)
    return np.log10(np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0))


def network_input(log_density: Floats, altitude_km: Floats) -> Array:
    """Return planes of density (0 for none), height above 85 km and gate spacing, padded to the most gates."""
    gates, columns = log_density.shape
    planes = np.zeros((3, MAX_GATES, columns), np.float32)
    planes[0, :gates] = np.fmax(log_density, 0)
    planes[1, :gates] = altitude_km[:, None] - REFERENCE_KM
    planes[2, :gates] = (altitude_km[-1] - altitude_km[0]) / (gates - 1)
    return planes


def _without_superseded(records: ProfileRecords) -> ProfileRecords:
    """Sort the records, and keep one of any two where one holds the other's midpoint.

    The usable one is kept, then the fitted, the steeper, the later and the longer. So two files' beams do not mix.
    """
    if not (records["start"][1:] > records["start"][:-1]).all():
        records = records.take(np.lexsort((records["end"], records["start"])))
    start, end = records["start"], np.maximum(records["end"], records["start"] + 0.01)
    middle = (start + end) / 2
    if (middle[1:] >= end[:-1]).all() and (start[1:] > middle[:-1]).all():
        return records
    content = [record.tobytes() for record in records]
    usable, (tilt, azimuth) = ~faults(records).astype(bool), pointing(records).T
    kind = usable, records["fitted"], records["is_density"]
    rank = list(zip(*kind, -tilt, -azimuth, records["analysed"], end - start, content, strict=True))
    kept = np.zeros(len(records), bool)
    for index in sorted(range(len(records)), key=rank.__getitem__, reverse=True):
        holds_it = (start <= middle[index]) & (middle[index] < end)
        held_by_it = (start[index] <= middle) & (middle < end[index])
        kept[index] = not (kept & (holds_it | held_by_it)).any()
    return subset(records, kept)
