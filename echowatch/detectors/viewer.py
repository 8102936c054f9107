"""The interface for drawing and exporting a stream's stored results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from echowatch.core.records import Coverage, Detection, Window
from echowatch.detectors.netcdf import Variable

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class StoredSpan:
    """The observations, coverage and events that the catalogue holds for a span of time at one site."""

    site: str
    start: float
    end: float
    windows: Sequence[Window]
    coverage: Sequence[Coverage]
    events: Sequence[Sequence[Detection]]
    """The parts of each event to show, with the event's own details. One drawn as a box has no mask."""
    home: Path
    show_events: bool = True
    """If false, the picture is the same but does not show the events."""
    event_ids: Sequence[int] = ()
    """The id of each of `events`."""
    neighbours: Mapping[int, Sequence[Detection]] = field(default_factory=dict)
    """The parts of the other events in the span, by id. They are drawn, but are no part of the mask."""
    is_close_up: bool = False
    """Whether the picture is of one event, and not of its surroundings."""

    def outlined(self) -> list["OutlinedEvent"]:
        """Return the events to outline. The neighbours come first, so that they are drawn underneath."""
        own = [OutlinedEvent(*pair, False) for pair in zip(self.event_ids, self.events, strict=True)]
        return [*(OutlinedEvent(*pair, True) for pair in self.neighbours.items()), *own] if self.show_events else []


class OutlinedEvent(NamedTuple):
    """An event that a picture outlines, and labels with its id."""

    id: int
    parts: Sequence[Detection]
    is_neighbour: bool


class Viewer(Protocol):
    """Draws and exports a stream's stored results."""

    @property
    def margin_s(self) -> float:
        """The time that a picture shows to either side of an event."""

    @property
    def labels(self) -> Mapping[str, Sequence[str]]:
        """The details that a reviewer can change, each with its choices."""

    @property
    def has_masks(self) -> bool:
        """Whether its pictures are of height against time, on which a reviewer can draw."""

    def draw(self, span: StoredSpan) -> "Figure":
        """Draw the span. If `has_masks` is true, the first axes must be a `TimeHeightPlot`."""

    def variables(self, span: StoredSpan) -> dict[str, Variable]:
        """Return the data and the events' masks for a netCDF file, or nothing if the stream has no such form."""
