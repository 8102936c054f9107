"""Scoring insect instances by COCO's average precision of masks and boxes, as in the HFF-Net paper.

The precision is computed here from matches that can be pooled and resampled, which COCO's own evaluator does not allow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pycocotools import mask as run_lengths

from echowatch.detectors.insects.heatmap import COLUMN_S, COLUMNS, ROW_EDGES_M, ROW_M, ROWS, measured_steps
from echowatch.detectors.insects.instances import KINDS, find_instances
from echowatch.detectors.insects.quicklook import OUTLINE_COLOURS
from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.pictures import Panel, Scale
from echowatch.training.evaluation.scorer import Focus, Proportion, SampleScore

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MATCH = np.dtype([("kind", "U32"), ("is_truth", "?"), ("score", "f8"), ("mask", "?", 10), ("box", "?", 10)])
"""A true or detected instance, and whether it is matched by mask and by box at each IoU threshold."""


class InstanceMask(NamedTuple):
    """A true or detected instance."""

    kind: str
    mask: Array
    score: float = 1.0


def match(truths: Sequence[InstanceMask], found: Sequence[InstanceMask]) -> Array:
    """Match one picture's detections to its true instances, and return a MATCH row for each, the true ones first.

    From the highest score down, each detection takes the best true instance that is still free.
    """
    found = sorted(found, key=lambda each: -each.score)
    stats = np.zeros(len(truths) + len(found), MATCH)
    stats["kind"], stats["score"] = (
        [each.kind for each in (*truths, *found)],
        [each.score for each in (*truths, *found)],
    )
    stats["is_truth"][: len(truths)] = True
    if not (truths and found):
        return stats
    masks = [run_lengths.encode(np.asfortranarray(each.mask, np.uint8)) for each in (*truths, *found)]
    same_kind = stats["kind"][len(truths) :, None] == stats["kind"][: len(truths)]
    for by, shapes in (("mask", masks), ("box", run_lengths.toBbox(masks))):
        overlaps = same_kind * run_lengths.iou(shapes[len(truths) :], shapes[: len(truths)], [0] * len(truths))
        for matched, threshold in zip(stats[by].T, THRESHOLDS, strict=True):
            for index, overlap in enumerate(overlaps, len(truths)):
                if (free := overlap * ~matched[: len(truths)]).max() >= threshold:
                    matched[[index, free.argmax()]] = True
    return stats


def precisions(stats: Array, by: str) -> dict[str, Array]:
    """Return the average precision at each threshold, for each kind that has true instances."""
    averages = {}
    for kind, count in zip(*np.unique(stats["kind"][stats["is_truth"]], return_counts=True), strict=True):
        found = stats[(stats["kind"] == kind) & ~stats["is_truth"]]
        hits = found[by][np.argsort(-found["score"], kind="stable")].cumsum(axis=0).T
        precision = np.pad(hits / np.arange(1, len(found) + 1), ((0, 0), (0, 1)))
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        reached = np.array([np.searchsorted(recall, RECALLS) for recall in hits / count])
        averages[str(kind)] = np.take_along_axis(envelope, reached, axis=1).mean(axis=1)
    return averages


def mean_precisions(stats: Array, by: str) -> tuple[float, float]:
    """Return mAP and mAP50."""
    table = np.array(list(precisions(stats, by).values()) or [np.array([np.nan])])
    return float(table.mean()), float(table[:, 0].mean())


class InsectScorer:
    """Scores instances of layers, take-off and landing."""

    headline, unit = "mask_map50", "instances"
    needed = ("recall",)

    def score(self, sample: Sample, outputs: Outputs) -> SampleScore:
        stats = match(_truths(sample), found_instances(sample, outputs))
        matched, is_truth = stats["mask"][:, 0], stats["is_truth"]
        right, false = matched[is_truth], int((~matched & ~is_truth).sum())
        return SampleScore(stats, right, int((~matched).sum()), f"{right.sum()} of {len(right)} found, {false} false")

    def pool(self, statistics: Sequence[Array]) -> Array:
        return np.concatenate(statistics)

    def metrics(self, stats: Array) -> Mapping[str, float | Proportion]:
        averages = (mean_precisions(stats, "mask"), mean_precisions(stats, "box"))
        matched, is_truth = stats["mask"][:, 0], stats["is_truth"]
        return {
            **dict(zip(("mask_map", "mask_map50", "bbox_map", "bbox_map50"), sum(averages, ()), strict=True)),
            "precision": Proportion(matched[~is_truth].sum(), (~is_truth).sum()),
            "recall": Proportion(matched[is_truth].sum(), is_truth.sum()),
        }

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        labelled = np.broadcast_to(sample.arrays["labelled"], (ROWS, COLUMNS))
        backdrop = replace(self.backdrop(sample.input), labelled=labelled)
        sides = {
            "Labelled: layer red, take-off magenta, landing black": _truths(sample),
            "Found": found_instances(sample, outputs),
        }
        return [
            replace(backdrop, caption=caption, outlines=[(each.mask, OUTLINE_COLOURS[each.kind]) for each in side])
            for caption, side in sides.items()
        ]

    def backdrop(self, planes: Array) -> Panel:
        rows = ROWS - int(planes[1, ::-1].any(axis=1).argmax())
        means, measured, is_presence = planes[:3, :rows]
        x = Scale("Time (h)", 0, COLUMNS * COLUMN_S / 3600)
        y = Scale("Height above ground (m)", ROW_EDGES_M[0], ROW_EDGES_M[rows])
        label = "Share of scans with insects" if is_presence.any() else "Mean count of insects"
        colour_bar = Scale(label, 0, max(float(np.quantile(means, 0.995)), 1))
        return Panel("Insects", np.where(measured > 0, means, np.nan), x, y, colour_bar, "viridis_r")

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        maps = outputs["maps"] * measured_steps(planes)
        maps[len(KINDS) :] = 0
        if (maps > 0.5).any():
            return Focus("maps", maps > 0.5, "the layers, take-off and landing that were found")
        return Focus("maps", maps == maps.max(), "an event in its likeliest cell (none was found)")


def _truths(sample: Sample) -> list[InstanceMask]:
    return [
        InstanceMask(KINDS[kind], mask)
        for kind, mask in zip(sample.arrays["kinds"], sample.arrays["masks"], strict=True)
    ]


def found_instances(sample: Sample, outputs: Outputs) -> list[InstanceMask]:
    """Return the detected instances on the input's grid, only where it is labelled."""
    found, heights = [], ROW_EDGES_M[1:] - ROW_M / 2
    for instance in find_instances(outputs["maps"] * measured_steps(sample.input)):
        _, steps, bottoms, tops, _ = instance
        bottom, top = (np.interp(np.arange(COLUMNS) // 2, steps, edge, np.nan, np.nan) for edge in (bottoms, tops))
        mask = (heights[:, None] >= bottom) & (heights[:, None] <= top) & (sample.input[1] > 0)
        if (mask := mask & sample.arrays["labelled"]).any():
            found.append(InstanceMask(instance.kind, mask, instance.score))
    return found
