"""Drawing a heatmap with its events outlined."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Coverage
from echowatch.core.sun import SUN_EVENTS, minutes_from
from echowatch.core.times import DAY_S
from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.instances import LANDING, LAYER, TAKE_OFF
from echowatch.detectors.masks import Mask
from echowatch.detectors.plot import TIME_HEIGHT_SIZE, TimeHeightPlot, add_colour_bar, add_label, new_figure, span_title
from echowatch.detectors.stretches import usable_records
from echowatch.ingest.insects.scans import decibels
from echowatch.ingest.reading import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Normalize
    from matplotlib.figure import Figure

OUTLINE_COLOURS = {LAYER: "red", TAKE_OFF: "magenta", LANDING: "black"}
NEIGHBOUR_COLOUR = "darkorange"
LEGEND = (
    "Outlines: layer red, take-off magenta, landing black{}. "
    "White: no insects. Light grey: no data. Dark grey: rain or unusable."
)
# The paper gives no parameters for either filter.
CLAHE_LIMIT, CLAHE_TILES = 2.0, (4, 2)
GABOR_ANGLES, GABOR_WEIGHT = np.radians((70, 90, 110)), 0.5
PRESENCE_SCANS, DBZ_RANGE, STRIP_SHARE = 8, (-50, 0), 0.03
# In a longer picture, the labels of sunrise and sunset would overlap.
SUN_COLOUR, MAX_MARKED_S = "royalblue", 7 * DAY_S


class Outline(NamedTuple):
    """One event's cells in a heatmap."""

    kind: str
    score: float
    scans: NDArray[np.intp]
    mask: Mask
    """For each of `scans`, by row."""
    event_id: int | None = None
    """Without one, the outline is labelled with its position in the list."""
    is_neighbour: bool = False


def draw_heatmap(
    heatmap: Heatmap, outlines: Sequence[Outline], site: str, coverage: Sequence[Coverage], with_enhanced: bool = False
) -> "Figure":
    """Draw the measured values with the events outlined and numbered. `with_enhanced` adds the paper's picture."""
    from matplotlib.colors import ListedColormap, PowerNorm

    usable, edges = usable_records(heatmap.start, heatmap.end, coverage), heatmap.instrument.edges
    others = ", other events orange" * any(outline.is_neighbour for outline in outlines)
    subtitle = LEGEND.format(others) if usable.any() else f"Unusable: {coverage[0].reason}"
    title = span_title(site, heatmap.start[0], heatmap.end[-1])
    figure, panels = new_figure(title, subtitle, TIME_HEIGHT_SIZE, rows=1 + with_enhanced, gap=80)
    values, norm, label = _scaled(heatmap)
    pictures = [("Measured values", values, norm, label)]
    if with_enhanced:
        levels = _enhanced(np.nan_to_num(np.ma.getdata(norm(values))))
        pictures.append(("Enhanced with CLAHE and Gabor filters", levels, PowerNorm(1, 0, 255), "Level (no unit)"))
    blanks = _blanks(heatmap, (values if heatmap.instrument.presence else heatmap.values) == 0, usable)
    for axes, (name, cells, norm, label) in zip(panels, pictures, strict=True):
        plot = TimeHeightPlot(axes, heatmap.start, heatmap.end, edges, (edges[0], edges[-1]))
        add_colour_bar(axes, plot.show(np.where(np.isnan(values), np.nan, cells), cmap="viridis_r", norm=norm), label)
        plot.show(blanks, cmap=ListedColormap(["white", "#8c8c8c"]), vmin=0, vmax=1)
        _mark_the_sun(axes, heatmap)
        axes.set_ylabel("Height above ground (m)")
        axes.set_title(name if with_enhanced else "", size=10)
        for number, outline in enumerate(outlines, 1):
            mask = np.zeros(values.shape, bool)
            mask[outline.scans] = outline.mask
            colour = NEIGHBOUR_COLOUR if outline.is_neighbour else OUTLINE_COLOURS[outline.kind]
            plot.outline(mask, colour, str(outline.event_id or number))
    return figure


def _scaled(heatmap: Heatmap) -> tuple[Floats, "Normalize", str]:
    """Return the values to draw, with their colour scale and its label."""
    from matplotlib.colors import Normalize, PowerNorm

    if heatmap.instrument.presence:
        return _occupancy(heatmap.values), Normalize(0, 1), f"Share of {PRESENCE_SCANS} scans with insects"
    if heatmap.instrument.reflectivity:
        return decibels(heatmap.values.clip(1e-10)), Normalize(*DBZ_RANGE, clip=True), "Reflectivity of insects (dBZ)"
    most = max(float(np.quantile(np.nan_to_num(heatmap.values), 0.999)), 1)
    return heatmap.values, PowerNorm(0.5, 0, most), "Insects counted in the cell"


def _blanks(heatmap: Heatmap, is_empty: Mask, usable: Mask) -> Floats:
    """Return 0 for empty cells and 1 for those to grey out. If no scan is usable, the data is shown all the same.

    A cloud radar's hidden column is still worth seeing, so it gets only a strip along the top.
    """
    is_grey = np.zeros(is_empty.shape, bool)
    is_grey[~usable & usable.any() & (heatmap.rain | (not heatmap.instrument.is_cloud_radar))] = True
    is_grey[~usable, -max(round(STRIP_SHARE * is_empty.shape[1]), 1) :] = True
    return np.where(is_grey, 1, np.where(is_empty, 0, np.nan))


def _mark_the_sun(axes: "Axes", heatmap: Heatmap) -> None:
    """Draw a dashed line with a label at each sunrise and sunset."""
    latitude, longitude = heatmap.instrument.latitude, heatmap.instrument.longitude
    first, last = heatmap.start[0], heatmap.end[-1]
    if latitude is None or longitude is None or last - first > MAX_MARKED_S:
        return
    hours = np.arange(first, last + 3600, 3600)
    for event in SUN_EVENTS:
        times = np.unique((hours - 60 * minutes_from(event, hours, latitude, longitude)).round())
        for time in times[(times >= first) & (times <= last)]:
            x = np.interp(time, (first, last), axes.get_xlim())
            axes.axvline(float(x), color=SUN_COLOUR, linestyle="--", linewidth=1.2)
            add_label(axes, event, (float(x), 0.9), SUN_COLOUR, xycoords=("data", "axes fraction"))


def _occupancy(present: Floats) -> Floats:
    """Return the share of the nearby scans in which each cell had insects."""
    total, count = (
        cv2.blur(cells.astype(np.float32), (1, PRESENCE_SCANS))
        for cells in (np.nan_to_num(present), np.isfinite(present))
    )
    return np.where(np.isnan(present), np.nan, (total / np.maximum(count, 1e-6)).round(3))


def _enhanced(brightness: Floats) -> Floats:
    """Apply the paper's CLAHE and imaginary Gabor filters to values from 0 to 1. No measure uses the result."""
    grey = cv2.convertScaleAbs(np.ascontiguousarray(brightness.T), alpha=255)
    even = cv2.createCLAHE(CLAHE_LIMIT, CLAHE_TILES).apply(grey).astype(np.float32)
    kernels = [cv2.getGaborKernel((13, 13), 2.0, angle, 8.0, 0.4, np.pi / 2) for angle in GABOR_ANGLES]
    texture = np.max([np.abs(cv2.filter2D(even, -1, kernel / np.abs(kernel).sum())) for kernel in kernels], axis=0)
    return cv2.convertScaleAbs(even + GABOR_WEIGHT * texture, alpha=0.8, beta=20).T.astype(np.float32)
