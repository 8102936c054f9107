"""The one form that every EISCAT result takes after reading, and its stored encoding."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.records import Observation

# 75 to 95 km, with room for gates that lie on the ends and wander.
LOWEST_KM, HIGHEST_KM = 74.7, 95.3
MAX_GATES = 64
# GUISDAP's limits for a fit. The lower one stands for "too weak to measure", and is kept as such.
FLOOR, CEILING = 6.0, 14.0
MAX_RECORD_S = 3600
BLOCK_S = 1800
EARTH_RADIUS_KM = 6372.0
_EPOCH_RANGE = (0.0, 4e9)
_HEADER = struct.Struct("<H")

Floats = NDArray[np.floating]
Records = NDArray[np.void]
"""Profiles in time order. Gates rise, and unused ones at the end have no altitude."""


@cache
def record_type(gates: int = MAX_GATES) -> np.dtype[np.void]:
    times = [("start", "<f8"), ("end", "<f8"), ("analysed", "<f8")]
    profile = [("altitude_km", "<f4", (gates,)), ("log_density", "<f4", (gates,))]
    return np.dtype([*times, ("fitted", "?"), ("resolution_km", "<f4"), *profile])


@dataclass(frozen=True)
class Gates:
    """What a file holds: records, and the gates of all of them end to end."""

    site: str | None
    start: Floats
    end: Floats
    analysed: Floats | float
    """When the analysis was run, or 0 if the file does not say."""
    record: NDArray[np.integer]
    """For each gate, the position of its record."""
    altitude_km: Floats
    density: Floats
    width_km: Floats | None = None
    """Given for power profiles, whose gates may be far wider than their spacing."""


def altitude_from_range(range_km: Floats, elevation_deg: Floats | float) -> Floats:
    rise = 2 * EARTH_RADIUS_KM * range_km * np.sin(np.radians(elevation_deg))
    return np.sqrt(EARTH_RADIUS_KM**2 + range_km**2 + rise) - EARTH_RADIUS_KM


def to_records(gates: Gates) -> Records:
    """Keep the mesosphere's gates, each record on its own altitudes."""
    _check_times(gates.start, gates.end)
    count = len(gates.start)
    chosen = _mesospheric(gates)
    record, altitude = gates.record[chosen], gates.altitude_km[chosen]
    record, place, altitude, density = _at_most_max_gates(record, altitude, gates.density[chosen], count)
    records = np.zeros(count, record_type())
    records["start"], records["end"], records["analysed"] = gates.start, gates.end, gates.analysed
    records["fitted"] = gates.width_km is None
    records["altitude_km"] = records["log_density"] = np.nan
    records["altitude_km"][record, place] = altitude
    records["log_density"][record, place] = np.log10(np.clip(density, 10**FLOOR, 10**CEILING))
    records["resolution_km"] = _spacing(records["altitude_km"], np.bincount(record, minlength=count))
    if gates.width_km is not None:
        np.maximum.at(records["resolution_km"], gates.record[chosen], gates.width_km[chosen])
    return records if (np.diff(gates.start) >= 0).all() else records[np.argsort(gates.start, kind="stable")]


def to_observations(site: str, records: Records) -> list[Observation]:
    """Blocks of up to half an hour, stored without the gates that no record uses."""
    gates = max(int(np.isfinite(records["altitude_km"]).any(axis=0).sum()), 1)
    packed, header = _with_gates(records, gates), _HEADER.pack(gates)
    firsts = np.flatnonzero(np.diff(records["start"] // BLOCK_S, prepend=-1))
    starts, ends = records["start"][firsts].tolist(), np.maximum.reduceat(records["end"], firsts).tolist()
    data, edges = packed.tobytes(), [*(firsts * packed.itemsize).tolist(), None]
    return [
        Observation(site, start, end, header + data[first:last])
        for start, end, first, last in zip(starts, ends, edges, edges[1:], strict=False)
    ]


def decode(observations: Sequence[Observation]) -> Records:
    """All their records, in no particular order."""
    bodies: dict[int, list[bytes]] = {}
    for each in observations:
        bodies.setdefault(_HEADER.unpack_from(each.payload)[0], []).append(each.payload[_HEADER.size :])
    parts = [np.frombuffer(b"".join(chunks), record_type(gates)) for gates, chunks in bodies.items()]
    return np.concatenate([_with_gates(part, MAX_GATES) for part in parts])


def _with_gates(records: Records, gates: int) -> Records:
    resized = np.empty(len(records), record_type(gates))
    for name in ("start", "end", "analysed", "fitted", "resolution_km"):
        resized[name] = records[name]
    for name in ("altitude_km", "log_density"):
        shared = min(gates, records[name].shape[1])
        resized[name][:, :shared], resized[name][:, shared:] = records[name][:, :shared], np.nan
    return resized


def _check_times(start: Floats, end: Floats) -> None:
    if not len(start):
        raise BadInput("it holds no records")
    if not ((start > _EPOCH_RANGE[0]) & (end >= start) & (end < _EPOCH_RANGE[1])).all():
        raise BadInput("a record has no valid time, or ends before it starts")
    if (longest := (end - start).max()) > MAX_RECORD_S:
        raise BadInput(f"a record is integrated over {longest:.0f} s, more than the limit of {MAX_RECORD_S}")


def _mesospheric(gates: Gates) -> NDArray[np.intp]:
    """Positions of the gates in the height range, by record and then altitude."""
    chosen = np.flatnonzero((gates.altitude_km >= LOWEST_KM) & (gates.altitude_km <= HIGHEST_KM))
    if gates.width_km is not None:
        # A record may hold several power profiles over the same heights. Take its finest.
        finest = np.full(len(gates.start), np.inf)
        np.minimum.at(finest, gates.record[chosen], gates.width_km[chosen])
        chosen = chosen[gates.width_km[chosen] <= 1.5 * finest[gates.record[chosen]]]
    return chosen[np.argsort(gates.record[chosen] * 128.0 + gates.altitude_km[chosen], kind="stable")]


def _at_most_max_gates(
    record: NDArray[np.integer], altitude: Floats, density: Floats, count: int
) -> tuple[NDArray[np.integer], NDArray[np.integer], Floats, Floats]:
    """Number the gates within each record, averaging neighbours where there are too many."""
    sizes = np.bincount(record, minlength=count)
    place = np.arange(len(record)) - (np.cumsum(sizes) - sizes)[record]
    if sizes.max() <= MAX_GATES:
        return record, place, altitude, density
    place //= -(-sizes // MAX_GATES)[record]
    firsts = np.flatnonzero(np.diff(record * MAX_GATES + place, prepend=-1))
    members = np.diff(firsts, append=len(record))
    altitude, density = (np.add.reduceat(values, firsts) / members for values in (altitude, density))
    return record[firsts], place[firsts], altitude, density


def _spacing(altitude_km: Floats, sizes: NDArray[np.integer]) -> Floats:
    """The mean distance between each record's gates. Infinite if it has fewer than two."""
    span = altitude_km[np.arange(len(sizes)), np.maximum(sizes - 1, 0)] - altitude_km[:, 0]
    return np.where(sizes > 1, span / np.maximum(sizes - 1, 1), np.inf)
