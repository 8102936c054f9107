"""The kinds of land-cover change, and their tracker."""

from collections.abc import Iterable, Sequence

from echowatch.core.records import Coverage, Detection, TrackedEvent
from echowatch.core.times import DAY_S

KIND = "land-cover-change"
NEW_WATER, LOST_FOREST = "new-water", "lost-forest"
# An orbit repeats in 12 days, so this reaches two more passes even if one is missed.
REACH_S = 37 * DAY_S


class ChangeTracker:
    """Makes each confirmed change a closed event of its own."""

    gap_s = 0.0
    competes = False

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        return [TrackedEvent(detection, [index], is_open=False) for index, detection in enumerate(detections)]

    def merge(self, parts: Sequence[Detection]) -> Detection:
        (change,) = parts
        return change
