"""Putting profiles whose gates move, stop early or have gaps on one set of altitudes."""

import numpy as np

from echowatch.detectors.pmse.faults import is_measured
from echowatch.ingest.eiscat.profiles import CEILING, FLOOR, HIGHEST_KM, LOWEST_KM, MAX_GATES, ProfileRecords
from echowatch.ingest.reading import Floats

# A step of this many times the usual one is a gap. Gates also widen with height, but by less.
GAP_STEPS = 1.8
# How far a power is kept below the noise, in log10. Those that were not positive are given this.
LEAST_LOG_SNR = -1.0


def common_altitudes(records: ProfileRecords) -> Floats:
    """Return the gates that most records have, with more added wherever they leave out heights that others measured.

    Using the usual gates avoids resampling thin layers.
    """
    altitude_km = records["altitude_km"]
    if _is_one_grid(altitude_km):
        usual = altitude_km[0][np.isfinite(altitude_km[0])]
        return _without_gaps(usual, usual[0], usual[-1]) if len(usual) > 1 else usual
    sizes = np.isfinite(altitude_km).sum(axis=1)
    if (size := np.bincount(sizes, sizes > 1).argmax()) < 2:
        return altitude_km[0, :0]
    usual = np.sort(altitude_km[sizes == size, :size], axis=0)[(np.count_nonzero(sizes == size) - 1) // 2]
    return _without_gaps(usual, np.nanmin(altitude_km[:, 0]), np.nanmax(altitude_km))


def values_at(records: ProfileRecords, onto_km: Floats) -> Floats:
    """Return each record's values at these altitudes, by nearest gate, with NaN where it measured nothing."""
    values, altitude_km, size = records["log_density"], records["altitude_km"], len(onto_km)
    least, most = np.where(records["is_density"], [[FLOOR], [CEILING]], [[LEAST_LOG_SNR], [np.inf]]).astype(np.float32)
    values = np.where(is_measured(records), np.minimum(np.maximum(values, least[:, None]), most[:, None]), np.nan)
    if _is_one_grid(altitude_km) and (altitude_km[0, :size] == onto_km).all():
        return values[:, :size]
    rows = np.arange(len(values))[:, None]
    # Lifting each row far above the last lets one search serve them all.
    lifted = np.fmin(altitude_km, 500) + 1000.0 * rows
    borders = ((lifted[:, 1:] + lifted[:, :-1]) / 2).ravel()
    nearest = np.searchsorted(borders, onto_km + 1000.0 * rows) + rows
    is_near = np.abs(altitude_km.take(nearest) - onto_km) <= 1.01 * _reach_km(records)[:, None]
    return np.where(is_near, values.take(nearest), np.nan)


def _is_one_grid(altitude_km: Floats) -> bool:
    bits = altitude_km.view(np.uint32)
    return bool((bits == bits[0]).all())


def _reach_km(records: ProfileRecords) -> Floats:
    """Return how far from a gate its value is still used. A record with one gate has no spacing."""
    return np.where(np.isfinite(records["resolution_km"]), records["resolution_km"], 0)


def _without_gaps(usual: Floats, lowest: float, highest: float) -> Floats:
    steps = usual[1:] - usual[:-1]
    if (step := np.sort(steps)[(len(steps) - 1) // 2]) * 4 * MAX_GATES < HIGHEST_KM - LOWEST_KM:
        return np.linspace(lowest, highest, MAX_GATES, dtype=np.float32)
    below, above = (int(length / step + 0.25) for length in (usual[0] - lowest, highest - usual[-1]))
    if not (below or above or steps.max() >= GAP_STEPS * step):
        return usual
    places = np.cumsum([below, *np.where(steps >= GAP_STEPS * step, (steps / step).round(), 1)])
    if (count := int(places[-1]) + above + 1) > MAX_GATES:
        return np.linspace(lowest, highest, MAX_GATES, dtype=np.float32)
    ends = [usual[0] - below * step, *usual, usual[-1] + above * step]
    return np.interp(np.arange(count), [0, *places, count - 1], ends).astype(np.float32)
