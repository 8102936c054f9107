"""Drawing and exporting soundings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from echowatch.core.times import SLACK_S, iso
from echowatch.detectors import netcdf
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.spread_f.outputs import SPREAD_TYPES, choose_soundings
from echowatch.detectors.spread_f.quicklook import ClassifiedSounding, cell_values, draw_sounding, draw_soundings
from echowatch.detectors.viewer import StoredSpan
from echowatch.ingest.ionograms.sounding import FULL_CELL

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
            np.array([each.echoes.grid for each in soundings]) / FULL_CELL, "share of the cell with echoes", "1", cube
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
