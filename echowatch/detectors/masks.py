"""Masks in time and height, as the detectors use them."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from echowatch.core.masks import Mask, StoredMask, decode_mask

__all__ = ["Mask", "Masked", "StoredMask", "decode_mask", "regrid_masks"]


class Masked(Protocol):
    """A detection, or a part of an event as a review has left it."""

    @property
    def start(self) -> float: ...
    @property
    def end(self) -> float: ...
    @property
    def bottom_m(self) -> float | None: ...
    @property
    def top_m(self) -> float | None: ...
    @property
    def mask(self) -> bytes | None: ...


def regrid_masks(
    parts: Sequence[Masked], start: NDArray[np.floating], end: NDArray[np.floating], altitude_m: NDArray[np.floating]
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
