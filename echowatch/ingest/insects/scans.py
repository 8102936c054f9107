"""The one form that every insect input takes after reading, and its stored encoding."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Observation
from echowatch.errors import BadInput
from echowatch.ingest.reading import Floats, Position

MISSING = np.iinfo(np.uint16).max
HIGHEST_M = 3076
MAX_ROWS = 2000
BLOCK_S = 3600
MAX_STAMPS = 4

ScanRecords = NDArray[np.void]


@dataclass(frozen=True)
class Instrument:
    """A radar's height grid and position, and what its values mean."""

    heights_m: tuple[float, ...]
    """The middles of the rows, above ground, rising."""
    presence: bool = False
    """Whether a cell says only that insects were there, not how many."""
    area_km2: float | None = None
    """The ground area over which targets are counted."""
    latitude: float | None = None
    longitude: float | None = None
    altitude_m: float | None = None
    wavelength_cm: float | None = None
    fault: str | None = None
    """Why its data is unusable, if it is."""
    reflectivity: bool = False
    """Whether a cell is the insects' reflectivity factor in mm⁶ m⁻³, and so 0 where there are none."""

    @property
    def is_cloud_radar(self) -> bool:
        """Whether it gives presence or reflectivity. Such a radar counts nothing, and says itself when it rains."""
        return self.presence or self.reflectivity

    @cached_property
    def heights(self) -> Floats:
        """Return the middles of the rows as an array, in metres."""
        return np.array(self.heights_m)

    @cached_property
    def edges(self) -> Floats:
        """Return the edges of the rows, in metres."""
        middles = (self.heights[1:] + self.heights[:-1]) / 2
        return np.concatenate([2 * self.heights[:1] - middles[:1], middles, 2 * self.heights[-1:] - middles[-1:]])


@dataclass(frozen=True)
class Scans:
    """The scans recorded by one instrument."""

    instrument: Instrument
    records: ScanRecords
    """In time order."""
    note: str | None = None
    """What was left out in reading them."""


@lru_cache(64)
def record_type(rows: int) -> np.dtype[np.void]:
    """Return the stored layout of one scan.

    `first` and `last` bound the part of the scan that a record holds. Of two records that overlap, the one with the
    larger `fuller` is used: that is its number of rows in a list, or of measured cells in a matrix. `stamps` is how
    many distinct times a list's rows had, counted no further than one past MAX_STAMPS.
    """
    times = [(name, "<f8") for name in ("start", "end", "first", "last", "fuller")]
    return np.dtype([*times, ("stamps", "u1"), ("rain", "?"), ("values", "<u2", (rows,))])


def whole_scans(instrument: Instrument, start: Floats, duration_s: Floats | float, values: NDArray[Any]) -> Scans:
    """Make complete scans from `values`, which has the axes (scan, row) and NaN where data is missing."""
    if not (len(start) and ((start > 0) & (start < 4e9)).all()):
        raise BadInput("it has no scans, or one without a valid time")
    if (values < 0).any():
        raise BadInput("it holds negative counts: mark missing cells as empty or NaN, or declare a fill value")
    records = np.zeros(len(start), record_type(len(instrument.heights_m)))
    records["start"], records["end"], records["fuller"] = start, start + duration_s, np.isfinite(values).sum(axis=1)
    records["first"], records["last"] = start + 0.25 * duration_s, start + 0.75 * duration_s
    records["values"] = np.nan_to_num(np.minimum(np.rint(values), MISSING - 1), nan=MISSING)
    return Scans(instrument, records)


def usable_rows(heights_m: Floats) -> NDArray[np.intp]:
    """Return the indices of the rows between the ground and HIGHEST_M, lowest first."""
    rows = np.flatnonzero((heights_m >= 0) & (heights_m <= HIGHEST_M))
    if not 2 <= len(rows) <= MAX_ROWS or len(np.unique(heights_m[rows])) < len(rows):
        raise BadInput(f"it needs 2 to {MAX_ROWS} distinct heights between 0 and {HIGHEST_M} m above ground")
    return rows[np.argsort(heights_m[rows])]


def to_observations(site: str, scans: Scans, position: Position | None = None) -> list[Observation]:
    """Encode scans as observations of up to an hour each."""
    fields = {name: getattr(scans.instrument, name) for name in Instrument.__dataclass_fields__}
    header = json.dumps(fields, separators=(",", ":")).encode() + b"\n"
    records = scans.records[np.argsort(scans.records["start"], kind="stable")]
    blocks = np.split(records, np.flatnonzero(np.diff(records["start"] // BLOCK_S)) + 1) if len(records) else []
    observations = []
    for block in blocks:
        start, end, payload = float(block["start"][0]), float(block["end"].max()), header + block.tobytes()
        observations.append(
            Observation(site, start, end, zlib.compress(payload, 1), position=position, note=scans.note)
        )
    return observations


def select(observation: Observation, keep: Callable[[Floats], NDArray[np.bool_]]) -> list[Observation]:
    """Return the part of an observation for whose scans `keep` is true. It is given their middle times."""
    (scans,) = decode([observation])
    kept = scans.records[keep((scans.records["start"] + scans.records["end"]) / 2)]
    return to_observations(observation.site, Scans(scans.instrument, kept))


def decode(observations: Sequence[Observation]) -> list[Scans]:
    """Decode observations into one `Scans` for each instrument. The records in each are not sorted."""
    bodies: dict[bytes, list[bytes]] = {}
    for each in observations:
        header, _, body = zlib.decompress(each.payload).partition(b"\n")
        bodies.setdefault(header, []).append(body)
    instruments = {header: _instrument(header) for header in sorted(bodies)}
    return [
        Scans(instrument, np.frombuffer(b"".join(bodies[header]), record_type(len(instrument.heights_m))))
        for header, instrument in instruments.items()
    ]


@lru_cache(64)
def _instrument(header: bytes) -> Instrument:
    fields = json.loads(header)
    return Instrument(**fields | {"heights_m": tuple(fields["heights_m"])})
