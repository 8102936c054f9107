"""Scoring insect instances by COCO's average precision of masks and boxes, as in the HFF-Net paper.

It is computed here from matches that can be pooled and resampled, which COCO's own evaluator does not allow.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as run_lengths

from echowatch.detectors.insects.heatmap import COLUMNS, ROW_EDGES_M, ROW_M, ROWS, measured_steps
from echowatch.detectors.insects.instances import KINDS, find_instances
from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.pictures import RED, enlarged, in_colour, outlined
from echowatch.training.evaluation.scorer import Case, Focus, Panel, Share

THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
MATCH = np.dtype([("kind", "U32"), ("is_truth", "?"), ("score", "f8"), ("mask", "?", 10), ("box", "?", 10)])
"""A true or a found instance, and at each threshold whether it has a partner by its mask and by its box."""
COLOURS = dict(zip(KINDS, (RED, (255, 170, 0), (255, 255, 255)), strict=True))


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


class InsectScorer:
    headline, unit = "mask_map50", "instances"
    needed = ("recall",)

    def judge(self, sample: Sample, outputs: Outputs) -> Case:
        tally = match(_truths(sample), _found(sample, outputs))
        matched, is_truth = tally["mask"][:, 0], tally["is_truth"]
        right, false = matched[is_truth], int((~matched & ~is_truth).sum())
        return Case(tally, right, int((~matched).sum()), f"{right.sum()} of {len(right)} found, {false} false")

    def pool(self, tallies: Sequence[Array]) -> Array:
        return np.concatenate(tallies)

    def metrics(self, tally: Array) -> Mapping[str, float | Share]:
        averages = (mean_precisions(tally, "mask"), mean_precisions(tally, "box"))
        matched, is_truth = tally["mask"][:, 0], tally["is_truth"]
        return {
            **dict(zip(("mask_map", "mask_map50", "bbox_map", "bbox_map50"), sum(averages, ()), strict=True)),
            "precision": Share(matched[~is_truth].sum(), (~is_truth).sum()),
            "recall": Share(matched[is_truth].sum(), is_truth.sum()),
        }

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        planes, rgb = sample.input, self.backdrop(sample.input)[1]
        labelled = self.upright(np.broadcast_to(sample.arrays["labelled"], (ROWS, COLUMNS)), planes)
        sides = {
            "Labelled: layer red, take-off orange, landing white": _truths(sample),
            "Found": _found(sample, outputs),
        }
        return [
            (text, outlined(rgb, [(self.upright(each.mask, planes), COLOURS[each.kind]) for each in side], labelled))
            for text, side in sides.items()
        ]

    def backdrop(self, planes: Array) -> Panel:
        root, measured = np.sqrt(self.upright(planes[0], planes)), self.upright(planes[1] > 0, planes)
        return "Insects: height against time", in_colour(root / max(np.quantile(root, 0.995), 1), measured)

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        maps = outputs["maps"] * measured_steps(planes)
        maps[len(KINDS) :] = 0
        if (maps > 0.5).any():
            return Focus("maps", maps > 0.5, "the layers, take-off and landing that were marked")
        return Focus("maps", maps == maps.max(), "an event in its likeliest cell (none was marked)")

    def upright(self, cells: Array, planes: Array) -> Array:
        rows = ROWS - int(planes[1, ::-1].any(axis=1).argmax())
        return enlarged(cells[:rows][::-1], 2 * ROWS // rows, 2)


def _truths(sample: Sample) -> list[Found]:
    return [Found(KINDS[kind], mask) for kind, mask in zip(sample.arrays["kinds"], sample.arrays["masks"], strict=True)]


def _found(sample: Sample, outputs: Outputs) -> list[Found]:
    """On the input's grid, and only where that was labelled."""
    found, heights = [], ROW_EDGES_M[1:] - ROW_M / 2
    for instance in find_instances(outputs["maps"] * measured_steps(sample.input)):
        steps, bottoms, tops, _ = np.array(instance.bands).T
        bottom, top = (np.interp(np.arange(COLUMNS) // 2, steps, edge, np.nan, np.nan) for edge in (bottoms, tops))
        mask = (heights[:, None] >= bottom) & (heights[:, None] <= top) & (sample.input[1] > 0)
        if (mask := mask & sample.arrays["labelled"]).any():
            found.append(Found(instance.kind, mask, instance.score))
    return found
