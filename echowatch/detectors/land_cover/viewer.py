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
    """Draws a change as the passes before and after it, and any other span as its last pass."""

    margin_s = 0.0
    has_masks = False
    labels: Mapping[str, Sequence[str]] = {"change": (NEW_WATER, LOST_FOREST)}

    def draw(self, span: StoredSpan) -> "Figure":
        from echowatch.detectors.land_cover.passes import passes_in
        from echowatch.detectors.land_cover.quicklook import draw_change, draw_pass

        observations = {each for window in span.windows for each in window.observations}
        passes = [each for each in passes_in(observations) if each.maps]
        outlined = [event for event in span.outlined() if "polygon" in event.parts[0].details]
        if len(span.events) == 1 and "polygon" in (change := span.events[0][0]).details:
            times = (change.details["previous_pass"], iso(change.start))
            shown = [each for each in passes if iso(each.start) in times or abs(each.end - change.end) < 60]
            if len(shown) == 3:
                return draw_change(span.site, shown, change.details, outlined, span.is_close_up)
        if not (passes := [each for each in passes if each.start <= span.end + 60]):
            raise BadInput(f"{span.site} has no map at that time")
        return draw_pass(span.site, passes[-1], outlined)

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        return {}
