"""What the catalogue keeps of one scene over one area. This is a stored format."""

import io
import json
from dataclasses import asdict, dataclass, field
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import ratio_composite, to_decibels
from echowatch.detectors.land_cover.tiling import Strip
from echowatch.ingest.sar.grid import CELL, Grid

# A cell is its class code, plus this if the model was sure of it.
SURE_BIT = 8
# VH is kept in steps of this many levels, about 1 dB.
VH_STEP = 6
SURE = 0.7
MAX_PICTURE_SIDE = 768


@dataclass(frozen=True)
class Summary:
    """The description of one scene's map of one area."""

    product: str
    platform: str
    absolute_orbit: int
    relative_orbit: int | None
    orbit_start: float
    processed: float
    reason: str | None = None
    """Why there is no map. Then what follows is empty."""
    model_sha256: str = ""
    provisional: bool = False
    orbit_source: str = ""
    map: str = ""
    """The GeoTIFF's path below the home folder."""
    crs: str = ""
    bounds: tuple[int, int, int, int] = (0, 0, 0, 0)
    """The map's first and past-the-end row, then column, on the projection's 10 m grid."""
    pixels: list[int] = field(default_factory=list)
    """How many have data, by class code."""
    brightness_db: float = 0.0
    model_name: str = ""
    chain: str = "sigma0"
    """What made the backscatter. The default is the unflattened chain, which made the payloads that do not say."""
    part: str = ""
    """Tells apart the bursts or tiles of one pass that start at nearly the same time."""

    @classmethod
    def of(cls, payload: bytes) -> Self:
        """Read the summary from a payload."""
        return cls(**json.loads(stored_array(payload, "summary").tobytes()))


def pack(summary: Summary, **arrays: NDArray[np.uint8]) -> bytes:
    """Encode a payload.

    The arrays are `cells` at 40 m, `vh` at 80 m, and for quick-looks `small_classes` and `backdrop`, a JPEG.
    """
    payload = io.BytesIO()
    text = np.frombuffer(json.dumps(asdict(summary)).encode(), np.uint8)
    np.savez_compressed(payload, allow_pickle=False, summary=text, **arrays)
    return payload.getvalue()


def stored_array(payload: bytes, name: str) -> NDArray[np.uint8]:
    """Read one array from a payload."""
    with np.load(io.BytesIO(payload)) as arrays:
        return arrays[name]


class MapReducer:
    """Reduces a map, strip by strip, to the small arrays of a payload."""

    def __init__(self, grid: Grid) -> None:
        self.pixels = np.zeros(len(CLASSES) + 1, int)
        # Strips begin on multiples of 32 rows, so any step up to 32 continues evenly across them.
        self._step = next((step for step in (1, 2, 4, 8, 16) if max(grid.shape) / step <= MAX_PICTURE_SIDE), 32)
        self._cells: list[NDArray[np.uint8]] = []
        self._vh: list[NDArray[np.uint8]] = []
        self._small: list[NDArray[np.uint8]] = []

    def add(self, strip: Strip) -> None:
        """Add the next strip, from the top down."""
        classified = [np.count_nonzero(strip.classes == code) for code in range(1, len(CLASSES) + 1)]
        self.pixels += [np.count_nonzero(strip.levels[0]) - sum(classified), *classified]
        middles = (slice(CELL // 2, None, CELL),) * 2
        classes = strip.classes[middles]
        is_sure = (classes > 0) & (strip.confidence[middles] >= SURE)
        self._cells.append(np.where(is_sure, classes | SURE_BIT, classes))
        self._vh.append(cv2.blur(strip.levels[1], (7, 7))[CELL - 1 :: 2 * CELL, CELL - 1 :: 2 * CELL] // VH_STEP)
        self._small.append(np.stack([plane[:: self._step, :: self._step] for plane in (*strip.levels, strip.classes)]))

    def brightness_db(self) -> float:
        """Return a high percentile of VH, which a flood hardly moves but an error of calibration does."""
        vh = np.concatenate([small[1][small[1] > 0] for small in self._small])
        return round(float(np.percentile(to_decibels(vh), 80)), 2) if len(vh) else 0.0

    def arrays(self) -> dict[str, NDArray[np.uint8]]:
        """Return the arrays for `pack`."""
        small = np.concatenate(self._small, axis=1)
        _, backdrop = cv2.imencode(".jpg", ratio_composite(small[:2])[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))
        return {
            "cells": np.vstack(self._cells),
            "vh": np.vstack(self._vh),
            "small_classes": small[2],
            "backdrop": backdrop,
        }
