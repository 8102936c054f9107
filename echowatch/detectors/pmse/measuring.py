"""Giving density profiles to the measurements of layers."""

from collections.abc import Sequence
from math import inf

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.masks import gate_edges
from echowatch.core.records import Coverage, Window
from echowatch.detectors.measuring.profiles import Measurer, Profiles
from echowatch.detectors.pmse.viewer import density_grid
from echowatch.ingest.eiscat.profiles import FLOOR

PEAK_DENSITY = Column("peak_density_m3", "number", "The equivalent electron density of the strongest cell.", "m-3")


def density_profiles(window: Window, coverage: Sequence[Coverage]) -> list[Profiles]:
    """Return a window's own records, at their own resolution."""
    grid = density_grid([window], coverage, [], -inf, inf)
    altitude_m, density = 1000 * grid.altitude_km.astype(float), 10.0 ** grid.log_density.astype(float)
    at_floor = np.pad(grid.log_density <= FLOOR, ((0, 0), (1, 1)))
    # A fit can fail inside a strong echo. Three such gates in a row are more likely a weak signal.
    failed = at_floor[:, 1:-1] & ~(at_floor[:, :-2] & at_floor[:, 2:])
    peaks = {PEAK_DENSITY.name: np.where(at_floor[:, 1:-1], np.nan, density)}
    return [
        Profiles(grid.start, grid.end, altitude_m, gate_edges(altitude_m), density, grid.usable, peaks, failed=failed)
    ]


# Gravity waves move a layer by up to a kilometre in a few minutes.
PMSE_MEASURER = Measurer(density_profiles, (PEAK_DENSITY,), "Altitude", step_m=250, drift_m_s=2)
