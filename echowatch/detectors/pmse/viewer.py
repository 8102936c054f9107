"""Drawing and exporting density profiles and their PMSE mask."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from echowatch.core.masks import gate_edges
from echowatch.core.records import Coverage, Detection, Findings, Window
from echowatch.detectors import netcdf
from echowatch.detectors.masks import Mask, regrid_masks
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.plot import (
    TIME_HEIGHT_SIZE,
    TimeHeightPlot,
    add_colour_bar,
    new_figure,
    save_quicklook,
    span_title,
)
from echowatch.detectors.pmse import scene as scenes
from echowatch.detectors.pmse.altitudes import common_altitudes, values_at
from echowatch.detectors.pmse.faults import was_searched
from echowatch.detectors.pmse.layers import caution_in
from echowatch.detectors.stretches import records_between, usable_records
from echowatch.detectors.viewer import OutlinedEvent, StoredSpan
from echowatch.detectors.windows import all_findings
from echowatch.ingest.eiscat.profiles import HIGHEST_KM, LOWEST_KM, joined, subset
from echowatch.ingest.reading import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOUR_RANGE = (8.0, 13.0)
DENSITY_LABEL = "log₁₀ of equivalent electron density (m⁻³)"
SNR_RANGE_DB, SNR_LABEL = (-5.0, 45.0), "Power over the noise (dB)"


class DensityGrid(NamedTuple):
    """Density and PMSE mask on one set of altitudes. Arrays with two axes are record by altitude."""

    start: Floats
    end: Floats
    altitude_km: Floats
    log_density: Floats
    mask: Mask
    usable: Mask
    is_partly_seen: Mask
    """These records are unusable, but can hold an echo."""
    is_density: bool
    """If false, `log_density` is log10 of the power over the noise."""


def write_output_files(results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
    """Write one input's netCDF file and quick-look."""
    grid, site = assemble(results), results[0][0].site
    coverage = all_findings(results).coverage
    netcdf.write_netcdf(stem, f"PMSE at {site}", netcdf_variables(grid), caution_in(coverage))
    save_quicklook(draw_density(grid, site, coverage), stem)


def assemble(results: Sequence[tuple[Window, Findings]]) -> DensityGrid:
    """Join the windows and findings of one input into one grid."""
    return density_grid([window for window, _ in results], *all_findings(results), -inf, inf)


def density_grid(
    windows: Sequence[Window], coverage: Sequence[Coverage], parts: Sequence[Detection], first: float, last: float
) -> DensityGrid:
    """Put the records between two times, and the parts' masks, on one set of altitudes."""
    records = joined([subset(own, scenes.is_in_window(column)) for own, column in map(scenes.window_records, windows)])
    records = subset(records, records_between(records["start"], records["end"], first, last))
    start, end = records["start"], records["end"]
    usable = usable_records(start, end, coverage)
    searched = usable_records(start, end, [replace(each, usable=True) for each in filter(was_searched, coverage)])
    typical = subset(records, searched) if searched.any() else records
    if len(altitude_km := common_altitudes(typical)) < 2:
        altitude_km = np.linspace(75, 95, 21)
    # Density and power cannot share a scale, so a span that has both shows the more common one.
    is_density = bool(typical["is_density"].mean() >= 0.5)
    log_density = np.where(records["is_density"][:, None] == is_density, values_at(records, altitude_km), np.nan)
    mask = regrid_masks(parts, start, end, 1000.0 * altitude_km)
    return DensityGrid(start, end, altitude_km, log_density, mask, usable, searched & ~usable, is_density)


def netcdf_variables(grid: DensityGrid) -> dict[str, netcdf.Variable]:
    """Return the grid as netCDF variables."""
    name, described, unit = (
        ("density", "equivalent electron density", "m-3") if grid.is_density else ("snr", "power over the noise", "1")
    )
    return {
        **netcdf.axes(grid.start, grid.end, grid.usable, 1000 * grid.altitude_km.astype(float), "altitude"),
        "mask": netcdf.flags(netcdf.GRID, grid.mask, "PMSE mask", "no_pmse pmse"),
        name: netcdf.quantity(10**grid.log_density, described, unit),
    }


def draw_density(
    grid: DensityGrid, site: str, coverage: Sequence[Coverage], events: Sequence[OutlinedEvent] = ()
) -> "Figure":
    """Draw the density, and outline the grid's mask and the events."""
    others = " White outline: other events." * any(event.is_neighbour for event in events)
    caution = "".join(f" Caution: {text}." for text in caution_in(coverage).values())
    legend = f"Red outline: PMSE.{others} Grey: no data.{caution}"
    subtitle = legend if grid.usable.any() else f"Unusable: {coverage[0].reason}"
    figure, (axes,) = new_figure(span_title(site, grid.start[0], grid.end.max()), subtitle, TIME_HEIGHT_SIZE)
    altitude_m = 1000.0 * grid.altitude_km
    plot = TimeHeightPlot(axes, grid.start, grid.end, gate_edges(altitude_m), (1000 * LOWEST_KM, 1000 * HIGHEST_KM))
    scale, (least, most), label = (1, COLOUR_RANGE, DENSITY_LABEL) if grid.is_density else (10, SNR_RANGE_DB, SNR_LABEL)
    image = plot.show(scale * grid.log_density, cmap="viridis", vmin=least, vmax=most)
    plot.outline(grid.mask, "red")
    for event in events:
        mask = regrid_masks(event.parts, grid.start, grid.end, altitude_m)
        plot.outline(mask, "white" if event.is_neighbour else "red", str(event.id))
    add_colour_bar(axes, image, label, extend="both")
    axes.set_ylabel("Altitude (km)")
    axes.yaxis.set_major_formatter(lambda metres, _: f"{metres / 1000:g}")
    return figure


class PmseViewer:
    """Draws and exports stored PMSE results."""

    margin_s = 1800.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, span: StoredSpan) -> "Figure":
        return draw_density(_grid(span, []), span.site, span.coverage, span.outlined())

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        return netcdf_variables(_grid(span, [part for event in span.events for part in event]))


def _grid(span: StoredSpan, parts: Sequence[Detection]) -> DensityGrid:
    return density_grid(span.windows, span.coverage, parts, span.start, span.end)
