"""COCO's average precision, from tallies that can be pooled and resampled as its own evaluator's cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as run_lengths

from echowatch.engines.bundle import Array

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MATCH = np.dtype([("kind", "U32"), ("is_truth", "?"), ("score", "f8"), ("mask", "?", 10), ("box", "?", 10)])
"""A true or a found instance, and at each threshold whether it has a partner by its mask and by its box."""


class Found(NamedTuple):
    kind: str
    mask: Array
    score: float = 1.0


def match(truths: Sequence[Found], found: Sequence[Found]) -> Array:
    """One picture's truths and then its finds. From the highest score down, each find takes its best free truth."""
    found = sorted(found, key=lambda each: -each.score)
    tally = np.zeros(len(truths) + len(found), MATCH)
    tally["kind"], tally["score"] = (
        [each.kind for each in (*truths, *found)],
        [each.score for each in (*truths, *found)],
    )
    tally["is_truth"][: len(truths)] = True
    if not (truths and found):
        return tally
    masks = [run_lengths.encode(np.asfortranarray(each.mask, np.uint8)) for each in (*truths, *found)]
    same_kind = tally["kind"][len(truths) :, None] == tally["kind"][: len(truths)]
    for by, shapes in (("mask", masks), ("box", run_lengths.toBbox(masks))):
        overlaps = same_kind * run_lengths.iou(shapes[len(truths) :], shapes[: len(truths)], [0] * len(truths))
        for matched, threshold in zip(tally[by].T, THRESHOLDS, strict=True):
            for index, overlap in enumerate(overlaps, len(truths)):
                if (free := overlap * ~matched[: len(truths)]).max() >= threshold:
                    matched[[index, free.argmax()]] = True
    return tally


def precisions(tally: Array, by: str) -> dict[str, Array]:
    """For each kind that has truths, the average precision at each threshold."""
    averages = {}
    for kind, count in zip(*np.unique(tally["kind"][tally["is_truth"]], return_counts=True), strict=True):
        found = tally[(tally["kind"] == kind) & ~tally["is_truth"]]
        hits = found[by][np.argsort(-found["score"], kind="stable")].cumsum(axis=0).T
        precision = np.pad(hits / np.arange(1, len(found) + 1), ((0, 0), (0, 1)))
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        reached = np.array([np.searchsorted(recall, RECALLS) for recall in hits / count])
        averages[str(kind)] = np.take_along_axis(envelope, reached, axis=1).mean(axis=1)
    return averages


def mean_precisions(tally: Array, by: str) -> tuple[float, float]:
    """mAP, and mAP50."""
    table = np.array(list(precisions(tally, by).values()) or [np.array([np.nan])])
    return float(table.mean()), float(table[:, 0].mean())
