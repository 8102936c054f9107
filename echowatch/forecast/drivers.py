"""What drives spread-F from outside: the season, the Moon, and the indices as far as they were known at a time."""

import numpy as np

from echowatch.core.indices import KP_STEP_S, Indices
from echowatch.core.times import DAY_S
from echowatch.forecast.grid import Integers
from echowatch.ingest.reading import Floats

YEAR_S, LUNAR_MONTH_S = 365.2422 * DAY_S, 29.530588 * DAY_S
USUAL_KP, USUAL_FLUX = 2.0, 110.0
FLUX_DAYS = 81
# A higher value is a flare during the measurement, and not the day's level.
HIGHEST_FLUX = 300.0
# The solar cycle is slow, so an old flux still says much.
FLUX_MEMORY_S = 1000 * DAY_S


class _Series:
    """The values of one index. Each is known only once its interval is over."""

    def __init__(self, values: dict[int, float], step_s: int) -> None:
        starts = sorted(values)
        self.ends = np.array(starts, int) + step_s
        self._sums = np.cumsum([0.0, *(values[start] for start in starts)])

    def mean(self, after: Integers, until: Integers, default: float) -> Floats:
        """Return the mean of the values that became known after one time and by another."""
        first, last = (np.searchsorted(self.ends, edge, side="right") for edge in (after, until))
        return np.where(last > first, (self._sums[last] - self._sums[first]) / np.maximum(last - first, 1), default)


class SpaceWeather:
    """Kp and F10.7, scaled so that 0 is usual. Where an index is missing, it is taken to be usual."""

    def __init__(self, indices: Indices) -> None:
        self._kp = _Series(indices.kp, KP_STEP_S)
        self._flux = _Series({day: min(flux, HIGHEST_FLUX) for day, flux in indices.f107.items() if flux > 0}, DAY_S)

    def kp(self, time: Integers, from_h: int, to_h: int) -> Floats:
        """Return the mean Kp of the intervals that ended between these many hours before each time."""
        return (self._kp.mean(time - 3600 * to_h, time - 3600 * from_h, USUAL_KP) - USUAL_KP) / 2

    def has_recent_kp(self, time: int) -> bool:
        """Return whether any Kp of the 12 hours before a time was known then."""
        return bool(np.any((self._kp.ends > time - DAY_S / 2) & (self._kp.ends <= time)))

    def flux(self, time: Integers) -> Floats:
        """Return the level of F10.7 over the 81 days up to the last one that was known at each time."""
        newest = np.r_[0, self._flux.ends][np.searchsorted(self._flux.ends, time, side="right")]
        mean = self._flux.mean(newest - FLUX_DAYS * DAY_S, newest, USUAL_FLUX)
        return 2.5 * np.log(mean / USUAL_FLUX) * np.exp(-abs(time - newest) / FLUX_MEMORY_S)


def harmonics(time: Integers, period_s: float, *orders: int) -> list[Floats]:
    """Return the cosine and the sine of each harmonic of a period."""
    return [wave(2 * np.pi * order * time / period_s) for order in orders for wave in (np.cos, np.sin)]
