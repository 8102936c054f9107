"""Joining the scans around a window into one heatmap, and turning that into the network's input."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Window
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.engines.bundle import Array
from echowatch.ingest.insects.scans import MAX_STAMPS, MISSING, Instrument, ScanRecords, Scans, decode
from echowatch.ingest.reading import Floats

# The network's cells are two of the paper's each way, and reach Cloudnet's 3 km.
COLUMN_S, ROW_M, LOWEST_EDGE_M = 132, 16.0, 4.0
ROWS, WINDOW_COLUMNS, CONTEXT_COLUMNS = 192, 160, 32
COLUMNS = WINDOW_COLUMNS + 2 * CONTEXT_COLUMNS
ROW_EDGES_M = LOWEST_EDGE_M + ROW_M * np.arange(ROWS + 1)
FAR_FROM_THE_SUN_H = 6.0
MIN_ROWS_PER_SWEEP = 10
# The reflectivity that the network takes as a count of one, -30 dBZ.
UNIT_REFLECTIVITY = 1e-3


@dataclass(frozen=True)
class Heatmap:
    """Scans in time order, one for each time, on one instrument's rows."""

    instrument: Instrument
    start: Floats
    end: Floats
    rain: NDArray[np.bool_]
    values: Floats
    """Scan by row. NaN is missing, which is not zero."""

    @property
    def middle(self) -> Floats:
        """The middle time of each scan."""
        return (self.start + self.end) / 2

    def between(self, first: float, last: float) -> "Heatmap":
        """Return the scans whose middles lie in the span."""
        chosen = (self.middle >= first) & (self.middle < last)
        return Heatmap(self.instrument, self.start[chosen], self.end[chosen], self.rain[chosen], self.values[chosen])


def window_heatmap(window: Window) -> Heatmap | None:
    """Join the scans of a window and its context into one heatmap, or return None if there are none.

    The instrument with most scans sets the rows. Others that measure the same thing are resampled to them.
    """
    first, last = window.start - CONTEXT_COLUMNS * COLUMN_S, window.end + CONTEXT_COLUMNS * COLUMN_S
    groups = []
    for scans in decode(window.observations):
        middle = (scans.records["start"] + scans.records["end"]) / 2
        if len(records := scans.records[(middle >= first) & (middle < last)]):
            groups.append(Scans(scans.instrument, records))
    if not groups:
        return None
    main = max(groups, key=lambda g: (not g.instrument.fault, len(np.unique(g.records["start"])))).instrument
    alike = [g for g in groups if (g.instrument.presence, g.instrument.fault) == (main.presence, main.fault)]
    times = np.concatenate([g.records[list(_TIMES.names or ())].astype(_TIMES) for g in alike])
    return _one_for_each_time(main, times, np.concatenate([_values_on(main, group) for group in alike]))


_TIMES = np.dtype([*((name, "f8") for name in ("start", "end", "first", "last", "fuller", "stamps")), ("rain", "?")])


def _values_on(main: Instrument, scans: Scans) -> Floats:
    values = np.where(scans.records["values"] == MISSING, np.float32("nan"), scans.records["values"])
    if (own := scans.instrument).heights_m == main.heights_m:
        return values
    nearest = (np.searchsorted(own.edges, main.heights) - 1).clip(0, len(own.heights) - 1)
    scale = 1 if main.presence else np.diff(main.edges) / np.diff(own.edges)[nearest]
    covered = (main.heights > own.edges[0]) & (main.heights <= own.edges[-1])
    return np.where(covered, values[:, nearest] * scale, np.nan).astype(np.float32)


def _one_for_each_time(instrument: Instrument, times: ScanRecords, values: Floats) -> Heatmap:
    """Of records that overlap in time the fuller wins. Parts of one scan that do not overlap add up."""
    order = np.argsort(times["first"], kind="stable")
    times, values = times[order], values[order]
    reach = np.maximum.accumulate(times["last"])
    kept = np.ones(len(times), bool)
    edges = [0, *(np.flatnonzero(times["first"][1:] > reach[:-1]) + 1).tolist(), len(times)]
    for rivals in (slice(first, last) for first, last in pairwise(edges) if last - first > 1):
        kept[rivals] = _winners(times[rivals], values[rivals])
    times, values = times[kept], values[kept]
    firsts = np.flatnonzero(np.diff(times["start"], prepend=-1))
    summed = values if len(firsts) == len(times) else np.add.reduceat(values, firsts)
    # Where every row of a sweep has one time, a faster sweep puts two or three in a scan. Take their mean.
    stamps, rows = (np.add.reduceat(times[name], firsts) for name in ("stamps", "fuller"))
    sweeps = np.where((stamps > 1) & (stamps <= MAX_STAMPS) & (rows >= MIN_ROWS_PER_SWEEP * stamps), stamps, 1)
    summed = (summed / sweeps[:, None]).astype(np.float32)
    return Heatmap(instrument, times["start"][firsts], times["end"][firsts], times["rain"][firsts], summed)


def _winners(times: ScanRecords, values: Floats) -> NDArray[np.bool_]:
    ranks = [(t["fuller"], np.nansum(v), v.tobytes(), t.tobytes()) for t, v in zip(times, values, strict=True)]
    kept = np.zeros(len(times), bool)
    for index in sorted(range(len(times)), key=ranks.__getitem__, reverse=True):
        kept[index] = not (
            kept & (times["first"] <= times["last"][index]) & (times["last"] >= times["first"][index])
        ).any()
    return kept


def network_input(heatmap: Heatmap, origin: float, columns: int = COLUMNS) -> Array:
    """Return planes of mean value, whether measured, whether presence, and hours from sunrise and from sunset."""
    instrument, edges = heatmap.instrument, heatmap.instrument.edges
    measured = np.isfinite(heatmap.values) & ~heatmap.rain[:, None]
    # One large insect can outshine a hundred others. The root keeps it from ruling the mean of a cell.
    values = np.sqrt(heatmap.values / UNIT_REFLECTIVITY) if instrument.reflectivity else heatmap.values
    in_rows = _overlaps(edges[:-1], edges[1:], ROW_EDGES_M)
    in_columns = _overlaps(heatmap.start - origin, heatmap.end - origin, COLUMN_S * np.arange(columns + 1.0))
    total, weight = (
        in_rows @ cells.T @ in_columns.T
        for cells in (np.where(measured, values, 0), measured.astype(np.float32))
    )
    planes = np.zeros((5, ROWS, columns), np.float32)
    planes[1] = weight > 0.2
    np.divide(total, weight, out=planes[0], where=weight > 0.2)
    planes[2], planes[3:] = instrument.presence, FAR_FROM_THE_SUN_H
    if instrument.latitude is not None and instrument.longitude is not None:
        times = origin + COLUMN_S * (np.arange(columns) + 0.5)
        for plane, event in zip(planes[3:], SUN_EVENTS, strict=True):
            hours = minutes_from(event, times, instrument.latitude, instrument.longitude) / 60
            plane[:] = hours.clip(-FAR_FROM_THE_SUN_H, FAR_FROM_THE_SUN_H)
    return planes


def _overlaps(low: Floats, high: Floats, edges: Floats) -> Floats:
    """Return the share of each of the network's cells that each of the instrument's covers."""
    shared = np.minimum(high, edges[1:, None]) - np.maximum(low, edges[:-1, None])
    return (shared.clip(0) / (edges[1] - edges[0])).astype(np.float32)


def measured_steps(planes: Array) -> Array:
    """Return which cells of the network's maps had data. Each is two columns of its input."""
    return planes[1, :, ::2] + planes[1, :, 1::2] > 0
