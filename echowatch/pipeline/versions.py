"""Storing what was read from a file in place of the file's earlier versions.

A new version replaces the earlier ones over the time that it covers. Their other times stay, because instruments write
day after day to one name. The same content, read again, replaces all that it gave before.
"""

import json
import zlib
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from math import inf
from typing import NamedTuple
from zoneinfo import ZoneInfo

from echowatch.catalog.connection import Connection
from echowatch.catalog.extents import Span
from echowatch.catalog.inputs import ledger, versions
from echowatch.catalog.inputs.versions import Forgotten, KnownFile, Version
from echowatch.core.records import Observation
from echowatch.ingest.sources.folder import input_state
from echowatch.pipeline.read import ReadResult
from echowatch.streams.stream import Stream

ALL_TIME = (-inf, inf)
# Scans start at fixed steps in UTC, so a new time zone can move them by up to one step more.
SHIFT_SLACK_S = 330


@dataclass
class StoredInput:
    """What storing one input changed."""

    input_id: int | None
    is_new: bool
    """False for a repeat, and for the same rejection again."""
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
            earlier = versions.versions_near(db, file_id, (previous_id, known_id), _span(read.observations), reader_id)
        input_id = ledger.record_input(db, read.key, None if read.rejection else reader_id, read.rejection or read.note)
        stored = StoredInput(input_id, is_new=state != ("rejected" if read.rejection else "done"))
        superseded |= _replace_versions(db, stream, read, file_id, earlier, stored)
        stored.is_new |= bool(stored.added or stored.removed)
    try_again = read.may_recover or stored.input_id is None
    outcome = ledger.FileOutcome(stored.input_id, read.inode, read.bookmark, read.is_part, try_again)
    ledger.finish_file(db, read.file._replace(id=file_id), outcome)
    for input_id_ in filter(None, superseded - {stored.input_id}):
        if not _has_copy(db, input_id_, file_id):
            versions.supersede(db, input_id_, file_id)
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
    return Forgotten(input_id, observation.site, observation.start, observation.end, zlib.crc32(observation.payload))


class _Replacement(NamedTuple):
    """How a reading relates to an earlier version of its file."""

    version: Version
    span: Span
    """The time over which it replaces that version."""
    is_same_data: bool
    shift_s: float = 0
    """How much later the same data is now, because of a new time zone."""


def _replace_versions(
    db: Connection, stream: Stream, read: ReadResult, file_id: int, earlier: list[Version], stored: StoredInput
) -> set[int]:
    """Store the observations that differ from the earlier versions'. Return the ids of the versions touched."""
    input_id, observations = stored.input_id, read.observations
    assert input_id
    own = (each for each in earlier if each.id == input_id or not _has_copy(db, each.id, file_id))
    replacements = [found for version in own if (found := _replacement(db, version, read))]
    # Those of all versions are fetched first, because they move to the new one.
    for replacement, pieces in [(each, versions.forgotten_pieces(db, each.version.id)) for each in replacements]:
        is_same_content = replacement.version.sha256 == read.key.sha256
        if pieces and is_same_content and not versions.observations_of(db, replacement.version.id, ALL_TIME):
            # All of it was forgotten, so it stays out at whatever times it is now read.
            pieces[0] = pieces[0]._replace(start=-inf, end=inf)
        if pieces:
            observations = _without_forgotten(db, stream, observations, input_id, replacement, pieces)
    new = {_content(each): each for each in observations}
    for version, span, *_ in replacements:
        if version.id != input_id:
            versions.detach(db, (file.id for file in versions.other_files_with(db, version.id, file_id)))
        for old in versions.observations_of(db, version.id, span):
            if new.pop(_content(old.observation), None):
                if version.id != input_id:
                    versions.move_observation(db, old.id, input_id)
                    stored.moved.append(old.observation)
            elif (parts := without_span(stream, old.observation, span))[0]:
                versions.delete_observation(db, old.id)
                versions.add_observations(db, stream.name, version.id, parts[1])
                stored.removed.append(old.observation)
    stored.added = list(new.values())
    versions.add_observations(db, stream.name, input_id, stored.added)
    return {each.version.id for each in replacements}


def _replacement(db: Connection, version: Version, read: ReadResult) -> _Replacement | None:
    is_same_content = version.sha256 == read.key.sha256
    if not read.observations:
        # An empty or unreadable new version leaves the old one alone.
        return _Replacement(version, ALL_TIME, True) if is_same_content and read.is_refused else None
    (start, end), site = _span(read.observations), read.observations[0].site
    shift_s = _utc_offset_s(version.settings, site, start) - _utc_offset_s(read.reader.settings, site, start)
    old = versions.span_of(db, version.id) if shift_s else None
    if old and start - SHIFT_SLACK_S <= old[0] + shift_s and old[1] + shift_s <= end + SHIFT_SLACK_S:
        return _Replacement(version, ALL_TIME, True, shift_s)
    return _Replacement(version, ALL_TIME if is_same_content else (start, end), is_same_content or read.is_part)


def _without_forgotten(
    db: Connection,
    stream: Stream,
    observations: list[Observation],
    input_id: int,
    replacement: _Replacement,
    pieces: list[Forgotten],
) -> list[Observation]:
    """Leave out what was forgotten of an earlier version, unless the file now has other data there."""
    # A file that gives one site may now be filed under another.
    is_one_site = len({each.site for each in observations}) == 1
    for piece in pieces if observations else ():
        span, kept, left_out = (piece.start + replacement.shift_s, piece.end + replacement.shift_s), [], []
        for each in observations:
            is_near = (is_one_site or each.site == piece.site) and each.start <= span[1] and each.end >= span[0]
            inside, outside = without_span(stream, each, span) if is_near else ([], [each])
            if inside and (replacement.is_same_data or zlib.crc32(inside[0].payload) == piece.checksum):
                kept += outside
                left_out += inside
            else:
                kept.append(each)
        if left_out or replacement.span[0] <= sum(span) / 2 <= replacement.span[1]:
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
    if read.inode is None:
        return None
    size_and_time = read.file.signature.rpartition(":")[0]
    for file in versions.other_files_with_inode(db, stream.name, read.inode, file_id):
        if file.signature.rpartition(":")[0] == size_and_time and not file.path.exists():
            return versions.take_over(db, file.id, file_id)
    return None


def _has_copy(db: Connection, input_id: int, file_id: int) -> bool:
    """Return whether another file still holds this input, which must then stay whole."""
    return any(map(_is_unchanged, versions.other_files_with(db, input_id, file_id)))


def _is_unchanged(file: KnownFile) -> bool:
    state = input_state(file.path)
    return state is not None and state.signature == file.signature


def _content(observation: Observation) -> tuple[str, float, float, bytes]:
    return observation.site, observation.start, observation.end, observation.payload


def _span(observations: list[Observation]) -> Span:
    return min((each.start for each in observations), default=0), max((each.end for each in observations), default=0)


def _utc_offset_s(settings: str, site: str, time: float) -> float:
    recorded = json.loads(settings) or {}
    zone = recorded.get("time_zone") or recorded.get("time_zones", {}).get(site)
    offset = datetime.fromtimestamp(time, ZoneInfo(zone) if zone else UTC).utcoffset() or timedelta()
    return offset.total_seconds()
