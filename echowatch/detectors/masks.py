"""The stored form of a detection's mask in time and height."""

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
    """A detection's mask, with the start and end of each record and the altitude of each gate."""

    start: NDArray[np.floating]
    end: NDArray[np.floating]
    altitude_m: NDArray[np.floating]
    mask: Mask
    """Record by altitude."""

    def encode(self) -> bytes:
        """Return the compressed bytes that the catalogue stores."""
        axes = np.concatenate([self.start, self.end, self.altitude_m]).astype("<f8")
        return _SHAPE.pack(*self.mask.shape) + zlib.compress(axes.tobytes() + np.packbits(self.mask).tobytes(), 1)


def decode_mask(data: bytes) -> StoredMask:
    """Read a mask from the bytes that the catalogue stores."""
    records, gates = _SHAPE.unpack_from(data)
    body = zlib.decompress(data[_SHAPE.size :])
    axes = np.frombuffer(body, "<f8", 2 * records + gates)
    bits = np.unpackbits(np.frombuffer(body, np.uint8, offset=axes.nbytes), count=records * gates)
    return StoredMask(axes[:records], axes[records:-gates], axes[-gates:], bits.reshape(records, gates).view(bool))


def regrid_masks(
    parts: Sequence[Detection], start: NDArray[np.floating], end: NDArray[np.floating], altitude_m: NDArray[np.floating]
) -> Mask:
    """Combine the parts' masks on other records and altitudes, by nearest cell. A part with no mask fills its box."""
    middle, mask = (start + end) / 2, np.zeros((len(start), len(altitude_m)), bool)
    for part in parts:
        rows = np.flatnonzero((middle >= part.start) & (middle <= part.end))
        if part.mask is None:
            mask[rows] |= (altitude_m >= (part.bottom_m or -np.inf)) & (altitude_m <= (part.top_m or np.inf))
            continue
        stored = decode_mask(part.mask)
        record = np.searchsorted(stored.start, middle[rows], "right") - 1
        gate = np.abs(stored.altitude_m - altitude_m[:, None]).argmin(axis=1)
        is_near = np.abs(stored.altitude_m[gate] - altitude_m) <= np.diff(stored.altitude_m).mean()
        mask[rows] |= stored.mask[record][:, gate] & is_near & (middle[rows] <= stored.end[record])[:, None]
    return mask
