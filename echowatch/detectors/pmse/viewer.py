"""Stored PMSE results, to look at or export."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from echowatch.detectors.netcdf import Variable
from echowatch.detectors.plot import Plot
from echowatch.detectors.pmse.output_files import Curtain, curtain_of, draw_curtain, variables_of
from echowatch.detectors.viewer import StoredSpan


class PmseViewer:
    margin_s = 1800.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, exhibit: StoredSpan) -> Plot:
        return draw_curtain(_curtain(exhibit), exhibit.site, exhibit.coverage)

    def variables(self, exhibit: StoredSpan) -> dict[str, Variable]:
        return variables_of(_curtain(exhibit))


def _curtain(exhibit: StoredSpan) -> Curtain:
    parts = [part for event in exhibit.events for part in event if exhibit.marked]
    return curtain_of(exhibit.windows, exhibit.coverage, parts, exhibit.start, exhibit.end)
