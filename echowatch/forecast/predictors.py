"""The predictors that correct a night's outlook: Kp since noon, the night before, tonight so far, and h'F."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from echowatch.forecast.drivers import YEAR_S, SpaceWeather, harmonics
from echowatch.forecast.grid import LOCAL_HOURS, QUARTERS, Grid, Integers
from echowatch.forecast.logistic import chance
from echowatch.ingest.reading import Floats

HEIGHT_PREDICTORS = 4
"""This many of the last predictors come from h'F."""
KP_SPANS_H = ((0, 3), (3, 6), (6, 12), (12, 24), (24, 48))
USUAL_HEIGHT_NIGHTS = 20
HEIGHT_SCALE_KM = 50
_QUARTER = np.arange(QUARTERS)
# The layer rises after sunset, and the higher it gets, the likelier spread-F is.
_IS_DUSK = np.isin(LOCAL_HOURS, (18, 19, 20)).repeat(4)


class Past(NamedTuple):
    """What the earlier nights say about each night."""

    outlook: Floats
    """The log-odds of each hour."""
    last_night: Floats
    """How far each hour of the night before exceeded its outlook, or 0."""
    usual_height_km: Floats
    """h'F in each quarter of an hour on recent nights."""

    @classmethod
    def of(cls, grid: Grid, outlook: Floats) -> "Past":
        """Work out the past of each night of a grid."""
        surprise = np.nan_to_num(grid.hourly - chance(outlook))
        last_night, usual_km = np.zeros_like(outlook), np.full_like(grid.height_km, np.nan)
        last_night[1:] = surprise[:-1] * (np.diff(grid.number) == 1)[:, None]
        usual_km[1:] = _fading_mean(grid.height_km[:-1].T, USUAL_HEIGHT_NIGHTS).T
        return cls(outlook, last_night, usual_km)

    def part(self, nights: slice) -> "Past":
        """Return the past of some of the nights."""
        return Past(*(column[nights] for column in self))


class Cases(NamedTuple):
    """Hours to forecast, each with the moment from which it is seen."""

    night: Integers
    hour: Integers
    issued: Integers
    newest: Integers
    """The night's last quarter of an hour with an observation that is known, or -1."""


class Predictors:
    """Gives the predictors of any case in some nights. Only observations in the forecast's `hours` are used."""

    def __init__(self, grid: Grid, past: Past, weather: SpaceWeather, hours: NDArray[np.bool_]) -> None:
        self.grid, self.past, self._weather = grid, past, weather
        spread, height_km = (np.where(hours.repeat(4), each, np.nan) for each in (grid.spread, grid.height_km))
        self.is_observed = ~np.isnan(spread)
        self.newest = _latest(self.is_observed)
        """For each quarter of an hour, the last one up to it that was observed, or -1."""
        self._so_far = _so_far(spread, past.outlook.repeat(4, axis=1))
        rise = ((height_km - past.usual_height_km) / HEIGHT_SCALE_KM).clip(-4, 4)
        at_dusk = _fading_mean(np.where(_IS_DUSK, rise, np.nan), 8)
        self._heights = np.nan_to_num([_fading_mean(rise, 2), at_dusk])

    def of(self, cases: Cases) -> Floats:
        """Return a row of predictors for each case."""
        night, hour, issued, newest = cases
        outlook, last_night = self.past.outlook[night, hour], self.past.last_night
        # Storms suppress spread-F in the evening, and cause it after midnight.
        lateness = np.clip((LOCAL_HOURS[hour] - 22) / 3, 0, 1) - 0.5
        general = [np.full(len(night), 3.0), outlook, last_night[night, hour], last_night.mean(axis=1)[night]]
        is_known = newest >= 0
        now, *so_far = self._so_far[:, night, newest] * is_known
        is_early = is_known & (LOCAL_HOURS[hour] <= 20)
        tonight = [now, *so_far, 3.0 * is_known, outlook * is_known, outlook * now / 2, is_early, is_early * now / 2]
        heights = self._heights[:, night, newest] * is_known
        storms = self._storms(issued, outlook, lateness)
        return np.array([*general, *storms, *tonight, *heights, *(heights * lateness)]).T

    def _storms(self, issued: Integers, outlook: Floats, lateness: Floats) -> list[Floats]:
        times, which = np.unique(issued, return_inverse=True)
        kp = np.array([self._weather.kp(times, *span) for span in KP_SPANS_H])[:, which]
        recent, storm = kp[:3].mean(axis=0), np.maximum(kp[0] - 0.5, 0)
        slow = np.array([*harmonics(times, YEAR_S, 1, 2), self._weather.flux(times)])[:, which]
        by_outlook = [recent * outlook / 2, recent * outlook * lateness]
        return [*kp, *(kp * lateness), storm, storm * lateness, *(recent * slow), *by_outlook]


def _so_far(spread: Floats, outlook: Floats) -> Floats:
    """Describe each night up to each of its observed quarters. The first predictor is that quarter's own state."""
    is_observed, now = ~np.isnan(spread), spread == 1
    last_spread, count = _latest(now), is_observed.cumsum(axis=1)
    since_spread = np.where(last_spread < 0, np.inf, _QUARTER - last_spread)
    lasted = _QUARTER - _latest((spread == 0) | (count == 0))
    shares = [np.nan_to_num(_fading_mean(spread, quarters)) for quarters in (1.5, 4, 12)]
    had, expected = (each.cumsum(axis=1) / (count + 8) for each in (now, chance(outlook) * is_observed))
    states = [now, *shares, last_spread >= 0, np.exp(-since_spread / 2), np.exp(-since_spread / 8), 2 * had]
    bounded = outlook.clip(-2.5, 2.5)
    return np.array(
        [*(2 * each for each in states), 4 * expected, now * np.log1p(lasted), bounded, now * bounded], "f4"
    )


def _latest(happened: NDArray[np.bool_]) -> Integers:
    return np.maximum.accumulate(np.where(happened, _QUARTER, -1), axis=1)


def _fading_mean(values: Floats, steps: float) -> Floats:
    """Return the mean of each row up to each column, with weights that fade over `steps`. NaN is passed over."""
    sums = np.stack([np.nan_to_num(values.T), ~np.isnan(values.T)], axis=1)
    for column in range(1, len(sums)):
        sums[column] += np.exp(-1 / steps) * sums[column - 1]
    with np.errstate(invalid="ignore"):
        return (sums[:, 0] / sums[:, 1]).T
