"""Giving an insect radar's scans to the measurements of layers and of the column."""

from collections.abc import Sequence
from math import inf

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.records import Coverage, Window
from echowatch.detectors.insects.heatmap import Heatmap, window_heatmap
from echowatch.detectors.measuring.profiles import Measurer, Profiles
from echowatch.detectors.stretches import usable_records
from echowatch.ingest.reading import Floats

LAYER_COLUMNS = (
    Column("peak_count", "integer", "The targets in the fullest cell.", "1"),
    Column("peak_density_km3", "integer", "The largest density of targets.", "km-3"),
)
TOTAL_COLUMNS = (
    Column("count", "integer", "The targets in the column.", "1"),
    Column("density_km2", "number", "The targets over each square kilometre.", "km-2"),
    Column("occupancy", "number", "The share of the measured column that has insects, for a cloud radar.", "1"),
)


def scan_profiles(window: Window, coverage: Sequence[Coverage]) -> list[Profiles]:
    """Return a window's own scans."""
    if (whole := window_heatmap(window)) is None or not len((scans := whole.between(window.start, window.end)).start):
        return []
    instrument, usable = scans.instrument, usable_records(scans.start, scans.end, coverage)
    amount, peaks, totals = _of_presence(scans) if instrument.presence else _of_counts(scans)
    return [
        Profiles(scans.start, scans.end, instrument.heights, instrument.edges, amount, usable, peaks, totals=totals)
    ]


_Quantities = tuple[Floats, dict[str, Floats], dict[str, Floats]]


def _of_counts(scans: Heatmap) -> _Quantities:
    peaks, totals = {"peak_count": scans.values}, {"count": scans.values}
    if area_km2 := scans.instrument.area_km2:
        peaks["peak_density_km3"] = scans.values / (area_km2 * np.diff(scans.instrument.edges) / 1000)
        totals["density_km2"] = scans.values / area_km2
    return scans.values, peaks, totals


def _of_presence(scans: Heatmap) -> _Quantities:
    depths_m = np.diff(scans.instrument.edges)
    measured_m = np.maximum(np.isfinite(scans.values) @ depths_m, 1)
    return scans.values * depths_m, {}, {"occupancy": scans.values * depths_m / measured_m[:, None]}


# The tracker has already told the layers apart, so an event is one layer however far it moves.
INSECT_MEASURER = Measurer(scan_profiles, LAYER_COLUMNS, "Height above ground", 25, inf, TOTAL_COLUMNS)
