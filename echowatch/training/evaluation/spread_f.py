"""Scoring spread-F verdicts by the metrics of Luwanga et al. (2022)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.pictures import SIDE, picture_in
from echowatch.detectors.spread_f.verdict import verdict_from
from echowatch.engines.bundle import Array, Outputs
from echowatch.ingest.ionograms.sounding import FULL_CELL
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.pictures import Panel, Scale
from echowatch.training.evaluation.scorer import Focus, Proportion, SampleScore, ratio

CLASSES = ("normal", "spread-f", "unsure")
NORMAL, SPREAD, UNSURE = range(3)
ECHO_LABEL = "Share of the cell with echoes"


class SpreadFScorer:
    """Scores verdicts. An "unsure" on a sounding that is labelled spread-F or normal counts as wrong."""

    headline, unit = "accuracy", "soundings"
    needed = ("recall", "specificity")

    def score(self, sample: Sample, outputs: Outputs) -> SampleScore:
        verdict, score = verdict_from(sample.input, outputs), outputs["spread"].item()
        label, answer = CLASSES.index(str(sample.label)), CLASSES.index(verdict.name)
        # A confident mistake is worse than an "unsure".
        error = (label != answer) * (1 + (answer != UNSURE) + abs(score - (0.5 if label == UNSURE else label)))
        note = f"labelled {sample.label}, classified {verdict.name} ({verdict.reason or f'score {score:.2f}'})"
        return SampleScore(
            np.array([[label, answer, score]]), np.array([answer == label] * (label != UNSURE), bool), error, note
        )

    def pool(self, statistics: Sequence[Array]) -> Array:
        return np.concatenate(statistics)

    def metrics(self, stats: Array) -> Mapping[str, float | Proportion]:
        label, answer, score = stats.T
        table = np.bincount((3 * label + answer).astype(int), minlength=9).reshape(3, 3)
        clear, hits = table[:UNSURE], table[SPREAD, SPREAD]
        return {
            "accuracy": Proportion(clear.trace(), clear.sum()),
            # The paper's measure: the score alone decides, and nothing is unsure.
            "accuracy_at_half": Proportion(((score > 0.5) == label)[label != UNSURE].sum(), clear.sum()),
            "precision": Proportion(hits, clear[:, SPREAD].sum()),
            "recall": Proportion(hits, table[SPREAD].sum()),
            "specificity": Proportion(table[NORMAL, NORMAL], table[NORMAL].sum()),
            "f1": ratio(2 * hits, clear[:, SPREAD].sum() + table[SPREAD].sum()),
            "auc": _area_under_roc(score[label == SPREAD], np.sort(score[label == NORMAL])),
            "clear_called_unsure": Proportion(clear[:, UNSURE].sum(), clear.sum()),
            "unsure_called_unsure": Proportion(table[UNSURE, UNSURE], table[UNSURE].sum()),
        }

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        is_f = verdict_from(sample.input, outputs).labels.classes == EchoClass.F_REGION
        trace = self.backdrop(sample.input * is_f.repeat(2, axis=0).repeat(2, axis=1))
        return [self.backdrop(sample.input), replace(trace, caption="The first hop that the model found")]

    def backdrop(self, planes: Array) -> Panel:
        if (picture := picture_in(planes)) is not None:
            return Panel("Picture", picture, Scale("Column", 0, SIDE), Scale("Row", 0, SIDE), is_map=True)
        # Not every sample has the sounder's scales.
        rows, columns = planes[0].shape
        x, y = Scale("Frequency (grid column)", 0, columns), Scale("Virtual height (grid row)", 0, rows)
        return Panel("Echoes", planes[0] / FULL_CELL, x, y, Scale(ECHO_LABEL, 0, 1), "Blues")

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        verdict = verdict_from(planes, outputs).name
        return Focus("spread", np.ones(1, bool), f"spread-F (score {outputs['spread'].item():.2f}, verdict {verdict})")


def _area_under_roc(positives: Array, sorted_negatives: Array) -> float:
    """Return the probability that a positive scores higher than a negative. A tie counts as a half."""
    below = sum(np.searchsorted(sorted_negatives, positives, side).sum() for side in ("left", "right"))
    return ratio(below / 2, positives.size * sorted_negatives.size)
