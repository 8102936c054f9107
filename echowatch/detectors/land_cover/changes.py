"""Finding new water and lost forest: what a pass shows for the first time, and the next two passes confirm."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import shapes

from echowatch.core.land_classes import FOREST, WATER
from echowatch.core.records import Details, Detection
from echowatch.core.times import iso
from echowatch.detectors.land_cover.levels import DB_PER_LEVEL
from echowatch.detectors.land_cover.passes import Pass
from echowatch.detectors.land_cover.payload import SURE_BIT, VH_STEP
from echowatch.detectors.land_cover.tracker import KIND, LOST_FOREST, NEW_WATER, REACH_S
from echowatch.detectors.masks import Mask
from echowatch.ingest.sar.grid import CELL, LON_LAT, PIXEL_M, Grid, transformer

CONFIRMING_PASSES = 2
EARLIER_PASSES = 4
MIN_HECTARES = 2.0
CELL_HECTARES = (CELL * PIXEL_M) ** 2 / 10_000
MIN_STEP_DB, MAX_WEATHER_DB = 1.5, 4.0


class ChangedPatch(NamedTuple):
    """A connected group of cells whose class has changed."""

    box: tuple[slice, slice]
    cells: Mask
    """Within the box."""
    score: float
    """A half if just enough of it is sure, and nearer 1 with more."""


def changes_at(first: Pass, passes: Sequence[Pass]) -> list[Detection]:
    """Return the confirmed changes that first appear in the pass `first`."""
    alike = [each for each in passes if each.is_comparable(first) and abs(each.start - first.start) <= REACH_S]
    earlier = [each for each in alike if each.start < first.start][-EARLIER_PASSES:]
    later = [each for each in alike if each.start >= first.start][: 1 + CONFIRMING_PASSES]
    if not earlier or len(later) <= CONFIRMING_PASSES:
        return []
    before = _last_two_classes([each.cells_on(first.grid) for each in earlier])
    after = np.stack([each.cells_on(first.grid) for each in later])
    sure = (before >= SURE_BIT).all(axis=0) & ((after >= SURE_BIT).sum(axis=0, dtype=np.uint8) >= CONFIRMING_PASSES)
    before, after = before % SURE_BIT, after % SURE_BIT
    known = (before > 0).all(axis=0) & (after > 0).all(axis=0)
    masks = {
        NEW_WATER: known & (before != WATER).all(axis=0) & (after == WATER).all(axis=0),
        LOST_FOREST: known & (before == FOREST).all(axis=0) & ((after != FOREST) & (after != WATER)).all(axis=0),
    }
    shared = {
        "relative_orbit": first.summary.relative_orbit,
        "previous_pass": iso(earlier[-1].start),
        "provisional": first.summary.provisional,
    }
    patches = [(change, patch) for change, mask in masks.items() for patch in _patches(mask, sure)]
    echoes = [_echoes_db(each, first.grid, [patch for _, patch in patches]) for each in (*earlier[-2:], *later)]
    return [
        Detection(
            KIND,
            first.start,
            later[-1].end,
            patch.score,
            details={"change": change, **shared, **_location(patch, first.grid)},
        )
        for (change, patch), levels_db in zip(patches, zip(*echoes, strict=True), strict=True)
        if _echo_has_changed(levels_db, [*earlier[-2:], *later])
    ]


def _echoes_db(satellite_pass: Pass, grid: Grid, patches: Sequence[ChangedPatch]) -> list[float]:
    """Return each patch's mean VH, from an arbitrary zero."""
    vh = satellite_pass.vh_on(grid) if patches else np.empty(0)
    return [float(vh[patch.box][patch.cells].mean()) * VH_STEP * DB_PER_LEVEL for patch in patches]


def _echo_has_changed(levels_db: Sequence[float], passes: Sequence[Pass]) -> bool:
    """Check that the backscatter changed too, since speckle, frost or rain alone can change a class."""
    brightness = np.array([each.summary.brightness_db for each in passes])
    relative = levels_db - (brightness - brightness[0]).clip(-MAX_WEATHER_DB, MAX_WEATHER_DB)
    since = -1 - CONFIRMING_PASSES
    steps = np.concatenate([np.subtract.outer(each[since:], each[:since]) for each in (np.array(levels_db), relative)])
    return bool(steps.max() <= -MIN_STEP_DB or steps.min() >= MIN_STEP_DB)


def _last_two_classes(history: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """Return each cell's last two classes, skipping unclassified ones. A single pass serves for both."""
    if len(history) == 1:
        return history[0][None]
    second, last = np.zeros_like(history[0]), history[0]
    for cells in history[1:]:
        second, last = np.where(cells > 0, last, second), np.where(cells > 0, cells, last)
    return np.stack([second, last])


def _patches(mask: Mask, sure: Mask) -> Iterator[ChangedPatch]:
    """Yield the patches that have enough confidently classified cells."""
    # A sliver one cell wide is a boundary drawn a little differently.
    solid = cv2.dilate(cv2.erode(mask.view(np.uint8), np.ones((2, 2))), np.ones((2, 2)), anchor=(0, 0))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    sure_hectares = np.bincount(labels[sure & (solid > 0)]) * CELL_HECTARES
    for label in np.flatnonzero(sure_hectares >= MIN_HECTARES):
        left, top, width, height, _ = boxes[label].tolist()
        box, hectares = np.s_[top : top + height, left : left + width], float(sure_hectares[label])
        yield ChangedPatch(box, labels[box] == label, round(hectares / (hectares + MIN_HECTARES), 3))


def _location(patch: ChangedPatch, grid: Grid) -> Details:
    placing = grid.transform @ Affine.scale(CELL) @ Affine.translation(patch.box[1].start, patch.box[0].start)
    ((polygon, _),) = shapes(patch.cells.view(np.uint8), patch.cells, transform=placing)
    rings = [
        np.transpose(transformer(grid.crs, LON_LAT).transform(*np.transpose(ring))) for ring in polygon["coordinates"]
    ]
    return {
        "hectares": round(int(patch.cells.sum()) * CELL_HECTARES, 2),
        "bbox": np.concatenate([rings[0].min(axis=0), rings[0].max(axis=0)]).round(5).tolist(),
        "polygon": {"type": "Polygon", "coordinates": [ring.round(5).tolist() for ring in rings]},
    }
