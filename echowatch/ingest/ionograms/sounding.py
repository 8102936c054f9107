"""The one form that every ionogram takes after reading, and its stored encoding."""

import json
import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Observation
from echowatch.ingest.reading import Position
from echowatch.ingest.timestamps import WrittenTime

GRID_SIZE = 160
FULL_CELL = 15

EchoGrid = NDArray[np.uint8]


class Axis(NamedTuple):
    """An axis of the echo grid, given by the values at its two outer edges."""

    low: float
    high: float
    logarithmic: bool = False

    def at(self, fraction: float) -> float:
        """Return the value at this fraction of the axis."""
        if self.logarithmic:
            return self.low * (self.high / self.low) ** fraction
        return self.low + (self.high - self.low) * fraction

    def fraction(self, value: float) -> float:
        """Return the fraction of the axis at which this value lies."""
        if self.logarithmic:
            return math.log(value / self.low, self.high / self.low)
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True, slots=True)
class Echoes:
    """An ionogram as a grid of how much of each cell holds echoes, 0 to FULL_CELL. Row 0 is the lowest height."""

    grid: EchoGrid
    height_km: Axis | None = None
    frequency_mhz: Axis | None = None


@dataclass(frozen=True, slots=True)
class Sounding:
    """One ionogram, and the kind of file that it was read from."""

    form: Literal["raw", "picture"]
    echoes: Echoes
    file_size: int
    """Tells a whole file from an earlier, half-written copy of it."""


@dataclass(frozen=True, slots=True)
class ScaledValues:
    """Characteristics from an SAO record, by the names that results give them."""

    values: dict[str, float]


class Stamp(NamedTuple):
    """The station and time of an ionogram, as far as its name gives them."""

    station: str | None
    time: float | None


class SoundingHeader(NamedTuple):
    """What the content of a file says about where and when a sounding was made."""

    station: str | None = None
    time: WrittenTime | None = None
    position: Position | None = None
    usual_station: str | None = None
    """The station that writes this format, for a file that nothing else places."""


def to_grid(lit: EchoGrid) -> EchoGrid:
    """Resample a mask of 0 and 255, lowest height first, onto the grid."""
    # A summed-area table gives each cell's exact mean, at any scale, in half the time of an area resize.
    (rows, down), (columns, across) = map(_cell_edges, lit.shape)
    corners = cv2.integral(lit >> 7).take(rows, axis=0).take(columns, axis=1)
    sums = _between(_between(corners, down).T, across).T
    return np.rint(np.diff(np.diff(sums), axis=0) * (FULL_CELL * GRID_SIZE**2 / lit.size)).astype(np.uint8, order="C")


@lru_cache(64)
def _cell_edges(pixels: int) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Return the pixel edges before and after each cell edge, and how far between them the cell edge lies."""
    edges = np.linspace(0, pixels, GRID_SIZE + 1)
    before = np.minimum(edges.astype(np.intp), pixels - 1)
    return np.concatenate([before, before + 1]), (edges - before)[:, None]


def _between(pairs: NDArray[Any], share: NDArray[np.float64]) -> NDArray[np.float64]:
    before, after = pairs[: len(share)], pairs[len(share) :]
    return before + share * (after - before)


def encode(record: Sounding | ScaledValues) -> bytes:
    """Encode a record as one line of JSON, followed for a sounding by its compressed grid."""
    if isinstance(record, ScaledValues):
        return json.dumps({"scaled": record.values}).encode() + b"\n"
    header = {
        "form": record.form,
        "file_size": record.file_size,
        "height_km": record.echoes.height_km,
        "frequency_mhz": record.echoes.frequency_mhz,
    }
    return json.dumps(header).encode() + b"\n" + zlib.compress(record.echoes.grid.tobytes(), 3)


def decode(payload: bytes) -> Sounding | ScaledValues:
    """Decode a payload that `encode` made."""
    line, _, packed = payload.partition(b"\n")
    header = json.loads(line)
    if "scaled" in header:
        return ScaledValues(header["scaled"])
    grid = np.frombuffer(zlib.decompress(packed), np.uint8).reshape(GRID_SIZE, GRID_SIZE)
    height, frequency = (header[key] and Axis(*header[key]) for key in ("height_km", "frequency_mhz"))
    return Sounding(header["form"], Echoes(grid, height, frequency), header["file_size"])


def collide(a: Observation, b: Observation) -> bool:
    """Return whether two observations are soundings of the same form whose echoes differ."""
    first, second = decode(a.payload), decode(b.payload)
    if not (isinstance(first, Sounding) and isinstance(second, Sounding)) or first.form != second.form:
        return False
    return not np.array_equal(first.echoes.grid, second.echoes.grid)
