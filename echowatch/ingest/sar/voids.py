"""Filling the voids in a DEM, where what surrounds them shows their height."""

import cv2
import numpy as np
from numpy.typing import NDArray
from rasterio.fill import fillnodata

from echowatch.ingest.sar.radiometry import Singles

# A void is sea if a tenth of its shore is this near sea level.
SHORE_M = 10
# A void on land is filled if none of it is further than this from a known height: 200 m.
SMALL_PIXELS = 20


def fill_voids(heights: Singles, void: NDArray[np.bool_], may_be_open_sea: bool) -> None:
    """Give heights to the sea and to small voids, in place. Large voids on land stay NaN."""
    known = ~np.isnan(heights)
    if not known.any():
        heights[void & may_be_open_sea] = 0
        return
    count, labels = cv2.connectedComponents(void.view(np.uint8), connectivity=4)
    beside = cv2.dilate(labels.astype(np.float32), None)[known].astype(int)
    shore, low = (np.bincount(beside, weights, count) for weights in (None, np.abs(heights[known]) < SHORE_M))
    is_sea = np.where(shore > 0, low >= shore / 10, may_be_open_sea)
    is_far = cv2.distanceTransform((~known).view(np.uint8), cv2.DIST_L2, 3) > SMALL_PIXELS
    is_large = np.bincount(labels[is_far], minlength=count) > 0
    if (small := void & ~is_large[labels]).any():
        heights[small] = fillnodata(np.nan_to_num(heights), known, 2 * SMALL_PIXELS)[small]
    heights[void & (is_large & is_sea)[labels]] = 0


def extend_over_gaps(heights: Singles, unknown: NDArray[np.bool_]) -> None:
    """Give each unknown pixel the nearest known height, in place, so that the DEM's edge makes no cliff."""
    nearest = cv2.distanceTransformWithLabels(unknown.view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)[1]
    heights[unknown] = heights[~unknown][nearest[unknown] - 1]
