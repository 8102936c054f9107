"""Scoring land-cover tiles by the paper's metrics. Each tile is scored alone, without the overlap of a whole map."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import nan

import cv2
import numpy as np
from numpy.typing import NDArray

from echowatch.core.land_classes import ANY_LAND, CLASSES, COLOURS, LAND, UNCLASSIFIED, WATER
from echowatch.detectors.land_cover.levels import ratio_composite
from echowatch.detectors.land_cover.tiling import MIN_CONFIDENCE, OUTPUT
from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.pictures import Panel, Scale
from echowatch.training.evaluation.scorer import Focus, SampleScore

CODES = len(CLASSES) + 1
ANY_LAND_COLOUR = (200, 200, 200)


class LandCoverScorer:
    """Scores class maps. A pixel that is left unclassified counts as wrong."""

    headline, unit = "mean_iou", "pixels"
    needed = (headline,)

    def score(self, sample: Sample, outputs: Outputs) -> SampleScore:
        labels, classes = sample.arrays["labels"], _classes(outputs[OUTPUT], sample.input)
        right = np.where(labels == ANY_LAND, np.isin(classes, LAND), labels == classes)[labels > 0]
        return SampleScore(
            confusion(labels, classes), right, int((~right).sum()), f"{right.sum()} of {right.size} pixels right"
        )

    def pool(self, statistics: Sequence[Array]) -> Array:
        return np.sum(statistics, axis=0)

    def metrics(self, stats: Array) -> Mapping[str, float]:
        known = metrics(stats)
        return known | {name: known.get(name, nan) for name in (f"iou_{each}" for each in CLASSES)}

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        backdrop, colours = self.backdrop(sample.input), np.array([*COLOURS, ANY_LAND_COLOUR], np.uint8)
        labels, found = colours[sample.arrays["labels"]], colours[_classes(outputs[OUTPUT], sample.input)]
        legend = dict(zip((UNCLASSIFIED, *CLASSES), COLOURS, strict=True))
        return [
            backdrop,
            replace(backdrop, caption="Labelled", values=labels),
            replace(backdrop, caption="Found", values=found, legend=legend),
        ]

    def backdrop(self, planes: Array) -> Panel:
        rows, columns = planes[0].shape
        x, y = Scale("Column (pixels)", 0, columns), Scale("Row (pixels)", 0, rows)
        return Panel("Red VV, green VH, blue VV/VH", ratio_composite(planes), x, y, is_map=True)

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        probability = outputs[OUTPUT]
        commonest = int(np.bincount(_classes(probability, planes).ravel(), minlength=2)[1:].argmax())
        cells = np.zeros(probability.shape, bool)
        cells[commonest] = probability.argmax(axis=0) == commonest
        return Focus(OUTPUT, cells, f"{CLASSES[commonest]}, its commonest class")


def _classes(probability: Array, levels: Array) -> Array:
    shares = cv2.resize(probability.transpose(1, 2, 0), levels.shape[:0:-1])
    return ((shares.argmax(axis=2) + 1) * (shares.max(axis=2) > MIN_CONFIDENCE) * (levels[0] > 0)).astype(np.uint8)


def confusion(labels: NDArray[np.uint8], predicted: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the confusion matrix. Its rows are the five true classes and ANY_LAND, and its columns the map's codes."""
    cases = (labels * np.uint8(CODES) + predicted).ravel()
    return np.bincount(cases, minlength=(ANY_LAND + 1) * CODES).reshape(-1, CODES)[1:]


def metrics(counts: NDArray[np.int64]) -> dict[str, float]:
    """Return the paper's metrics from a confusion matrix. The means are over the classes that the labels contain."""
    known, any_land = counts[:-1], counts[-1]
    right, true, claimed = known[:, 1:].diagonal(), known.sum(axis=1), known[:, 1:].sum(axis=0)
    claimed[WATER - 1] += any_land[WATER]
    present = np.flatnonzero(true)
    iou = right[present] / (true + claimed - right)[present]
    return {
        "pixel_accuracy": float((right.sum() + any_land[list(LAND)].sum()) / counts.sum()),
        "mean_accuracy": float(np.mean(right[present] / true[present])) if len(present) else nan,
        "mean_iou": float(iou.mean()) if len(present) else nan,
        **{f"iou_{CLASSES[index]}": float(value) for index, value in zip(present, iou, strict=True)},
    }
