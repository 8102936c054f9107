"""Step 5: Lee's speckle filter, on linear power."""

import cv2
import numpy as np
from numpy.typing import NDArray

WINDOW = 7
# The equivalent number of looks of an IW GRDH product.
LOOKS = 4.4


def lee_filter(power: NDArray[np.float32], valid: NDArray[np.bool_] | None = None) -> NDArray[np.float32]:
    """Each pixel moves to its window's mean, as far as speckle explains the window's variance.

    `power` must be 0 where it is not `valid`. Those pixels take no part, and what they become means nothing.
    """
    size = (WINDOW, WINDOW)
    mean, variance = cv2.blur(power, size), cv2.blur(np.square(power), size)
    if valid is not None:
        share = np.maximum(cv2.blur(valid.astype(np.float32), size), 1e-3)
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
