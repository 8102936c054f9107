"""The values that pass between readers, detectors and the catalogue. Times are Unix seconds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from echowatch.core.times import iso

Details = dict[str, Any]
"""The fields that only some kinds of event or outcome have."""
TYPE_DETAILS = ("spread_type", "change")
"""The details that give an event's type, in the streams that have types."""


class Attachment(NamedTuple):
    """A result too large for the catalogue, which is kept beside it."""

    path: str
    """Relative to the home folder."""
    content: bytes


@dataclass(frozen=True, slots=True)
class Observation:
    """What an input holds about one site and time, in its stream's compact form."""

    site: str
    start: float
    end: float
    payload: bytes
    dated: bool = True
    """False if the input gives no time. `detect` can then process it, but it cannot be catalogued."""
    attachment: Attachment | None = None
    position: tuple[float, float] | None = None
    """The latitude and longitude that the file gives for its site."""
    note: str | None = None
    """What the user should be told about it, such as that it is filed under another site than its folder's."""
    original: Path | None = None
    """The file that it was read from, if that is to be drawn and still exists."""


@dataclass(frozen=True, slots=True)
class Window:
    """A fixed UTC-aligned span at one site, with every observation in it or in its context."""

    site: str
    start: float
    end: float
    observations: Sequence[Observation]


@dataclass(frozen=True, slots=True)
class Coverage:
    """A stretch of time that was observed, and whether it was usable and showed anything."""

    start: float
    end: float
    outcome: str
    usable: bool
    detected: bool
    hold_s: float = 0.0
    """How long the outcome stays valid after `end`, unless the next coverage starts sooner."""
    reason: str | None = None
    score: float | None = None
    details: Details = field(default_factory=dict)
    labels: bytes | None = None
    """The class of each part of the observation, in its stream's encoding. It is for drawing, and is in no report."""


@dataclass(frozen=True, slots=True)
class Detection:
    """Something that a detector found in one window."""

    kind: str
    start: float
    end: float
    score: float
    bottom_m: float | None = None
    top_m: float | None = None
    details: Details = field(default_factory=dict)
    mask: bytes | None = None
    """Where in time and height it lies, in its stream's encoding."""

    def as_record(self) -> Details:
        """Return the fields as users see them."""
        times = {"start": iso(self.start), "end": iso(self.end)}
        heights = {"bottom_m": self.bottom_m, "top_m": self.top_m}
        return {"kind": self.kind, **times, "score": self.score, **heights, **self.details}


class Findings(NamedTuple):
    """The coverage and detections that a detector gives for one window."""

    coverage: Sequence[Coverage]
    detections: Sequence[Detection]


@dataclass(frozen=True, slots=True)
class TrackedEvent:
    """An event that a tracker made by joining detections over time."""

    summary: Detection
    members: Sequence[int]
    """Positions in the list of detections that was joined."""
    is_open: bool


FIXED_POINT = 2.0**80
"""Trackers sum `int(value * FIXED_POINT)`, since a sum of floats depends on how its terms are grouped."""


class Tracker(Protocol):
    """A stream's rule for joining detections into events."""

    @property
    def gap_s(self) -> float:
        """The longest time between an event and data that can change it, other than by closing it."""

    @property
    def competes(self) -> bool:
        """Whether events run side by side, and compete to link their ends to the starts within `gap_s` of them.

        Otherwise a detection can only continue the one before it.
        """

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        """Join one site's detections into events. Both inputs are in time order, and `newest` is its latest time.

        Coverage may come without its reason and details, and only from within `gap_s` after the detections' ends.
        """

    def merge(self, parts: Sequence[Detection]) -> Detection:
        """Merge consecutive detections of one event, or results of this method, into one that stands for them all.

        The result must not depend on how the parts were grouped, and joining it alone must give their event. Its
        details are stored as JSON. It is never called if every event is a single detection.
        """
