"""The template filters, which put times, heights and rates into words."""

from collections.abc import Callable
from typing import Any

from echowatch.api.formats import length_in_words
from echowatch.catalog.queries.event_list import Record
from echowatch.catalog.queries.rates import Rate
from echowatch.catalog.reviews.soundings import Sounding
from echowatch.core.times import iso


def when(time: str | float) -> str:
    """Format a time to the minute."""
    return (time if isinstance(time, str) else iso(time))[:16].replace("T", " ")


def duration(event: Record) -> str:
    """Format an event's duration."""
    seconds = event["duration_s"]
    return length_in_words(seconds) if seconds >= 60 else f"{seconds:.0f} s"


def unseen(event: Record) -> str:
    """Say which ends of an event were not observed, if any. It may then have lasted longer."""
    ends = [name for name in ("start", "end") if not event[f"{name}_seen"]]
    return f"{' and '.join(ends)} not seen" if ends else ""


def outcome(sounding: Sounding) -> str:
    """Say what a sounding shows, as any review has corrected it."""
    if not sounding.usable:
        return f"unusable: {sounding.reason}"
    return f"{sounding.type or ''} {sounding.kind or 'no event'}".strip()


def heights(event: Record) -> str:
    """Format an event's range of heights, if it has one."""
    return "" if event["top_m"] is None else f"{event['bottom_m'] / 1000:.4g} to {event['top_m'] / 1000:.4g} km"


def percent(share: float | None) -> str:
    """Format a share as a percentage."""
    return "" if share is None else f"{100 * share:.1f}%"


def hours(value: float) -> str:
    """Format a number of hours, so that a little time never reads as none."""
    return f"{value:.1g}" if value < 0.1 else f"{value:,.1f}"


def number(count: int) -> str:
    """Format a count, with commas between the thousands."""
    return f"{count:,}"


def counted(count: int, one: str, several: str = "") -> str:
    """Format a count with its noun."""
    return f"{count:,} {one if count == 1 else several or one + 's'}"


def in_words(rate: Rate) -> str:
    """Say all that is known of a rate."""
    usable, unusable = f"{hours(rate.observed_h)} h", f"{hours(rate.unusable_h)} h"
    if tally := rate.tally:
        usable, unusable = (counted(each, tally.one, tally.several) for each in (tally.usable, tally.unusable))
    words = "Nothing usable."
    if rate.rate is not None:
        interval = f"{percent(rate.low)} to {percent(rate.high)}"
        days = f" on {counted(rate.days, 'day')}" if rate.nights is None else ""
        words = f"{percent(rate.rate)} ({interval}) of {usable}{days}."
    if rate.has_unusable:
        bounds = f"{percent(rate.at_least)} to {percent(rate.at_most)}"
        reason = next(iter(rate.unusable_reasons), "too little was observed")
        words += f" Unusable: {unusable}, mainly because {reason}. Bounds: {bounds}."
    return words


_FUNCTIONS = when, duration, unseen, outcome, heights, percent, hours, number, counted, in_words, iso, length_in_words
TEMPLATE_FILTERS: dict[str, Callable[..., Any]] = {function.__name__: function for function in _FUNCTIONS}
