"""From the network's probabilities to a mask, and the form in which masks are stored."""

import struct
import zlib
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.ingest.eiscat.profiles import Floats

Mask = NDArray[np.bool_]

MIN_PROBABILITY = 0.4
# A patch is PMSE if it lasts, has some size, and the network is sure of it somewhere.
MIN_COLUMNS = 2
MIN_AREA_KM_MIN = 2.4
MIN_PEAK_PROBABILITY = 0.9
_SHAPE = struct.Struct("<II")


class StoredMask(NamedTuple):
    start: Floats
    end: Floats
    altitude_km: Floats
    mask: Mask
    """Record by altitude."""

    def encode(self) -> bytes:
        axes = np.concatenate([self.start, self.end, self.altitude_km]).astype("<f8")
        return _SHAPE.pack(*self.mask.shape) + zlib.compress(axes.tobytes() + np.packbits(self.mask).tobytes(), 1)


def decode_mask(data: bytes) -> StoredMask:
    records, gates = _SHAPE.unpack_from(data)
    body = zlib.decompress(data[_SHAPE.size :])
    axes = np.frombuffer(body, "<f8", 2 * records + gates)
    bits = np.unpackbits(np.frombuffer(body, np.uint8, offset=axes.nbytes), count=records * gates)
    return StoredMask(axes[:records], axes[records:-gates], axes[-gates:], bits.reshape(records, gates).view(bool))


def without_specks(probability: Floats, spacing_km: float) -> Mask:
    """`probability` is altitude by minute."""
    _, patch, stats, _ = cv2.connectedComponentsWithStats(
        (probability > MIN_PROBABILITY).view(np.uint8), connectivity=8
    )
    sure = np.bincount(patch[probability >= MIN_PEAK_PROBABILITY], minlength=len(stats)) > 0
    keep = (
        sure
        & (stats[:, cv2.CC_STAT_WIDTH] >= MIN_COLUMNS)
        & (stats[:, cv2.CC_STAT_AREA] * spacing_km >= MIN_AREA_KM_MIN)
    )
    keep[0] = False
    return keep[patch]
