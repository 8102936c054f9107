"""Sunrise and sunset."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import lru_cache

import numpy as np
from astral import Observer, sun
from numpy.typing import ArrayLike, NDArray

SUN_EVENTS = ("sunrise", "sunset")


def minutes_from(event: str, times: ArrayLike, latitude: float, longitude: float) -> NDArray[np.float64]:
    """Return minutes since the nearest sunrise or sunset: negative before it, and infinite in polar day or night."""
    seconds = np.atleast_1d(np.asarray(times, float))
    first, last = (datetime.fromtimestamp(edge, UTC).date() for edge in (seconds.min(), seconds.max()))
    days = (first + timedelta(offset) for offset in range(-1, (last - first).days + 2))
    offsets = (seconds[:, None] - np.array([_time_of(event, day, latitude, longitude) for day in days])) / 60
    return offsets[np.arange(len(seconds)), np.abs(offsets).argmin(axis=1)]


@lru_cache(256)
def _time_of(event: str, day: date, latitude: float, longitude: float) -> float:
    # In the site's own solar day, neither event is ever near midnight, where one could be missed.
    zone = timezone(timedelta(hours=round(longitude / 15)))
    with suppress(ValueError):
        return getattr(sun, event)(Observer(latitude, longitude), day, zone).timestamp()
    return -np.inf
