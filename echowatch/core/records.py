"""The values that pass between readers, detectors and the catalogue. Times are Unix seconds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from echowatch.core.times import iso

Details = dict[str, Any]


class Attachment(NamedTuple):
    """A result too large for the catalogue, which is kept beside it."""

    path: str
    """Below the home folder."""
    content: bytes


@dataclass(frozen=True, slots=True)
class Observation:
    """What an input holds about one site and time, in its stream's compact form."""

    site: str
    start: float
    end: float
    payload: bytes
    dated: bool = True
    """False when the input tells no time. It can be judged, but not catalogued."""
    attachment: Attachment | None = None


@dataclass(frozen=True, slots=True)
class Window:
    """A fixed UTC-aligned span at one site, with every observation in it or in its context."""

    site: str
    start: float
    end: float
    observations: Sequence[Observation]


@dataclass(frozen=True, slots=True)
class Coverage:
    """A stretch of time that was looked at, and what came of looking."""

    start: float
    end: float
    outcome: str
    usable: bool
    detected: bool
    hold_s: float = 0.0
    """How long past its end it stands for the sky, unless a later look comes first."""
    reason: str | None = None
    score: float | None = None
    details: Details = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Detection:
    """What one window showed."""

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
        """The fields as users see them."""
        times = {"start": iso(self.start), "end": iso(self.end)}
        heights = {"bottom_m": self.bottom_m, "top_m": self.top_m}
        return {"kind": self.kind, **times, "score": self.score, **heights, **self.details}


class Findings(NamedTuple):
    """A detector's whole answer for one window."""

    coverage: Sequence[Coverage]
    detections: Sequence[Detection]


@dataclass(frozen=True, slots=True)
class TrackedEvent:
    """Detections joined over time."""

    summary: Detection
    members: Sequence[int]
    """Positions in the list of detections that was joined."""
    is_open: bool


class Tracker(Protocol):
    """A stream's rule for joining detections into events."""

    @property
    def gap_s(self) -> float:
        """Nothing further than this from an event can change it, other than to close it."""

    @property
    def competes(self) -> bool:
        """Whether events run side by side and vie for detections, so that changing one can change the next."""

    def join(self, detections: Sequence[Detection], coverage: Iterable[Coverage], newest: float) -> list[TrackedEvent]:
        """Join one site's detections. Both are in time order; `newest` is its latest data."""
