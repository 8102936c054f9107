"""Sunrise and sunset."""

from datetime import UTC, datetime, timedelta

import numpy as np
from numpy.typing import ArrayLike, NDArray

from echowatch.core.nights import sun_time

SUN_EVENTS = ("sunrise", "sunset")


def minutes_from(event: str, times: ArrayLike, latitude: float, longitude: float) -> NDArray[np.float64]:
    """Return minutes since the nearest sunrise or sunset: negative before it, and infinite in polar day or night."""
    seconds = np.atleast_1d(np.asarray(times, float))
    first, last = (datetime.fromtimestamp(edge, UTC).date() for edge in (seconds.min(), seconds.max()))
    days = (first + timedelta(offset) for offset in range(-1, (last - first).days + 2))
    offsets = (seconds[:, None] - np.array([sun_time(event, day, latitude, longitude) for day in days])) / 60
    return offsets[np.arange(len(seconds)), np.abs(offsets).argmin(axis=1)]
