"""A picture of passes: the ratio composite beside the classes, a row for each pass."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import CLASSES, COLOURS
from echowatch.core.records import Details
from echowatch.core.times import iso
from echowatch.detectors.land_cover.passes import Pass
from echowatch.detectors.plot import LEFT, TOP, Plot, round_values
from echowatch.ingest.sar.grid import PIXEL_M, Grid, outline
from echowatch.ingest.sar.settings import Box

PANEL, SMALL_PANEL, GAP, LEGEND = 560, 340, 8, 150
MIN_PANEL = 160
BLANK = (235, 235, 235)


def draw_passes(site: str, passes: Sequence[Pass], changes: Sequence[Details] = (), near: Sequence[float] = ()) -> Plot:
    """`changes` are outlined. `near` is a box in degrees to close in on."""
    grid = passes[-1].grid
    if near:
        around = Grid.around(grid.crs, *outline(Box(*near)))
        grid = around.grown(max(max(around.shape) // 2, max(grid.shape) // 16, 100)).shared_with(grid) or grid
    scale = (PANEL if len(passes) == 1 else SMALL_PANEL) / max(grid.shape)
    height, width = (max(round(side * scale), 1) for side in grid.shape)
    row_height, column_width = max(height, MIN_PANEL) + GAP, max(width, MIN_PANEL) + GAP
    canvas = np.full((len(passes) * row_height - GAP, 2 * column_width - GAP, 3), 255, np.uint8)
    for row, each in enumerate(passes):
        for column, panel in enumerate(_panels(each, grid, (width, height))):
            _outline(panel, changes, grid, scale)
            canvas[row * row_height :, column * column_width :][:height, :width] = panel
    summary = passes[-1].summary
    subtitle = f"Relative orbit {summary.relative_orbit}. Left: red VV, green VH, blue VV/VH. Right: classes"
    plot = Plot(
        canvas[::-1],
        f"{site}  {iso(passes[-1].start)}",
        subtitle + ", by the starter model" * summary.provisional,
        LEGEND,
    )
    for row, each in enumerate(passes if len(passes) > 1 else ()):
        plot.label((LEFT + 6, TOP + row * row_height + 22), iso(each.start)[:10])
    _axes(plot, grid, scale)
    for row, (name, colour) in enumerate(zip((*CLASSES, "unclassified"), (*COLOURS[1:], BLANK), strict=True)):
        x, y = LEFT + plot.width + 14, TOP + 22 * row
        plot.draw.rectangle((x, y, x + 14, y + 14), colour, "black")
        plot.write((x + 21, y + 7), name, "lm")
    return plot


def _panels(seen: Pass, grid: Grid, size: tuple[int, int]) -> list[NDArray[np.uint8]]:
    backdrop, classes = np.full((*size[::-1], 3), BLANK, np.uint8), np.zeros(size[::-1], np.uint8)
    for each in seen.maps:
        small = each.array("small_classes")
        own_step = np.divide(each.grid.shape, small.shape)[::-1]
        step = np.divide(grid.shape[::-1], size) / own_step
        offset = np.subtract((grid.columns.start, grid.rows.start), (each.grid.columns.start, each.grid.rows.start))
        placing = np.column_stack([np.diag(step), offset / own_step + (step - 1) / 2])
        picture = cv2.warpAffine(
            cv2.imdecode(each.array("backdrop"), cv2.IMREAD_COLOR),
            placing,
            size,
            flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR,
        )
        placed = cv2.warpAffine(small, placing, size, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_NEAREST)
        np.copyto(backdrop, picture[..., ::-1], where=((picture.max(axis=2) > 24) | (placed > 0))[..., None])
        np.copyto(classes, placed, where=placed > 0)
    return [backdrop, np.array([BLANK, *COLOURS[1:]], np.uint8)[classes]]


def _outline(panel: NDArray[np.uint8], changes: Sequence[Details], grid: Grid, scale: float) -> None:
    rings = [ring for change in changes for ring in change["polygon"]["coordinates"]]
    drawn = [((grid.pixels_at(*np.transpose(ring)) + 0.5) * scale).round().astype(np.int32) for ring in rings]
    for colour, thickness in (((0, 0, 0), 3), ((255, 255, 255), 1)):
        cv2.polylines(panel, drawn, True, colour, thickness)


def _axes(plot: Plot, grid: Grid, scale: float) -> None:
    """Along the first panel."""
    west, east, north, south = (
        edge * PIXEL_M / 1000 for edge in (grid.columns.start, grid.columns.stop, -grid.rows.start, -grid.rows.stop)
    )
    per_km = scale * 1000 / PIXEL_M
    across, up = (
        round_values(low, high, max(round((high - low) * per_km / 70), 1))
        for low, high in ((west, east), (south, north))
    )
    plot.x_axis(f"Easting (km, {grid.crs})", [((km - west) * per_km / plot.width, f"{km:g}") for km in across])
    plot.y_axis("Northing (km)", [(1 - (north - km) * per_km / plot.height, f"{km:g}") for km in up])
