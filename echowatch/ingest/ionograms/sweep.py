"""From a sounder's signal-to-noise ratios, on its own frequencies and ranges, to the echo grid."""

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import GRID_SIZE, Axis, Echoes, echoes_of_mask
from echowatch.ingest.reading import Floats

ECHO_THRESHOLD_DB = 9.0
# A sensitive receiver also hears the skirts of its own pulse, which would pass for spread.
DYNAMIC_RANGE_DB = 30.0
# Below is the ground wave, and above there are only multiples.
HEIGHT_LIMITS_KM = (70.0, 1400.0)
FREQUENCY_LIMITS_MHZ = (0.05, 60.0)
MIN_STEPS = 16
MAX_CELLS = 16_000_000
_SAMPLES = 4 * GRID_SIZE


def sweep_echoes(snr_db: Floats, heights_km: Floats, frequencies_mhz: Floats) -> Echoes:
    """Threshold `snr_db` (height by frequency) and lay it on even axes."""
    if not (np.isfinite(heights_km).all() and _within(frequencies_mhz, FREQUENCY_LIMITS_MHZ).all()):
        raise BadInput("its frequencies or heights are not those of an ionosonde")
    rows = np.flatnonzero(_within(heights_km, HEIGHT_LIMITS_KM))
    if min(np.unique(heights_km[rows]).size, np.unique(frequencies_mhz).size) < MIN_STEPS:
        raise BadInput(f"it has fewer than {MIN_STEPS} frequencies or ionospheric heights")
    lit = _threshold(np.nan_to_num(snr_db[rows], nan=0, posinf=0, neginf=0))
    height, nearest_rows = _even_axis(heights_km[rows])
    frequency, nearest_columns = _even_axis(frequencies_mhz)
    return echoes_of_mask(lit[nearest_rows][:, nearest_columns].astype(np.uint8) * 255, height, frequency)


def above_noise(power_db: Floats) -> Floats:
    """Subtract each frequency's noise. The noise is the median over height, since most heights have no echo."""
    return power_db - np.nanmedian(power_db, axis=0)


def _within(values: Floats, limits: tuple[float, float]) -> NDArray[np.bool_]:
    return (values >= limits[0]) & (values <= limits[1])


def _threshold(snr_db: Floats) -> NDArray[np.bool_]:
    # The quietest heights show how far noise alone reaches, which differs between receivers.
    noise_db = np.percentile(np.percentile(snr_db, 95, axis=1), 10)
    floor_db = np.clip(noise_db + 2, ECHO_THRESHOLD_DB, 2 * ECHO_THRESHOLD_DB)
    return snr_db >= np.maximum(floor_db, snr_db.max(axis=0) - DYNAMIC_RANGE_DB)


def _even_axis(values: Floats) -> tuple[Axis, NDArray[np.intp]]:
    """An even axis over `values`, and the index of the value nearest each of its samples."""
    order = np.argsort(values, kind="stable")
    ordered = values[order].astype(np.float64)
    axis = Axis(round(float(ordered[0]), 3), round(float(ordered[-1]), 3))
    centres = axis.low + (np.arange(_SAMPLES) + 0.5) / _SAMPLES * (axis.high - axis.low)
    return axis, order[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, centres)]
