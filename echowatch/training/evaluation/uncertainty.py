"""Confidence intervals and McNemar's test, where neighbouring samples are not independent."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import bdtr, chdtrc

from echowatch.catalog.queries.rates import Z_95
from echowatch.engines.bundle import Array
from echowatch.training.evaluation.scorer import Scorer, Share

RESAMPLES = 1000


def resampled(scorer: Scorer, tallies: Sequence[Array]) -> dict[str, Array]:
    """Each metric on draws of whole tallies. Every model gets the same draws, so they can be compared in pairs."""
    draws = np.random.default_rng(0).integers(len(tallies), size=(RESAMPLES, len(tallies)))
    rows = [scorer.metrics(scorer.pool([tallies[index] for index in draw])) for draw in draws.tolist()]
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def estimate(value: float | Share, draws: Array | None) -> dict[str, Any]:
    """A share's interval is at least Wilson's, since resampling a faultless score shows no doubt at all."""
    if np.isnan(float(value)):
        return {"value": None, "interval_95": None}
    ends = [] if draws is None else np.nanquantile(draws, (0.025, 0.975)).tolist()
    counts = {}
    if isinstance(value, Share):
        ends, counts = [*ends, *wilson(*value)], {"count": int(value.hits), "of": int(value.of)}
    interval = [round(min(ends), 4), round(max(ends), 4)] if ends else None
    return {"value": round(float(value), 4), "interval_95": interval, **counts}


def wilson(hits: float, of: float) -> tuple[float, float]:
    middle, reach = hits + Z_95**2 / 2, Z_95 * np.sqrt(hits * (of - hits) / of + Z_95**2 / 4)
    return max(float((middle - reach) / (of + Z_95**2)), 0.0), float((middle + reach) / (of + Z_95**2))


def mcnemar(disagreements: Array) -> Mapping[str, Any]:
    """From each group's counts of the units that only the first model got right, only the second, and of all.

    The exact test takes every unit as independent. The other is Durkalski's form for clustered pairs.
    """
    first, second, units = disagreements.T
    only_first, only_second = int(first.sum()), int(second.sum())
    leads = (first - second) / np.maximum(units, 1)
    exact = 2 * bdtr(min(only_first, only_second), only_first + only_second, 0.5)
    return {
        "only_first_right": only_first,
        "only_second_right": only_second,
        "p_exact": float(f"{min(exact, 1):.3g}"),
        "p_by_group": float(f"{chdtrc(1, leads.sum() ** 2 / (leads**2).sum()):.3g}") if leads.any() else 1.0,
    }
