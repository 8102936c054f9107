"""Scoring PMSE masks by the metrics of Domben et al. (2023): IoU and Dice, over all cells together."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from echowatch.detectors.pmse.layers import without_specks
from echowatch.detectors.pmse.scene import REFERENCE_KM
from echowatch.detectors.pmse.viewer import COLOUR_RANGE, DENSITY_LABEL
from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import UNLABELLED, Sample
from echowatch.training.evaluation.pictures import Panel, Scale
from echowatch.training.evaluation.scorer import Focus, SampleScore, ratio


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
        truth = sample.arrays["mask"]
        backdrop = replace(self.backdrop(sample.input), labelled=truth != UNLABELLED)
        masks = {"Labelled (faded where unlabelled)": truth == 1, "Found": _mask(sample.input, outputs)}
        return [replace(backdrop, caption=caption, outlines=[(mask, "red")]) for caption, mask in masks.items()]

    def backdrop(self, planes: Array) -> Panel:
        density, heights, spacing = planes[:, : np.count_nonzero(planes[2, :, 0])]
        altitude_km, half_gate_km = REFERENCE_KM + heights[:, 0], spacing[0, 0] / 2
        x = Scale("Time (columns of one minute, or of one longer record)", 0, density.shape[1])
        y = Scale("Altitude (km)", altitude_km[0] - half_gate_km, altitude_km[-1] + half_gate_km)
        return Panel("Density", np.where(density > 0, density, np.nan), x, y, Scale(DENSITY_LABEL, *COLOUR_RANGE))

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        if (mask := _mask(planes, outputs)).any():
            return Focus("pmse", mask[None], f"the {mask.sum()} cells of PMSE")
        probability = outputs["pmse"] * (planes[:1] > 0)
        return Focus("pmse", probability == probability.max(), "PMSE in its likeliest cell (none was found)")


def _mask(planes: Array, outputs: Outputs) -> Array:
    density = np.where(planes[0] > 0, planes[0], np.nan)
    return without_specks(outputs["pmse"][0] * (planes[0] > 0), density, float(planes[2, 0, 0]))
