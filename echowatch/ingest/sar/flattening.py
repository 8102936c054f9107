"""Radiometric terrain flattening, and the mask of layover and shadow.

A radar pixel gathers the echo of all the ground at its range, so a slope that faces the radar looks bright. Flattening
divides by the area that the ground shows to the radar (Small 2011). Outside layover and shadow that area depends only
on the slope along range, so it is worked out on the map's grid, and nothing is summed in the radar's.
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, transformer
from echowatch.ingest.sar.radiometry import Singles
from echowatch.ingest.sar.terrain import Terrain
from echowatch.ingest.sar.xml_values import Doubles

# The slope is averaged over about what one resolution cell of the radar, or one pixel of GLO-30, covers.
SMOOTHING_PIXELS, MARGIN = 2, 6
# A stronger correction belongs to ground on the edge of layover or shadow, which the DEM cannot resolve.
MAX_CORRECTION = 10
# How far along range a mountain can hide the ground, and the spacing of the profiles on which that is looked for.
REACH_M, PROFILE_STEP_M, PROFILE_NODE_STEP = 4000, 30, 16


class View(NamedTuple):
    """How the radar sees a block."""

    across: float
    down: float
    """The unit vector along range, away from the radar, in the map's columns and rows."""
    cotangent: Doubles
    """Of the angle of incidence on level ground, at the block's nodes."""


def flatten(terrain: Terrain, block: Grid, heights: Singles, view: View) -> tuple[Singles, list[NDArray[np.bool_]]]:
    """Return the factor that flattens a block's sigma0, and any masks that are false in layover and shadow."""
    gain, usable = _gain(block, heights, view)
    profiles = Profiles(block, view)
    visible = profiles.visible(terrain.measured(profiles, *profiles.nodes()))
    return gain, [mask for mask in (usable, visible) if mask is not None]


def _gain(block: Grid, heights: Singles, view: View) -> tuple[Singles, NDArray[np.bool_] | None]:
    """Return the factor that turns sigma0 into flattened gamma0 times the cosine of incidence, and where it is usable.

    The factor is 1 on level ground. Within MARGIN of the block's edge it is unreliable. None means usable everywhere.
    """
    offsets = np.arange(-MARGIN, MARGIN + 1, dtype=np.float32)
    smooth = cv2.getGaussianKernel(len(offsets), SMOOTHING_PIXELS, cv2.CV_32F).ravel()
    rise = smooth * offsets / (smooth @ offsets**2 * PIXEL_M)
    slope = cv2.sepFilter2D(heights, -1, rise * view.across, smooth, borderType=cv2.BORDER_REPLICATE)
    slope += cv2.sepFilter2D(heights, -1, smooth, rise * view.down, borderType=cv2.BORDER_REPLICATE)
    cotangent = block.spread(view.cotangent)
    # The ground's length along the line of sight, and across it, each relative to level ground's.
    along, facing = 1 - slope * cotangent, np.divide(slope, cotangent, out=slope)
    facing += 1
    gain = np.divide(along, np.maximum(facing, 1e-6, out=facing), out=along)
    low, high = cv2.minMaxLoc(gain)[:2]
    if low > 1 / MAX_CORRECTION and high < MAX_CORRECTION:
        return gain, None
    return gain.clip(0, MAX_CORRECTION), (gain > 1 / MAX_CORRECTION) & (gain < MAX_CORRECTION)


class Profiles:
    """Lines of points along range, which cross a block and reach REACH_M beyond it on both sides."""

    def __init__(self, block: Grid, view: View) -> None:
        self._block, self._cotangent = block, float(view.cotangent.mean())
        turn = np.array([[view.across, view.down], [-view.down, view.across]]) * PIXEL_M / PROFILE_STEP_M
        size = np.abs(turn) @ block.shape[::-1] + (2 * REACH_M / PROFILE_STEP_M, 2)
        self._nodes = np.ceil(size / PROFILE_NODE_STEP).astype(int) + 2
        length, count = (self._nodes - 2) * PROFILE_NODE_STEP
        self.shape = int(count), int(length)
        middle = (np.array([length, count]) - 1) / 2 - turn @ (np.array(block.shape[::-1]) - 1) / 2
        self._from_block = np.column_stack([turn, middle])

    def nodes(self) -> tuple[Doubles, Doubles]:
        """Return the longitudes and latitudes of sparse nodes, which cover the profiles with a margin."""
        points = np.meshgrid(*((np.arange(count) - 0.5) * PROFILE_NODE_STEP - 0.5 for count in self._nodes))
        column, row = np.tensordot(cv2.invertAffineTransform(self._from_block), [*points, np.ones_like(points[0])], 1)
        return transformer(self._block.crs, LON_LAT).transform(*self._block.transform @ (column + 0.5, row + 0.5))

    def spread(self, at_nodes: Doubles) -> Singles:
        """Interpolate values from the nodes to every point, bilinearly."""
        step = PROFILE_NODE_STEP
        return cv2.resize(at_nodes.astype(np.float32), None, fx=step, fy=step)[step:-step, step:-step]

    def visible(self, heights: Singles) -> NDArray[np.bool_] | None:
        """Return the block's pixels that are in neither layover nor shadow, or None for all. Heights may be NaN.

        Ground is in layover if other ground has the same range, and in shadow if nearer ground rises above the ray.
        """
        rise = np.diff(heights) / PROFILE_STEP_M
        if not ((rise > 1 / self._cotangent) | (rise < -self._cotangent)).any():
            return None
        distance = np.arange(self.shape[1], dtype=np.float32) * PROFILE_STEP_M
        slant, ray = distance - heights * self._cotangent, distance * self._cotangent + heights
        hidden = (slant < np.fmax.accumulate(slant, axis=1)) | (ray < np.fmax.accumulate(ray, axis=1))
        hidden |= slant > np.fmin.accumulate(slant[:, ::-1], axis=1)[:, ::-1]
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(hidden.astype(np.float32), self._from_block, self._block.shape[::-1], flags=flags) < 0.25
