"""From the network's probabilities to a mask."""

import cv2
import numpy as np

from echowatch.detectors.masks import Mask
from echowatch.ingest.eiscat.profiles import Floats

MIN_PROBABILITY = 0.4
# A patch is PMSE if it lasts, has some size, and the network is sure of it somewhere.
MIN_COLUMNS, MIN_AREA_KM_MIN, MIN_PEAK_PROBABILITY = 2, 2.4, 0.9
# The network outlines generously, as the labels do, so a small patch is sized by its bright cells.
SMALL_PATCH_CELLS, MIN_BRIGHT_CELLS = 30, 5


def without_specks(probability: Floats, log_density: Floats, spacing_km: float) -> Mask:
    """Return the mask of PMSE, without small or uncertain patches. Both arrays are altitude by column."""
    _, patch, stats, _ = cv2.connectedComponentsWithStats((probability > MIN_PROBABILITY).view(np.uint8))
    cells, columns = stats[:, cv2.CC_STAT_AREA], stats[:, cv2.CC_STAT_WIDTH]
    is_sure = np.bincount(patch[probability >= MIN_PEAK_PROBABILITY], minlength=len(stats)) > 0
    keep = is_sure & (columns >= MIN_COLUMNS) & (cells * spacing_km >= MIN_AREA_KM_MIN)
    for label in np.flatnonzero(keep & (cells < SMALL_PATCH_CELLS)):
        keep[label] = _bright_cells(patch == label, patch == 0, log_density) >= MIN_BRIGHT_CELLS
    return keep[patch]


def _bright_cells(inside: Mask, outside: Mask, log_density: Floats) -> int:
    """Count the patch's cells that are over halfway from the usual level at their heights to its peak."""
    around = log_density[outside & inside.any(axis=1, keepdims=True) & np.isfinite(log_density)]
    level = (np.median(around) + log_density[inside].max()) / 2 if around.size else 0
    return int(np.count_nonzero(log_density[inside] >= level))
