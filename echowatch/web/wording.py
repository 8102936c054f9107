"""Values as the pages spell them."""

from collections.abc import Callable
from datetime import datetime
from typing import Any

from echowatch.api.formats import length_in_words
from echowatch.catalog.queries.event_list import Record
from echowatch.core.times import iso


def when(time: str | float) -> str:
    return (time if isinstance(time, str) else iso(time))[:16].replace("T", " ")


def duration(event: Record) -> str:
    seconds = (datetime.fromisoformat(event["end"]) - datetime.fromisoformat(event["start"])).total_seconds()
    return length_in_words(seconds) if seconds else "instant"


def heights(event: Record) -> str:
    return "" if event["top_m"] is None else f"{event['bottom_m'] / 1000:.4g} to {event['top_m'] / 1000:.4g} km"


def percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}%"


FILTERS: dict[str, Callable[..., Any]] = {
    function.__name__: function for function in (when, duration, heights, percent, iso, length_in_words)
}
