"""The interface that each stream's detector implements."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from echowatch.core.records import Coverage, Details, Findings, Window
from echowatch.engines.bundle import Array, Outputs

Prepared = TypeVar("Prepared")
UNUSABLE = "unusable"


class Detector(Protocol[Prepared]):
    """Finds events in windows of observations.

    The result for a window depends on which observations it has, and never on their order.
    """

    version: int
    """Raise this when a change in the code changes results, so that the older ones count as outdated."""
    window_s: int
    """The length of a window. No observation is longer."""
    context_s: int
    """How far to either side of a window its observations reach."""
    kinds: tuple[str, ...]
    outcomes: tuple[str, ...]
    no_data_reason: str
    """Why a readable input may yield no coverage at all."""

    def prepare(self, window: Window) -> tuple[Prepared, Sequence[Array]]:
        """Return what `interpret` will need, and any number of network inputs."""

    def interpret(self, prepared: Prepared, outputs: Sequence[Outputs]) -> Findings:
        """Turn the network's outputs, one entry for each input, into coverage and detections."""

    def describe(self, coverage: Sequence[Coverage]) -> Details:
        """Return the stream's own fields for the report on one input."""

    def write_outputs(self, results: Sequence[tuple[Window, Findings]], stem: Path) -> None:
        """Write one input's quick-look and data files, with names that begin with `stem`."""
