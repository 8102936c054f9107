"""Drawing passes: the ratio composite beside the classes, with a row for each pass."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import cv2
import numpy as np

from echowatch.core.land_classes import CLASSES, COLOURS
from echowatch.core.records import Details
from echowatch.core.times import iso
from echowatch.detectors.land_cover.passes import Pass
from echowatch.detectors.plot import NO_DATA, add_legend, new_figure
from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, outline, transformer
from echowatch.ingest.sar.settings import Box

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In pixels: the longer side of a panel for one pass and for several, the least side, and the legend's width.
PANEL, SMALL_PANEL, MIN_PANEL, LEGEND = 560, 340, 260, 170
# JPEG blurs the black that stands for no data up to this level.
MAX_BLACK = 24


def draw_passes(
    site: str, passes: Sequence[Pass], changes: Sequence[Details] = (), near: Sequence[float] = ()
) -> "Figure":
    """Draw the passes with `changes` outlined. `near` is a box in degrees to zoom in on."""
    grid, summary = passes[-1].grid, passes[-1].summary
    if near:
        around = Grid.around(grid.crs, *outline(Box(*near)))
        grid = around.grown(max(max(around.shape) // 2, max(grid.shape) // 16, 100)).shared_with(grid) or grid
    scale = (PANEL if len(passes) == 1 else SMALL_PANEL) / max(grid.shape)
    height, width = (max(round(side * scale), MIN_PANEL) for side in grid.shape)
    subtitle = f"Relative orbit {summary.relative_orbit}. Coordinates in {grid.crs}. Grey: no data or no class."
    if summary.provisional:
        subtitle += " Starter model."
    title = f"{site}  {iso(passes[-1].start)}"
    figure, panels = new_figure(title, subtitle, (width, height), len(passes), 2, right=LEGEND)
    for satellite_pass, radar_axes, class_axes in zip(passes, panels[::2], panels[1::2], strict=True):
        _draw_maps(satellite_pass, radar_axes, class_axes)
        radar_axes.set_title(f"{iso(satellite_pass.start)[:10]}  red VV, green VH, blue VV/VH", size=10)
        radar_axes.set_ylabel("Northing (km)")
        class_axes.set_title("Classes", size=10)
        class_axes.tick_params(labelleft=False)
    for axes in panels:
        _draw_changes(axes, changes, grid.crs)
        axes.axis(_extent_km(grid))
        axes.set_facecolor(NO_DATA)
        axes.ticklabel_format(useOffset=False)
        axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    for axes in panels[-2:]:
        axes.set_xlabel("Easting (km)")
    add_legend(panels[1], dict(zip(CLASSES, COLOURS[1:], strict=True)))
    return figure


def _draw_maps(satellite_pass: Pass, radar_axes: "Axes", class_axes: "Axes") -> None:
    """Draw each slice, transparent where it has no data, so that neighbouring slices show through."""
    for each in satellite_pass.maps:
        classes, composite = each.array("small_classes"), cv2.imdecode(each.array("backdrop"), cv2.IMREAD_COLOR_RGB)
        has_data = (composite.max(axis=2) > MAX_BLACK) | (classes > 0)
        for axes, rgb, is_opaque in (
            (radar_axes, composite, has_data),
            (class_axes, np.array(COLOURS, np.uint8)[classes], classes > 0),
        ):
            rgba = np.dstack([rgb, is_opaque * np.uint8(255)])
            axes.imshow(rgba, extent=_extent_km(each.grid), origin="upper", interpolation="nearest")


def _draw_changes(axes: "Axes", changes: Sequence[Details], crs: str) -> None:
    for ring in (ring for change in changes for ring in change["polygon"]["coordinates"]):
        east, north = transformer(LON_LAT, crs).transform(*np.transpose(ring))
        for colour, width in (("black", 2.4), ("white", 0.8)):
            axes.plot(east / 1000, north / 1000, color=colour, linewidth=width)


def _extent_km(grid: Grid) -> tuple[float, float, float, float]:
    """Return the west, east, south and north edges."""
    km = PIXEL_M / 1000
    return km * grid.columns.start, km * grid.columns.stop, -km * grid.rows.stop, -km * grid.rows.start
