"""Stored insect results, to look at or export."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from echowatch.detectors.insects.heatmap import Heatmap
from echowatch.detectors.insects.output_files import heatmap_of, variables_of
from echowatch.detectors.insects.quicklook import Outline, draw_heatmap
from echowatch.detectors.masks import laid_on
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.plot import Plot
from echowatch.detectors.viewer import StoredSpan


class InsectViewer:
    margin_s = 3600.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, exhibit: StoredSpan) -> Plot:
        return draw_heatmap(*_outlined(exhibit), exhibit.site, exhibit.coverage)

    def variables(self, exhibit: StoredSpan) -> dict[str, Variable]:
        return variables_of(*_outlined(exhibit), exhibit.coverage)


def _outlined(exhibit: StoredSpan) -> tuple[Heatmap, list[Outline]]:
    heatmap = heatmap_of(exhibit.windows, exhibit.start, exhibit.end)
    grid, scans = (heatmap.start, heatmap.end, heatmap.instrument.heights), np.arange(len(heatmap.start))
    events = exhibit.events if exhibit.marked else []
    return heatmap, [Outline(parts[0].kind, parts[0].score, scans, laid_on(parts, *grid)) for parts in events]
