"""Scaling an ionogram: reading its characteristic heights and frequencies from its traces."""

import numpy as np

from echowatch.core.records import Details
from echowatch.detectors.spread_f.cusp import critical_frequency
from echowatch.detectors.spread_f.planes import cell_centres
from echowatch.detectors.spread_f.traces import Trace, Traces, outline
from echowatch.detectors.spread_f.verdict import NOISE, SoundingVerdict
from echowatch.ingest.ionograms.sounding import Echoes
from echowatch.ingest.reading import Floats

VALUES = ("hF_km", "foF2_mhz", "fxI_mhz", "foEs_mhz", "range_spread_km", "frequency_spread_mhz")
SPREAD_TYPES = ("frequency", "range", "mixed", "strong")
RANGE_SPREAD_KM, STRONG_SPREAD_KM, FREQUENCY_SPREAD_MHZ = 60.0, 150.0, 0.3

MAX_ES_KM, MIN_ES_SPAN_MHZ = 170.0, 0.3
# Widths are measured across bands of this size, since a single row or column of a picture has few echoes.
BAND_MHZ, BAND_KM = 0.15, 20.0


def scale(echoes: Echoes, traces: Traces, verdict: SoundingVerdict) -> dict[str, float]:
    """Return those of the VALUES that the echoes show. There are none unless both axes are known."""
    if not (echoes.height_km and echoes.frequency_mhz) or verdict.reason == NOISE:
        return {}
    rows, columns = echoes.grid.shape
    scaler = _Scaler(cell_centres(echoes.height_km, rows), cell_centres(echoes.frequency_mhz, columns))
    values = {"foEs_mhz": scaler.sporadic_e(traces.ordinary_e, traces.ordinary_f)}
    if verdict.has_trace and traces.f_region.rows.size:
        ordinary = traces.ordinary_f if traces.ordinary_f.rows.size else traces.f_region
        range_km, frequency_mhz = scaler.widths(ordinary)
        is_hidden = verdict.name == "spread-f" and (frequency_mhz is None or frequency_mhz >= FREQUENCY_SPREAD_MHZ)
        values |= {
            "hF_km": scaler.lowest_height(ordinary),
            "foF2_mhz": None if is_hidden or not traces.ordinary_f.rows.size else critical_frequency(ordinary, traces.f_region, scaler.km, scaler.mhz),
            "fxI_mhz": scaler.top_frequency(traces.f_region),
            "range_spread_km": range_km,
            "frequency_spread_mhz": frequency_mhz,
        }
    known = ((name, value) for name in VALUES if (value := values.get(name)) is not None)
    return {name: round(float(value), 0 if name.endswith("km") else 2) for name, value in known}


def spread_type(values: Details) -> str | None:
    """Return the type of a spread-F sounding from its widths, or None if they are not known."""
    if (range_km := values.get("range_spread_km")) is None:
        return None
    if range_km < RANGE_SPREAD_KM:
        return "frequency"
    if range_km >= STRONG_SPREAD_KM:
        return "strong"
    return "mixed" if values.get("frequency_spread_mhz", 0) >= FREQUENCY_SPREAD_MHZ else "range"


class _Scaler:
    """Measures traces on a grid whose rows and columns have these heights and frequencies."""

    def __init__(self, heights_km: Floats, frequencies_mhz: Floats) -> None:
        self.km, self.mhz = heights_km, frequencies_mhz

    def lowest_height(self, trace: Trace) -> float:
        """The lowest height of the trace's lower edge, once single low echoes are smoothed away."""
        edge = trace.by_column.first
        if edge.size >= 5:
            edge = np.sort([edge[at : edge.size - 4 + at] for at in range(5)], axis=0)[2]
        return self.km[edge.min()]

    def top_frequency(self, trace: Trace) -> float | None:
        """The highest frequency, or None if the trace may go on beyond the sweep."""
        column = self._last_column(trace)
        return None if column == self.mhz.size - 1 else self.mhz[column]

    def _last_column(self, trace: Trace) -> int:
        columns, _, _, counts = trace.by_column
        is_supported = counts > 2
        is_supported[1:] |= columns[1:] - columns[:-1] == 1
        return columns[is_supported][-1] if is_supported.any() else columns[-1]

    def widths(self, trace: Trace) -> tuple[float, float | None]:
        """The typical depth of the trace's flatter part, and the typical width of what rises above that."""
        f, h = self.mhz[trace.columns], self.km[trace.rows]
        flat = outline((f / BAND_MHZ).astype(np.intp), trace.rows)
        count = max(2 * flat.lines.size // 3, 1)
        bottoms, tops = self.km[flat.first[:count]], self.km[flat.last[:count]]
        depth = _median(tops - bottoms) + self.km[1] - self.km[0]
        above = (h > _median(bottoms) + depth + 2 * BAND_KM) & (f >= flat.lines[count - 1] * BAND_MHZ * 0.8)
        if not above.any():
            return depth, None
        cusp = outline((h[above] / BAND_KM).astype(np.intp), trace.columns[above])
        return depth, _median(self.mhz[cusp.last] - self.mhz[cusp.first], cusp.counts)

    def sporadic_e(self, trace: Trace, f_trace: Trace) -> float | None:
        """The top frequency of the E trace, unless it is only the regular layer, which ends in a cusp below the F trace."""
        trace = trace.where(self.km[trace.rows] < MAX_ES_KM)
        if trace.rows.size == 0:
            return None
        columns, lowest, _, _ = trace.by_column
        last = self._last_column(trace)
        if columns.size < 4 or self.mhz[last] - self.mhz[columns[0]] < MIN_ES_SPAN_MHZ:
            return None
        if f_trace.rows.size and self.mhz[last] < self.mhz[f_trace.by_column.lines[0]] + 0.2:
            if self.km[lowest[columns == last][0]] > _median(self.km[lowest]) + 10:
                return None
        return self.mhz[last]


def _median(values: Floats, weights: Floats | None = None) -> float:
    """The middle value, by weight if there are weights. On a few values, this is far quicker than NumPy's median."""
    if weights is None:
        return np.sort(values)[values.size // 2]
    order = values.argsort()
    running = weights[order].cumsum()
    return values[order[running.searchsorted(running[-1] / 2)]]
