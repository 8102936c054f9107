"""Drawing stored land-cover results."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from echowatch.core.times import iso
from echowatch.detectors.land_cover.tracker import LOST_FOREST, NEW_WATER
from echowatch.detectors.netcdf import Variable
from echowatch.detectors.viewer import StoredSpan
from echowatch.errors import BadInput

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class LandCoverViewer:
    """Draws a change as three passes: the one before it, the first that shows it and the one that confirms it."""

    margin_s = 0.0
    has_masks = False
    labels: Mapping[str, Sequence[str]] = {"change": (NEW_WATER, LOST_FOREST)}

    def draw(self, span: StoredSpan) -> "Figure":
        from echowatch.detectors.land_cover.passes import passes_in
        from echowatch.detectors.land_cover.quicklook import draw_passes

        observations = {each for window in span.windows for each in window.observations}
        passes = [each for each in passes_in(observations) if each.maps and each.start <= span.end + 60]
        if not passes:
            raise BadInput(f"{span.site} has no map at that time")
        changes = [part.details for event in span.events for part in event if "polygon" in part.details]
        if not changes:
            return draw_passes(span.site, passes[-1:])
        first = span.events[0][0]
        times = (changes[0]["previous_pass"], iso(first.start))
        shown = [each for each in passes if iso(each.start) in times or abs(each.end - first.end) < 60]
        return draw_passes(span.site, shown or passes[-1:], changes if span.show_events else (), changes[0]["bbox"])

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        return {}
