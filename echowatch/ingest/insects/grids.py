"""Putting profiles on height grids, when a file's heights have gaps or differ from scan to scan."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import MAX_ROWS
from echowatch.ingest.netcdf import MAX_CELLS
from echowatch.ingest.reading import Floats

MAX_GRIDS = 50
# A profile belongs on a grid if its heights are within this share of a row of the grid's.
TOLERANCE = 0.25


class Gridded(NamedTuple):
    """The scans that share a height grid."""

    scans: NDArray[np.intp]
    heights_m: Floats
    counts: Floats
    """With the axes (scan, row), and NaN where a scan has no such row."""


def on_grids(heights_m: Floats, counts: Floats) -> list[Gridded]:
    """Group scans by their grid. `heights_m` is one row for all scans, or has the shape of `counts`, padded with NaN.

    Shifted grids are not merged, since the rows would then look thinner than they are, and the insects denser.
    """
    if heights_m.ndim == 1 and len(heights_m) > 1 and 0 < np.diff(heights_m).min() > np.diff(heights_m).max() / 1.5:
        return [Gridded(np.arange(len(counts)), heights_m, counts)]
    if heights_m.ndim == 1:
        profiles, members = heights_m[None], [np.arange(len(counts))]
    else:
        profiles, which = np.unique(np.nan_to_num(heights_m, nan=np.inf).round(2), axis=0, return_inverse=True)
        members = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
    grids: list[tuple[Floats, list[tuple[NDArray[np.intp], Floats]]]] = []
    # The longest come first, so that a shorter profile finds the grid that it is a part of.
    for index in np.argsort(-np.isfinite(profiles).sum(axis=1), kind="stable"):
        cells = np.argsort(profiles[index])[: np.isfinite(profiles[index]).sum()]
        if len(own := profiles[index][cells]) < 2 or (np.diff(own) <= 0).any():
            continue
        if not (found := next((each for each in grids if _fits(own, each[0])), None)):
            grids.append(found := (_with_gaps_filled(own), []))
        if len(grids) > MAX_GRIDS:
            raise BadInput(f"its heights form more than the limit of {MAX_GRIDS} different grids")
        values = _matrix(len(members[index]), len(found[0]), np.nan)
        values[:, _nearest(own, found[0])] = counts[np.ix_(members[index], cells)]
        found[1].append((members[index], values))
    return [_joined(grid, parts) for grid, parts in grids]


def _joined(grid: Floats, parts: list[tuple[NDArray[np.intp], Floats]]) -> Gridded:
    scans, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.argsort(scans)
    return Gridded(scans[order], grid, counts[order])


def _nearest(heights_m: Floats, grid: Floats) -> NDArray[np.intp]:
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, heights_m)


def _fits(heights_m: Floats, grid: Floats) -> bool:
    rows = _nearest(heights_m, grid)
    is_close = (np.abs(grid[rows] - heights_m) <= TOLERANCE * np.gradient(grid)[rows]).all()
    return bool(is_close and np.diff(rows).min() == 1 == np.median(np.diff(rows)))


def _with_gaps_filled(heights_m: Floats) -> Floats:
    """Add the rows that an even grid lacks, so that the rows beside a gap are not taken to span it."""
    steps = np.diff(heights_m)
    beside = np.pad(steps, 1, "reflect")
    parts = np.rint(steps / np.maximum(beside[:-2], beside[2:])).clip(1, MAX_ROWS).astype(int)
    return np.interp(np.arange(parts.sum() + 1), np.cumsum([0, *parts]), heights_m)


def profiles_from_cells(scan: NDArray[np.intp], height_m: Floats, count: Floats) -> tuple[Floats, Floats]:
    """Arrange cells, sorted by scan and height, as the heights and counts that `on_grids` takes.

    A cell that is not listed is missing, unless the table is of the kind that lists no zeros.
    """
    if lists_every_cell(scan, height_m, count):
        slot = np.arange(len(scan)) - np.searchsorted(scan, scan)
        heights, counts = (_matrix(scan[-1] + 1, slot.max() + 1, np.nan) for _ in range(2))
        heights[scan, slot], counts[scan, slot] = height_m, count
        return heights, counts
    heights, slot = _implied_heights(scan, height_m)
    counts = _matrix(scan[-1] + 1, heights.shape[-1], 0)
    counts[scan, slot] = count
    return heights, counts


def lists_every_cell(scan: NDArray[np.intp], height_m: Floats, count: Floats) -> bool:
    """Return whether the table lists its empty cells too. A lone zero only marks a scan that had no targets."""
    is_same_scan = np.diff(scan) == 0
    if (count[1:][is_same_scan] == 0).any() or not is_same_scan.any():
        return bool(is_same_scan.any())
    steps = np.diff(height_m)[is_same_scan]
    return bool(np.mean(steps < 1.2 * np.median(steps)) > 0.99)


def _implied_heights(scan: NDArray[np.intp], height_m: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return the heights of a table that lists only the cells with targets, and each cell's place among them."""
    steps = np.diff(height_m)[np.diff(scan) == 0]
    step = steps.min(initial=np.inf)
    if (
        not len(steps)
        or np.ptp(height_m) > MAX_ROWS * step
        or np.abs(steps / step - np.rint(steps / step)).max() > 0.05
    ):
        return np.unique(height_m, return_inverse=True)
    place = (height_m - height_m.min()) / step
    slot, shift = np.floor(place + 0.05).astype(np.intp), np.zeros(scan[-1] + 1)
    shift[scan] = (place - slot).round(2)
    return height_m.min() + step * (
        _matrix(len(shift), slot.max() + 1, shift[:, None]) + np.arange(slot.max() + 1)
    ), slot


def _matrix(scans: int, rows: int, value: Floats | float) -> Floats:
    if scans * rows > MAX_CELLS:
        raise BadInput(f"its times and heights span more than the limit of {MAX_CELLS:,} cells")
    return np.full((scans, rows), value, float)
