"""The form in which a height-time detection's mask is stored."""

import struct
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Detection

Mask = NDArray[np.bool_]
_SHAPE = struct.Struct("<II")


class StoredMask(NamedTuple):
    start: NDArray[np.floating]
    end: NDArray[np.floating]
    altitude_m: NDArray[np.floating]
    mask: Mask
    """Record by altitude."""

    def encode(self) -> bytes:
        axes = np.concatenate([self.start, self.end, self.altitude_m]).astype("<f8")
        return _SHAPE.pack(*self.mask.shape) + zlib.compress(axes.tobytes() + np.packbits(self.mask).tobytes(), 1)


def decode_mask(data: bytes) -> StoredMask:
    records, gates = _SHAPE.unpack_from(data)
    body = zlib.decompress(data[_SHAPE.size :])
    axes = np.frombuffer(body, "<f8", 2 * records + gates)
    bits = np.unpackbits(np.frombuffer(body, np.uint8, offset=axes.nbytes), count=records * gates)
    return StoredMask(axes[:records], axes[records:-gates], axes[-gates:], bits.reshape(records, gates).view(bool))


def regrid_masks(
    parts: Sequence[Detection], start: NDArray[np.floating], end: NDArray[np.floating], altitude_m: NDArray[np.floating]
) -> Mask:
    """The parts on other records and altitudes, each from its nearest cell. One with no mask fills its box."""
    middle, laid = (start + end) / 2, np.zeros((len(start), len(altitude_m)), bool)
    for part in parts:
        rows = np.flatnonzero((middle >= part.start) & (middle <= part.end))
        if part.mask is None:
            laid[rows] |= (altitude_m >= (part.bottom_m or -np.inf)) & (altitude_m <= (part.top_m or np.inf))
            continue
        stored = decode_mask(part.mask)
        record = np.searchsorted(stored.start, middle[rows], "right") - 1
        gate = np.abs(stored.altitude_m - altitude_m[:, None]).argmin(axis=1)
        is_near = np.abs(stored.altitude_m[gate] - altitude_m) <= np.diff(stored.altitude_m).mean()
        laid[rows] |= stored.mask[record][:, gate] & is_near & (middle[rows] <= stored.end[record])[:, None]
    return laid
