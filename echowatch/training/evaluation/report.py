"""Scoring one model, or comparing two, on held-out samples, with confidence intervals and McNemar's test."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import bdtr, chdtrc

from echowatch.catalog.queries.rates import Z_95
from echowatch.core.host import CPU_COUNT
from echowatch.engines.bundle import Array, Bundle, Outputs
from echowatch.engines.engine import Engine
from echowatch.errors import BadInput
from echowatch.training.datasets.store import Dataset, Sample
from echowatch.training.evaluation.pictures import write_sheet
from echowatch.training.evaluation.scorer import Proportion, SampleScore, Scorer, scorer_for
from echowatch.training.lookup import training_of
from echowatch.training.progress import with_progress

ALL = "all"
# With fewer nights, days or areas than this, the samples are resampled instead.
MIN_GROUPS = 5
RESAMPLES = 1000


class NothingHeldOut(BadInput):
    """No sample is left to score on."""


@dataclass(frozen=True)
class Evaluation:
    """The report of an evaluation, with each sample's result."""

    engines: Sequence[Engine]
    samples: Sequence[Sample]
    cases: Sequence[Sequence[SampleScore]]
    """By model, and then by sample."""
    report: dict[str, Any]

    def write_worst(self, folder: Path, count: int) -> list[Path]:
        """Draw each model's worst samples in a folder, and return the pictures' paths."""
        paths, scorer = [], scorer_for(self.report["stream"])
        for engine, cases in zip(self.engines, self.cases, strict=True):
            ranked = sorted(zip(cases, self.samples, strict=True), key=lambda pair: -pair[0].error)
            place = folder / engine.bundle.sha256[:12] if len(self.engines) > 1 else folder
            for rank, (case, sample) in enumerate((pair for pair in ranked[:count] if pair[0].error), 1):
                panels = scorer.panels(sample, next(_outputs(engine, [sample])))
                paths.append(write_sheet(place, f"{rank:02} {sample.name}", f"{sample.name}: {case.note}", panels))
        return paths


def evaluate(engines: Sequence[Engine], dataset: Dataset, split: str, include_seen: bool = False) -> Evaluation:
    """Score one or two models on a split of a dataset. Samples that a model learned from are left out by default."""
    scorer = scorer_for(dataset.stream)
    samples, seen = _held_out([engine.bundle for engine in engines], dataset, split, include_seen)
    cases, disagreements = _score_samples(scorer, engines, samples)
    groups = _positions([sample.group for sample in samples])
    units = groups if len(groups) >= MIN_GROUPS else [[index] for index in range(len(samples))]
    statistics = [[scorer.pool([own[index].stats for index in unit]) for unit in units] for own in cases]
    draws = [resampled(scorer, own) if len(units) > 1 else {} for own in statistics]
    metrics = [scorer.metrics(scorer.pool(own)) for own in statistics]
    report = {
        "stream": dataset.stream,
        "dataset": {"sha256": dataset.sha256, **dataset.about},
        "split": split,
        "samples": len(samples),
        "groups": len(groups),
        "learned_from_and_scored" if include_seen else "learned_from_and_left_out": seen,
        "resampled": "groups" if units is groups else "samples",
        "headline": scorer.headline,
        "models": [
            {
                "name": engine.bundle.card["name"],
                "sha256": engine.bundle.sha256,
                "metrics": {name: estimate(value, drawn.get(name)) for name, value in own.items()},
            }
            for engine, own, drawn in zip(engines, metrics, draws, strict=True)
        ],
    }
    if len(engines) == 2:
        first, second = (float(own[scorer.headline]) for own in metrics)
        gains = draws[1][scorer.headline] - draws[0][scorer.headline] if draws[0] else None
        report["second_less_first"] = estimate(second - first, gains)
        report["mcnemar"] = {"unit": scorer.unit, **mcnemar(np.array([disagreements[g].sum(axis=0) for g in groups]))}
    return Evaluation(engines, samples, cases, report)


def card_scores(report: dict[str, Any]) -> dict[str, Any]:
    """Return the scores of a report's last model, in the form that its card holds them."""
    about = {key: report[key] for key in ("dataset", "samples", "groups")}
    return {f"{report['split']}_split": about | report["models"][-1]["metrics"]}


def _held_out(bundles: Sequence[Bundle], dataset: Dataset, split: str, include_seen: bool) -> tuple[list[Sample], int]:
    """Return the samples to score, and how many are from nights, days or areas that a model learned from."""
    # Generated samples are never scored, since their labels are only a generator's.
    if not (samples := [s for s in dataset.samples if split in (ALL, s.split) and not s.parents]):
        raise NothingHeldOut(f"{dataset.folder} has no samples in its {split} split: label more nights, days or areas")
    for bundle in bundles:
        _check_compatible(bundle, dataset, samples[0])
    learned = {group for bundle in bundles for group in bundle.card.get("learned_from", ())}
    unseen = [sample for sample in samples if sample.group not in learned]
    if not (unseen or include_seen):
        raise NothingHeldOut(
            f"every sample in the {split} split of {dataset.folder} is from a night, day or area that a model "
            "learned from, so the score would be too high; use --include-seen to score them anyway"
        )
    return samples if include_seen else unseen, len(samples) - len(unseen)


def _check_compatible(bundle: Bundle, dataset: Dataset, sample: Sample) -> None:
    """Raise an error if a sample's shape, or the way it was made, is not what the model's card requires."""
    taken = bundle.own_planes(_inputs(bundle, [sample]))
    if (taken.shape[1:], taken.dtype) != (bundle.probe_input.shape[1:], bundle.probe_input.dtype):
        raise BadInput(f"the samples of {dataset.folder} do not have the shape or type that {bundle.folder} takes")
    for name in bundle.card.keys() & sample.arrays.keys():
        if bundle.card[name] != sample.arrays[name].tolist():
            raise BadInput(
                f"{bundle.folder} needs {name} {bundle.card[name]}, but {dataset.folder} was made differently"
            )


def _score_samples(
    scorer: Scorer, engines: Sequence[Engine], samples: Sequence[Sample]
) -> tuple[list[list[SampleScore]], np.ndarray]:
    """Score each model on each sample, and count each sample's disagreements for McNemar's test.

    The results' `right` arrays are dropped to save memory, since they can have a value for each pixel.
    """

    def score_chunk(chunk: Sequence[Sample]) -> list[tuple[list[SampleScore], tuple[int, int, int]]]:
        rows = []
        for sample, *answers in zip(chunk, *(_outputs(engine, chunk) for engine in engines), strict=True):
            cases = [scorer.score(sample, outputs) for outputs in answers]
            first, last = cases[0].right, cases[-1].right
            counts = (int((first & ~last).sum()), int((last & ~first).sum()), first.size)
            rows.append(([case._replace(right=np.empty(0)) for case in cases], counts))
        return rows

    size = engines[0].batch_size
    chunks = [samples[first : first + size] for first in range(0, len(samples), size)]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        rows = [
            row for part in with_progress(pool.map(score_chunk, chunks), "batches scored", len(chunks)) for row in part
        ]
    return [[cases[index] for cases, _ in rows] for index in range(len(engines))], np.array([row[1] for row in rows])


def _inputs(bundle: Bundle, samples: Sequence[Sample]) -> Array:
    return np.stack([training_of(bundle.card["stream"]).model_input(bundle.card, each.arrays) for each in samples])


def _outputs(engine: Engine, samples: Sequence[Sample]) -> Iterator[Outputs]:
    outputs = engine.run(_inputs(engine.bundle, samples))
    return ({name: rows[index] for name, rows in outputs.items()} for index in range(len(samples)))


def _positions(groups: Sequence[str]) -> list[list[int]]:
    positions: dict[str, list[int]] = {}
    for index, group in enumerate(groups):
        positions.setdefault(group, []).append(index)
    return list(positions.values())


def resampled(scorer: Scorer, statistics: Sequence[Array]) -> dict[str, Array]:
    """Bootstrap each metric. Every model gets the same resamples, so that models can be compared in pairs."""
    draws = np.random.default_rng(0).integers(len(statistics), size=(RESAMPLES, len(statistics)))
    rows = [scorer.metrics(scorer.pool([statistics[index] for index in draw])) for draw in draws.tolist()]
    return {name: np.array([float(row[name]) for row in rows]) for name in rows[0]}


def estimate(value: float | Proportion, draws: Array | None) -> dict[str, Any]:
    """Return a value with its 95% interval.

    A proportion's interval is at least as wide as Wilson's, since the bootstrap gives a perfect score no width.
    """
    if np.isnan(float(value)):
        return {"value": None, "interval_95": None}
    ends = [] if draws is None else np.nanquantile(draws, (0.025, 0.975)).tolist()
    counts = {}
    if isinstance(value, Proportion):
        ends, counts = [*ends, *wilson(*value)], {"count": int(value.hits), "of": int(value.of)}
    interval = [round(min(ends), 4), round(max(ends), 4)] if ends else None
    return {"value": round(float(value), 4), "interval_95": interval, **counts}


def wilson(hits: float, of: float) -> tuple[float, float]:
    """Return Wilson's 95% interval for a proportion."""
    middle, reach = hits + Z_95**2 / 2, Z_95 * np.sqrt(hits * (of - hits) / of + Z_95**2 / 4)
    return max(float((middle - reach) / (of + Z_95**2)), 0.0), float((middle + reach) / (of + Z_95**2))


def mcnemar(disagreements: Array) -> Mapping[str, Any]:
    """Run McNemar's test. Each row has a group's units that only the first model got right, only the second, and all.

    The exact test treats all units as independent. The other is Durkalski's form for clustered pairs.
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
