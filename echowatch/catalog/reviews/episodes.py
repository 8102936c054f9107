"""Joining reviewed soundings into episodes. Reviews can extend, join, trim and split those of the detector."""

import json
import sqlite3
from collections import Counter
from dataclasses import dataclass, field

from echowatch.catalog.extents import Extent, enclosing_extent, extent_of, without
from echowatch.catalog.reviews.records import Review, ReviewedEvent, type_in
from echowatch.catalog.reviews.soundings import Sounding, reviewed_soundings
from echowatch.core.joining_rule import JoiningRule
from echowatch.core.records import TYPE_DETAILS
from echowatch.core.times import DAY_S, SLACK_S

SEARCH_STEP_S = 2 * 3600
# A longer episode keeps the detector's count of soundings, so that the cost does not grow with its length.
LONGEST_RECOUNTED_S = DAY_S


def stored_rule(db: sqlite3.Connection, stream: str) -> JoiningRule | None:
    """Return the rule by which a stream's soundings are joined, if its settings have given one."""
    row = db.execute("SELECT rule FROM joining_rules WHERE stream = ?", (stream,)).fetchone()
    return row and JoiningRule(**json.loads(row[0]))


@dataclass
class _Run:
    """Soundings that belong together, because one event or one review holds them."""

    first: Sounding
    last: Sounding
    reviews: list[Review] = field(default_factory=list)


@dataclass
class EpisodeFinder:
    """Finds the episodes that some of a site's events and reviews make."""

    db: sqlite3.Connection
    stream: str
    site: str
    rule: JoiningRule

    def episodes(self, events: list[sqlite3.Row], reviews: list[Review]) -> list[ReviewedEvent]:
        """Return the episodes in order of time."""
        rejections = [review for review in reviews if not review.label]
        runs = []
        for event in events:
            (last,) = self.db.execute("SELECT max(start) FROM detections WHERE event_id = ?", (event["id"],)).fetchone()
            runs += [_Run(*ends) for ends in self._ends(event["start"], last, rejections)]
        for review in (review for review in reviews if review.label):
            later = [each for each in rejections if each.id > review.id]
            runs += [_Run(*ends, reviews=[review]) for ends in self._ends(*review.extent[:2], later)]
        joined: list[_Run] = []
        for run in sorted(runs, key=lambda run: (run.first.time, not run.reviews)):
            if joined and self._continues(joined[-1], run):
                joined[-1].last = max(joined[-1].last, run.last, key=lambda sounding: sounding.time)
                joined[-1].reviews += run.reviews
            else:
                joined.append(run)
        return [self._episode(run, events) for run in joined]

    def _soundings(self, low: float, high: float) -> list[Sounding]:
        return reviewed_soundings(self.db, self.stream, self.site, low, high)

    def _ends(self, start: float, end: float, rejections: list[Review]) -> list[tuple[Sounding, Sounding]]:
        """Cut the rejections out of a span, and return each piece's first and last sounding with an event."""
        cuts = [(each.extent.start - SLACK_S, each.extent.end + SLACK_S) for each in rejections]
        pieces = without((start - SLACK_S, end + SLACK_S), cuts)
        ends = [(self._nearest(low, high), self._nearest(high, low)) for low, high in pieces]
        return [(first, last) for first, last in ends if first and last]

    def _nearest(self, time: float, limit: float) -> Sounding | None:
        """Search from a time towards a limit for a sounding that shows something."""
        while time != limit:
            reach = min(time + SEARCH_STEP_S, limit) if limit > time else max(time - SEARCH_STEP_S, limit)
            if found := [each for each in self._soundings(*sorted((time, reach))) if each.kind]:
                return found[0 if limit > time else -1]
            time = reach
        return None

    def _continues(self, earlier: _Run, later: _Run) -> bool:
        if (apart_s := later.first.time - earlier.last.time) <= 0:
            return True
        # Two of the detector's episodes stay apart unless a review lies between them.
        may_join = earlier.reviews or later.reviews or earlier.last.event_id == later.first.event_id
        if apart_s > self.rule.gap_s or not may_join:
            return False
        normal = [
            each for each in self._soundings(earlier.last.time, later.first.time) if each.usable and not each.kind
        ]
        # A sounding that a person has called normal is not weak.
        return self.rule.joins(apart_s, [None if each.review else each.score for each in normal])

    def _episode(self, run: _Run, events: list[sqlite3.Row]) -> ReviewedEvent:
        start, end = run.first.time, run.last.end
        query = "SELECT 1 FROM detections WHERE event_id = ? AND start BETWEEN ? AND ?"
        near = [each for each in events if each["start"] < end and each["end"] >= start]
        events = [each for each in near if self.db.execute(query, (each["id"], start, run.last.time)).fetchone()]
        reviews = sorted({each.id: each for each in run.reviews}.values(), key=lambda each: each.id)
        heights = enclosing_extent([Extent(start, end), *map(extent_of, events), *(each.extent for each in reviews)])
        episode = ReviewedEvent(Extent(start, end, *heights[2:4]), events, reviews, None)
        if run.last.time - start > LONGEST_RECOUNTED_S:
            is_reviewed = sum(min(each.extent.end, end) - max(each.extent.start, start) for each in reviews) >= (
                (end - start) / 2
            )
        else:
            own = [each for each in self._soundings(start, run.last.time) if each.kind]
            # Labelling a few soundings is no verdict on their episode.
            judged = [each for each in own if each.review and not each.review.is_of_one_sounding]
            is_reviewed = 2 * len(judged) >= len(own) or all(each.review for each in own)
            episode.details = _recounted(own, events)
        if is_reviewed and reviews:
            episode.shown = max(reviews, key=lambda each: (not each.is_of_one_sounding, each.id))
        return episode


def _recounted(soundings: list[Sounding], events: list[sqlite3.Row]) -> dict[str, object]:
    """Return the number of an episode's soundings and their commonest type, under the names that the detector uses."""
    details = json.loads(events[0]["details"]) if events else {}
    recounted: dict[str, object] = {"soundings": len(soundings)}
    if type_in(details) and (types := Counter(each.type for each in soundings if each.type)):
        recounted |= {name: types.most_common(1)[0][0] for name in TYPE_DETAILS if name in details}
    return recounted
