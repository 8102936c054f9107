"""Finding the F2 critical frequency, at which the ordinary trace rises without limit."""

import numpy as np

from echowatch.detectors.spread_f.traces import Trace
from echowatch.ingest.reading import Floats

# The last echoes must be this many, against the fullest column within NEAR_MHZ and against the other mode.
MIN_SHARE_OF_FULLEST, MIN_SHARE_OF_X, NEAR_MHZ = 0.15, 0.6, 0.8
# The fit uses the trace above this share of its highest frequency, and after any F1 cusp of this height.
FITTED_SHARE, F1_CUSP_KM = 0.82, 12.0
MIN_RISE_KM, MAX_POINTS, MAX_EXTRAPOLATION = 15.0, 80, 0.08
HEIGHT_ERROR_KM, FREQUENCY_ERROR_MHZ = 4.0, 0.03
# A trace closes on its critical frequency by a factor of e over about half of the layer's half-thickness.
SCALES_KM = np.array([[25.0], [35], [48], [65], [85]])
ROUNDS = 3


def critical_frequency(ordinary: Trace, both_modes: Trace, km: Floats, mhz: Floats) -> float | None:
    """Return foF2, or None if the trace does not rise or leaves the sweep.

    A trace fades before its cusp, so a curve is fitted to its end and followed upwards.
    """
    columns, lowest, highest, _ = ordinary.by_column
    end = _end(ordinary, both_modes, mhz)
    if columns[end] == mhz.size - 1:
        return None
    top = mhz[columns[end]]
    part = slice(mhz[columns].searchsorted(FITTED_SHARE * top), end + 1)
    f, low, high = mhz[columns[part]], km[lowest[part]], km[highest[part]]
    before_trough = ((low > np.minimum.accumulate(high[::-1])[::-1] + F1_CUSP_KM) & (f < 0.9 * top)).nonzero()[0]
    start = before_trough[-1] + 1 if before_trough.size else 0
    start += low[start:].argmin()
    if high[start:].max() - low[start] < MIN_RISE_KM:
        return None
    kept = ((ordinary.columns >= columns[part][start]) & (ordinary.columns <= columns[end])).nonzero()[0]
    kept = kept[:: -(-kept.size // MAX_POINTS)]
    place = columns[part].searchsorted(ordinary.columns[kept])
    # The pulse thickens the trace, so each echo is moved to the trace's centre line.
    depths = high - low
    inset = np.minimum(depths, np.sort(depths)[depths.size // 4]) / 2
    heights = km[ordinary.rows[kept]].clip((low + inset)[place], (high - inset)[place])
    return min(_fitted(f[place], heights), top * (1 + MAX_EXTRAPOLATION))


def _end(ordinary: Trace, both_modes: Trace, mhz: Floats) -> int:
    """The place of the trace's last column. Stray echoes and the other mode's leakage lie beyond it."""
    columns, _, _, counts = ordinary.by_column
    f, running = mhz[columns], np.concatenate([[0], counts.cumsum()])
    others = np.concatenate([[0], np.bincount(both_modes.columns)[columns].cumsum()]) - running
    first, last = f.searchsorted(f - 0.12), np.arange(1, f.size + 1)
    own = running[last] - running[first]
    is_clear = own >= MIN_SHARE_OF_X * (others[last] - others[first])
    for end in is_clear.nonzero()[0][::-1]:
        if own[end] >= MIN_SHARE_OF_FULLEST * own[f.searchsorted(f[end] - NEAR_MHZ) : end + 1].max():
            return int(end)
    return f.size - 1


def _fitted(f: Floats, heights: Floats) -> float:
    """Fit f = critical - gap * exp(-height / scale). Echoes that lie far from the curve count for less each round."""
    decay = np.exp((heights.min() - heights) / SCALES_KM)
    gap = f.max() - f.min() + 0.05
    trusted = 1 / (FREQUENCY_ERROR_MHZ**2 + (HEIGHT_ERROR_KM / 45 * gap * decay[2]) ** 2)
    weights = np.broadcast_to(trusted, decay.shape)
    for _ in range(ROUNDS):
        total = weights.sum(axis=1, keepdims=True)
        mean_decay, mean_f = (weights * decay).sum(axis=1, keepdims=True) / total, (weights @ f)[:, None] / total
        offset = decay - mean_decay
        slope = np.minimum(((weights * offset) @ f) / ((weights * offset**2).sum(axis=1) + 1e-6), 0)[:, None]
        misfit = 1 + trusted * (f - mean_f - slope * offset) ** 2 / 2
        weights = trusted / misfit
    cost = np.log(misfit).mean(axis=1) + PRIOR * np.log(SCALES_KM[:, 0] / 48) ** 2
    return float((mean_f - slope * mean_decay)[cost.argmin(), 0])


PRIOR = 0.05
