"""Giving an insect radar's scans to the measurements of layers and of the column."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.records import Coverage, Window
from echowatch.detectors.insects.heatmap import Heatmap, window_heatmaps
from echowatch.detectors.insects.visibility import HIDDEN_BY_CLOUD, HIDDEN_BY_INSECTS, saturated_cells
from echowatch.detectors.measuring.profiles import Measurer, Profiles
from echowatch.detectors.stretches import usable_records
from echowatch.ingest.insects.scans import decibels

LAYER_COLUMNS = (
    Column("peak_count", "integer", "The targets in the fullest cell.", "1"),
    Column("peak_density_km3", "integer", "The largest density of targets.", "km-3"),
    Column("peak_dbz", "number", "The largest reflectivity.", "dBZ"),
    Column("temperature_c", "number", "The temperature at the mean height.", "degC"),
    Column("wind_speed_m_s", "number", "The speed of the wind at the mean height.", "m s-1"),
    Column("wind_from_deg", "integer", "Where that wind comes from, clockwise from north.", "degree"),
)
TOTAL_COLUMNS = (
    Column("count", "integer", "The targets in the column.", "1"),
    Column("density_km2", "number", "The targets over each square kilometre.", "km-2"),
    Column("reflectivity_mm6_m2", "number", "The insects' reflectivity, integrated over height.", "mm6 m-2"),
    Column("occupancy", "number", "The share of the measured column that has insects, for a cloud radar.", "1"),
)


def scan_profiles(window: Window, coverage: Sequence[Coverage]) -> list[Profiles]:
    """Return a window's own scans, in runs of one kind of measurement."""
    heatmaps = window_heatmaps(window)
    starts = np.sort(np.concatenate([[], *(each.start for each in heatmaps)]))
    runs = []
    for whole in heatmaps:
        own = np.flatnonzero((whole.middle >= window.start) & (whole.middle < window.end))
        breaks = np.flatnonzero(np.diff(np.searchsorted(starts, whole.start[own])) > 1) + 1
        runs += [_profiles(whole, slice(run[0], run[-1] + 1), coverage) for run in np.split(own, breaks) if len(run)]
    return sorted(runs, key=lambda run: run.start[0])


def _profiles(whole: Heatmap, rows: slice, coverage: Sequence[Coverage]) -> Profiles:
    scans, instrument = whole[rows], whole.instrument
    usable = usable_records(scans.start, scans.end, coverage)
    bare = Profiles(scans.start, scans.end, instrument.heights, instrument.edges, scans.values, usable)
    if not instrument.is_cloud_radar:
        return _with_counts(bare, scans)
    depths_m = np.diff(instrument.edges)
    measured_m = np.maximum(np.isfinite(scans.values) @ depths_m, 1)[:, None]
    hidden = [replace(each, usable=True) for each in coverage if each.reason in (HIDDEN_BY_INSECTS, HIDDEN_BY_CLOUD)]
    is_hidden = usable_records(scans.start, scans.end, hidden)
    bare = replace(bare, totals={"occupancy": (scans.values > 0) * depths_m / measured_m}, is_hidden=is_hidden)
    if instrument.reflectivity:
        return _with_reflectivity(bare, scans)
    return replace(bare, saturated=saturated_cells(whole)[rows])


def _with_counts(bare: Profiles, scans: Heatmap) -> Profiles:
    """A vertical beam widens with height, so heights are weighted by density wherever that is known."""
    peaks, totals = {"peak_count": scans.values}, {"count": scans.values}
    if (volumes_km3 := scans.instrument.volumes_km3) is None:
        return replace(bare, peaks=peaks, totals=totals)
    density = scans.values / volumes_km3
    totals["density_km2"] = density * np.diff(bare.edges_m) / 1000
    return replace(bare, amount=density, peaks=peaks | {"peak_density_km3": density}, totals=totals)


def _with_reflectivity(bare: Profiles, scans: Heatmap) -> Profiles:
    totals = {"reflectivity_mm6_m2": scans.values * np.diff(bare.edges_m), **bare.totals}
    profiles = replace(bare, peaks={"peak_dbz": decibels(scans.values)}, totals=totals)
    if scans.weather is None:
        return profiles
    temperature, east, north = scans.weather.transpose(1, 0, 2)
    wind = {
        "wind_speed_m_s": np.hypot(east, north),
        "wind_from_deg": np.degrees(np.arctan2(-east, -north)).round() % 360,
    }
    return replace(profiles, ambient={"temperature_c": temperature, **wind})


# The tracker has already told the layers apart, so an event is one layer however far it moves.
INSECT_MEASURER = Measurer(scan_profiles, LAYER_COLUMNS, "Height above ground", 25, inf, TOTAL_COLUMNS)
