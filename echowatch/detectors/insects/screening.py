"""Checking a cloud radar's layers against the data, since Cloudnet's insects include echoes of other things."""

import numpy as np

from echowatch.detectors.insects.heatmap import LOWEST_EDGE_M, ROW_M, Heatmap
from echowatch.detectors.insects.instances import LAYER, STEP_S, Instance
from echowatch.engines.bundle import Array

# A layer is compared with the emptiest air within this many of its depths below.
REACH_DEPTHS, SMOOTHED_ROWS, MIN_CONTRAST = 1.6, 3, 1.25
# The last drops of a shower are taken for insects, so a layer must also be seen well away from rain.
RAIN_REACH_S, MIN_DRY_S = 900, 1200
# Wisps of cloud and loose swarms look like faint layers in presence, but do not last. So the excess over the air below
# must reach this many standard deviations. A swarm takes minutes to pass, so each step counts as one trial.
MIN_SIGNIFICANCE = 3.3


def screened(instances: list[Instance], planes: Array, heatmap: Heatmap, origin: float) -> list[Instance]:
    """Leave out the layers that are only the top of the insects below, the edge of rain, or a passing wisp."""
    rain_steps = (heatmap.middle[heatmap.rain] - origin) / STEP_S
    return [
        each
        for each in instances
        if each.kind != LAYER or (_is_seen_dry(each, rain_steps) and _stands_out(each, planes, heatmap))
    ]


def _is_seen_dry(layer: Instance, rain_steps: Array) -> bool:
    """A few stray scans of rain, which are mostly misclassified insects, do not count."""
    wet_scans = (np.abs(layer.steps[:, None] + 0.5 - rain_steps) * STEP_S < RAIN_REACH_S).sum(axis=1)
    return bool((wet_scans <= 2).sum() * STEP_S >= MIN_DRY_S)


def _stands_out(layer: Instance, planes: Array, heatmap: Heatmap) -> bool:
    inside, below = _levels(layer, planes)
    if heatmap.instrument.reflectivity:
        return inside**2 > MIN_CONTRAST * below**2
    # On this scale, the share of n trials has a variance of 1/n.
    high, low = 2 * np.arcsin(np.sqrt(np.minimum([inside, below], 1)))
    return bool((high - low) * np.sqrt(len(layer.steps)) >= MIN_SIGNIFICANCE)


def _levels(layer: Instance, planes: Array) -> tuple[float, float]:
    """Return the highest mean value along a layer, and the lowest along the air beneath."""
    depth = float(np.median(layer.tops_m - layer.bottoms_m)) / ROW_M
    centres = ((layer.tops_m + layer.bottoms_m) / 2 - LOWEST_EDGE_M) // ROW_M
    offsets = np.arange(-round(REACH_DEPTHS * depth) - SMOOTHED_ROWS, round(depth / 2) + 2)
    rows = (centres.astype(int) + offsets[:, None]).clip(0, planes.shape[1] - 1)
    along = (planes[:2, rows, 2 * layer.steps] + planes[:2, rows, 2 * layer.steps + 1]).sum(axis=2)
    total, cells = (np.convolve(each, np.ones(SMOOTHED_ROWS), "same") for each in along)
    # A row counts if at least half of it was measured.
    is_seen, means = cells >= SMOOTHED_ROWS * len(layer.steps), total / cells.clip(1)
    is_inside = np.abs(offsets) <= depth / 2
    inside = float(means[is_seen & is_inside].max(initial=0))
    return inside, float(means[is_seen & (offsets < 0)].min(initial=inside))
