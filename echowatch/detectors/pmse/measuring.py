"""Giving density profiles to the measurements of layers."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.masks import gate_edges
from echowatch.core.records import Coverage, Window
from echowatch.detectors.measuring.profiles import Measurer, Profiles
from echowatch.detectors.pmse.layers import PEAK_DENSITY, PEAK_SNR
from echowatch.detectors.pmse.viewer import density_grid
from echowatch.ingest.eiscat.profiles import FLOOR

LAYER_COLUMNS = (
    Column(PEAK_DENSITY, "number", "The equivalent electron density of the strongest cell.", "m-3"),
    Column(PEAK_SNR, "number", "The power of the strongest cell over the noise, if there is no density.", "dB"),
)


def density_profiles(window: Window, coverage: Sequence[Coverage]) -> list[Profiles]:
    """Return a window's own records, at their own resolution."""
    grid = density_grid([window], coverage, [], -inf, inf)
    altitude_m, amount = 1000 * grid.altitude_km.astype(float), np.exp(np.log(10) * grid.log_density.astype(float))
    bare = Profiles(
        grid.start, grid.end, altitude_m, gate_edges(altitude_m), amount, grid.usable, is_hidden=grid.is_partly_seen
    )
    if not grid.is_density:
        return [replace(bare, peaks={PEAK_SNR: 10 * grid.log_density})]
    at_floor = np.pad(grid.log_density <= FLOOR, ((0, 0), (1, 1)))
    # A fit can fail inside a strong echo. Three such gates in a row are more likely a weak signal.
    failed = at_floor[:, 1:-1] & ~(at_floor[:, :-2] & at_floor[:, 2:])
    return [replace(bare, peaks={PEAK_DENSITY: np.where(at_floor[:, 1:-1], np.nan, amount)}, failed=failed)]


# Gravity waves move a layer by up to a kilometre in a few minutes.
PMSE_MEASURER = Measurer(density_profiles, LAYER_COLUMNS, "Altitude", step_m=250, drift_m_s=2)
