"""Drawing a pass as its ratio composite and its classes, and a change as the passes before and after it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from echowatch.core.land_classes import CLASSES, COLOURS, UNCLASSIFIED
from echowatch.core.records import Details
from echowatch.core.times import iso
from echowatch.detectors.land_cover.passes import Pass, Slice
from echowatch.detectors.plot import NO_DATA, add_label, add_legend, new_figure
from echowatch.detectors.viewer import OutlinedEvent
from echowatch.engines.bundle import Array
from echowatch.ingest.sar.grid import LON_LAT, PIXEL_M, Grid, outline, transformer
from echowatch.ingest.sar.settings import Box

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# In pixels: the longer side of a pass's panel, its least side, the legend's width, and the side of a change's panel.
PANEL, MIN_PANEL, LEGEND, CHANGE_PANEL = 560, 260, 170, 520
# JPEG blurs the black that stands for no data up to this level.
MAX_BLACK = 24
# How much ground is shown on each side of a change: a share of its size, and at least this many pixels.
CLOSE_MARGIN, WIDE_MARGIN = (0.5, 60), (2.0, 400)
COMPOSITE = "red VV, green VH, blue VV/VH"
CLASS_COLOURS = dict(zip(CLASSES, COLOURS[1:], strict=True)) | {UNCLASSIFIED: COLOURS[0]}


def draw_pass(site: str, satellite_pass: Pass, changes: Sequence[OutlinedEvent] = ()) -> "Figure":
    """Draw a pass's composite beside its classes, with `changes` outlined."""
    grid = satellite_pass.grid
    height, width = (max(round(side * PANEL / max(grid.shape)), MIN_PANEL) for side in grid.shape)
    title = f"{site}  {_time(satellite_pass)}"
    figure, (radar, classes) = new_figure(title, _subtitle(satellite_pass), (width, height), 1, 2, right=LEGEND)
    _draw_radar(radar, satellite_pass)
    _draw_classes(classes, satellite_pass)
    for axes, name in ((radar, f"{_day(satellite_pass)}  {COMPOSITE}"), (classes, "Classes")):
        _finish(axes, name, grid, changes)
        axes.set_xlabel("Easting (km)")
    radar.set_ylabel("Northing (km)")
    classes.tick_params(labelleft=False)
    add_legend(classes, CLASS_COLOURS)
    return figure


def draw_change(
    site: str, passes: Sequence[Pass], change: Details, changes: Sequence[OutlinedEvent], is_close_up: bool
) -> "Figure":
    """Draw large composites before and after a change. Below them are their classes, and the confirming pass."""
    before, after, confirming = passes
    around = Grid.around(after.grid.crs, *outline(Box(*change["bbox"])))
    share, least = CLOSE_MARGIN if is_close_up else WIDE_MARGIN
    # A large area is stored with coarse pixels, so it is not enlarged as much.
    margin = max(int(share * max(around.shape)), least, max(after.grid.shape) // 16)
    grid = around.grown(margin).shared_with(after.grid) or after.grid
    name = change["change"].replace("-", " ").capitalize()
    title = f"{name}, {change['hectares']:g} ha, at {site} between {_day(before)} and {_day(after)}"
    subtitle = f"{_subtitle(after)} Radar: {COMPOSITE}."
    figure, panels = new_figure(title, subtitle, (CHANGE_PANEL // 2 - 20,) * 2, 3, 4, gap=40, right=LEGEND)
    cells: Any = panels[0].get_gridspec()
    large = [figure.add_subplot(cells[:2, :2]), figure.add_subplot(cells[:2, 2:])]
    for axes in panels[:8]:
        axes.remove()
    for axes, name, draw, satellite_pass in zip(
        (*large, *panels[8:]),
        ("Before", "After", "Classes before", "Classes after", "Confirmed", "Classes"),
        (_draw_radar, _draw_radar, _draw_classes, _draw_classes, _draw_radar, _draw_classes),
        (before, after, before, after, confirming, confirming),
        strict=True,
    ):
        draw(axes, satellite_pass)
        _finish(axes, f"{name}: {_day(satellite_pass)}", grid, changes)
        axes.title.set_fontsize(13 if axes in large else 10)
        axes.tick_params(labelleft=axes is large[0], labelbottom=axes not in large, labelsize=8)
    large[0].set_ylabel("Northing (km)")
    panels[8].set_xlabel("Easting (km)")
    add_legend(panels[-1], CLASS_COLOURS)
    return figure


def _time(satellite_pass: Pass) -> str:
    return iso(satellite_pass.start) if satellite_pass.maps[0].observation.dated else "undated"


def _day(satellite_pass: Pass) -> str:
    return _time(satellite_pass)[:10]


def _subtitle(satellite_pass: Pass) -> str:
    summary = satellite_pass.summary
    orbit = f"Relative orbit {summary.relative_orbit}. " if summary.relative_orbit else ""
    return f"{orbit}Coordinates in {summary.crs}. Grey: not seen." + " Starter model." * summary.provisional


def _draw_radar(axes: "Axes", satellite_pass: Pass) -> None:
    for each in satellite_pass.maps:
        _draw_slice(axes, each.grid, *_backdrop(each))


def _draw_classes(axes: "Axes", satellite_pass: Pass) -> None:
    for each in satellite_pass.maps:
        _draw_slice(axes, each.grid, np.array(COLOURS, np.uint8)[each.array("small_classes")], _backdrop(each)[1])


def _backdrop(part: Slice) -> tuple[Array, Array]:
    """Return a slice's composite, and where it has data."""
    composite = cv2.imdecode(part.array("backdrop"), cv2.IMREAD_COLOR_RGB)
    return composite, (composite.max(axis=2) > MAX_BLACK) | (part.array("small_classes") > 0)


def _draw_slice(axes: "Axes", grid: Grid, rgb: Array, has_data: Array) -> None:
    """It is transparent where it has no data, so that neighbouring slices show through."""
    rgba = np.dstack([rgb, has_data * np.uint8(255)])
    axes.imshow(rgba, extent=_extent_km(grid), origin="upper", interpolation="nearest")


def _finish(axes: "Axes", title: str, grid: Grid, changes: Sequence[OutlinedEvent]) -> None:
    """Outline the changes, each with its id, and limit the axes to the grid."""
    for event_id, (change, *_), is_neighbour in changes:
        if not Grid.around(grid.crs, *outline(Box(*change.details["bbox"]))).shared_with(grid):
            continue
        colour = "cyan" if is_neighbour else "white"
        for number, ring in enumerate(change.details["polygon"]["coordinates"]):
            east, north = np.divide(transformer(LON_LAT, grid.crs).transform(*np.transpose(ring)), 1000)
            axes.plot(east, north, color="black", linewidth=2.8)
            axes.plot(east, north, color=colour, linewidth=1.2)
            if number == 0:
                add_label(axes, str(event_id), (east[north.argmax()], north.max()), colour)
    axes.axis(_extent_km(grid))
    axes.set_facecolor(NO_DATA)
    axes.set_title(title, size=10)
    axes.ticklabel_format(useOffset=False)
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])


def _extent_km(grid: Grid) -> tuple[float, float, float, float]:
    """Return the west, east, south and north edges."""
    km = PIXEL_M / 1000
    return km * grid.columns.start, km * grid.columns.stop, -km * grid.rows.stop, -km * grid.rows.start
