"""From the outlines that a reviewer draws on a height-time picture to masks on the instrument's own cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from echowatch.catalog.reviews.records import Part
from echowatch.catalog.reviews.writing import ReviewError
from echowatch.detectors.masks import Mask, StoredMask
from echowatch.detectors.stretches import RecordOutcomes, stretches
from echowatch.detectors.viewer import StoredSpan, Viewer
from echowatch.engines.bundle import Array


class Lasso(NamedTuple):
    adds: bool
    """False if it erases."""
    corners: Sequence[tuple[float, float]]
    """Each a time, and a height in metres."""


def redrawn(viewer: Viewer, span: StoredSpan, lassos: Sequence[Lasso]) -> list[Part]:
    """The exhibit's marks after the lassos, in order."""
    if not viewer.has_masks:
        raise ReviewError("only a picture of height against time has a mask to draw")
    variables = viewer.variables(span)
    (start, end), heights = variables["time_bounds"].values.T, variables["altitude"].values
    mask = variables["mask"].values > 0
    for adds, corners in lassos:
        mask[_inside(np.array(corners), (start + end) / 2, heights)] = adds
    occupied, half = np.asarray(mask.any(axis=1)), np.gradient(heights) / 2
    parts = []
    for run in stretches(RecordOutcomes(start, end, occupied, occupied)):
        if len(gates := np.flatnonzero(mask[run].any(axis=0))):
            bottom, top = round((heights - half)[gates[0]]), round((heights + half)[gates[-1]])
            encoded = StoredMask(start[run], end[run], heights, mask[run]).encode()
            parts.append(Part(float(start[run][0]), float(end[run].max()), bottom, top, encoded))
    return parts


def _inside(corners: Array, times: Array, heights: Array) -> Mask:
    """A cell is inside if an odd number of the outline's edges pass below its middle."""
    inside = np.zeros((len(times), len(heights)), bool)
    for (t0, h0), (t1, h1) in zip(corners, np.roll(corners, 1, axis=0), strict=True):
        crossed = (t0 <= times) != (t1 <= times)
        inside[crossed] ^= heights > (h0 + (times[crossed] - t0) / (t1 - t0) * (h1 - h0))[:, None]
    return inside
