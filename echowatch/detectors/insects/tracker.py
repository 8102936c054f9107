"""Joining the parts of an instance that different windows saw."""

from collections.abc import Iterable, Iterator, Sequence

from echowatch.core.records import Coverage, Detection, TrackedEvent
from echowatch.detectors.insects.instances import LAYER, MAX_GAP_S, link_cost
from echowatch.detectors.insects.measures import combine


class InstanceTracker:
    """Each part has at most one successor, the nearest, so layers side by side stay apart."""

    gap_s = float(MAX_GAP_S)
    competes = True

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        successor: dict[int, int] = {}
        continued: set[int] = set()
        for *_, earlier, later in sorted(self._candidates(detections)):
            if earlier not in successor and later not in continued:
                successor[earlier] = later
                continued.add(later)
        events = []
        for chain in ([index] for index in range(len(detections)) if index not in continued):
            while chain[-1] in successor:
                chain.append(successor[chain[-1]])
            summary = combine([detections[index] for index in chain])
            events.append(TrackedEvent(summary, chain, newest - summary.end <= self.gap_s))
        return events

    def _candidates(self, detections: Sequence[Detection]) -> Iterator[tuple[float, int, int]]:
        for index, earlier in enumerate(detections):
            for other in range(index + 1, len(detections)):
                later = detections[other]
                if (gap_s := later.start - earlier.end) > self.gap_s:
                    break
                # Scans that come unevenly can overlap by a little.
                if later.kind == earlier.kind and gap_s > -60 and later.end > earlier.end:
                    bands = earlier.details["last_band_m"], later.details["first_band_m"]
                    cost = link_cost(*bands, max(gap_s, 0)) if later.kind == LAYER else gap_s / (2 * self.gap_s)
                    if cost < 1:
                        yield cost, index, other
