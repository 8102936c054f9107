"""Joining the scans around a window into one heatmap, and turning that into the network's input."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Window
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.engines.bundle import Array
from echowatch.ingest.insects.scans import MAX_STAMPS, Instrument, ScanRecords, Scans, decode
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
    weather: Floats | None = None
    """By scan, WEATHER and row."""

    @cached_property
    def middle(self) -> Floats:
        """The middle time of each scan."""
        return (self.start + self.end) / 2

    def __getitem__(self, scans: slice | NDArray[np.bool_ | np.intp]) -> "Heatmap":
        weather = None if self.weather is None else self.weather[scans]
        return Heatmap(
            self.instrument, self.start[scans], self.end[scans], self.rain[scans], self.values[scans], weather
        )

    def between(self, first: float, last: float) -> "Heatmap":
        """Return the scans whose middles lie in the span."""
        return self[(self.middle >= first) & (self.middle < last)]


def window_heatmaps(window: Window) -> list[Heatmap]:
    """Join the scans of a window and its context into one heatmap for each kind of measurement.

    No two share a time: counts go before reflectivity, that before presence, and all before a faulty instrument.
    """
    first, last = window.start - CONTEXT_COLUMNS * COLUMN_S, window.end + CONTEXT_COLUMNS * COLUMN_S
    heatmaps: list[Heatmap] = []
    for _, alike in groupby(sorted(decode(window.observations), key=_rank), _rank):
        groups = []
        for scans in alike:
            middle = (scans.records["start"] + scans.records["end"]) / 2
            is_wanted = (middle >= first) & (middle < last)
            for better in heatmaps:
                before = np.searchsorted(better.start, middle, "right") - 1
                is_wanted &= (before < 0) | (middle >= better.end[before])
            if is_wanted.any():
                groups.append(Scans(scans.instrument, scans.records.compress(is_wanted)))
        if groups:
            heatmaps.append(_joined(groups))
    return heatmaps


def _rank(scans: Scans) -> tuple[str, bool, bool]:
    return scans.instrument.fault or "", scans.instrument.presence, scans.instrument.reflectivity


_TIMES = np.dtype([*((name, "f8") for name in ("start", "end", "first", "last", "fuller", "stamps")), ("rain", "?")])


def _joined(groups: list[Scans]) -> Heatmap:
    """Join scans that measure the same thing. The instrument with most scans sets the rows."""
    main = max(groups, key=lambda scans: len(set(scans.records["start"].tolist()))).instrument
    times = np.concatenate([scans.records[list(_TIMES.names or ())].astype(_TIMES) for scans in groups])
    parts = (
        Heatmap(g.instrument, g.records["start"], g.records["end"], g.records["rain"], g.values, g.weather)
        for g in groups
    )
    return _one_for_each_time(concatenated(main, parts), times)


def concatenated(instrument: Instrument, parts: Iterable[Heatmap]) -> Heatmap:
    """Put heatmaps of one kind of measurement one after another, on an instrument's rows."""
    parts = [_on_rows_of(instrument, part) for part in parts]
    names = ("start", "end", "rain", "values", *(["weather"] if parts[0].weather is not None else []))
    return Heatmap(instrument, *(np.concatenate([getattr(part, name) for part in parts]) for name in names))


def _on_rows_of(main: Instrument, heatmap: Heatmap) -> Heatmap:
    if (own := heatmap.instrument).heights_m == main.heights_m:
        return heatmap
    nearest = (np.searchsorted(own.edges, main.heights) - 1).clip(0, len(own.heights) - 1)
    scale = 1 if main.is_cloud_radar else np.diff(main.edges) / np.diff(own.edges)[nearest]
    covered = (main.heights > own.edges[0]) & (main.heights <= own.edges[-1])
    values = np.where(covered, heatmap.values[:, nearest] * scale, np.nan).astype(np.float32)
    weather = None if heatmap.weather is None else np.where(covered, heatmap.weather[..., nearest], np.nan)
    return replace(heatmap, instrument=main, values=values, weather=weather)


def _one_for_each_time(records: Heatmap, times: ScanRecords) -> Heatmap:
    """Of records that overlap in time the fuller wins. Parts of one scan that do not overlap add up."""
    if (np.diff(times["first"]) < 0).any():
        order = np.argsort(times["first"], kind="stable")
        times, records = times[order], records[order]
    is_apart = times["first"][1:] > np.maximum.accumulate(times["last"])[:-1]
    if not is_apart.all():
        kept = np.ones(len(times), bool)
        edges = [0, *(np.flatnonzero(is_apart) + 1).tolist(), len(times)]
        for rivals in (slice(first, last) for first, last in pairwise(edges) if last - first > 1):
            kept[rivals] = _winners(times[rivals], records[rivals])
        times, records = times[kept], records[kept]
    firsts = np.flatnonzero(np.diff(times["start"], prepend=-1))
    if len(firsts) < len(times):
        records = replace(records[firsts], values=np.add.reduceat(records.values, firsts))
    # Where every row of a sweep has one time, a faster sweep puts two or three in a scan. Take their mean.
    stamps, rows = (np.add.reduceat(times[name], firsts) for name in ("stamps", "fuller"))
    is_swept = (stamps > 1) & (stamps <= MAX_STAMPS) & (rows >= MIN_ROWS_PER_SWEEP * stamps)
    records.values[is_swept] /= stamps[is_swept, None]
    return records


def _winners(times: ScanRecords, records: Heatmap) -> NDArray[np.bool_]:
    weather = records.values if records.weather is None else records.weather
    ranks = [
        (time["fuller"], np.nansum(values), values.tobytes(), time.tobytes(), air.tobytes())
        for time, values, air in zip(times, records.values, weather, strict=True)
    ]
    kept = np.zeros(len(times), bool)
    for index in sorted(range(len(times)), key=ranks.__getitem__, reverse=True):
        kept[index] = not (
            kept & (times["first"] <= times["last"][index]) & (times["last"] >= times["first"][index])
        ).any()
    return kept


def network_input(heatmap: Heatmap, origin: float, columns: int = COLUMNS) -> Array:
    """Return planes of mean value, whether measured, whether presence, and hours from sunrise and from sunset."""
    instrument, planes = heatmap.instrument, np.zeros((5, ROWS, columns), np.float32)
    # One large insect can outshine a hundred others. The root keeps it from ruling the mean of a cell.
    values = np.sqrt(heatmap.values / UNIT_REFLECTIVITY) if instrument.reflectivity else heatmap.values
    measured = np.isfinite(values) & ~heatmap.rain[:, None]
    rows, in_rows = _in_rows(instrument)
    reached, in_columns = _overlaps(heatmap.start - origin, heatmap.end - origin, COLUMN_S * np.arange(columns + 1.0))
    if measured.all():
        weight = np.outer(in_rows.sum(axis=1), in_columns.sum(axis=1))
    else:
        values, weight = np.where(measured, values, 0), in_rows @ (in_columns @ measured.astype(np.float32)).T
    planes[1, rows, reached] = is_measured = weight > 0.2
    planes[0, rows, reached] = in_rows @ (in_columns @ values).T * is_measured / np.maximum(weight, 0.2)
    planes[2], planes[3:] = instrument.presence, _hours_from_the_sun(instrument, origin, columns)[:, None]
    return planes


def _hours_from_the_sun(instrument: Instrument, origin: float, columns: int) -> Floats:
    if instrument.latitude is None or instrument.longitude is None:
        return np.full((len(SUN_EVENTS), columns), FAR_FROM_THE_SUN_H, np.float32)
    times = origin + COLUMN_S * (np.arange(columns) + 0.5)
    hours = [minutes_from(event, times, instrument.latitude, instrument.longitude) / 60 for event in SUN_EVENTS]
    return np.clip(hours, -FAR_FROM_THE_SUN_H, FAR_FROM_THE_SUN_H).astype(np.float32)


@lru_cache(16)
def _in_rows(instrument: Instrument) -> tuple[slice, Floats]:
    return _overlaps(instrument.edges[:-1], instrument.edges[1:], ROW_EDGES_M)


def _overlaps(low: Floats, high: Floats, edges: Floats) -> tuple[slice, Floats]:
    """Return which of the network's cells the instrument's reach, and the share of each that each of these covers."""
    low, high = (((ends - edges[0]) / (edges[1] - edges[0])).astype(np.float32) for ends in (low, high))
    first, last = np.clip([np.floor(low.min()), np.ceil(high.max())], 0, len(edges) - 1).astype(int).tolist()
    cells = np.arange(first, last, dtype=np.float32)[:, None]
    return slice(first, last), (np.minimum(high, cells + 1) - np.maximum(low, cells)).clip(0)


def measured_steps(planes: Array) -> Array:
    """Return which cells of the network's maps had data. Each is two columns of its input."""
    return planes[1, :, ::2] + planes[1, :, 1::2] > 0
