"""The outlook: what a night is expected to bring, from all that is known at its noon.

The log-odds of each hour are a sum of terms for season, flux, Kp and the Moon, and of three anomalies that fade over
days, weeks and years. A Kalman filter corrects them after every night. So it needs no unbroken record, it follows a
change of instrument, and its outlook for a night has never seen that night. Its constants were chosen on Jicamarca's
nights up to 2012.
"""

from collections.abc import Sequence

import numpy as np

from echowatch.forecast.drivers import LUNAR_MONTH_S, YEAR_S, SpaceWeather, harmonics
from echowatch.forecast.grid import HOURS, Grid, Integers
from echowatch.forecast.logistic import chance
from echowatch.ingest.reading import Floats

# The standard deviation of each anomaly in log-odds, and the days in which it fades.
ANOMALIES = ((0.6, 5), (0.35, 30), (0.4, 500))
NEXT_HOUR_CORRELATION = 0.5
# The share of their usual uncertainty that the terms have when they start from a shipped model.
SHIPPED_VARIANCE = 0.25

_HOUR = np.arange(HOURS)
_ERROR_CORRELATION = NEXT_HOUR_CORRELATION ** abs(_HOUR[:, None] - _HOUR)
# Each term varies smoothly through the night, as a sum of these overlapping bumps.
_BUMPS = np.exp(-(((_HOUR[:, None] - np.linspace(0, HOURS - 1, 9)) / 2) ** 2))
_BUMPS /= np.linalg.norm(_BUMPS, axis=1, keepdims=True)


def outlooks(grid: Grid, weather: SpaceWeather, shipped: Floats | None) -> tuple[Floats, Floats]:
    """Return each night's outlook in log-odds, and the lasting coefficients as they are after the last night."""
    terms, bumps = _terms(grid.noon, weather), _BUMPS.shape[1]
    fading_days = np.repeat([days for _, days in ANOMALIES], bumps)
    mean, variance = np.zeros(terms.shape[1] * bumps), np.ones(terms.shape[1] * bumps)
    lasting = len(mean) - len(fading_days)
    if shipped is not None:
        mean[:lasting], variance[:lasting] = shipped, SHIPPED_VARIANCE
    covariance, expected = np.diag(variance), np.empty((len(terms), HOURS))
    days_between = np.diff(grid.number, prepend=grid.number[:1])
    for night, (days, outcomes) in enumerate(zip(days_between, grid.hourly, strict=True)):
        _fade(mean, covariance, np.exp(-days / fading_days))
        design = (terms[night, :, None] * _BUMPS[:, None]).reshape(HOURS, -1)
        expected[night] = _expect_and_learn(mean, covariance, design, outcomes)
    return expected, mean[:lasting]


def _terms(noon: Integers, weather: SpaceWeather) -> Floats:
    """Return each night's terms, scaled by how large their effects are thought to be."""
    one, flux, kp = np.ones(len(noon)), weather.flux(noon), 1.5 * weather.kp(noon, 0, 12)
    season = harmonics(noon, YEAR_S, 1, 2)
    groups: tuple[tuple[float, Sequence[Floats]], ...] = (
        (1.5, [one]),
        (0.8, season),
        (0.2, harmonics(noon, YEAR_S, 3, 4)),
        (0.5, [flux]),
        (0.2, [flux * wave for wave in season]),
        (0.2, [kp]),
        (0.1, harmonics(noon, LUNAR_MONTH_S, 2)),
        *((size, [one]) for size, _ in ANOMALIES),
    )
    return np.column_stack([size * term for size, terms in groups for term in terms])


def _fade(mean: Floats, covariance: Floats, kept: Floats) -> None:
    """Let the anomalies, which come last in the state, fade in place."""
    fading = slice(-len(kept), None)
    mean[fading] *= kept
    covariance[fading] *= kept[:, None]
    covariance[:, fading] *= kept
    covariance[fading, fading] += np.diag(1 - kept**2)


def _expect_and_learn(mean: Floats, covariance: Floats, design: Floats, outcomes: Floats) -> Floats:
    """Return a night's outlook, and then correct the state in place by the hours that were observed."""
    log_odds, cross = design @ mean, covariance @ design.T
    uncertainty, seen = design @ cross, ~np.isnan(outcomes)
    # Log-odds that are uncertain give a probability nearer to a half.
    expected = log_odds / np.sqrt(1 + np.pi / 8 * uncertainty.diagonal())
    if seen.any():
        likely, pairs = chance(log_odds[seen]).clip(1e-4, 1 - 1e-4), np.ix_(seen, seen)
        deviation = np.sqrt(likely * (1 - likely))
        errors = uncertainty[pairs] + _ERROR_CORRELATION[pairs] / np.outer(deviation, deviation)
        whiten = np.linalg.inv(np.linalg.cholesky(errors))
        gain = cross[:, seen] @ whiten.T
        mean += gain @ (whiten @ ((outcomes[seen] - likely) / deviation**2))
        covariance -= gain @ gain.T
    return expected
