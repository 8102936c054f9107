"""One labelled network input, the unit of every dataset."""

from collections.abc import Mapping
from dataclasses import dataclass

from echowatch.engines.bundle import Array

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
# In a PMSE mask, a cell that nobody labelled.
UNLABELLED = 255


@dataclass(frozen=True)
class Sample:
    """docs/training.md lists each stream's arrays."""

    name: str
    group: str
    """Its night, day or area. A group is never divided between splits."""
    arrays: Mapping[str, Array]
    """`input`, as the stream's detector gives it to the network, and the targets."""
    label: str | None = None
    """Its class, where a stream judges an input as a whole."""
    split: str | None = None
    """None leaves the choice to the dataset."""

    @property
    def input(self) -> Array:
        return self.arrays["input"]
