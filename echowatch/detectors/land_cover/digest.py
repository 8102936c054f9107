"""Boiling a map down, strip by strip, to what the catalogue keeps of it."""

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES
from echowatch.detectors.land_cover.levels import ratio_composite, to_decibels
from echowatch.detectors.land_cover.payload import SURE_BIT, VH_STEP
from echowatch.detectors.land_cover.tiling import Strip
from echowatch.ingest.sar.grid import CELL, Grid

SURE = 0.7
MAX_PICTURE_SIDE = 768


class Digest:
    def __init__(self, grid: Grid) -> None:
        self.pixels = np.zeros(len(CLASSES) + 1, int)
        # Strips begin on multiples of 32 rows, so any step up to that keeps its beat.
        self._step = next((step for step in (1, 2, 4, 8, 16) if max(grid.shape) / step <= MAX_PICTURE_SIDE), 32)
        self._cells: list[NDArray[np.uint8]] = []
        self._vh: list[NDArray[np.uint8]] = []
        self._small: list[NDArray[np.uint8]] = []

    def add(self, strip: Strip) -> None:
        classified = [np.count_nonzero(strip.classes == code) for code in range(1, len(CLASSES) + 1)]
        self.pixels += [np.count_nonzero(strip.levels[0]) - sum(classified), *classified]
        middles = (slice(CELL // 2, None, CELL),) * 2
        classes = strip.classes[middles]
        is_sure = (classes > 0) & (strip.confidence[middles] >= SURE)
        self._cells.append(np.where(is_sure, classes | SURE_BIT, classes))
        self._vh.append(cv2.blur(strip.levels[1], (7, 7))[CELL - 1 :: 2 * CELL, CELL - 1 :: 2 * CELL] // VH_STEP)
        self._small.append(np.stack([plane[:: self._step, :: self._step] for plane in (*strip.levels, strip.classes)]))

    def brightness_db(self) -> float:
        """A high percentile of VH, which a flood hardly moves but an error of calibration does."""
        vh = np.concatenate([small[1][small[1] > 0] for small in self._small])
        return round(float(np.percentile(to_decibels(vh), 80)), 2) if len(vh) else 0.0

    def arrays(self) -> dict[str, NDArray[np.uint8]]:
        small = np.concatenate(self._small, axis=1)
        _, backdrop = cv2.imencode(".jpg", ratio_composite(small[:2])[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 80))
        return {
            "cells": np.vstack(self._cells),
            "vh": np.vstack(self._vh),
            "small_classes": small[2],
            "backdrop": backdrop,
        }
