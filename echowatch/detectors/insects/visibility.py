"""Where a cloud radar could not have seen a layer: among so many insects that presence saturates, or in cloud."""

import numpy as np
from numpy.typing import NDArray

from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.masks import Mask
from echowatch.ingest.insects.scans import count_within
from echowatch.ingest.reading import Floats

# Most layers lie between these heights.
LAYER_HEIGHTS_M, MAX_HIDDEN_SHARE = (200.0, 1000.0), 0.5
SATURATED_OCCUPANCY, NEARBY_S = 0.9, 600.0
_LAYER_HEIGHTS = "{:,.0f} to {:,.0f} m".format(*LAYER_HEIGHTS_M)
HIDDEN_BY_INSECTS = f"presence is saturated over most of {_LAYER_HEIGHTS}, where it would hide a layer"
HIDDEN_BY_CLOUD = f"cloud or drizzle hides most of {_LAYER_HEIGHTS}"


def saturated_cells(heatmap: Heatmap) -> Mask:
    """Return which cells have insects in nearly all scans around them. Only presence saturates."""
    if not heatmap.instrument.presence:
        return np.zeros(heatmap.values.shape, bool)
    present, measured = (_nearby(heatmap, cells) for cells in (heatmap.values > 0, np.isfinite(heatmap.values)))
    return present > SATURATED_OCCUPANCY * measured


def hidden_shares(heatmap: Heatmap) -> tuple[Floats, Floats]:
    """Return for each scan the share of LAYER_HEIGHTS_M that is saturated, and the share that is otherwise unseen."""
    depths = np.diff(heatmap.instrument.edges.clip(*LAYER_HEIGHTS_M))
    saturated, missing = saturated_cells(heatmap), np.isnan(heatmap.values)
    unseen = (_nearby(heatmap, missing) > _nearby(heatmap, ~missing)) & ~saturated
    return saturated @ depths / max(depths.sum(), 1), unseen @ depths / max(depths.sum(), 1)


def _nearby(heatmap: Heatmap, cells: Mask) -> NDArray[np.int32]:
    """Count the true cells of each row in the scans around each scan, leaving out rain."""
    return count_within(cells & ~heatmap.rain[:, None], heatmap.start, NEARBY_S, NEARBY_S)
