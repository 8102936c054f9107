"""Scoring PMSE masks by the metrics of Domben et al. (2023): IoU and Dice, over all cells together."""

from collections.abc import Mapping, Sequence

import numpy as np

from echowatch.detectors.pmse.output_files import COLOUR_RANGE
from echowatch.detectors.pmse.specks import without_specks
from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import UNLABELLED, Sample
from echowatch.training.evaluation.pictures import RED, enlarged, in_colour, outlined
from echowatch.training.evaluation.scorer import Focus, Panel, SampleScore, ratio


class PmseScorer:
    """Scores the daemon's mask. The `at_half` metrics use the plain probability above 0.5, as the paper does."""

    headline, unit = "iou", "cells"
    needed = ("recall",)

    def score(self, sample: Sample, outputs: Outputs) -> SampleScore:
        labelled = sample.arrays["mask"] != UNLABELLED
        truth = sample.arrays["mask"][labelled] == 1
        answers = (_mask(sample.input, outputs)[labelled], outputs["pmse"][0][labelled] > 0.5)
        stats = np.array([[(a & truth).sum(), (a & ~truth).sum(), (~a & truth).sum()] for a in answers])
        hits, false, missed = stats[0].tolist()
        return SampleScore(
            stats, answers[0] == truth, false + missed, f"{hits} cells found, {missed} missed, {false} false"
        )

    def pool(self, statistics: Sequence[Array]) -> Array:
        return np.sum(statistics, axis=0)

    def metrics(self, stats: Array) -> Mapping[str, float]:
        (hits, false, missed), (bare_hits, *_) = stats
        return {
            "iou": ratio(hits, stats[0].sum()),
            "dice": ratio(2 * hits, hits + stats[0].sum()),
            "precision": ratio(hits, hits + false),
            "recall": ratio(hits, hits + missed),
            "iou_at_half": ratio(bare_hits, stats[1].sum()),
            "dice_at_half": ratio(2 * bare_hits, bare_hits + stats[1].sum()),
        }

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        planes, truth = sample.input, sample.arrays["mask"]
        rgb, labelled = self.backdrop(planes)[1], self.upright(truth != UNLABELLED, planes)
        masks = {"Labelled (faded where unlabelled)": truth == 1, "Found": _mask(planes, outputs)}
        return [(text, outlined(rgb, [(self.upright(mask, planes), RED)], labelled)) for text, mask in masks.items()]

    def backdrop(self, planes: Array) -> Panel:
        density = self.upright(planes[0], planes)
        return "Density: altitude against time", in_colour(np.interp(density, COLOUR_RANGE, (0, 1)), density > 0)

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        if (mask := _mask(planes, outputs)).any():
            return Focus("pmse", mask[None], f"the {mask.sum()} cells of PMSE")
        probability = outputs["pmse"] * (planes[:1] > 0)
        return Focus("pmse", probability == probability.max(), "PMSE in its likeliest cell (none was found)")

    def upright(self, cells: Array, planes: Array) -> Array:
        gates = int(np.count_nonzero(planes[2, :, 0]))
        return enlarged(cells[:gates][::-1], 320 // gates, 4)


def _mask(planes: Array, outputs: Outputs) -> Array:
    density = np.where(planes[0] > 0, planes[0], np.nan)
    return without_specks(outputs["pmse"][0] * (planes[0] > 0), density, float(planes[2, 0, 0]))
