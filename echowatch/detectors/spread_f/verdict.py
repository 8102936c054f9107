"""Turning the network's outputs for a sounding into a verdict, and saying why if it is unsure."""

from dataclasses import dataclass

import numpy as np

from echowatch.core.echo_classes import EchoClass
from echowatch.detectors.spread_f.labels import MAP_SIZE, LabelMap, label_map
from echowatch.detectors.spread_f.planes import ECHO_PLANE
from echowatch.engines.bundle import Outputs
from echowatch.ingest.ionograms.sounding import FULL_CELL, GRID_SIZE, EchoGrid

NO_ECHOES = "no echoes, or too few echoes to show an F trace"
HIDDEN_BY_E = "an E layer hides the F region"
NOISE = "too much noise"
BORDERLINE = "borderline: the trace is between sharp and spread"
NOT_AN_IONOGRAM = "not a vertical ionogram"
NO_PICTURE = "the model needs the picture, which was not kept"

# In full cells of the square. One is 11.5 pixels of an IPS-42 frame.
MIN_TRACE_CELLS, MIN_E_CELLS = 2.7, 8.0
MAX_NOISE_FILL = 0.3
# A real trace leaves the network in little doubt, whereas a curve in an unfamiliar kind of plot does not.
SURE_IONOGRAM = 0.95
# With noise like this around it, a missing trace may be hidden and not absent.
MAX_FILL_WITHOUT_TRACE = 0.02
UNDECIDED_SCORES = (0.4, 0.6)
# The score is calibrated on clean soundings, so a cluttered one must score more clearly.
CLUTTERED_FILL, UNDECIDED_IN_CLUTTER = 0.05, (0.1, 0.9)

_MAP_CELL = (np.arange(GRID_SIZE)[:, None] // 2 * MAP_SIZE + np.arange(GRID_SIZE) // 2).ravel()


@dataclass(frozen=True, slots=True)
class SoundingVerdict:
    """The classification of one sounding."""

    name: str
    """spread-f, normal or unsure."""
    score: float | None
    """The probability of spread-F, where there is a trace."""
    reason: str | None
    labels: LabelMap

    @property
    def has_trace(self) -> bool:
        """Whether the sounding shows an F trace."""
        return self.score is not None


def verdict_from(planes: EchoGrid, outputs: Outputs) -> SoundingVerdict:
    """Classify a sounding from the network's input and outputs."""
    labels, lit = label_map(outputs), np.flatnonzero(planes[ECHO_PLANE] > 0)
    cells = np.bincount(labels.classes.take(_MAP_CELL[lit]), planes[ECHO_PLANE].take(lit), len(EchoClass)) / FULL_CELL
    noise_fill = cells[EchoClass.NOISE] / GRID_SIZE**2
    if noise_fill > MAX_NOISE_FILL:
        return SoundingVerdict("unsure", None, NOISE, labels)
    has_trace = cells[EchoClass.F_REGION] >= MIN_TRACE_CELLS and outputs["has_trace"].item() >= 0.5
    if lit.size and "is_ionogram" in outputs and outputs["is_ionogram"].item() < (SURE_IONOGRAM if has_trace else 0.5):
        return SoundingVerdict("unsure", None, NOT_AN_IONOGRAM, labels._replace(classes=np.zeros_like(labels.classes)))
    if not has_trace:
        otherwise = NOISE if noise_fill > MAX_FILL_WITHOUT_TRACE else NO_ECHOES
        return SoundingVerdict(
            "unsure", None, HIDDEN_BY_E if cells[EchoClass.E_REGION] >= MIN_E_CELLS else otherwise, labels
        )
    score = round(outputs["spread"].item(), 4)
    if noise_fill > CLUTTERED_FILL and UNDECIDED_IN_CLUTTER[0] < score < UNDECIDED_IN_CLUTTER[1]:
        return SoundingVerdict("unsure", score, f"{NOISE} to tell whether the trace is spread", labels)
    if UNDECIDED_SCORES[0] < score < UNDECIDED_SCORES[1]:
        return SoundingVerdict("unsure", score, BORDERLINE, labels)
    return SoundingVerdict("spread-f" if score > 0.5 else "normal", score, None, labels)
