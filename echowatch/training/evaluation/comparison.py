"""The table that compares models, with intervals that cover the choice of both the test data and the seeds."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from echowatch.core.columns import Column
from echowatch.engines.bundle import Array
from echowatch.training.evaluation.report import MIN_GROUPS, RESAMPLES, NothingHeldOut, estimate, resampled
from echowatch.training.evaluation.scorer import Proportion, Scorer

DIFFERENCE = "difference"


class Run(NamedTuple):
    """One model's results on the test samples that it did not learn from."""

    folder: Path
    card: Mapping[str, Any]
    groups: Sequence[str]
    stats: Sequence[Array]
    """Like `groups`, it has an entry for each sample."""
    ms_per_input: float


class Comparison(NamedTuple):
    """A table with one row for each recipe or model."""

    columns: Sequence[Column]
    records: Sequence[dict[str, Any]]
    metrics: Sequence[str]
    """The first is the one whose differences are given."""
    samples: int
    groups: int


class _Scores(NamedTuple):
    """One metric of one row."""

    values: Array
    """By seed."""
    draws: Array
    """By seed, and then by resample of the test data."""
    trials: float | None = None
    """For a proportion, what it is out of."""


def compare_runs(rows: Mapping[str, Sequence[Run]], scorer: Scorer, metric: str) -> Comparison:
    """Score all rows on the groups that none learned from, and give each row's difference from the first."""
    every_run = [run for runs in rows.values() for run in runs]
    if not (held_out := set.intersection(*(set(run.groups) for run in every_run))):
        raise NothingHeldOut("between them, the models learned from every night, day or area in the test split")
    scores = {name: _row_scores(scorer, runs, held_out) for name, runs in rows.items()}
    first = next(iter(scores.values()))
    valid = [name for name in first if all(name in run.card.get("metrics", first) for run in every_run)]
    metrics = sorted(valid, key=lambda name: name != metric)
    samples = sum(group in held_out for group in every_run[0].groups)
    records = []
    for name, own in scores.items():
        record = {"model": name, "samples": samples, "groups": len(held_out), **_about(rows[name])}
        for each in metrics:
            record |= _summary(each, own[each], least=0)
        if own is not first:
            gain = _Scores(own[metric].values - first[metric].values, own[metric].draws - first[metric].draws)
            record |= _summary(DIFFERENCE, gain, least=-1)
        records.append(record)
    return Comparison(_columns(metrics), records, metrics, samples, len(held_out))


def _row_scores(scorer: Scorer, runs: Sequence[Run], held_out: set[str]) -> dict[str, _Scores]:
    units = [_units(scorer, run, held_out) for run in runs]
    metrics, draws = [scorer.metrics(scorer.pool(own)) for own in units], [resampled(scorer, own) for own in units]
    return {
        name: _Scores(
            np.array([float(own[name]) for own in metrics]),
            np.array([own[name] if len(units[0]) > 1 else [] for own in draws]),
            value.of if isinstance(value, Proportion) else None,
        )
        for name, value in metrics[0].items()
    }


def _units(scorer: Scorer, run: Run, held_out: set[str]) -> list[Array]:
    """Return the statistics of what is resampled: whole groups, or samples if the groups are few."""
    units: dict[str | int, list[Array]] = {}
    for index, (group, stats) in enumerate(zip(run.groups, run.stats, strict=True)):
        if group in held_out:
            units.setdefault(group if len(held_out) >= MIN_GROUPS else index, []).append(stats)
    return [scorer.pool(unit) for unit in units.values()]


def _summary(name: str, scores: _Scores, least: float) -> dict[str, float | None]:
    """Return the mean over the seeds, its 95% interval, and the standard deviation between the seeds.

    The error from the seeds follows Student's t, because resampling so few would understate it.
    """
    seeds, mean, draws = len(scores.values), float(scores.values.mean()), scores.draws.mean(axis=0)
    deviation = float(scores.values.std(ddof=1)) if seeds > 1 else np.nan
    if seeds > 1 and draws.size:
        draws = draws + deviation / seeds**0.5 * stdtrit(seeds - 1, (np.arange(RESAMPLES) + 0.5) / RESAMPLES)
    value = Proportion(mean * scores.trials, scores.trials) if scores.trials else mean
    found = estimate(value, draws.clip(least, 1) if draws.size else None)
    low, high = found["interval_95"] or (None, None)
    spread = None if np.isnan(deviation) else round(deviation, 4)
    return {name: found["value"], f"{name}_low": low, f"{name}_high": high, f"{name}_sd": spread}


def _about(runs: Sequence[Run]) -> dict[str, Any]:
    steps = [run.card.get("training", {}).get("steps") for run in runs]
    return {
        "seeds": len(runs),
        "steps": None if None in steps else round(float(np.mean(steps))),
        "weights": runs[0].card.get("weights"),
        "ms_per_input": round(float(np.median([run.ms_per_input for run in runs])), 2),
        "bundle": str(runs[0].folder),
    }


def _columns(metrics: Sequence[str]) -> list[Column]:
    estimated = (metrics[0], DIFFERENCE, *metrics[1:])
    return [
        Column("model", "text"),
        *(Column(name + part, "number") for name in estimated for part in ("", "_low", "_high", "_sd")),
        *(Column(name, "integer") for name in ("seeds", "steps", "weights", "samples", "groups")),
        Column("ms_per_input", "number"),
        Column("bundle", "text"),
    ]
