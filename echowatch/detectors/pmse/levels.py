"""Putting uncalibrated power on the scale of density that the network knows, by way of its noise level."""

import numpy as np

from echowatch.ingest.eiscat.profiles import CEILING, NO_POWER, ProfileRecords, is_in_pmse_band
from echowatch.ingest.reading import Floats

# The log density that noise is shown to the network as. Echoes then lie where EISCAT's do.
NOISE_LEVEL = 10.0
# The noise is found anew this often, since the gain changes with the experiment. A window's context is longer.
NOISE_BLOCK_S = 600


def noise_level(log_power: Floats, altitude_km: Floats) -> float:
    """Return the median of the positive powers above and below the heights of PMSE, in log10, or 0 if there are none.

    If the noise was subtracted from the power, this is the size of what is left of it.
    """
    outside = log_power[~is_in_pmse_band(altitude_km) & (log_power > NO_POWER)]
    return float(np.median(outside)) if outside.size else 0.0


def divide_by_noise(records: ProfileRecords) -> None:
    """Turn the records that hold power into log10 of the power over the noise, in place."""
    if records["is_density"].all():
        return
    values, is_power = records["log_density"], ~records["is_density"]
    block = (records["start"] + records["end"]) // (2 * NOISE_BLOCK_S)
    for rows in (is_power & (block == each) for each in np.unique(block[is_power])):
        level = noise_level(own := values[rows], records["altitude_km"][rows])
        values[rows] = np.where(own > NO_POWER, own - level, own)


def as_log_density(log_snr: Floats) -> Floats:
    """Convert log10 of the power over the noise to the network's scale. All that is below the noise looks alike."""
    return np.clip(log_snr + NOISE_LEVEL, NOISE_LEVEL, CEILING)
