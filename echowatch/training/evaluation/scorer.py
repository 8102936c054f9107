"""What each stream provides so that its models can be scored and explained."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from echowatch.engines.bundle import Array, Outputs
from echowatch.training.datasets.store import Sample
from echowatch.training.evaluation.pictures import Panel
from echowatch.training.lookup import training_of


class Proportion(NamedTuple):
    """A metric that is a number of successes out of a number of trials."""

    hits: float
    of: float

    def __float__(self) -> float:
        return ratio(self.hits, self.of)


class SampleScore(NamedTuple):
    """How one model did on one sample."""

    stats: Array
    """The counts or scores that the metrics are computed from."""
    right: Array
    """Whether each of the sample's units was right. The units are the same for every model."""
    error: float
    """Ranks the worst samples. 0 means no error."""
    note: str


class Focus(NamedTuple):
    """The part of a network's output that a relevance map explains."""

    output: str
    cells: Array
    """A mask of the values in that output."""
    meaning: str


class Scorer(Protocol):
    """How one stream's models are scored, and how their inputs and outputs are drawn."""

    headline: str
    """The metric by which one model is better than another."""
    needed: tuple[str, ...]
    """The metrics that must not be NaN if the headline is to be trusted."""
    unit: str
    """What McNemar's test counts."""

    def score(self, sample: Sample, outputs: Outputs) -> SampleScore:
        """Score the answer that the daemon would make from these outputs."""

    def pool(self, statistics: Sequence[Array]) -> Array:
        """Combine the statistics of several samples. The result can be pooled again."""

    def metrics(self, stats: Array) -> Mapping[str, float | Proportion]:
        """Compute the metrics from pooled statistics. A metric is NaN if the samples cannot give it."""

    def panels(self, sample: Sample, outputs: Outputs) -> list[Panel]:
        """Draw a sample's labels beside the model's answer."""

    def backdrop(self, planes: Array) -> Panel:
        """Draw a network's input."""

    def focus(self, planes: Array, outputs: Outputs) -> Focus:
        """Choose the part of the outputs that `echowatch explain` explains."""


def scorer_for(stream: str) -> Scorer:
    """Return a stream's scorer."""
    return pkgutil.resolve_name(training_of(stream).scorer)()


def ratio(part: float, whole: float) -> float:
    """Return the ratio, or NaN if the denominator is zero."""
    return float(part / whole) if whole else math.nan
