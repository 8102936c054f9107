"""Exporting a heatmap and its events, for `detect` and from the catalogue."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.output_files import joined_heatmap, netcdf_variables
from echowatch.detectors.insects.quicklook import Outline, draw_heatmap
from echowatch.detectors.masks import regrid_masks
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.viewer import StoredSpan

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class InsectViewer:
    """Draws and exports stored insect results."""

    margin_s = 3600.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, span: StoredSpan) -> "Figure":
        return draw_heatmap(*_outlined(span), span.site, span.coverage)

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        return netcdf_variables(*_outlined(span), span.coverage)


def _outlined(span: StoredSpan) -> tuple[Heatmap, list[Outline]]:
    heatmap = joined_heatmap(span.windows, span.start, span.end)
    grid, scans = (heatmap.start, heatmap.end, heatmap.instrument.heights), np.arange(len(heatmap.start))
    events = span.events if span.show_events else []
    return heatmap, [Outline(parts[0].kind, parts[0].score, scans, regrid_masks(parts, *grid)) for parts in events]
