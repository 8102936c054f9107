"""A site's observed time as unbroken runs of one outcome, with reviews applied."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.counting import DETECTED, OBSERVED, UNUSABLE, Key, counted_spans
from echowatch.catalog.extents import Span, united, without
from echowatch.catalog.reviews.answer import answer
from echowatch.core.times import DAY_S

QUIET = "quiet"
STEP_S = 2 * DAY_S
# Times that differ by less than this are the same.
_ROUNDING_S = 1e-3


class Run(NamedTuple):
    """A stretch of time that was detected, quiet or unusable."""

    start: float
    end: float
    outcome: str
    reason: str | None = None


def runs(db: Connection, stream: str, site: str, low: float, high: float) -> list[Run]:
    """Return the runs from `low` to `high`, in order of time. They hold the same time as the rates."""
    spans: defaultdict[tuple[str, str | None], list[Span]] = defaultdict(list)
    while low < high:
        for run in _runs(db, stream, site, low, low := min(low + STEP_S, high)):
            spans[run[2:]].append(run[:2])
    return sorted(
        (Run(*span, *key) for key, own in spans.items() for span in united(own, _ROUNDING_S)), key=lambda run: run[:3]
    )


def _runs(db: Connection, stream: str, site: str, low: float, high: float) -> Iterator[Run]:
    spans: defaultdict[Key, list[Span]] = defaultdict(list)
    for key, start, end in counted_spans(answer(db, stream, site, low, high)):
        if (end := min(end, high)) - (start := max(start, low)) > _ROUNDING_S:
            spans[key].append((start, end))
    detected = spans["time", DETECTED]
    yield from (Run(*span, DETECTED) for span in detected)
    quiet = (part for span in spans["time", OBSERVED] for part in without(span, detected))
    yield from (Run(start, end, QUIET) for start, end in quiet if end - start > _ROUNDING_S)
    yield from (Run(*span, UNUSABLE, name) for (group, name), own in spans.items() if group == "reason" for span in own)
