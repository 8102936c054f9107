"""The stored form of a detection's mask in time and height."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


def gate_edges(altitude_m: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the edges of the gates that have these middles."""
    half = np.gradient(altitude_m) / 2 if len(altitude_m) > 1 else np.ones(1)
    return np.append(altitude_m - half, altitude_m[-1] + half[-1])
