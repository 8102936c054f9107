"""The form in which a stream of height against time gives its data to be measured."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from echowatch.core.columns import Column
from echowatch.core.records import Coverage, Window
from echowatch.detectors.masks import Mask
from echowatch.ingest.reading import Floats

LAYERS_SUFFIX, ACTIVITY_SUFFIX = ".layers.csv", ".activity.csv"


@dataclass(frozen=True)
class Profiles:
    """Consecutive records of one instrument. Arrays with two axes are record by height, with NaN for missing data."""

    start: Floats
    end: Floats
    height_m: Floats
    edges_m: Floats
    amount: Floats
    """The strength of the echo in each metre of height, on a linear scale."""
    usable: Mask
    """For each record, whether the detector could judge it."""
    peaks: Mapping[str, Floats] = field(default_factory=dict)
    """The quantities of which a layer's largest value is given. Without any, a layer has no peak."""
    ambient: Mapping[str, Floats] = field(default_factory=dict)
    """The quantities that are given at a layer's mean height."""
    totals: Mapping[str, Floats] = field(default_factory=dict)
    """The quantities that are summed over the column."""
    failed: Mask | bool = False
    """The cells whose values may stand for a failed analysis. Like missing cells, they do not divide a layer."""
    saturated: Mask | bool = False
    """The cells that were measured, but in which no layer could have been seen."""
    is_hidden: Mask | bool = False
    """For each record, whether it is unusable only because most of its column is hidden. It can still hold an event."""

    @property
    def measured(self) -> Mask:
        """The cells that have data, in records that the detector searched."""
        return np.isfinite(self.amount) & (self.usable | self.is_hidden)[:, None]

    def gates_at(self, height_m: Floats) -> np.ndarray:
        """Return the gate that holds each height, or the nearest one."""
        return np.searchsorted(self.edges_m[1:-1], height_m, "right")


class CoveredProfiles(NamedTuple):
    """Records, and the coverage of their window."""

    profiles: Profiles
    coverage: Sequence[Coverage]


@dataclass(frozen=True)
class Measurer:
    """How the layers of a stream are measured."""

    profiles: Callable[[Window, Sequence[Coverage]], Sequence[Profiles]]
    """Takes a window and its coverage, and returns its own records in order, split wherever the instrument changes."""
    layer_columns: Sequence[Column]
    """All that `peaks` and `ambient` can hold."""
    height_name: str
    """What its heights are called on an axis."""
    step_m: float
    """The usual distance between the heights at which occurrence is given."""
    drift_m_s: float
    """How fast a layer can move while it is unseen, and still be the same layer."""
    total_columns: Sequence[Column] = ()
    """All that `totals` can hold. A stream that has none gives no activity of the column."""

    def covered(self, window: Window, coverage: Sequence[Coverage]) -> list[CoveredProfiles]:
        """Return a window's own records together with its coverage."""
        return [CoveredProfiles(each, coverage) for each in self.profiles(window, coverage)]
