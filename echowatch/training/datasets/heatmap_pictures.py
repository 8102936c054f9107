"""A heatmap that exists only as a picture, as counts on the paper's axes."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from scipy.spatial import KDTree

from echowatch.core.records import Observation
from echowatch.engines.bundle import Array
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Instrument, to_observations, whole_scans

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
SCAN_S, BOTTOM_M, TOP_M = 66.0, 100.0, 1500.0
MAX_PIXELS = 2**22
COLOUR_MAPS = ("JET", "TURBO", "VIRIDIS", "PARULA", "INFERNO", "PLASMA", "MAGMA", "HOT")
# The mean distance in RGB that compression may put between a picture and its colour map.
MAX_COLOUR_ERROR = 20


def picture_observations(path: Path, site: str, start: float, peak_count: float | None) -> list[Observation]:
    """A column is a scan, and the top row the highest. Grey levels are counts, unless `peak_count` scales them."""
    with Image.open(path) as image:
        if image.width * image.height > MAX_PIXELS or image.height < 2:
            raise BadInput(f"a heatmap has at least two rows, and at most {MAX_PIXELS:,} pixels")
        rgb = np.asarray(image.convert("RGB"))
    if (is_colour := np.ptp(rgb, axis=2).any()) and not peak_count:
        raise BadInput("colours do not say how many insects: put the counts beside it, or give --peak-count")
    counts = (_levels(rgb) if is_colour else rgb[..., 0]) * ((peak_count or 255) / 255)
    edges = np.linspace(BOTTOM_M, TOP_M, len(counts) + 1)
    instrument = Instrument(tuple(((edges[1:] + edges[:-1]) / 2).tolist()))
    times = start + SCAN_S * np.arange(counts.shape[1])
    return to_observations(site, whole_scans(instrument, times, SCAN_S, counts[::-1].T))


def _levels(rgb: Array) -> Array:
    """By whichever usual colour map fits best. White is a cell without insects."""
    colours, which, sizes = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True, return_counts=True)
    ramp = np.arange(256, dtype=np.uint8)[:, None]
    maps = (cv2.applyColorMap(ramp, getattr(cv2, f"COLORMAP_{name}"))[:, 0, ::-1] for name in COLOUR_MAPS)
    fits = [KDTree(np.vstack([palette, (255, 255, 255)])).query(colours) for palette in maps]
    errors, levels = min(fits, key=lambda fit: fit[0] @ sizes)
    if errors @ sizes > MAX_COLOUR_ERROR * sizes.sum():
        raise BadInput(f"its colours are on none of the maps {', '.join(COLOUR_MAPS).lower()}")
    return (levels % 256)[which].reshape(rgb.shape[:2])
