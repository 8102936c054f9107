"""New water and lost forest: what a pass shows for the first time, and the next two passes show too."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import shapes

from echowatch.detectors.land_cover.classes import FOREST, WATER
from echowatch.detectors.land_cover.passes import Pass
from echowatch.detectors.land_cover.tracker import KIND, LOST_FOREST, NEW_WATER, REACH_S
from echowatch.ingest.sar.grid import CELL, LON_LAT, PIXEL_M, Grid, transformer
from echowatch.records import Details, Detection
from echowatch.times import iso

CONFIRMING_PASSES = 2
EARLIER_PASSES = 4
MIN_HECTARES = 2.0
CELL_HECTARES = (CELL * PIXEL_M) ** 2 / 10_000
# A lone earlier pass has no second to vouch for it, so it must be as bright as the later ones.
MAX_SHIFT_DB = 1.5

Mask = NDArray[np.bool_]


def changes_at(first: Pass, passes: Sequence[Pass]) -> list[Detection]:
    alike = [each for each in passes if each.is_comparable(first) and abs(each.start - first.start) <= REACH_S]
    earlier = [each for each in alike if each.start < first.start][-EARLIER_PASSES:]
    later = [each for each in alike if each.start >= first.start][: 1 + CONFIRMING_PASSES]
    if not earlier or len(later) <= CONFIRMING_PASSES or not _is_trustworthy(earlier, later):
        return []
    before = _last_two_classes([each.cells_on(first.grid) for each in earlier])
    after = np.stack([each.cells_on(first.grid) for each in later])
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
    return [
        Detection(KIND, first.start, later[-1].end, score, details={"change": change, **shared, **place})
        for change, mask in masks.items()
        for score, place in _patches(mask, first.grid)
    ]


def _is_trustworthy(earlier: Sequence[Pass], later: Sequence[Pass]) -> bool:
    shift = earlier[0].summary.brightness_db - float(np.median([each.summary.brightness_db for each in later]))
    return len(earlier) > 1 or abs(shift) <= MAX_SHIFT_DB


def _last_two_classes(history: list[NDArray[np.uint8]]) -> NDArray[np.uint8]:
    """A pass that was unsure of a cell is passed over. If there is only one pass, it stands for both."""
    if len(history) == 1:
        return history[0][None]
    second, last = np.zeros_like(history[0]), history[0]
    for cells in history[1:]:
        second, last = np.where(cells > 0, last, second), np.where(cells > 0, cells, last)
    return np.stack([second, last])


def _patches(mask: Mask, grid: Grid) -> Iterator[tuple[float, Details]]:
    """Each with a score that is a half at the smallest size reported, and nears 1 as the patch grows."""
    # A sliver one cell wide is a boundary drawn a little differently.
    solid = cv2.dilate(cv2.erode(mask.view(np.uint8), np.ones((2, 2))), np.ones((2, 2)), anchor=(0, 0))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(solid, connectivity=4)
    for label in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] * CELL_HECTARES >= MIN_HECTARES) + 1:
        left, top, width, height, cells = boxes[label].tolist()
        patch = labels[top : top + height, left : left + width] == label
        placing = grid.transform @ Affine.scale(CELL) @ Affine.translation(left, top)
        ((polygon, _),) = shapes(patch.view(np.uint8), patch, transform=placing)
        rings = [
            np.transpose(transformer(grid.crs, LON_LAT).transform(*np.transpose(ring)))
            for ring in polygon["coordinates"]
        ]
        hectares = round(cells * CELL_HECTARES, 2)
        place = {
            "hectares": hectares,
            "bbox": np.concatenate([rings[0].min(axis=0), rings[0].max(axis=0)]).round(5).tolist(),
            "polygon": {"type": "Polygon", "coordinates": [ring.round(5).tolist() for ring in rings]},
        }
        yield round(hectares / (hectares + MIN_HECTARES), 3), place
