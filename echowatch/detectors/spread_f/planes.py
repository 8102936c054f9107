"""The network's input: a sounding resampled to a square, with its polarisation and axes where they are known."""

from functools import lru_cache

import cv2
import numpy as np

from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, GRID_SIZE, Axis, Echoes, EchoGrid, square_grid
from echowatch.ingest.reading import Floats

# The models of echowatch 0.2 take only the first plane. In the others, 0 means that nothing is known.
ECHO_PLANE, X_MODE_PLANE, HEIGHT_PLANE, FREQUENCY_PLANE = PLANES = range(4)
KM_PER_LEVEL, MHZ_PER_LEVEL = 6.0, 0.1


def network_input(echoes: Echoes) -> EchoGrid:
    """Return the planes for a sounding: its echoes, its extraordinary echoes, and each cell's height and frequency."""
    planes = np.zeros((len(PLANES), GRID_SIZE, GRID_SIZE), np.uint8)
    planes[ECHO_PLANE] = square_grid(enlarged(echoes.grid))
    if echoes.polarisation is not None:
        planes[X_MODE_PLANE] = square_grid(enlarged(echoes.grid * (echoes.polarisation == EXTRAORDINARY)))
    if echoes.height_km:
        planes[HEIGHT_PLANE] = _levels(echoes.height_km, KM_PER_LEVEL)[:, None]
    if echoes.frequency_mhz:
        planes[FREQUENCY_PLANE] = _levels(echoes.frequency_mhz, MHZ_PER_LEVEL)
    return planes


def with_all_planes(planes: EchoGrid) -> EchoGrid:
    """Complete an input from a dataset of echowatch 0.2, which has only the echoes."""
    return np.pad(planes, ((0, len(PLANES) - len(planes)), (0, 0), (0, 0)))


def enlarged(grid: EchoGrid) -> EchoGrid:
    """Repeat cells until neither axis is shorter than the square's. OpenCV averages only if both axes shrink."""
    if min(grid.shape) >= GRID_SIZE:
        return grid
    rows, columns = (side * -(-GRID_SIZE // side) for side in grid.shape)
    return cv2.resize(grid, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)


@lru_cache(256)
def cell_centres(axis: Axis, cells: int) -> Floats:
    """Return the value at the middle of each cell of an axis."""
    spacing = np.geomspace if axis.logarithmic else np.linspace
    return spacing(axis.low, axis.high, 2 * cells + 1)[1::2]


@lru_cache(256)
def _levels(axis: Axis, step: float) -> EchoGrid:
    return np.rint(cell_centres(axis, GRID_SIZE) / step).clip(1, 255).astype(np.uint8)
