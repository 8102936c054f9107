"""Scoring one model, or two side by side, on samples that neither has learned from."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from echowatch.core.host import CPU_COUNT
from echowatch.engines.bundle import Bundle, Outputs
from echowatch.engines.engine import Engine
from echowatch.errors import BadInput
from echowatch.training.datasets.sample import Sample
from echowatch.training.datasets.store import Dataset
from echowatch.training.evaluation.pictures import write_sheet
from echowatch.training.evaluation.scorer import Case, Scorer, scorer_for
from echowatch.training.evaluation.uncertainty import estimate, mcnemar, resampled
from echowatch.training.progress import with_progress

ALL = "all"
# With fewer nights, days or areas than this, the samples are resampled instead.
MIN_GROUPS = 5


class NothingHeldOut(BadInput):
    """No sample is left to score on."""


@dataclass(frozen=True)
class Evaluation:
    engines: Sequence[Engine]
    samples: Sequence[Sample]
    cases: Sequence[Sequence[Case]]
    """By model, and then by sample."""
    report: dict[str, Any]

    def write_worst(self, folder: Path, count: int) -> list[Path]:
        paths, scorer = [], scorer_for(self.report["stream"])
        for engine, cases in zip(self.engines, self.cases, strict=True):
            ranked = sorted(zip(cases, self.samples, strict=True), key=lambda pair: -pair[0].error)
            place = folder / engine.bundle.sha256[:12] if len(self.engines) > 1 else folder
            for rank, (case, sample) in enumerate((pair for pair in ranked[:count] if pair[0].error), 1):
                panels = scorer.panels(sample, next(_outputs(engine, [sample])))
                paths.append(write_sheet(place, f"{rank:02} {sample.name}", f"{sample.name}: {case.note}", panels))
        return paths


def evaluate(engines: Sequence[Engine], dataset: Dataset, split: str, include_seen: bool = False) -> Evaluation:
    scorer = scorer_for(dataset.stream)
    samples, seen = _held_out([engine.bundle for engine in engines], dataset, split, include_seen)
    cases, disagreements = _judged(scorer, engines, samples)
    groups = _positions([sample.group for sample in samples])
    units = groups if len(groups) >= MIN_GROUPS else [[index] for index in range(len(samples))]
    tallies = [[scorer.pool([own[index].tally for index in unit]) for unit in units] for own in cases]
    draws = [resampled(scorer, own) if len(units) > 1 else {} for own in tallies]
    metrics = [scorer.metrics(scorer.pool(own)) for own in tallies]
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
    """Those of the report's last model."""
    about = {key: report[key] for key in ("dataset", "samples", "groups")}
    return {f"{report['split']}_split": about | report["models"][-1]["metrics"]}


def _held_out(bundles: Sequence[Bundle], dataset: Dataset, split: str, include_seen: bool) -> tuple[list[Sample], int]:
    """With the number of samples from nights, days or areas that a model's card says it learned from."""
    if not (samples := list(dataset.samples) if split == ALL else dataset.split(split)):
        raise NothingHeldOut(f"{dataset.folder} has no samples in its {split} split: label more nights, days or areas")
    for bundle in bundles:
        _check_suits(bundle, dataset, samples[0])
    learned = {group for bundle in bundles for group in bundle.card.get("learned_from", ())}
    unseen = [sample for sample in samples if sample.group not in learned]
    if not (unseen or include_seen):
        raise NothingHeldOut(
            f"every sample in the {split} split of {dataset.folder} is from a night, day or area that a model "
            "learned from, so a score would flatter it; --include-seen gives one all the same"
        )
    return samples if include_seen else unseen, len(samples) - len(unseen)


def _check_suits(bundle: Bundle, dataset: Dataset, sample: Sample) -> None:
    """A sample may record how it was made, under the name that a card has for how its inputs must be."""
    if (sample.input.shape, sample.input.dtype) != (bundle.probe_input.shape[1:], bundle.probe_input.dtype):
        raise BadInput(f"the samples of {dataset.folder} are not what {bundle.folder} takes")
    for name in bundle.card.keys() & sample.arrays.keys():
        if bundle.card[name] != sample.arrays[name].tolist():
            raise BadInput(f"{bundle.folder} needs {name} {bundle.card[name]}, and {dataset.folder} was not made so")


def _judged(
    scorer: Scorer, engines: Sequence[Engine], samples: Sequence[Sample]
) -> tuple[list[list[Case]], np.ndarray]:
    """With each sample's counts for McNemar's test. The cases lose their `right`, which can have a value a pixel."""

    def judge(chunk: Sequence[Sample]) -> list[tuple[list[Case], tuple[int, int, int]]]:
        rows = []
        for sample, *answers in zip(chunk, *(_outputs(engine, chunk) for engine in engines), strict=True):
            cases = [scorer.judge(sample, outputs) for outputs in answers]
            first, last = cases[0].right, cases[-1].right
            counts = (int((first & ~last).sum()), int((last & ~first).sum()), first.size)
            rows.append(([case._replace(right=np.empty(0)) for case in cases], counts))
        return rows

    size = engines[0].batch_size
    chunks = [samples[first : first + size] for first in range(0, len(samples), size)]
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        rows = [row for part in with_progress(pool.map(judge, chunks), "batches scored", len(chunks)) for row in part]
    return [[cases[index] for cases, _ in rows] for index in range(len(engines))], np.array([row[1] for row in rows])


def _outputs(engine: Engine, samples: Sequence[Sample]) -> Iterator[Outputs]:
    outputs = engine.run(np.stack([sample.input for sample in samples]))
    return ({name: rows[index] for name, rows in outputs.items()} for index in range(len(samples)))


def _positions(groups: Sequence[str]) -> list[list[int]]:
    positions: dict[str, list[int]] = {}
    for index, group in enumerate(groups):
        positions.setdefault(group, []).append(index)
    return list(positions.values())
