"""What showing and exporting stored results asks of a stream."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from echowatch.core.records import Coverage, Detection, Window
from echowatch.detectors.netcdf import Variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class StoredSpan:
    """A span at one site, as the catalogue holds it."""

    site: str
    start: float
    end: float
    windows: Sequence[Window]
    coverage: Sequence[Coverage]
    events: Sequence[Sequence[Detection]]
    """The parts of each event to mark, with the event's own details. One drawn as a box has no mask."""
    home: Path
    show_events: bool = True
    """False asks for the same picture with the marks left off."""


class Viewer(Protocol):
    @property
    def margin_s(self) -> float:
        """How much a picture shows to either side of an event."""

    @property
    def labels(self) -> Mapping[str, Sequence[str]]:
        """The details that a reviewer can change, each with its choices."""

    @property
    def has_masks(self) -> bool:
        """Whether its pictures are of height against time, on which a reviewer can draw."""

    def draw(self, span: StoredSpan) -> "Figure": ...

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        """The data and the marks for a netCDF file, or nothing if they have no such form."""
