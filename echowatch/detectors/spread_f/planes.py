"""The network's input: a sounding resampled to a square, with its polarisation and axes where they are known."""

from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.ingest.ionograms.sounding import EXTRAORDINARY, GRID_SIZE, Axis, Echoes, EchoGrid
from echowatch.ingest.reading import Floats

# The models of echowatch 0.2 take only the first plane. In the others, 0 means that nothing is known.
ECHO_PLANE, X_MODE_PLANE, HEIGHT_PLANE, FREQUENCY_PLANE = PLANES = range(4)
KM_PER_LEVEL, MHZ_PER_LEVEL = 6.0, 0.1

Indices = NDArray[np.intp]


def network_input(echoes: Echoes) -> EchoGrid:
    """Return the planes for a sounding: its echoes, its extraordinary echoes, and each cell's height and frequency."""
    planes = np.zeros((len(PLANES), GRID_SIZE, GRID_SIZE), np.uint8)
    grid = enlarged(echoes.grid)
    rows, columns = lit_cells(grid)
    fills = grid[rows, columns]
    planes[ECHO_PLANE] = _averaged(rows, columns, fills, grid.shape)
    if echoes.polarisation is not None:
        is_x = enlarged(echoes.polarisation)[rows, columns] == EXTRAORDINARY
        planes[X_MODE_PLANE] = _averaged(rows[is_x], columns[is_x], fills[is_x], grid.shape)
    if echoes.height_km:
        planes[HEIGHT_PLANE] = _levels(echoes.height_km, KM_PER_LEVEL)[:, None]
    if echoes.frequency_mhz:
        planes[FREQUENCY_PLANE] = _levels(echoes.frequency_mhz, MHZ_PER_LEVEL)
    return planes


def with_all_planes(planes: EchoGrid) -> EchoGrid:
    """Complete an input from a dataset of echowatch 0.2, which has only the echoes."""
    return np.pad(planes, ((0, len(PLANES) - len(planes)), (0, 0), (0, 0)))


def enlarged(grid: EchoGrid) -> EchoGrid:
    """Repeat cells until neither axis is shorter than the square's."""
    if min(grid.shape) >= GRID_SIZE:
        return grid
    rows, columns = (side * -(-GRID_SIZE // side) for side in grid.shape)
    return cv2.resize(grid, (columns, rows), interpolation=cv2.INTER_NEAREST_EXACT)


def lit_cells(grid: EchoGrid) -> tuple[Indices, Indices]:
    """Return the rows and columns of a grid's echoes. This is several times quicker than `nonzero`."""
    cells = np.flatnonzero(grid > 0)
    rows = cells // grid.shape[1]
    return rows, cells - rows * grid.shape[1]


def _averaged(rows: Indices, columns: Indices, fills: EchoGrid, shape: tuple[int, ...]) -> Floats:
    """Average the echoes over each cell of the square. Echoes are few, so this is quicker than resizing the grid."""
    (row, row_share), (column, column_share) = _overlaps(shape[0]), _overlaps(shape[1])
    cells = GRID_SIZE * row.take(rows, axis=1)[:, None] + column.take(columns, axis=1)
    shares = row_share.take(rows, axis=1)[:, None] * (column_share.take(columns, axis=1) * fills)
    return np.rint(np.bincount(cells.ravel(), shares.ravel(), GRID_SIZE**2)).reshape(GRID_SIZE, GRID_SIZE)


@lru_cache(256)
def _overlaps(size: int) -> tuple[Indices, Floats]:
    """For each cell of an axis: the two cells of the square that it may overlap, and how much of each it covers."""
    starts, width = np.arange(size) * GRID_SIZE / size, GRID_SIZE / size
    first = starts.astype(np.intp)
    covered = np.minimum(first + 1 - starts, width)
    return np.array([first, np.minimum(first + 1, GRID_SIZE - 1)]), np.array([covered, width - covered])


@lru_cache(256)
def cell_centres(axis: Axis, cells: int) -> Floats:
    """Return the value at the middle of each cell of an axis."""
    spacing = np.geomspace if axis.logarithmic else np.linspace
    return spacing(axis.low, axis.high, 2 * cells + 1)[1::2]


@lru_cache(256)
def _levels(axis: Axis, step: float) -> EchoGrid:
    return np.rint(cell_centres(axis, GRID_SIZE) / step).clip(1, 255).astype(np.uint8)
