"""Joining spread-F soundings into episodes."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf
from statistics import fmean, median

from echowatch.core.records import Coverage, Details, Detection, TrackedEvent


class EpisodeTracker:
    """Joins spread-F soundings up to 90 minutes apart, unless a normal one lies between. Unsure ones are ignored."""

    gap_s = 90 * 60.0
    competes = False

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        normal_times = [covered.start for covered in coverage if covered.usable and not covered.detected] + [inf]

        def continues(last: Detection, time: float) -> bool:
            return time - last.end <= self.gap_s and time < normal_times[bisect_right(normal_times, last.end)]

        groups: list[list[int]] = []
        for index, detection in enumerate(detections):
            if not groups or not continues(detections[index - 1], detection.start):
                groups.append([])
            groups[-1].append(index)
        return [
            TrackedEvent(_summary([detections[i] for i in group]), group, continues(detections[group[-1]], newest))
            for group in groups
        ]


def _summary(members: list[Detection]) -> Detection:
    first = members[0]
    details: Details = {
        "soundings": len(members),
        "spread_type": Counter(member.details["spread_type"] for member in members).most_common(1)[0][0],
        "spread_type_basis": first.details["spread_type_basis"],
    }
    for name, combine in (("low_mhz", min), ("high_mhz", max), ("foF2_mhz", median), ("hF_km", median)):
        if values := [member.details[name] for member in members if name in member.details]:
            details[name] = round(combine(values), 3)
    bottom = min((member.bottom_m for member in members if member.bottom_m is not None), default=None)
    top = max((member.top_m for member in members if member.top_m is not None), default=None)
    score = round(fmean(member.score for member in members), 4)
    return Detection(first.kind, first.start, members[-1].end, score, bottom, top, details)
