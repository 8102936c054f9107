"""Joining a site's detections again near a change, without reading the rest of a long event.

Only the detections in a region around the change go to the tracker. Outside it the links between detections cannot
have changed, so each run of an old event there stays whole, and follows the detection that it was linked to. The
summary of a long event is merged from those of blocks of time, which are cached in `detection_blocks`.
"""

import json
import sqlite3
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from math import ceil, inf
from typing import Any, NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.results import SUMMARY_COLUMNS, summary_row
from echowatch.catalog.extents import Span
from echowatch.core.records import Coverage, Detection, TrackedEvent, Tracker

# Each is a multiple of the one before. An event uses only those that are less than half as long as itself.
BLOCK_LENGTHS_S = tuple(6 * 3600 * 8**level for level in range(4))
_SITE = "stream = :stream AND site = :site"
_IN_ORDER = "start, end, kind, coalesce(bottom_m, 0), id"


class EventRun(NamedTuple):
    """The detections of an old event that start between two regions, or beyond them all."""

    event_id: int
    low: float
    high: float
    first: sqlite3.Row
    last: sqlite3.Row


@dataclass(eq=False)
class Membership:
    """The detections of an event: those in the regions, and the runs outside them."""

    rows: list[sqlite3.Row] = field(default_factory=list)
    runs: list[EventRun] = field(default_factory=list)
    joined: TrackedEvent | None = None
    """The event, if the tracker saw all of it."""
    event_id: int | None = None


class Rejoined(NamedTuple):
    """What joining again has changed."""

    event_ids: set[int]
    """The events that were written or merged."""
    moved: list[Span]
    """Where detections went from one event to another."""
    detached: list[Span]
    """The events that were written although they have no detection in a region."""


class Joiner:
    """Joins one site's detections into events, within one transaction."""

    def __init__(self, db: Connection, stream: str, site: str, tracker: Tracker, window_s: float) -> None:
        self._db, self._tracker, self._window_s = db, tracker, window_s
        self._site: dict[str, Any] = {"stream": stream, "site": site}
        self._newest = self._execute(f"SELECT newest FROM site_totals WHERE {_SITE}").fetchone()[0]
        self._built: dict[int, Detection] = {}
        self.least_distance_s = tracker.gap_s + 4 * window_s
        """How far apart regions must be, so that no detection or link lies in two."""

    def ends_to_check(self, last_change: float) -> list[Span]:
        """Return the times at which an event may have closed, or opened again because later data was removed."""
        ends = [end for (end,) in self._execute(f"SELECT end FROM events WHERE state = 'open' AND {_SITE}")]
        # The newest time can have gone back only if the change reaches it.
        if last_change + self._window_s >= self._newest:
            ends.append(self._newest)
        return [(end, end) for end in ends]

    def with_competitors(self, span: Span) -> Span:
        """Widen a span, if events compete, until no detection starts or ends within a gap outside it."""
        (low, high), gap_s = span, self._tracker.gap_s
        if self._tracker.competes:
            while (earlier := min(self._edges(low - gap_s, low), default=low)) < low:
                low = earlier
            while (later := max(self._edges(high, high + gap_s), default=high)) > high:
                high = later
        return low, high

    def rejoin(self, regions: list[Span], changed: Iterable[Span], affected: set[int]) -> Rejoined:
        """Join the detections in `regions`, which enclose the `changed` spans, and write their events."""
        events: list[Membership] = []
        read: list[Span] = []
        for low, high in regions:
            if rows := self._rows_in(low, high):
                joined = self._join(self._detections(rows))
                events += [Membership([rows[index] for index in event.members], joined=event) for event in joined]
            read.append((low if self._tracker.competes or not rows else min(low, rows[0]["start"]), high))
        old_ids = affected | {row["event_id"] for event in events for row in event.rows}
        if runs := list(self._runs(old_ids - {None}, read)):
            events = _with_runs(events, runs, self._tracker.gap_s)
        event_ids = self._assign_ids(events)
        moved = self._move_detections(events)
        self._drop_blocks([*changed, *moved])
        for event in events:
            if event.joined is None:
                self._write_event(self._whole_event(event), event.event_id)
        detached = [(run.first["start"], run.last["end"]) for event in events if not event.rows for run in event.runs]
        return Rejoined(event_ids, moved, detached)

    def _execute(self, query: str, **values: object) -> sqlite3.Cursor:
        return self._db.execute(query, self._site | values)

    def _edges(self, low: float, high: float) -> list[float]:
        query = f"SELECT start, end FROM detections WHERE {_SITE} AND start BETWEEN :low AND :high"
        rows = self._execute(query, low=low - 2 * self._window_s, high=high)
        return [time for row in rows for time in row if low <= time <= high]

    def _rows_in(self, low: float, high: float) -> list[sqlite3.Row]:
        """Return the detections that reach into a region. Unless events compete, none between them is left out."""
        query = f"""SELECT id, event_id, {SUMMARY_COLUMNS} FROM detections
                    WHERE {_SITE} AND start BETWEEN :low AND :high ORDER BY {_IN_ORDER}"""
        rows = self._execute(query, low=low - 2 * self._window_s, high=high).fetchall()
        reaching = [row for row in rows if row["end"] >= low]
        if self._tracker.competes or not reaching:
            return reaching
        return [row for row in rows if row["start"] >= reaching[0]["start"]]

    def _detections(self, rows: list[sqlite3.Row]) -> list[Detection]:
        """Build the detection of each row. Reading them is most of the work for a short event, so it is done once."""
        new = [row for row in rows if row["id"] not in self._built]
        for row, details in zip(new, json.loads(f"[{','.join(row['details'] for row in new)}]"), strict=True):
            self._built[row["id"]] = Detection(*row[2:-1], details)  # type: ignore[call-arg]
        return [self._built[row["id"]] for row in rows]

    def _join(self, detections: list[Detection]) -> list[TrackedEvent]:
        ends = [each.end for each in detections]
        return self._tracker.join(detections, self._coverage(min(ends), max(ends) + self._tracker.gap_s), self._newest)

    def _coverage(self, low: float, high: float) -> Iterator[Coverage]:
        query = f"""SELECT start, end, outcome, usable, detected, hold_s, score FROM coverage
                    WHERE {_SITE} AND start BETWEEN :low AND :high ORDER BY start"""
        for start, end, outcome, usable, detected, hold_s, score in self._execute(query, low=low, high=high):
            yield Coverage(start, end, outcome, bool(usable), bool(detected), hold_s, score=score)

    def _runs(self, event_ids: set[int], regions: list[Span]) -> Iterator[EventRun]:
        """Yield what the events have outside the regions."""
        lows, highs = [*(low for low, _ in regions), inf], [-inf, *(high for _, high in regions)]
        starts = """SELECT value, (SELECT min(start) FROM detections WHERE event_id = value) AS first,
                    (SELECT max(start) FROM detections WHERE event_id = value) FROM json_each(?) WHERE first NOT NULL"""
        run = f"""SELECT id, kind, start, end, bottom_m FROM detections WHERE event_id = ?1 AND start = (
                      SELECT {{}}(start) FROM detections WHERE event_id = ?1 AND start > ?2 AND start < ?3
                  ) ORDER BY {_IN_ORDER}"""
        for event_id, first, last in self._db.execute(starts, (json.dumps(sorted(event_ids)),)).fetchall():
            for index in range(bisect_right(lows, first), bisect_left(highs, last)):
                bounds = event_id, highs[index], lows[index]
                if earliest := self._db.execute(run.format("min"), bounds).fetchall():
                    yield EventRun(*bounds, earliest[0], self._db.execute(run.format("max"), bounds).fetchall()[-1])

    def _assign_ids(self, events: list[Membership]) -> set[int]:
        """Give each event its id, and return all ids touched.

        A merge keeps the oldest id, and a split's first part keeps it.
        """
        kept: set[int] = set()
        absorbed: dict[int, int] = {}
        for event in events:
            earlier_ids = {row["event_id"] for row in event.rows} | {run.event_id for run in event.runs}
            earlier_ids = earlier_ids - {None} - kept
            event.event_id = min(earlier_ids, default=None)
            if event.joined or event.event_id is None:
                event.event_id = self._write_event(event.joined or _placeholder(event), event.event_id)
            kept.add(event.event_id)
            absorbed = dict.fromkeys(earlier_ids, event.event_id) | absorbed
        self._db.executemany(
            "UPDATE events SET state = 'merged', merged_into = :survivor WHERE id = :id OR merged_into = :id",
            ({"id": old, "survivor": survivor} for old, survivor in absorbed.items() if old not in kept),
        )
        return kept | absorbed.keys()

    def _write_event(self, event: TrackedEvent, event_id: int | None) -> int:
        return self._db.execute(
            f"""INSERT INTO events (id, stream, site, state, {SUMMARY_COLUMNS}) VALUES (?{", ?" * 10})
                ON CONFLICT DO UPDATE SET (state, {SUMMARY_COLUMNS}) = (
                    excluded.state, excluded.{SUMMARY_COLUMNS.replace(", ", ", excluded.")}
                ) RETURNING id""",
            (event_id, *self._site.values(), "open" if event.is_open else "closed", *summary_row(event.summary)),
        ).fetchone()[0]

    def _move_detections(self, events: list[Membership]) -> list[Span]:
        """Give each detection the id of its event, and return the spans of those that had another."""
        in_run = "SELECT json_group_array(id) FROM detections WHERE event_id = ? AND start > ? AND start < ?"
        runs = [(event.event_id, run) for event in events for run in event.runs if run.event_id != event.event_id]
        rows = [(event.event_id, row) for event in events for row in event.rows if row["event_id"] != event.event_id]
        # All runs are listed before any is moved, since two events can swap theirs.
        listed = [(event_id, self._db.execute(in_run, run[:3]).fetchone()[0]) for event_id, run in runs]
        self._db.executemany("UPDATE detections SET event_id = ? WHERE id IN (SELECT value FROM json_each(?))", listed)
        self._db.executemany("UPDATE detections SET event_id = ? WHERE id = ?", ((to, row["id"]) for to, row in rows))
        moved = [(run.first["start"], run.last["end"]) for _, run in runs]
        return moved + [(row["start"], row["end"]) for _, row in rows if row["event_id"] is not None]

    def _drop_blocks(self, spans: list[Span]) -> None:
        self._db.executemany(
            "DELETE FROM detection_blocks WHERE stream = ? AND site = ? AND length_s = ? AND start > ? AND start <= ?",
            ((*self._site.values(), length, low - length, high) for low, high in spans for length in BLOCK_LENGTHS_S),
        )

    def _whole_event(self, event: Membership) -> TrackedEvent:
        """Summarise an event from all the detections that now have its id."""
        first = _first_row(event)["start"]
        last = max(row["start"] for row in (*event.rows, *(run.last for run in event.runs)))
        lengths = [length for length in BLOCK_LENGTHS_S if 2 * length < last - first]
        return self._join([self._tracker.merge(self._parts(event.event_id, first, last + 1, lengths))])[0]

    def _parts(self, event_id: int | None, low: float, high: float, lengths: list[int]) -> list[Detection]:
        """Return an event's blocks of the last length in a span, or its detections if no length is left.

        Missing blocks are made and stored, so the span must not cut off any of their detections.
        """
        if not lengths:
            query = f"""SELECT id, event_id, {SUMMARY_COLUMNS} FROM detections
                        WHERE event_id = ? AND start >= ? AND start < ? ORDER BY {_IN_ORDER}"""
            return self._detections(self._db.execute(query, (event_id, low, high)).fetchall())
        *shorter, length = lengths
        starts = range(int(low // length) * length, ceil(high), length)
        query = f"""SELECT start, summary FROM detection_blocks
                    WHERE {_SITE} AND length_s = :length AND start >= :low AND start < :high AND event_id = :id"""
        stored = self._execute(query, length=length, low=starts.start, high=high, id=event_id)
        blocks = {start: Detection(*json.loads(summary)) for start, summary in stored}
        for start in starts:
            span = max(start, low), min(start + length, high)
            if start not in blocks and (parts := self._parts(event_id, *span, shorter)):
                block = blocks[start] = self._tracker.merge(parts)
                summary = json.dumps([*summary_row(block)[:-1], block.details], separators=(",", ":"))
                self._db.execute(
                    "INSERT INTO detection_blocks VALUES (?, ?, ?, ?, ?, ?)",
                    (*self._site.values(), length, start, event_id, summary),
                )
        return [blocks[start] for start in starts if start in blocks]


def _with_runs(events: list[Membership], runs: list[EventRun], gap_s: float) -> list[Membership]:
    """Attach each run to the detections of its old event just before and after it. Return the events in order."""
    event_of = {row["id"]: event for event in events for row in event.rows}
    rows_of: dict[int, list[sqlite3.Row]] = {}
    for row in sorted((row for event in events for row in event.rows), key=_order):
        rows_of.setdefault(row["event_id"], []).append(row)
    detached = []
    for run in runs:
        rows = rows_of.get(run.event_id, [])
        index = bisect_right(rows, run.low, key=lambda row: row["start"])
        # A run can be out of reach, if sites were merged or detections were removed before their windows' turn.
        linked = [row for row in rows[:index][-1:] if run.first["start"] - row["end"] <= gap_s]
        linked += [row for row in rows[index : index + 1] if row["start"] - run.last["end"] <= gap_s]
        if not linked:
            detached.append(Membership(runs=[run]))
            continue
        event, later = event_of[linked[0]["id"]], event_of[linked[-1]["id"]]
        event.runs.append(run)
        event.joined = None
        if later is not event:
            event.rows += later.rows
            event.runs += later.runs
            event_of |= {row["id"]: event for row in later.rows}
    return sorted({*event_of.values(), *detached}, key=lambda event: _order(_first_row(event)))


def _order(row: sqlite3.Row) -> tuple[Any, ...]:
    return row["start"], row["end"], row["kind"], row["bottom_m"] or 0, row["id"]


def _first_row(event: Membership) -> sqlite3.Row:
    return min([*event.rows, *(run.first for run in event.runs)], key=_order)


def _placeholder(event: Membership) -> TrackedEvent:
    """Return something to store for a new event, which needs its id before it can be summarised."""
    first = _first_row(event)
    return TrackedEvent(Detection(first["kind"], first["start"], first["end"], 0), [], is_open=False)
