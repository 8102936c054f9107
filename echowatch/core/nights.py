"""A site's nights. A night runs from noon to noon in mean solar time, and is named by the date of its evening.

Inside the program a night is a number: the days from 1970 to that date. `offset_s` is the site's clock less UTC.
"""

from contextlib import suppress
from datetime import date, timedelta, timezone
from functools import lru_cache
from math import inf

from echowatch.core.times import DAY_S, SECONDS_PER_DEGREE

NOON_S = DAY_S // 2
_EPOCH = date(1970, 1, 1)


def clock_offset_s(longitude: float | None) -> float:
    """Return mean solar time less UTC. A site whose longitude is unknown keeps UTC."""
    return (longitude or 0) * SECONDS_PER_DEGREE


def night_of(time: float, offset_s: float) -> int:
    """Return the night that a time belongs to."""
    return int((time + offset_s - NOON_S) // DAY_S)


def night_span(night: int, offset_s: float) -> tuple[float, float]:
    """Return the noon at which a night starts, and the noon at which it ends."""
    start = night * DAY_S + NOON_S - offset_s
    return start, start + DAY_S


def night_date(night: int) -> date:
    """Return the date of a night's evening."""
    return _EPOCH + timedelta(night)


def night_on(evening: date) -> int:
    """Return the night that starts on a date."""
    return (evening - _EPOCH).days


def dark_span(night: int, latitude: float | None, longitude: float | None) -> tuple[float, float] | None:
    """Return a night's sunset and sunrise. Return None in polar day or night, and if the position is unknown."""
    if latitude is None or longitude is None:
        return None
    start, end = night_span(night, clock_offset_s(longitude))
    # Near the polar circles, the Sun can set after midnight or rise before it.
    sunsets, sunrises = (
        [
            time
            for day in (night, night + 1)
            if start < (time := sun_time(event, night_date(day), latitude, longitude)) < end
        ]
        for event in ("sunset", "sunrise")
    )
    return (round(sunsets[0]), round(sunrises[-1])) if sunsets and sunrises and sunsets[0] < sunrises[-1] else None


@lru_cache(256)
def sun_time(event: str, day: date, latitude: float, longitude: float) -> float:
    """Return the time of the "sunrise" or "sunset" on a local date, or minus infinity if there is none."""
    from astral import Observer, sun  # slow to import

    zone = timezone(timedelta(hours=round(longitude / 15)))
    with suppress(ValueError):
        return getattr(sun, event)(Observer(latitude, longitude), day, zone).timestamp()
    return -inf
