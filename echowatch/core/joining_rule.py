"""The rule for joining soundings into episodes, which the tracker and the reviews share."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from echowatch.core.records import Tracker


class JoiningRule(NamedTuple):
    """When two soundings that show an event belong to one episode. Unsure soundings between them are ignored."""

    gap_s: float = 90 * 60.0
    weak_soundings: int = 1
    """How many normal soundings may lie between the two, if all are weak."""
    weak_score: float = 0.05
    """A normal sounding is weak if it scores at least this."""

    def joins(self, apart_s: float, normal_scores: Sequence[float | None]) -> bool:
        """Return whether an episode continues over this time, in which there are normal soundings with these scores."""
        return (
            apart_s <= self.gap_s
            and len(normal_scores) <= self.weak_soundings
            and all(score is not None and score >= self.weak_score for score in normal_scores)
        )


class RuledTracker(Tracker, Protocol):
    """The tracker of a stream whose settings give a joining rule."""

    def with_rule(self, rule: JoiningRule) -> Tracker:
        """Return a tracker that follows this rule."""
