"""Coverage for the height-time streams: unbroken stretches of records with one outcome."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from echowatch.core.records import Coverage
from echowatch.engines.bundle import Array

# Records this close count as one unbroken look.
MAX_PAUSE_S = 5.0


class RecordOutcomes(NamedTuple):
    """One entry for each record, in time order. A record with a reason is not usable."""

    start: Array
    end: Array
    outcomes: Array
    reasons: Array


def stretches(looks: RecordOutcomes) -> Iterator[slice]:
    start, end, outcomes, reasons = looks
    breaks = (outcomes[1:] != outcomes[:-1]) | (reasons[1:] != reasons[:-1]) | (start[1:] - end[:-1] > MAX_PAUSE_S)
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(start)] if len(start) else []
    return map(slice, edges[:-1], edges[1:])


def stretch_coverage(looks: RecordOutcomes, detected_outcome: str) -> list[Coverage]:
    coverage = []
    for run in stretches(looks):
        start, end = float(looks.start[run.start]), float(looks.end[run].max())
        outcome, reason = str(looks.outcomes[run.start]), looks.reasons[run.start]
        details = {"records": run.stop - run.start}
        coverage.append(
            Coverage(start, end, outcome, not reason, outcome == detected_outcome, reason=reason, details=details)
        )
    return coverage


def usable_seconds(coverage: Sequence[Coverage]) -> float:
    return round(sum(look.end - look.start for look in coverage if look.usable), 1)


def usable_records(start: Array, end: Array, coverage: Sequence[Coverage]) -> Array:
    """Which of the records lie in usable coverage."""
    usable = np.zeros(len(start), bool)
    for look in coverage:
        usable |= look.usable & (start >= look.start) & (end <= look.end)
    return usable


def records_between(start: Array, end: Array, first: float, last: float) -> Array:
    """Those whose middles lie in the span, or failing any, the nearest."""
    middle = (start + end) / 2
    distance = np.maximum(np.maximum(first - middle, middle - last), 0)
    return distance == distance.min()
