"""The layout that all figures share, and the plot of height against time.

matplotlib is slow to import, so it is imported only when something is drawn. It is not thread-safe.
"""

import gc
import io
import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from echowatch.core.atomic import atomic_write
from echowatch.core.times import iso
from echowatch.engines.bundle import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable
    from matplotlib.figure import Figure

QUICKLOOK_SUFFIX = ".quicklook.png"
FRAME_KEY = "frame"
NO_DATA = "#dddddd"
# Sizes are in pixels. The layout is fixed, so that the axes stay in place when the pages hide the outlines.
DPI = 100
LEFT, TOP, RIGHT, BOTTOM = 92, 52, 110, 52
TIME_HEIGHT_SIZE = (1100, 420)
_TIME_HEIGHT = "time-height"
_LABEL_HEIGHT = 18


def new_figure(
    title: str, subtitle: str, size: tuple[int, int], rows: int = 1, columns: int = 1, gap: int = 60, right: int = RIGHT
) -> tuple["Figure", list["Axes"]]:
    """Make a figure with a grid of axes, each `size` pixels wide and high. Several axes get room for a title each."""
    from matplotlib.figure import Figure

    gc.collect()  # Earlier figures are reference cycles that hold megabytes each, and collections are otherwise rare.
    (width, height), top = size, TOP if rows * columns == 1 else TOP + 24
    full_width, full_height = LEFT + columns * (width + gap) - gap + right, top + rows * (height + gap) - gap + BOTTOM
    figure = Figure((full_width / DPI, full_height / DPI), DPI)
    figure.subplots_adjust(
        LEFT / full_width,
        BOTTOM / full_height,
        1 - right / full_width,
        1 - top / full_height,
        gap / width,
        gap / height,
    )
    for text, baseline, font_size in ((title, 22, 12), (subtitle, 42, 9.5)):
        figure.text(LEFT / full_width, 1 - baseline / full_height, text, size=font_size, parse_math=False)
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def add_colour_bar(axes: "Axes", image: "ScalarMappable", label: str, **options: Any) -> None:
    """Draw a colour bar to the right of the axes."""
    width = axes.bbox.width
    axes.figure.colorbar(image, axes.inset_axes((1 + 14 / width, 0, 16 / width, 1)), label=label, **options)


def add_legend(axes: "Axes", colours: Mapping[str, Sequence[int]]) -> None:
    """Draw a legend of classes and their RGB colours to the right of the axes."""
    from matplotlib.patches import Patch

    keys = [Patch(facecolor=f"#{bytes(rgb).hex()}", edgecolor="black", label=name) for name, rgb in colours.items()]
    axes.legend(handles=keys, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def add_outline(axes: "Axes", mask: Array, extent: tuple[float, float, float, float], colour: str) -> None:
    """Draw a line around the true cells of a mask. Its lowest row is first, and it spans (left, right, bottom, top)."""
    if mask.any():
        (rows, columns), (left, right, bottom, top) = mask.shape, extent
        # A border of false cells closes the outlines that reach the edge.
        x = left + (np.arange(columns + 2) - 0.5) * (right - left) / columns
        y = bottom + (np.arange(rows + 2) - 0.5) * (top - bottom) / rows
        limits = axes.axis()
        axes.contour(x, y, np.pad(mask, 1), [0.5], colors=colour, linewidths=1.2)
        axes.axis(limits)


def add_label(axes: "Axes", text: str, place: tuple[float, float], colour: str, **options: Any) -> None:
    """Write a label above a place, in a box that has the colour of its outline."""
    box = {"facecolor": "white", "edgecolor": colour, "alpha": 0.85, "pad": 1.2}
    axes.annotate(text, place, ha="center", va="bottom", size=9, bbox=box, **options)


class TimeHeightPlot:
    """Draws arrays that are record by gate. The records may be uneven and have gaps."""

    def __init__(self, axes: "Axes", start: Array, end: Array, edges_m: Array, limits_m: tuple[float, float]) -> None:
        from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num

        first, last = start[0], max(end.max(), start[0] + 1)
        left, right = (date2num(datetime.fromtimestamp(time, UTC)) for time in (first, last))
        self.axes, self._extent = axes, (left, right, *limits_m)
        locator = AutoDateLocator(UTC, minticks=4, maxticks=13)
        axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator, UTC, show_offset=False))
        axes.set(label=_TIME_HEIGHT, xlabel="Time (UTC)", xlim=(left, right), ylim=limits_m, facecolor=NO_DATA)
        # Each pixel shows the cell at its middle, so a long span takes no longer to draw than a short one.
        times = np.linspace(first, last, 2 * round(axes.bbox.width) + 1)[1::2]
        heights = np.linspace(*limits_m, 2 * round(axes.bbox.height) + 1)[1::2]
        record, gate = np.searchsorted(start, times, "right") - 1, np.searchsorted(edges_m[1:-1], heights)
        self._cell = record, gate[:, None]
        self._has_data = (times <= end[record] + 1) & ((heights >= edges_m[0]) & (heights <= edges_m[-1]))[:, None]

    def show(self, values: Array, **style: Any) -> "ScalarMappable":
        """Draw the values in colour, leaving out NaN. `style` is passed to `imshow`."""
        pixels = np.where(self._has_data, values[self._cell], np.nan)
        return self.axes.imshow(
            pixels, extent=self._extent, origin="lower", aspect="auto", interpolation="nearest", **style
        )

    def outline(self, mask: Array, colour: str, label: str = "") -> None:
        """Draw a line around the true cells, with the label on top of them, near the middle of their time."""
        pixels = mask[self._cell] & self._has_data
        add_outline(self.axes, pixels, self._extent, colour)
        if label and len(columns := np.flatnonzero(pixels.any(axis=0))):
            column = columns[len(columns) // 2]
            top = min(float(np.flatnonzero(pixels[:, column])[-1]) + 2, len(pixels) - _LABEL_HEIGHT)
            add_label(self.axes, label, (float(column), top), colour, xycoords="axes pixels")


def span_title(site: str, start: float, end: float) -> str:
    """Return the title of a figure that shows a span of time."""
    return f"{site}  {iso(start)} to {iso(end)}"


def to_png(figure: "Figure") -> bytes:
    """Encode a figure as PNG. A plot of height against time also records where its axes lie, for the pages' lasso."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.dates import num2date

    frame, axes = {}, figure.axes[0]
    if axes.get_label() == _TIME_HEIGHT:
        box, (bottom_m, top_m) = axes.bbox, axes.get_ylim()
        start, end = (num2date(limit).timestamp() for limit in axes.get_xlim())
        frame = {"left": box.x0, "top": figure.bbox.height - box.y1, "width": box.width, "height": box.height}
        frame |= {"start": start, "end": end, "bottom_m": bottom_m, "top_m": top_m}
    # Unlike savefig, this ignores a user's savefig.dpi and savefig.bbox, which would move the axes.
    FigureCanvasAgg(figure).print_png(png := io.BytesIO(), metadata={FRAME_KEY: json.dumps(frame)})
    return png.getvalue()


def save_quicklook(figure: "Figure", stem: Path) -> None:
    """Write a figure to `<stem>.quicklook.png`."""
    with atomic_write(stem.with_name(stem.name + QUICKLOOK_SUFFIX)) as file:
        file.write(to_png(figure))
