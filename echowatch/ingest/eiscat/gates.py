"""What a file holds, as a list of gates, and its conversion to profiles of the mesosphere."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.eiscat.profiles import (
    FLOOR,
    HIGHEST_KM,
    LOWEST_KM,
    MAX_GATES,
    NO_POWER,
    ProfileRecords,
    record_type,
)
from echowatch.ingest.reading import Floats
from echowatch.ingest.timestamps import usable_times

# A day of 4.8 s records with 400 gates each has 7 million.
MAX_GATE_ROWS = 20_000_000
MAX_RECORD_S = 3600
EARTH_RADIUS_KM = 6372.0
# No density or power comes near this, so anything larger is a fill value.
LARGEST_LOG = 20
# What programs write for "no value" without saying so.
FILL_VALUES = (-32768, -32767, -32766, -99999, -9999.9, -9999, -999.9, -999, -99.9, -99, 9999, 32767, 99999)
# A step back of this size among a record's gates begins the profile of another beam.
RESTART_KM = 5

Counts = NDArray[np.integer]


@dataclass(frozen=True)
class Gates:
    """The contents of a file: its records, and the gates of all of them end to end."""

    site: str | None
    """The radar that the content names."""
    start: Floats
    end: Floats
    counts: Counts
    """How many gates each record has."""
    altitude_km: Floats
    density: Floats
    """Linear, and in m⁻³ if it `is_density`."""
    width_km: Floats | None = None
    """Given for EISCAT's power profiles, whose gates may be far wider than their spacing."""
    is_density: bool = True
    """False for a power or signal-to-noise ratio."""
    elevation: Floats | float = np.nan
    azimuth: Floats | float = np.nan
    """The pointing in degrees, for each record or for all."""
    analysed: float = 0.0
    """When the analysis was run, or 0 if the file does not say."""
    latitude: float | None = None
    longitude: float | None = None
    note: str | None = None
    """What was left out in reading."""

    @property
    def time(self) -> float:
        """Return the latest start, or NaN if there is none."""
        return float(np.fmax.reduce(self.start, initial=np.nan))

    @cached_property
    def record(self) -> Counts:
        """Return, for each gate, the index of its record."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    def selection(self, is_kept: NDArray[np.bool_]) -> Self:
        """Keep only the flagged gates."""
        if is_kept.all():
            return self
        kept = np.flatnonzero(is_kept)
        return self.taking(kept, np.diff(np.searchsorted(kept, np.cumsum(self.counts)), prepend=0))

    def taking(self, positions: Counts, counts: Counts) -> Self:
        """Keep the gates at these positions, with `counts` of them in each record."""
        width = None if self.width_km is None else self.width_km[positions]
        altitude, density = self.altitude_km[positions], self.density[positions]
        return replace(self, counts=counts, altitude_km=altitude, density=density, width_km=width)

    def divided(self, positions: Counts) -> Self:
        """Begin a new record, with the same times and pointing, at each of these gates."""
        source = np.sort(np.concatenate([np.arange(len(self.counts)), self.record[positions]]))
        counts = np.diff(np.sort(np.concatenate([np.cumsum(self.counts), positions])), prepend=0)
        start, end, elevation, azimuth = (
            each[source] for each in np.broadcast_arrays(self.start, self.end, self.elevation, self.azimuth)
        )
        return replace(self, start=start, end=end, counts=counts, elevation=elevation, azimuth=azimuth)


def check_rows(count: int) -> None:
    """Raise BadInput if a file has too many gates."""
    if count > MAX_GATE_ROWS:
        raise BadInput(f"it has {count:,} gates, over the limit of {MAX_GATE_ROWS:,}")


def altitude_from_range(range_km: Floats, elevation_deg: Floats | float) -> Floats:
    """Convert range along the beam to altitude above a spherical Earth, in km."""
    rise = 2 * EARTH_RADIUS_KM * range_km * np.sin(np.radians(elevation_deg))
    return np.sqrt(EARTH_RADIUS_KM**2 + range_km**2 + rise) - EARTH_RADIUS_KM


def without_fills(values: Floats) -> Floats:
    """Replace the usual fill values with NaN."""
    return np.where(np.isin(values.astype(np.float32), np.array(FILL_VALUES, np.float32)), np.nan, values)


def from_log10(values: Floats) -> Floats:
    """Undo a logarithm. Values that cannot be logarithms stay just low enough for the detector to say so."""
    return 10.0 ** np.minimum(values, LARGEST_LOG - 1)


def to_records(gates: Gates) -> ProfileRecords:
    """Convert gates to stored profiles of the mesosphere. Each profile keeps its own altitudes."""
    if not len(gates.start):
        raise BadInput("it holds no records")
    kept = _rising(_mesospheric(gates))
    sizes, altitude, values = _at_most_max_gates(kept.counts, kept.altitude_km, kept.density)
    records = np.zeros(len(sizes), record_type(slots := max(int(sizes.max()), 1)))
    for name in ("start", "end", "analysed", "elevation", "azimuth", "is_density"):
        records[name] = getattr(kept, name)
    records["fitted"] = kept.is_density and kept.width_km is None
    records["altitude_km"] = _side_by_side(altitude, sizes, slots)
    records["log_density"] = _side_by_side(_log10(values, FLOOR if kept.is_density else NO_POWER), sizes, slots)
    records["resolution_km"] = _spacing(records["altitude_km"], sizes)
    if kept.width_km is not None:
        np.maximum.at(records["resolution_km"], kept.record, kept.width_km)
    return records


def with_usable_times(records: ProfileRecords) -> tuple[ProfileRecords, str]:
    """Leave out the profiles whose times cannot be right. Return the others, and a note about those left out."""
    start, lengths = records["start"], records["end"] - records["start"]
    if (lengths > MAX_RECORD_S).all():
        raise BadInput(f"a record is integrated over {lengths.min():.0f} s, more than the limit of {MAX_RECORD_S}")
    times, note = usable_times(np.where((start > 0) & (lengths >= 0) & (lengths <= MAX_RECORD_S), start, np.nan))
    return records[np.isfinite(times)] if note else records, note


def _mesospheric(gates: Gates) -> Gates:
    """Keep the gates that are in the height range and have a value."""
    kept = gates.selection((gates.altitude_km >= LOWEST_KM) & (gates.altitude_km <= HIGHEST_KM))
    kept = kept.selection(_has_value(kept))
    if kept.width_km is None:
        return kept
    # A record may hold several power profiles over the same heights. Take its finest.
    finest = np.full(len(kept.counts), np.inf)
    np.minimum.at(finest, kept.record, kept.width_km)
    return kept.selection(kept.width_km <= 1.5 * finest[kept.record])


def _rising(gates: Gates) -> Gates:
    """Sort each record's gates. A record that runs through its heights twice is first divided into two."""
    altitude_km, ends = gates.altitude_km, np.cumsum(gates.counts)
    if np.isin(np.flatnonzero(altitude_km[1:] < altitude_km[:-1]) + 1, ends, kind="table").all():
        return gates
    steps = np.diff(altitude_km, prepend=np.nan)
    steps[ends[ends < len(steps)]] = np.nan
    contrary = np.flatnonzero(steps * np.nanmedian(steps) < 0)
    if len(contrary) and np.abs(steps[contrary]).min() > RESTART_KM:
        gates = gates.divided(contrary)
    return gates.taking(np.lexsort((gates.altitude_km, gates.record)), gates.counts)


def _has_value(gates: Gates) -> NDArray[np.bool_]:
    """Noise can make a density negative, but by far more than the fill values are."""
    has_value = np.abs(gates.density) < 10.0**LARGEST_LOG
    return has_value & ((gates.density > 0) | (gates.density < -(10**FLOOR))) if gates.is_density else has_value


def _log10(values: Floats, least: float) -> Floats:
    """Take logarithms, with `least` for values that have none. Nothing is clipped, so a wrong unit still shows."""
    narrow = values.astype(np.float32)
    narrow[narrow < 10**NO_POWER] = 10**least
    return np.log10(narrow)


def _at_most_max_gates(sizes: Counts, altitude: Floats, values: Floats) -> tuple[Counts, Floats, Floats]:
    """Average neighbouring gates in records that have too many."""
    if sizes.max() <= MAX_GATES:
        return sizes, altitude, values
    together = np.maximum(-(-sizes // MAX_GATES), 1)
    place = np.arange(len(altitude)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    firsts = np.flatnonzero(place % np.repeat(together, sizes) == 0)
    members = np.diff(firsts, append=len(altitude))
    altitude, values = (np.add.reduceat(each, firsts) / members for each in (altitude, values))
    return -(-sizes // together), altitude, values


def _side_by_side(values: Floats, sizes: Counts, slots: int) -> Floats:
    if len(values) == len(sizes) * slots:
        return values.reshape(-1, slots)
    table = np.full((len(sizes), slots), np.nan, np.float32)
    table[np.arange(slots) < sizes[:, None]] = values
    return table


def _spacing(altitude_km: Floats, sizes: Counts) -> Floats:
    """Return the median distance between each record's gates, which absent gates do not change. With one, infinity."""
    steps = np.sort(np.diff(altitude_km, append=np.float32("nan")))
    return np.where(sizes > 1, steps[np.arange(len(sizes)), np.maximum(sizes - 2, 0) // 2], np.inf)
