"""Storing what was read from a file in place of the file's earlier versions.

A new version replaces the earlier ones over the time that it covers. Their other times stay, because instruments write
day after day to one name. The same content, read again, replaces all that it gave before.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from math import inf
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Span, united
from echowatch.catalog.inputs import ledger, versions
from echowatch.catalog.inputs.versions import Forgotten, KnownFile, StoredObservation, Version
from echowatch.core.records import Observation
from echowatch.core.times import DAY_S
from echowatch.ingest.sources.folder import file_identity, input_state, walk_files
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

_Content = tuple[str, float, float, bytes]

ALL_TIME = (-inf, inf)
# Scans start at fixed steps in UTC, so a new time zone can move them by up to one step more.
SHIFT_SLACK_S = 330
# A version covers its short gaps. It covers a longer one only if the old version has data on both sides of it, so that
# one row with a stray date cannot wipe out the days between. The migration to schema 3 has the same limits.
SHORT_GAP_S, LONGEST_GAP_S = 3600, 31 * DAY_S


@dataclass
class StoredInput:
    """What storing one input changed."""

    input_id: int | None
    is_new: bool
    """False for a repeat, and for the same rejection again."""
    observations: list[Observation] = field(default_factory=list)
    """All that were read, except the forgotten ones."""
    added: list[Observation] = field(default_factory=list)
    removed: list[Observation] = field(default_factory=list)
    moved: list[Observation] = field(default_factory=list)
    """Those that are unchanged, but now come from this input."""


def store_input(db: Connection, stream: Stream, read: ReadResult, reader_id: int) -> StoredInput:
    """Store an input with its observations, and take its file off the queue."""
    file_id, previous_id = ledger.register_file(db, stream.name, read.file)
    previous_id = previous_id or _version_under_other_name(db, stream, read, file_id)
    known_id, state = ledger.known_input(db, read.key)
    superseded = {previous_id}
    if read.is_unchanged:
        stored = StoredInput(known_id, is_new=False)
    elif read.rejection and not read.is_refused and known_id and state == "done":
        ledger.set_note(db, known_id, f"it could not be read again: {read.rejection}")
        stored = StoredInput(known_id, is_new=False)
    else:
        earlier = []
        if previous_id or known_id or versions.has_former_versions(db, file_id):
            earlier = versions.versions_near(db, file_id, known_id, _span(read.observations), not read.is_part)
        input_id = ledger.record_input(db, read.key, None if read.rejection else reader_id, read.rejection or read.note)
        stored = StoredInput(input_id, is_new=state != ("rejected" if read.rejection else "done"))
        superseded |= _replace_versions(db, stream, read, file_id, earlier, stored)
        stored.is_new |= bool(stored.added or stored.removed)
    try_again = read.may_recover or stored.input_id is None
    outcome = ledger.FileOutcome(stored.input_id, read.identity, read.bookmark, read.is_part, try_again)
    ledger.finish_file(db, read.file._replace(id=file_id), outcome)
    for input_id_ in filter(None, superseded - {stored.input_id}):
        if not _has_copy(db, stream, input_id_, file_id):
            versions.supersede(db, input_id_, file_id)
    _absorb_parts(db, stream, read.file.path)
    return stored


def without_span(stream: Stream, observation: Observation, span: Span) -> tuple[list[Observation], list[Observation]]:
    """Split an observation into the part inside a span, and the parts before and after it."""
    start, end = span
    if observation.start >= start and observation.end <= end:
        return [observation], []
    inside = stream.select(observation, lambda times: (times >= start) & (times <= end))
    if not inside:
        return [], [observation]
    return inside, stream.select(observation, lambda t: t < start) + stream.select(observation, lambda t: t > end)


def forgotten_piece(input_id: int, observation: Observation) -> Forgotten:
    """Describe an observation, so that it can be recognised if its file is read again."""
    return Forgotten(input_id, observation.site, observation.start, observation.end, observation.payload)


def with_orphaned_twins(db: Connection, stream: Stream, stored: StoredObservation) -> Iterator[StoredObservation]:
    """Yield an observation and those of its exact copies that no file holds any more.

    Moving or rotating a file leaves such copies. They must go when it does, since nothing else can correct them.
    """
    yield stored
    for twin in versions.twins_of(db, stream.name, stored):
        if not any(file.path.exists() for file in versions.files_holding(db, twin.input_id)):
            yield twin


class _Replacement(NamedTuple):
    """How a reading relates to an earlier version of its file."""

    version: Version
    spans: list[Span]
    """The times over which it replaces that version."""
    is_same_data: bool
    shift_s: float = 0
    """How much later the same data is now, because of a new time zone."""


def _replace_versions(
    db: Connection, stream: Stream, read: ReadResult, file_id: int, earlier: list[Version], stored: StoredInput
) -> set[int]:
    """Store the observations that differ from the earlier versions'. Return the ids of the versions touched."""
    input_id, observations = stored.input_id, read.observations
    assert input_id
    own = (each for each in earlier if each.id == input_id or not _has_copy(db, stream, each.id, file_id))
    replacements = _replacements(db, list(own), read)
    # Those of all versions are fetched first, because they move to the new one.
    for replacement, pieces in [(each, versions.forgotten_pieces(db, each.version.id)) for each in replacements]:
        is_same_file = (replacement.version.name, replacement.version.sha256) == (read.key.name, read.key.sha256)
        if pieces and is_same_file and not versions.observations_of(db, replacement.version.id, ALL_TIME):
            # All of it was forgotten, so it stays out at whatever times it is now read.
            pieces[0] = pieces[0]._replace(start=-inf, end=inf)
        if pieces:
            observations = _without_forgotten(db, stream, observations, input_id, replacement, pieces, is_same_file)
    stored.observations, new = observations, {_content(each): each for each in observations}
    for version, spans, *_ in replacements:
        if version.id != input_id:
            versions.detach(db, (file.id for file in versions.other_files_with(db, version.id, file_id)))
        for span in spans:
            _replace_span(db, stream, version, span, new, stored)
    stored.added = list(new.values())
    versions.add_observations(db, stream.name, input_id, stored.added)
    return {each.version.id for each in replacements}


def _replace_span(
    db: Connection, stream: Stream, version: Version, span: Span, new: dict[_Content, Observation], stored: StoredInput
) -> None:
    """Remove what a version has in a span. An observation that is also in `new` is kept, and taken out of `new`."""
    for old in versions.observations_of(db, version.id, span):
        if new.pop(_content(old.observation), None):
            if stored.input_id and version.id != stored.input_id:
                versions.move_observation(db, old.id, stored.input_id)
                stored.moved.append(old.observation)
        elif (parts := without_span(stream, old.observation, span))[0]:
            for each in with_orphaned_twins(db, stream, old):
                versions.delete_observation(db, each.id)
                versions.add_observations(db, stream.name, each.input_id, parts[1])
            stored.removed.append(old.observation)


def _replacements(db: Connection, earlier: list[Version], read: ReadResult) -> list[_Replacement]:
    same = [each for each in earlier if each.sha256 == read.key.sha256]
    if not (earlier and read.observations):
        # An empty or unreadable new version leaves the old one alone.
        return [_Replacement(each, [ALL_TIME], True) for each in same if read.is_refused]
    runs = united(((each.start, each.end) for each in read.observations), SHORT_GAP_S)
    latest = [each for each in earlier if each.is_latest]
    found = []
    # The parts of a list are one version here.
    for group in filter(None, (latest, *([each] for each in earlier if not each.is_latest))):
        held = [span for each in group for span in versions.spans_of(db, each.id)]
        shift_s = _shift_s(group[0], held, read) if group is latest or group[0] in same else 0
        spans = _with_gaps_covered(runs, held)
        for version in group:
            is_same_data = bool(shift_s) or version in same
            found.append(
                _Replacement(version, [ALL_TIME] if is_same_data else spans, is_same_data or read.is_part, shift_s)
            )
    return found


def _shift_s(version: Version, held: list[Span], read: ReadResult) -> float:
    """Return how far a new time zone has moved a version's data, or 0 if the reading does not look like that data."""
    (start, end), site = _span(read.observations), read.observations[0].site
    shift_s = _utc_offset_s(version.settings, site, start) - _utc_offset_s(read.reader.settings, site, start)
    if not (shift_s and held):
        return 0
    first, last = min(held)[0], max(each[1] for each in held)
    # A file that states its own zone has not moved.
    has_moved = abs(first - start) > SHIFT_SLACK_S
    return (
        shift_s
        if has_moved and start - SHIFT_SLACK_S <= first + shift_s and last + shift_s <= end + SHIFT_SLACK_S
        else 0
    )


def _with_gaps_covered(runs: list[Span], held: list[Span]) -> list[Span]:
    """Join each two neighbouring runs if the old version has data in both. What it has between them was deleted."""
    is_shared = [any(start <= run[1] and end >= run[0] for start, end in held) for run in runs]
    spans = runs[:1]
    for run, both in zip(runs[1:], pairwise(is_shared), strict=True):
        if all(both) and run[0] - spans[-1][1] <= LONGEST_GAP_S:
            spans[-1] = spans[-1][0], run[1]
        else:
            spans.append(run)
    return spans


def _without_forgotten(
    db: Connection,
    stream: Stream,
    observations: list[Observation],
    input_id: int,
    replacement: _Replacement,
    pieces: list[Forgotten],
    is_same_file: bool,
) -> list[Observation]:
    """Leave out what was forgotten of an earlier version, unless the file now has other data there."""
    # New settings may file it under another site. A new name that gives another site is a correction, and counts.
    is_one_site = is_same_file and len({each.site for each in observations}) == 1
    for piece in pieces if observations else ():
        span, kept, left_out = (piece.start + replacement.shift_s, piece.end + replacement.shift_s), [], []
        for each in observations:
            is_near = (is_one_site or each.site == piece.site) and each.start <= span[1] and each.end >= span[0]
            inside, outside = without_span(stream, each, span) if is_near else ([], [each])
            if inside and (replacement.is_same_data or inside[0].payload == piece.payload):
                kept += outside
                left_out += inside
            else:
                kept.append(each)
        if left_out or any(start <= sum(span) / 2 <= end for start, end in replacement.spans):
            versions.delete_forgotten(db, piece)
        for each in left_out:
            versions.store_forgotten(db, forgotten_piece(input_id, each))
        observations = kept
    return observations


def _version_under_other_name(db: Connection, stream: Stream, read: ReadResult, file_id: int) -> int | None:
    """If a new file is an old one under another name, give it that file's versions, and return the current one."""
    if stream.series_prefix and (prefix := stream.series_prefix(read.file.path)):
        others = versions.other_files_of_series(db, stream.name, prefix, file_id)
        if others and others[-1].path < read.file.path:
            return versions.take_over(db, others[-1].id, file_id)
    for file in versions.other_files_with_identity(db, stream.name, read.identity, file_id) if read.identity else ():
        if file_identity(file.path) != read.identity:
            return versions.take_over(db, file.id, file_id)
    return None


def _absorb_parts(db: Connection, stream: Stream, path: Path) -> None:
    """Withdraw the rejections of an input's files that arrived before it was whole, and were tried alone."""
    for part in walk_files(path, lambda _: None) if path.is_dir() else stream.companions_of(path):
        if known := ledger.find_file(db, stream.name, part):
            file_id, input_id = ledger.register_file(db, stream.name, known)
            if input_id:
                versions.detach(db, [file_id])
                versions.supersede(db, input_id, file_id)


def _has_copy(db: Connection, stream: Stream, input_id: int, file_id: int) -> bool:
    """Return whether another file still holds this input, which must then stay whole."""
    return any(_is_unchanged(stream, file) for file in versions.other_files_with(db, input_id, file_id))


def _is_unchanged(stream: Stream, file: KnownFile) -> bool:
    state = input_state(file.path, stream.companions_of(file.path))
    return state is not None and state.signature == file.signature


def _content(observation: Observation) -> _Content:
    return observation.site, observation.start, observation.end, observation.payload


def _span(observations: list[Observation]) -> Span:
    return min((each.start for each in observations), default=0), max((each.end for each in observations), default=0)


def _utc_offset_s(settings: str, site: str, time: float) -> float:
    recorded = json.loads(settings) or {}
    zone = recorded.get("time_zone") or recorded.get("time_zones", {}).get(site)
    offset = datetime.fromtimestamp(time, ZoneInfo(zone) if zone else UTC).utcoffset() or timedelta()
    return offset.total_seconds()
