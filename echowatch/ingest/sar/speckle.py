"""Step 5: Lee's speckle filter, on linear power."""

import cv2
import numpy as np
from numpy.typing import NDArray

WINDOW = 7
# The equivalent number of looks of an IW GRDH product.
LOOKS = 4.4


def lee_filter(power: NDArray[np.float32], valid: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
    """Reduce speckle by moving each pixel towards its window's mean, as far as speckle explains the variance.

    `power` must be 0 where it is not `valid`. Those pixels take no part, and their results mean nothing.
    """
    mean, variance = _mean(power), _mean(np.square(power))
    if valid is not None:
        share = np.maximum(_mean(valid.astype(np.float32)), 1e-3)
        mean /= share
        variance /= share
    speckle = np.square(mean)
    variance -= speckle
    speckle *= np.float32(1 / LOOKS)
    speckle += np.float32(1e-20)
    smoothing = np.divide(speckle, cv2.max(variance, speckle, variance), out=speckle)
    mean -= power
    mean *= smoothing
    mean += power
    return mean


def _mean(plane: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the mean of each window. This is twice as quick as OpenCV's box filter, which sums in doubles."""
    taps = np.full(WINDOW, 1 / WINDOW, np.float32)
    return cv2.sepFilter2D(plane, -1, taps, taps)
