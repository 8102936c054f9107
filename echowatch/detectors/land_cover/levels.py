"""The network's input: VV and VH as 8-bit decibels, within limits that never depend on the scene."""

import cv2
import numpy as np
from numpy.typing import NDArray

TILE = 256
# Levels 1 to 255 span these, and 0 is no data.
FLOOR_DB, CEILING_DB = -35.0, 5.0
DB_PER_LEVEL = (CEILING_DB - FLOOR_DB) / 254
# The dual-polarisation ratio composite: red VV, green VH, blue VV/VH.
COMPOSITE_LIMITS_DB = ((-20, 0), (-27, -7), (1, 19))

Levels = NDArray[np.uint8]


def to_levels(vv: NDArray[np.float32], vh: NDArray[np.float32], valid: NDArray[np.bool_] | None = None) -> Levels:
    """Convert linear sigma0 to levels by polarisation, row and column. Values below the floor become level 1."""
    levels = np.empty((2, *vv.shape), np.uint8)
    for power, plane in zip((vv, vh), levels, strict=True):
        logarithm = np.log(np.maximum(power, np.float32(10 ** (FLOOR_DB / 10))))
        cv2.convertScaleAbs(logarithm, plane, 10 / np.log(10) / DB_PER_LEVEL, 1 - FLOOR_DB / DB_PER_LEVEL)
    return levels if valid is None else np.multiply(levels, valid, out=levels)


def to_decibels(levels: Levels) -> NDArray[np.float32]:
    """Convert levels to sigma0 in decibels."""
    return (levels.astype(np.float32) - 1) * DB_PER_LEVEL + FLOOR_DB


def ratio_composite(levels: Levels) -> NDArray[np.uint8]:
    """Return an RGB picture of VV, VH and their ratio, which is black where there is no data."""
    vv, vh = to_decibels(levels)
    planes = [
        np.interp(db, limits, (8, 255)) for db, limits in zip((vv, vh, vv - vh), COMPOSITE_LIMITS_DB, strict=True)
    ]
    return (np.dstack(planes) * (levels[0] > 0)[..., None]).astype(np.uint8)
