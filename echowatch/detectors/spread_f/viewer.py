"""Drawing and exporting soundings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from echowatch.core.records import Coverage, Detection
from echowatch.core.times import SLACK_S, iso
from echowatch.detectors import netcdf
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.plot import add_colour_bar, new_figure, span_title
from echowatch.detectors.spread_f.scaling import SPREAD_TYPES
from echowatch.detectors.spread_f.soundings import choose_soundings
from echowatch.detectors.viewer import StoredSpan
from echowatch.engines.bundle import Array
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, Axis, Echoes, square_grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SINGLE_SIZE, PANEL_SIZE = (640, 640), (280, 280)
MAX_COLUMNS, MAX_PANELS = 4, 8
ECHO_COLOUR, SPREAD_COLOUR = "#14286e", "#ffe2be"
ECHO_LABEL = "Share of the cell with echoes"
LOG_TICKS = (1, 1.5, 2, 3, 4, 5, 7)


class ClassifiedSounding(NamedTuple):
    """A sounding's echoes, with what the detector found in them."""

    echoes: Echoes
    coverage: Coverage
    spread: Detection | None

    def spread_km(self) -> tuple[float, float] | None:
        """Return the bottom and top of the spread, if there is one and its heights are known."""
        if self.spread and self.spread.bottom_m and self.spread.top_m:
            return self.spread.bottom_m / 1000, self.spread.top_m / 1000
        return None

    def spread_rows(self) -> Array:
        """Return which rows of the echo grid lie within the spread."""
        heights_km, (bottom, top) = cell_values(self.echoes.height_km), self.spread_km() or (np.nan, np.nan)
        return (heights_km >= bottom) & (heights_km <= top)

    def verdict(self) -> str:
        """Return the outcome and the score in words."""
        score = self.coverage.score
        return self.coverage.outcome + ("" if score is None else f", score {score:.2f}")


def cell_values(axis: Axis | None) -> Array:
    """Return the value at the middle of each cell, or NaN if the scale is unknown."""
    return np.array([axis.at((cell + 0.5) / GRID_SIZE) if axis else np.nan for cell in range(GRID_SIZE)])


def draw_sounding(sounding: ClassifiedSounding, title: str) -> "Figure":
    """Draw one sounding."""
    notes = [sounding.coverage.reason] if sounding.coverage.reason else []
    if heights := sounding.spread_km():
        notes.append(f"Orange: spread from {heights[0]:.0f} to {heights[1]:.0f} km")
    if sounding.spread and sounding.spread.details.get("spread_type"):
        notes.append(f"Type: {sounding.spread.details['spread_type']}")
    figure, (axes,) = new_figure(f"{title}  {sounding.verdict()}", ". ".join(notes), SINGLE_SIZE)
    _draw_echoes(axes, sounding, with_colour_bar=True)
    return figure


def draw_soundings(soundings: Sequence[ClassifiedSounding], site: str) -> "Figure":
    """Draw up to eight soundings side by side, evenly chosen."""
    chosen = np.linspace(0, len(soundings) - 1, min(len(soundings), MAX_PANELS)).round().astype(int)
    rows = -(-len(chosen) // MAX_COLUMNS)
    columns = -(-len(chosen) // rows)
    title = span_title(site, soundings[0].coverage.start, soundings[-1].coverage.start)
    subtitle = f"{len(chosen)} of {len(soundings)} soundings. Orange shows the heights of the spread."
    figure, panels = new_figure(title, subtitle, PANEL_SIZE, rows, columns)
    for place, sounding in enumerate(soundings[index] for index in chosen):
        axes = panels[place]
        _draw_echoes(axes, sounding, with_colour_bar=place == columns - 1)
        axes.set_title(f"{iso(sounding.coverage.start)[11:16]}  {sounding.verdict()}", size=10)
        axes.yaxis.label.set_visible(place % columns == 0)
        axes.xaxis.label.set_visible(place + columns >= len(chosen))
    for axes in panels[len(chosen) :]:
        axes.remove()
    return figure


def _draw_echoes(axes: "Axes", sounding: ClassifiedSounding, with_colour_bar: bool) -> None:
    from matplotlib.colors import LinearSegmentedColormap, PowerNorm
    from matplotlib.ticker import LogLocator

    echoes, edges = sounding.echoes, []
    for axis, set_scale, scale, name, unit in (
        (axes.xaxis, axes.set_xscale, echoes.frequency_mhz, "Frequency", "MHz"),
        (axes.yaxis, axes.set_yscale, echoes.height_km, "Virtual height", "km"),
    ):
        edges.append([(scale or Axis(0, 1)).at(edge / GRID_SIZE) for edge in range(GRID_SIZE + 1)])
        axis.set_label_text(f"{name} ({unit if scale else 'scale unknown'})")
        if scale is None:
            axis.set_ticks([])
        elif scale.logarithmic:
            set_scale("log")
            axis.set(major_locator=LogLocator(subs=LOG_TICKS), major_formatter="{x:g}", minor_formatter="")
    colours = LinearSegmentedColormap.from_list("echoes", ["white", ECHO_COLOUR])
    mesh = axes.pcolormesh(
        *edges, np.ma.masked_equal(square_grid(echoes.grid), 0) / FULL_CELL, cmap=colours, norm=PowerNorm(0.5, 0, 1)
    )
    if (heights := sounding.spread_km()) and echoes.height_km:
        axes.axhspan(*heights, color=SPREAD_COLOUR, linewidth=0, zorder=0)
    axes.axis((edges[0][0], edges[0][-1], edges[1][0], edges[1][-1]))
    if with_colour_bar:
        add_colour_bar(axes, mesh, ECHO_LABEL)


class SpreadFViewer:
    """Draws and exports stored soundings."""

    margin_s = 0.0
    has_masks = False
    labels: ClassVar[Mapping[str, Sequence[str]]] = {"spread_type": SPREAD_TYPES}

    def draw(self, span: StoredSpan) -> "Figure":
        soundings = _soundings(span)
        if len(soundings) > 1:
            return draw_soundings(soundings, span.site)
        return draw_sounding(soundings[0], f"{span.site}  {iso(soundings[0].coverage.start)}")

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        soundings, cube = _soundings(span), ("time", "row", "column")
        times = np.array([each.coverage.start for each in soundings])
        heights_m = np.array([1000 * cell_values(each.echoes.height_km) for each in soundings])
        frequencies = np.array([cell_values(each.echoes.frequency_mhz) for each in soundings])
        echoes = netcdf.quantity(
            np.array([square_grid(each.echoes.grid) for each in soundings]) / FULL_CELL,
            "share of the cell with echoes",
            "1",
            cube,
        )
        return {
            **netcdf.time_axis(times, times, np.array([each.coverage.usable for each in soundings])),
            "virtual_height": netcdf.quantity(heights_m, "virtual height", "m", ("time", "row")),
            "frequency": netcdf.quantity(frequencies, "sounding frequency", "MHz", ("time", "column")),
            "echoes": echoes._replace(attributes={**echoes.attributes, "coordinates": "virtual_height frequency"}),
            "spread_f": netcdf.flags(
                ("time",), np.array([bool(each.spread) for each in soundings]), "sounding in the event", "no yes"
            ),
            "mask": netcdf.flags(
                ("time", "row"), np.array([each.spread_rows() for each in soundings]), "heights of the spread", "no yes"
            ),
        }


def _soundings(span: StoredSpan) -> list[ClassifiedSounding]:
    coverage = {covered.start: covered for covered in span.coverage}
    parts = [part for event in span.events for part in event if span.show_events]
    return [
        ClassifiedSounding(
            sounding.echoes,
            coverage[time],
            next((p for p in parts if p.start - SLACK_S <= time <= p.end + SLACK_S), None),
        )
        for window in span.windows
        for time, sounding, _ in choose_soundings(window)
        if time in coverage
    ]
