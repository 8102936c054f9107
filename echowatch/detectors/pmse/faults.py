"""Deciding which records could not have shown PMSE, and why. A record that passes and shows nothing is truly quiet."""

import calendar

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Coverage
from echowatch.ingest.eiscat.profiles import FLOOR, NO_POWER, PMSE_KM, ProfileRecords, is_in_pmse_band

MAX_RESOLUTION_KM, MAX_INTEGRATION_S = 1.2, 660
MIN_PMSE_SPAN_KM = 5.0
# A layer could hide in a longer stretch that was not measured.
MAX_UNMEASURED_KM = 2.0
MIN_NOISE_SPAN_KM = 2.0
# Limits in log10. GUISDAP gives no density below its floor, and text files round that.
LEAST_DENSITY = FLOOR - 0.05
# Most densities of a real profile lie between these. In cm⁻³, only the strongest echoes reach the lower one.
USUAL_DENSITIES = (7.5, 13.0)
# The least share of a profile that must be above the lower one. The rest may be too weak to fit.
MIN_USUAL_SHARE = 0.15
# Numbers up to this one, 30, are taken to be logarithms.
LARGEST_LOGARITHM = 1.5

OUT_OF_SEASON = "outside the PMSE season"
FROZEN = "the same profile is repeated for over 11 minutes, so it is not being measured"
PARTLY_SEEN = f"over {MAX_UNMEASURED_KM:g} km between 80 and 90 km were not measured, and a layer could lie there"
TOO_LONG = "records over 11 minutes long are too long to resolve PMSE"
TOO_FEW = "too few gates between 80 and 90 km have a value, and zeros and fill values do not count"
TOO_LOW = "the densities are far too low to be in m⁻³: they may be in cm⁻³"
LOGARITHMS = "the densities are all below 30, so they are logarithms or scaled, and not in m⁻³"
TOO_HIGH = "the densities are far too high to be in m⁻³: check their unit, and that they are not read as logarithms"
CONSTANT = "every gate between 80 and 90 km has the same value, so it is a fill value or a failed fit"
NO_NOISE = "too few gates below 80 km or above 90 km have a value, and they are needed to give the noise level"
NEGATIVE = 'no power outside 80 to 90 km is positive: if it is in decibels, give it the units "dB"'
REPEATED_GATES = "its gates repeat, as if the rows of several beams were mixed: add their azimuth and elevation"
TOO_COARSE = f"gates coarser than {MAX_RESOLUTION_KM} km cannot resolve PMSE"

Flags = NDArray[np.bool_]
Reasons = NDArray[np.object_]


def faults(records: ProfileRecords) -> Reasons:
    """Return for each record the reason why it cannot show PMSE, or None. A later test here overrides an earlier."""
    values, resolution = records["log_density"], records["resolution_km"]
    in_band, resolution = is_in_pmse_band(records["altitude_km"]), np.where(resolution < np.inf, resolution, np.nan)
    band, gates = np.where(in_band, values, np.nan), _count(np.isfinite(values))
    is_constant = (np.fmax.reduce(band, axis=1) == np.fmin.reduce(band, axis=1)) & (_count(in_band) > 1)
    tests = {
        TOO_LONG: records["end"] - records["start"] > MAX_INTEGRATION_S,
        TOO_FEW: ~(_count(in_band & is_measured(records)) * resolution >= MIN_PMSE_SPAN_KM),
        **_tests_of_low_density(records, gates),
        CONSTANT: is_constant,
        TOO_HIGH: records["is_density"] & (2 * _count(values > USUAL_DENSITIES[1]) > gates),
        **_power_tests(records, in_band),
        REPEATED_GATES: resolution == 0,
        TOO_COARSE: resolution > MAX_RESOLUTION_KM,
    }
    reasons = np.full(len(records), None, object)
    for reason, is_failed in tests.items():
        reasons[is_failed] = reason
    return reasons


def reasons_unusable(records: ProfileRecords) -> Reasons:
    """Return `faults` for records that are in time order, with those of a frozen feed and of the season added."""
    reasons = faults(records)
    reasons[~reasons.astype(bool) & _is_frozen(records)] = FROZEN
    for index in (~reasons.astype(bool) & ~_is_in_season(records)).nonzero()[0]:
        reasons[index] = _out_of_season(*records["season"][index].tolist())
    return reasons


def is_measured(records: ProfileRecords) -> Flags:
    """Return which gates have a value that a radar could have measured."""
    return records["log_density"] >= np.where(records["is_density"], LEAST_DENSITY, -np.inf).astype(np.float32)[:, None]


def is_partly_seen(records: ProfileRecords) -> Flags:
    """Return which records leave so much of the heights of PMSE unmeasured that they cannot be called quiet."""
    (bottom, top), altitude_km = PMSE_KM, records["altitude_km"]
    reached = np.where(is_in_pmse_band(altitude_km) & is_measured(records), altitude_km, bottom)
    np.maximum.accumulate(reached, axis=1, out=reached)
    inside = (reached[:, 1:] - reached[:, :-1] > MAX_UNMEASURED_KM).any(axis=1)
    return inside | (reached[:, 0] > bottom + MAX_UNMEASURED_KM) | (reached[:, -1] < top - MAX_UNMEASURED_KM)


def was_searched(covered: Coverage) -> bool:
    """Return whether echoes were looked for in a stretch. They are, even if it was only partly seen."""
    return covered.usable or covered.reason == PARTLY_SEEN


def _count(flags: Flags) -> NDArray[np.uint8]:
    """Count each record's flagged gates. Twice the most gates fits in a byte, and bytes are quickest to add."""
    return np.add.reduce(flags.view(np.uint8), axis=1, dtype=np.uint8)


def _tests_of_low_density(records: ProfileRecords, gates: NDArray[np.uint8]) -> dict[str, Flags]:
    values = records["log_density"]
    usual = _count(values > USUAL_DENSITIES[0])
    if not (is_doubtful := records["is_density"] & (2 * usual < gates)).any():
        return {}
    fitted = gates - _count(np.abs(values - FLOOR) < 0.01)
    is_low = is_doubtful & ((2 * usual < fitted) | (usual < MIN_USUAL_SHARE * gates))
    return {TOO_LOW: is_low, LOGARITHMS: is_low & (np.fmax.reduce(values, axis=1) < LARGEST_LOGARITHM)}


def _power_tests(records: ProfileRecords, in_band: Flags) -> dict[str, Flags]:
    if records["is_density"].all():
        return {}
    outside = np.where(in_band, np.nan, records["log_density"])
    is_power = ~records["is_density"] & np.isfinite(records["resolution_km"])
    span_km = _count(np.isfinite(outside)) * np.where(is_power, records["resolution_km"], 0)
    return {NEGATIVE: is_power & ~(outside > NO_POWER).any(axis=1), NO_NOISE: is_power & (span_km < MIN_NOISE_SPAN_KM)}


def _is_frozen(records: ProfileRecords) -> Flags:
    bits = records["log_density"].view(np.uint32)
    is_new = np.ones(len(records), bool)
    is_new[1:] = (bits[1:] != bits[:-1]).any(axis=1)
    if is_new.all():
        return ~is_new
    run = np.cumsum(is_new) - 1
    return (np.bincount(run, records["end"] - records["start"]) > MAX_INTEGRATION_S)[run]


def _is_in_season(records: ProfileRecords) -> Flags:
    days = records["start"].astype("datetime64[s]").astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    today, (first, last) = 100 * (months.view(int) % 12) + (days - months).view(int) + 101, records["season"].T
    return np.where(first <= last, (today >= first) & (today <= last), (today >= first) | (today <= last))


def _out_of_season(first: int, last: int) -> str:
    days = (f"{day % 100} {calendar.month_name[day // 100]}" for day in (first, last))
    return f"{OUT_OF_SEASON} ({' to '.join(days)}), when a layer is not PMSE"
