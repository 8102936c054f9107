"""What scoring and explaining ask of each stream."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import Sample
from echowatch.training.recipes import training_of

Panel = tuple[str, Array]
"""A caption, and an RGB picture with its top row first."""


class Share(NamedTuple):
    """A metric that counts separate trials."""

    hits: float
    of: float

    def __float__(self) -> float:
        return ratio(self.hits, self.of)


class Case(NamedTuple):
    """How one model did on one sample."""

    tally: Array
    """What the metrics need."""
    right: Array
    """For each of the sample's units, the same for any model, whether it was got right."""
    error: float
    """Ranks the worst cases. 0 is faultless."""
    note: str


class Focus(NamedTuple):
    """The answer that a relevance map explains."""

    output: str
    cells: Array
    """Which of that output's values."""
    meaning: str


class Scorer(Protocol):
    headline: str
    """The metric by which one model is better than another."""
    needed: tuple[str, ...]
    """The metrics that the samples must give, for the headline to be trusted."""
    unit: str
    """What McNemar's test counts."""

    def judge(self, sample: Sample, outputs: Outputs) -> Case:
        """Of the answer that the daemon would make of these outputs."""

    def pool(self, tallies: Sequence[Array]) -> Array:
        """Into one, which can itself be pooled."""

    def metrics(self, tally: Array) -> Mapping[str, float | Share]:
        """NaN where the samples cannot tell."""

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        """The labels beside the answer."""

    def backdrop(self, planes: Array) -> Panel:
        """A network's input."""

    def focus(self, planes: Array, outputs: Outputs) -> Focus: ...

    def upright(self, cells: Array, planes: Array) -> Array:
        """Anything on the input's grid, as the backdrop shows it."""


def scorer_for(stream: str) -> Scorer:
    return pkgutil.resolve_name(training_of(stream).scorer)()


def ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else math.nan
