"""The time that counts as observed, unusable and detected. Hours and nights both sum it up from here."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from echowatch.catalog.extents import Span, united
from echowatch.catalog.reviews.answer import Answer

Key = tuple[str, Any]
"""A group of totals, such as "kind", and a name in that group."""
OBSERVED, UNUSABLE, DETECTED = "observed", "unusable", "detected"


def counted_spans(found: Answer) -> Iterator[tuple[Key, float, float]]:
    """Yield each total with a span that counts towards it. Events that overlap count their common time once."""
    usable = [each[:2] for each in found.stretches if each.reason is None]
    if not any(each.is_pass for each in found.stretches):
        usable = united(usable)
    yield from ((("time", OBSERVED), *span) for span in usable)
    for each in found.stretches:
        if each.reason is not None:
            yield from ((key, *each[:2]) for key in (("time", UNUSABLE), ("reason", each.reason)))
    held: defaultdict[Key, list[Span]] = defaultdict(list)
    for piece in found.pieces:
        held["time", DETECTED].append(piece.counted)
        held["kind", piece.kind].append(piece.counted)
        if piece.type:
            held["type", piece.type].append(piece.counted)
        if piece.event_id:
            held["event", (piece.event_id, piece.type or "")].append(piece.counted)
    for key, spans in held.items():
        yield from ((key, *part) for span in united(spans) for part in within(usable, *span))


def within(spans: list[Span], low: float, high: float) -> Iterator[Span]:
    """Yield the parts of sorted spans that lie from `low` to `high`."""
    index = bisect_left(spans, low, key=lambda span: span[1])
    while index < len(spans) and spans[index][0] < high:
        if spans[index][1] > low:
            yield max(spans[index][0], low), min(spans[index][1], high)
        index += 1
