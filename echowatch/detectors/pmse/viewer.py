"""Drawing and exporting density profiles and their PMSE mask."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from echowatch.detectors.netcdf import Variable
from echowatch.detectors.pmse.output_files import DensityGrid, density_grid, draw_density, netcdf_variables
from echowatch.detectors.viewer import StoredSpan

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class PmseViewer:
    """Draws and exports stored PMSE results."""

    margin_s = 1800.0
    has_masks = True
    labels: ClassVar[Mapping[str, Sequence[str]]] = {}

    def draw(self, span: StoredSpan) -> "Figure":
        return draw_density(_grid(span), span.site, span.coverage)

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        return netcdf_variables(_grid(span))


def _grid(span: StoredSpan) -> DensityGrid:
    parts = [part for event in span.events for part in event if span.show_events]
    return density_grid(span.windows, span.coverage, parts, span.start, span.end)
