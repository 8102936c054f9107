"""The common form of all EISCAT results: density profiles, their radar and analysis time, and their encoding."""

import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Observation
from echowatch.core.times import MONTHS
from echowatch.errors import BadInput
from echowatch.ingest.reading import Floats, Position
from echowatch.ingest.timestamps import usable_times

# 75 to 95 km, with room for gates that lie on the ends and wander.
LOWEST_KM, HIGHEST_KM = 74.7, 95.3
MAX_GATES = 64
# GUISDAP's limits for a fit. The lower one stands for "too weak to measure", and is kept as such.
FLOOR, CEILING = 6.0, 14.0
MAX_RECORD_S = 3600
BLOCK_S = 1800
EARTH_RADIUS_KM = 6372.0
_HEADER = struct.Struct("<H")

Counts = NDArray[np.integer]
ProfileRecords = NDArray[np.void]
"""Profiles. Gates rise, and unused ones at the end have no altitude."""

INSTRUMENT_CODES = {"TRO-VHF": 74, "TRO-UHF": 72, "ESR": 95, "KIR-UHF": 71, "SOD-UHF": 73, "KIR-VHF": 75, "SOD-VHF": 76}
_SITE_LETTERS = {"V": "TRO-VHF", "T": "TRO-UHF", "L": "ESR", "K": "KIR-UHF", "S": "SOD-UHF"}
_ANTENNAS = {"vhf": "TRO-VHF", "uhf": "TRO-UHF", "32m": "ESR", "42m": "ESR", "kir": "KIR-UHF", "sod": "SOD-UHF"}
_MONTH, _CLOCK = f"(?P<month>{'|'.join(MONTHS).title()})", r"(?P<clock>\d\d:\d\d:\d\d)"
_ANALYSIS_DATES = (
    re.compile(rf"(?P<day>\d\d)-{_MONTH}-(?P<year>\d{{4}}) {_CLOCK}"),
    re.compile(rf"CANDATE +\w+ {_MONTH} +(?P<day>\d+) {_CLOCK} (?P<year>\d{{4}})"),
)


@cache
def record_type(gates: int) -> np.dtype[np.void]:
    """Return the stored layout of one profile with this many gates."""
    times = [("start", "<f8"), ("end", "<f8"), ("analysed", "<f8")]
    profile = [("altitude_km", "<f4", (gates,)), ("log_density", "<f4", (gates,))]
    return np.dtype([*times, ("fitted", "?"), ("resolution_km", "<f4"), *profile])


@dataclass(frozen=True)
class Gates:
    """The contents of a file: its records, and the gates of all of them end to end."""

    site: str | None
    start: Floats
    end: Floats
    analysed: Floats | float
    """When the analysis was run, or 0 if the file does not say."""
    counts: Counts
    """How many gates each record has."""
    altitude_km: Floats
    density: Floats
    width_km: Floats | None = None
    """Given for power profiles, whose gates may be far wider than their spacing."""
    position: Position | None = None
    note: str | None = None
    """What was left out in reading."""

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


def altitude_from_range(range_km: Floats, elevation_deg: Floats | float) -> Floats:
    """Convert range along the beam to altitude above a spherical Earth, in km."""
    rise = 2 * EARTH_RADIUS_KM * range_km * np.sin(np.radians(elevation_deg))
    return np.sqrt(EARTH_RADIUS_KM**2 + range_km**2 + rise) - EARTH_RADIUS_KM


def to_records(gates: Gates) -> ProfileRecords:
    """Convert gates to stored profiles of the mesosphere. Each profile keeps its own altitudes."""
    if not len(gates.start):
        raise BadInput("it holds no records")
    kept = _mesospheric(gates)
    sizes, altitude, density = _at_most_max_gates(kept.counts, kept.altitude_km, kept.density)
    records = np.zeros(len(sizes), record_type(max(int(sizes.max()), 1)))
    records["start"], records["end"], records["analysed"] = gates.start, gates.end, gates.analysed
    records["fitted"] = gates.width_km is None
    log_density = np.log10(np.clip(density, 10**FLOOR, 10**CEILING).astype(np.float32))
    for name, values in (("altitude_km", altitude), ("log_density", log_density)):
        records[name] = _side_by_side(values, sizes, records[name].shape[1])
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


def to_observations(
    site: str, records: ProfileRecords, position: Position | None = None, note: str | None = None
) -> list[Observation]:
    """Encode profiles as observations of up to half an hour each.

    Each has only as many gates as it uses, so that its bytes do not depend on the rest of the file.
    """
    if (np.diff(records["start"]) < 0).any():
        records = records[np.argsort(records["start"], kind="stable")]
    firsts = np.flatnonzero(np.diff(records["start"] // BLOCK_S, prepend=-1))
    starts, ends = records["start"][firsts].tolist(), np.maximum.reduceat(records["end"], firsts).tolist()
    widths = np.logical_or.reduceat(np.isfinite(records["altitude_km"]), firsts).sum(axis=1).clip(1).tolist()
    observations = []
    for start, end, gates, block in zip(starts, ends, widths, np.split(records, firsts[1:]), strict=True):
        narrowed = block if gates == block["altitude_km"].shape[1] else _with_gates(block, gates)
        payload = _HEADER.pack(gates) + narrowed.view(np.uint8).data
        observations.append(Observation(site, start, end, payload, position=position, note=note))
    return observations


def select(observation: Observation, keep: Callable[[Floats], NDArray[np.bool_]]) -> list[Observation]:
    """Return the part of an observation for whose records `keep` is true. It is given their middle times."""
    (gates,) = _HEADER.unpack_from(observation.payload)
    records = np.frombuffer(observation.payload, record_type(gates), offset=_HEADER.size)
    kept = records[keep((records["start"] + records["end"]) / 2)]
    return to_observations(observation.site, kept) if len(kept) else []


def joined(parts: Sequence[ProfileRecords]) -> ProfileRecords:
    """Concatenate arrays of profiles that may have different numbers of gates."""
    gates = max(part["altitude_km"].shape[1] for part in parts)
    return parts[0] if len(parts) == 1 else np.concatenate([_with_gates(part, gates) for part in parts])


def decode(observations: Sequence[Observation]) -> ProfileRecords:
    """Decode observations into one array of profiles, which is not sorted."""
    bodies: dict[int, list[bytes]] = {}
    for each in observations:
        bodies.setdefault(_HEADER.unpack_from(each.payload)[0], []).append(each.payload[_HEADER.size :])
    parts = [np.frombuffer(b"".join(chunks), record_type(gates)) for gates, chunks in bodies.items()]
    return np.concatenate([_with_gates(part, MAX_GATES) for part in parts])


def _with_gates(records: ProfileRecords, gates: int) -> ProfileRecords:
    resized = np.empty(len(records), record_type(gates))
    for name in ("start", "end", "analysed", "fitted", "resolution_km"):
        resized[name] = records[name]
    for name in ("altitude_km", "log_density"):
        shared = min(gates, records[name].shape[1])
        resized[name][:, :shared], resized[name][:, shared:] = records[name][:, :shared], np.nan
    return resized


def _mesospheric(gates: Gates) -> Gates:
    """The gates in the height range, rising within each record."""
    kept = gates.selection((gates.altitude_km >= LOWEST_KM) & (gates.altitude_km <= HIGHEST_KM))
    if kept.width_km is not None:
        # A record may hold several power profiles over the same heights. Take its finest.
        finest = np.full(len(kept.counts), np.inf)
        np.minimum.at(finest, kept.record, kept.width_km)
        kept = kept.selection(kept.width_km <= 1.5 * finest[kept.record])
    falls = np.flatnonzero(kept.altitude_km[1:] < kept.altitude_km[:-1]) + 1
    if np.isin(falls, np.cumsum(kept.counts), kind="table").all():
        return kept
    return kept.taking(np.lexsort((kept.altitude_km, kept.record)), kept.counts)


def _at_most_max_gates(sizes: Counts, altitude: Floats, density: Floats) -> tuple[Counts, Floats, Floats]:
    """Average neighbouring gates in records that have too many."""
    if sizes.max() <= MAX_GATES:
        return sizes, altitude, density
    together = np.maximum(-(-sizes // MAX_GATES), 1)
    place = np.arange(len(altitude)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    firsts = np.flatnonzero(place % np.repeat(together, sizes) == 0)
    members = np.diff(firsts, append=len(altitude))
    altitude, density = (np.add.reduceat(values, firsts) / members for values in (altitude, density))
    return -(-sizes // together), altitude, density


def _side_by_side(values: Floats, sizes: Counts, slots: int) -> Floats:
    if len(values) == len(sizes) * slots:
        return values.reshape(-1, slots)
    table = np.full((len(sizes), slots), np.nan, np.float32)
    table[np.arange(slots) < sizes[:, None]] = values
    return table


def _spacing(altitude_km: Floats, sizes: Counts) -> Floats:
    """The mean distance between each record's gates. Infinite if it has fewer than two."""
    span = altitude_km[np.arange(len(sizes)), np.maximum(sizes - 1, 0)] - altitude_km[:, 0]
    return np.where(sizes > 1, span / np.maximum(sizes - 1, 1), np.inf)


def site_from_names(antenna: str, letter: str = "") -> str | None:
    """Return the site code for GUISDAP's antenna name or site letter, if it is known."""
    return _ANTENNAS.get(antenna[:3].lower()) or _SITE_LETTERS.get(letter)


def site_from_instrument(code: int) -> str | None:
    """Return the site code for a Madrigal instrument code, if it is known."""
    return next((site for site, known in INSTRUMENT_CODES.items() if known == code), None)


def analysis_time(text: str) -> float:
    """Find the time of analysis in GUISDAP's signature or Madrigal's notes. Return 0 if there is none."""
    for pattern in _ANALYSIS_DATES:
        if match := pattern.search(text):
            stamp = (
                f"{match['year']}-{MONTHS.index(match['month'].lower()) + 1:02}-{int(match['day']):02}T{match['clock']}"
            )
            with suppress(ValueError):
                return datetime.fromisoformat(stamp).replace(tzinfo=UTC).timestamp()
    return 0.0
