"""The paper's enhanced heatmap, with each event outlined. It is for the eye only: no number comes from it."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Coverage
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import LANDING, LAYER, TAKE_OFF
from echowatch.detectors.masks import Mask
from echowatch.detectors.plot import LEFT, TOP, Plot, record_at_each_pixel, round_values
from echowatch.detectors.stretches import was_judged
from echowatch.ingest.insects.scans import Floats

WIDTH, HEIGHT = 1300, 525
INKS = {LAYER: (0, 0, 0), TAKE_OFF: (230, 0, 200), LANDING: (150, 70, 0)}
NO_DATA, NOT_USABLE = (215, 215, 215), (150, 170, 200)
LEGEND = (
    "Layers are outlined in black, take-off in magenta, landing in brown. White is empty, grey missing, slate rain."
)
# The paper gives no parameters for either filter.
CLAHE_LIMIT, CLAHE_TILES = 2.0, (4, 2)
GABOR_ANGLES, GABOR_WEIGHT = np.radians((70, 90, 110)), 0.5
PRESENCE_SCANS = 8


class Outline(NamedTuple):
    kind: str
    score: float
    scans: NDArray[np.intp]
    mask: Mask
    """For each of `scans`, by row."""


def enhance(values: Floats) -> NDArray[np.uint8]:
    """Grey levels, CLAHE, imaginary Gabor filters at several angles, false colour, and white for empty cells."""
    roots = np.sqrt(np.nan_to_num(values))
    grey = cv2.convertScaleAbs(roots, alpha=255 / max(float(np.quantile(roots, 0.999)), 1.0))
    even = cv2.createCLAHE(CLAHE_LIMIT, CLAHE_TILES).apply(grey).astype(np.float32)
    kernels = [cv2.getGaborKernel((13, 13), 2.0, angle, 8.0, 0.4, np.pi / 2) for angle in GABOR_ANGLES]
    texture = np.max([np.abs(cv2.filter2D(even, -1, kernel / np.abs(kernel).sum())) for kernel in kernels], axis=0)
    levels = cv2.convertScaleAbs(even + GABOR_WEIGHT * texture, alpha=0.8, beta=20)
    rgb = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO), cv2.COLOR_BGR2RGB)
    rgb[values == 0], rgb[np.isnan(values)] = 255, NO_DATA
    return rgb


def draw_heatmap(heatmap: Heatmap, outlines: Sequence[Outline], site: str, coverage: Sequence[Coverage]) -> Plot:
    usable = was_judged(heatmap.start, heatmap.end, coverage)
    fault = None if usable.any() else coverage[0].reason
    values, edges = heatmap.values.T, heatmap.instrument.edges
    if heatmap.instrument.presence:
        # The share of a few minutes in which a cell was occupied.
        total, count = (
            cv2.blur(a.astype(np.float32), (PRESENCE_SCANS, 1)) for a in (np.nan_to_num(values), np.isfinite(values))
        )
        values = np.where(np.isnan(values), np.nan, (total / np.maximum(count, 1e-6)).round(3) ** 3)
    cells = enhance(np.ascontiguousarray(values))
    cells[:, ~usable & (fault is None)] = NOT_USABLE
    scan, has_data = record_at_each_pixel(heatmap.start, heatmap.end, WIDTH)
    row = np.searchsorted(edges, np.linspace(edges[0], edges[-1], 2 * HEIGHT + 1)[1::2]) - 1
    rgb = np.ascontiguousarray(cells[row][:, scan])
    rgb[:, ~has_data] = NO_DATA
    corners = [_draw_outline(rgb, outline, scan, row) for outline in outlines]
    subtitle = f"Not judged: {fault}" if fault else LEGEND
    plot = Plot.over_time(rgb, site, (heatmap.start[0], heatmap.end[-1]), (edges[0], edges[-1]), subtitle)
    plot.y_axis(
        "Height above ground (m)",
        [((m - edges[0]) / np.ptp(edges), f"{m:g}") for m in round_values(edges[0], edges[-1], 8)],
    )
    for number, (x, y) in enumerate(corners, 1):
        plot.label((LEFT + x, TOP + HEIGHT - y), str(number))
    return plot


def _draw_outline(
    rgb: NDArray[np.uint8], outline: Outline, scan: NDArray[np.intp], row: NDArray[np.intp]
) -> tuple[int, int]:
    """Return the pixel at the top of its start."""
    position = np.searchsorted(outline.scans, scan).clip(0, len(outline.scans) - 1)
    inside = np.ascontiguousarray((outline.mask[position] & (outline.scans[position] == scan)[:, None])[:, row].T)
    cv2.drawContours(
        rgb,
        cv2.findContours(inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0],
        -1,
        INKS[outline.kind],
        2,
    )
    x = int(inside.any(axis=0).argmax())
    return x, HEIGHT - int(inside[::-1, x].argmax())
