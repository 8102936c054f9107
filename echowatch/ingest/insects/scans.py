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
# Reflectivity is stored in steps above the lowest, and as 0 where there are no insects.
LOWEST_DBZ, STEPS_PER_DB = -100, 10
WEATHER = ("temperature_c", "eastward_wind_m_s", "northward_wind_m_s")
WEATHER_STEPS, UNKNOWN_WEATHER = 10, np.iinfo(np.int16).min
# These are stored only when they are set, so a file that is read again gives the payloads that it gave before.
_LATER_FIELDS = ("reflectivity", "beam_deg", "swept_m")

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
    beam_deg: float | None = None
    """The full width of the vertical beam in which targets are counted, for a radar that does not scan."""
    swept_m: float = 0.0
    """How far insects fly through that beam during one scan."""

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

    @cached_property
    def volumes_km3(self) -> Floats | None:
        """Return the volume of air whose insects each row counts in one scan, or None if that is not known."""
        if self.beam_deg:
            width_m = 2 * self.heights * np.tan(np.radians(self.beam_deg / 2))
            return np.maximum(np.pi / 4 * width_m**2, width_m * self.swept_m) * np.diff(self.edges) / 1e9
        return self.area_km2 * np.diff(self.edges) / 1000 if self.area_km2 else None


@dataclass(frozen=True)
class Scans:
    """The scans recorded by one instrument."""

    instrument: Instrument
    records: ScanRecords
    """In time order."""
    note: str | None = None
    """What was left out in reading them."""

    @property
    def values(self) -> Floats:
        """Return the counts, presence or reflectivity, by scan and row. NaN is missing."""
        stored = self.records["values"]
        values: Floats = stored.astype(np.float32)
        if self.instrument.reflectivity:
            values = 10 ** ((np.where(stored == MISSING, 0, values) / STEPS_PER_DB + LOWEST_DBZ) / 10) * (stored > 0)
        values[stored == MISSING] = np.nan
        return values

    @property
    def weather(self) -> Floats | None:
        """Return the weather by scan, WEATHER and row, if the instrument has it. NaN is unknown."""
        if not self.instrument.reflectivity:
            return None
        stored = self.records["weather"]
        return np.where(stored == UNKNOWN_WEATHER, np.float32("nan"), stored / np.float32(WEATHER_STEPS))


@lru_cache(64)
def record_type(rows: int, with_weather: bool = False) -> np.dtype[np.void]:
    """Return the stored layout of one scan.

    `first` and `last` bound the part of the scan that a record holds. Of two records that overlap, the one with the
    larger `fuller` is used: that is its number of rows in a list, or of measured cells in a matrix. `stamps` is how
    many distinct times a list's rows had, counted no further than one past MAX_STAMPS.
    """
    times = [(name, "<f8") for name in ("start", "end", "first", "last", "fuller")]
    weather = [("weather", "<i2", (len(WEATHER), rows))] * with_weather
    return np.dtype([*times, ("stamps", "u1"), ("rain", "?"), ("values", "<u2", (rows,)), *weather])


def decibels(reflectivity: Floats) -> Floats:
    """Convert reflectivity from mm⁶ m⁻³ to dBZ. Where there is none, the result is NaN."""
    return 10 * np.log10(np.where(reflectivity > 0, reflectivity, np.nan))


def whole_scans(
    instrument: Instrument,
    start: Floats,
    duration_s: Floats | float,
    values: NDArray[Any],
    weather: Floats | None = None,
) -> Scans:
    """Make complete scans from `values`, which has the axes (scan, row) and NaN where data is missing."""
    if not (len(start) and ((start > 0) & (start < 4e9)).all()):
        raise BadInput("it has no scans, or one without a valid time")
    if (values < 0).any():
        raise BadInput("it holds negative counts: mark missing cells as empty or NaN, or declare a fill value")
    records = np.zeros(len(start), record_type(len(instrument.heights_m), instrument.reflectivity))
    records["start"], records["end"], records["fuller"] = start, start + duration_s, np.isfinite(values).sum(axis=1)
    records["first"], records["last"] = start + 0.25 * duration_s, start + 0.75 * duration_s
    if instrument.reflectivity:
        values = np.where(values == 0, 0, np.maximum((decibels(values) - LOWEST_DBZ) * STEPS_PER_DB, 1))
        steps = np.nan if weather is None else np.rint(weather * WEATHER_STEPS)
        records["weather"] = np.nan_to_num(steps, nan=UNKNOWN_WEATHER)
    # Unlike minimum, fmin passes over NaN.
    records["values"] = np.fmin(np.minimum(np.rint(values), MISSING - 1), MISSING)
    return Scans(instrument, records)


def usable_rows(heights_m: Floats) -> NDArray[np.intp]:
    """Return the indices of the rows between the ground and HIGHEST_M, lowest first."""
    rows = np.flatnonzero((heights_m >= 0) & (heights_m <= HIGHEST_M))
    if not 2 <= len(rows) <= MAX_ROWS or len(np.unique(heights_m[rows])) < len(rows):
        raise BadInput(f"it needs 2 to {MAX_ROWS} distinct heights between 0 and {HIGHEST_M} m above ground")
    return rows[np.argsort(heights_m[rows])]


def count_within(cells: NDArray[np.bool_], places: Floats, before: float, after: float) -> NDArray[np.int32]:
    """Count the true cells from `before` each place to `after` it. The places rise along the first axis."""
    totals = np.pad(cells.cumsum(axis=0, dtype=np.int32), ((1, 0), (0, 0)))
    return totals[places.searchsorted(places + after, "right")] - totals[places.searchsorted(places - before)]


def to_observations(site: str, scans: Scans, position: Position | None = None) -> list[Observation]:
    """Encode scans as observations of up to an hour each."""
    fields = {name: getattr(scans.instrument, name) for name in Instrument.__dataclass_fields__}
    fields = {name: value for name, value in fields.items() if value or name not in _LATER_FIELDS}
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
        header, _, body = _unpacked(each.payload)
        bodies.setdefault(header, []).append(body)
    instruments = {header: _instrument(header) for header in sorted(bodies)}
    return [
        Scans(each, np.frombuffer(b"".join(bodies[header]), record_type(len(each.heights_m), each.reflectivity)))
        for header, each in instruments.items()
    ]


@lru_cache(12)
def _unpacked(payload: bytes) -> tuple[bytes, bytes, bytes]:
    """The last few are kept, since one window's context is the next one's own data."""
    return zlib.decompress(payload).partition(b"\n")


@lru_cache(64)
def _instrument(header: bytes) -> Instrument:
    fields = json.loads(header)
    return Instrument(**fields | {"heights_m": tuple(fields["heights_m"])})
