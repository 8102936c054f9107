"""Reading a growing CSV list of targets, from where the last reading stopped."""

import hashlib
import json
import os
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from echowatch.core.progress import advance
from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput, NotReady
from echowatch.ingest.insects.radars import check_radar_count, radar_site
from echowatch.ingest.insects.scan_counter import ScanCounter, block_of
from echowatch.ingest.insects.scans import Scans, to_observations
from echowatch.ingest.insects.settings import counting_instrument
from echowatch.ingest.insects.table import CsvLayout, check_bad_rows, first_fault
from echowatch.ingest.insects.target_rows import parse_rows, position_columns
from echowatch.ingest.insects.target_survey import Geometry, Survey
from echowatch.ingest.reading import Increment, Reading, Site
from echowatch.ingest.timestamps import RecordTimes, left_out

CHUNK_BYTES = 2**21
# What was read before is compared in full up to this length, and by evenly spread samples beyond it.
CHECKED_BYTES, SAMPLES, SAMPLE_BYTES = 2**22, 256, 4096
# Rows may come this many scans late without the whole file being read again.
CARRIED_SCANS = 4
BOOKMARK_VERSION = 3


def read_target_list(file: BinaryIO, table: CsvLayout, site: Site, bookmark: str | None) -> Increment:
    """Count the targets that a list has gained since `bookmark`, and return every hour block that they change.

    The whole file is read again if it was rewritten, if the new rows belong to hours long past, or if they show that
    the earlier ones should have been counted in another way.
    """
    saved = json.loads(bookmark) if bookmark else {}
    if saved.get("version") == BOOKMARK_VERSION and _has_only_grown(file, table, site, saved):
        reader = _ListReader(table, _ListState(**saved["state"]), RecordTimes(**saved["times"]))
        reader.restore(saved["radars"])
        if increment := reader.read(file, site, reader.state.offset):
            return increment
    geometries: dict[str, Geometry] = {}
    # The second reading has the geometries that the first one found, unless the file has grown in between.
    for _ in range(3):
        reader = _ListReader(table, _ListState(table.header_bytes, table.header_lines), RecordTimes(), geometries)
        if increment := reader.read(file, site, 0):
            return increment
        geometries = reader.found_geometries()
    raise NotReady("it changes faster than it can be read")


def _has_only_grown(file: BinaryIO, table: CsvLayout, site: Site, saved: dict[str, Any]) -> bool:
    return (
        saved["size"] < file.seek(0, 2)
        # A row that was left out for being in the future counts once its time has come.
        and saved["times"]["first_future"] > time.time() + DAY_S
        and saved["fingerprint"] == _fingerprint(file, saved["state"]["offset"], table, site)
    )


def _fingerprint(file: BinaryIO, offset: int, table: CsvLayout, site: Site) -> list[int]:
    """Identify the file, the way it is read, and its bytes before `offset`, in a time that has an upper limit."""
    file.seek(0)
    checksum = zlib.crc32(file.read(min(offset, CHECKED_BYTES)))
    if offset > CHECKED_BYTES:
        for start in np.linspace(CHECKED_BYTES - SAMPLE_BYTES, offset - SAMPLE_BYTES, SAMPLES).round().tolist():
            checksum = zlib.crc32(os.pread(file.fileno(), SAMPLE_BYTES, int(start)), checksum)
    return [os.fstat(file.fileno()).st_ino, zlib.crc32(ascii((site, table)).encode()), checksum]


@dataclass
class _ListState:
    """What is known about a list up to the end of its last complete line."""

    offset: int
    lines: int
    rows: int = 0
    bad_rows: int = 0
    """Those that cannot be parsed. Rows with unusable times are not among them, since there may be an hour of those."""
    first_fault: str = ""
    last_scan: int = 0
    """The scan of the last good row."""
    closed: list[list[int]] = field(default_factory=list)
    """The first and last block of each run of blocks that have scans, but are not carried in the bookmark."""
    unfinished_block: int | None = None
    """The block in which a last line without an ending was counted."""


class _ListReader:
    """One pass over a list of targets, from a byte offset to the end."""

    def __init__(
        self, table: CsvLayout, state: _ListState, times: RecordTimes, geometries: Mapping[str, Geometry] = {}
    ) -> None:
        self.table, self.state, self.times, self.geometries = table, state, times, geometries
        self.counters: dict[str, ScanCounter] = {}
        self.surveys: dict[str, Survey] = {}
        self.digest, self.unfinished = hashlib.sha256(), b""
        self.changed = set() if state.unfinished_block is None else {state.unfinished_block}
        self.rows_left_out, self.first_left_out = 0, ""

    def restore(self, radars: dict[str, Any]) -> None:
        """Continue with the radars of a bookmark."""
        for radar, (geometry, survey, scans) in radars.items():
            self.counters[radar] = ScanCounter(self.table.settings, Geometry(*geometry))
            self.counters[radar].restore(scans)
            self.surveys[radar] = Survey(**survey)

    def found_geometries(self) -> dict[str, Geometry]:
        """Return the geometry that suits each radar's targets so far."""
        return {radar: survey.geometry(self.table.settings) for radar, survey in self.surveys.items()}

    def read(self, file: BinaryIO, site: Site, offset: int) -> Increment | None:
        """Read to the end of the file. Return None if it must be read again from the start."""
        state, earlier_radars = self.state, len(self.counters)
        self._take_lines(file, offset)
        self._check()
        is_counted_well = self.found_geometries() == {radar: each.geometry for radar, each in self.counters.items()}
        # Another radar may change the sites under which the earlier ones are filed.
        if not is_counted_well or 0 < earlier_radars < len(self.counters):
            return None
        earliest, latest = (block_of(state.last_scan + n, self.table.settings) for n in (-CARRIED_SCANS, CARRIED_SCANS))
        carried = set(range(earliest, latest + 1))
        radars = {
            radar: (counter.geometry, asdict(self.surveys[radar]), counter.saved(carried))
            for radar, counter in self.counters.items()
        }
        closing = self._blocks() - carried
        self._take_unfinished_line()
        # The result replaces what is stored over its span, so it must hold every block in that span.
        span = range(min(self.changed, default=0), max(self.changed, default=-1) + 1)
        is_complete = not span or not any(first < span.stop and last >= span.start for first, last in state.closed)
        if not (is_complete and self.changed <= self._blocks()):
            return None
        state.closed = _runs([*state.closed, *([block, block] for block in closing)])
        bookmark = {
            "version": BOOKMARK_VERSION,
            "size": state.offset + len(self.unfinished),
            "fingerprint": _fingerprint(file, state.offset, self.table, site),
            "state": asdict(state),
            "times": asdict(self.times),
            "radars": radars,
        }
        observations = [each for radar in sorted(self.counters) for each in self._observations(site, radar, span)]
        reading = Reading(observations, left_out(self.first_left_out, self.rows_left_out) or None)
        return Increment(reading, offset, self.digest.hexdigest(), json.dumps(bookmark))

    def _take_lines(self, file: BinaryIO, hash_from: int) -> None:
        left = file.seek(0, 2) - self.state.offset
        file.seek(hash_from)
        self.digest.update(file.read(self.state.offset - hash_from))
        while chunk := file.read(min(CHUNK_BYTES, left)):
            left -= len(chunk)
            advance()
            self.digest.update(chunk)
            data = self.unfinished + chunk
            # A carriage return at the very end may be half of a line ending.
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if len(data) - cut > CHUNK_BYTES:
                raise BadInput(f"line {self.state.lines + 1} is longer than the limit of {CHUNK_BYTES:,} bytes")
            self.unfinished = data[cut:]
            if cut:
                self._take(data[:cut])

    def _take(self, data: bytes) -> None:
        state, settings = self.state, self.table.settings
        by_radar, bad, mistimed = parse_rows(self.table, data, state.lines + 1, self.times)
        check_radar_count(len(self.counters.keys() | by_radar.keys()))
        for radar, targets in by_radar.items():
            if radar not in self.counters:
                usual = Survey(has_distances=targets.distance_m is not None).geometry(settings)
                self.counters[radar] = ScanCounter(settings, self.geometries.get(radar, usual))
            self.changed |= self.counters[radar].add(targets)
            self.surveys.setdefault(radar, Survey()).add(targets, settings)
            state.rows += len(targets.time)
        if by_radar:
            state.last_scan = int(max(each.time[-1] for each in by_radar.values()) // settings.scan_seconds)
        state.offset, state.lines = state.offset + len(data), state.lines + (data.count(b"\n") or data.count(b"\r"))
        state.bad_rows += len(bad)
        state.first_fault = state.first_fault or first_fault(bad)
        self.rows_left_out += len(bad) + len(mistimed)
        self.first_left_out = self.first_left_out or first_fault(bad | mistimed)
        if state.bad_rows > 10_000:
            check_bad_rows(state.first_fault, state.bad_rows, state.rows)

    def _check(self) -> None:
        """Raise BadInput if too many rows are bad or the targets make no sense."""
        state = self.state
        check_bad_rows(state.first_fault, state.bad_rows, state.rows)
        if not state.rows:
            raise self.times.refusal(self.first_left_out or "the list has no whole rows, or only rain")
        for survey in self.surveys.values():
            survey.check(self.table.settings, self.table.heights if "z" in position_columns(self.table) else None)

    def _take_unfinished_line(self) -> None:
        """Count a last line that has no ending. It may be half written, so it ranks below its finished form."""
        self.state.unfinished_block = None
        if not self.unfinished.strip():
            return
        with suppress(BadInput):
            parsed = parse_rows(self.table, self.unfinished, self.state.lines + 1, replace(self.times))
            # A time in the last column may itself be cut, so it counts only if it continues the list.
            has_whole_time = self.table.columns["time"] < len(self.table.names) - 1
            for radar, targets in parsed.by_radar.items():
                steps = targets.time // self.table.settings.scan_seconds - self.state.last_scan
                if radar in self.counters and len(steps) == 1 and (has_whole_time or steps[0] in (0, 1)):
                    (self.state.unfinished_block,) = self.counters[radar].add(targets, row_share=0.5)
                    self.changed.add(self.state.unfinished_block)

    def _blocks(self) -> set[int]:
        return {block for counter in self.counters.values() for block in counter.blocks()}

    def _observations(self, site: Site, radar: str, blocks: range) -> list[Observation]:
        counter, site = self.counters[radar], radar_site(site, radar, self.counters)
        is_beam, bottom_m, row_m, rows = counter.geometry
        heights_m = [round(bottom_m + row_m * (row + 0.5), 3) for row in range(rows)]
        instrument = counting_instrument(site, heights_m, is_beam, self.table.settings.scan_seconds)
        return to_observations(site.code or UNKNOWN_SITE, Scans(instrument, counter.records(blocks)))


def _runs(runs: list[list[int]]) -> list[list[int]]:
    """Merge the runs of whole numbers that touch. Each is given by its first and last number."""
    merged: list[list[int]] = []
    for first, last in sorted(runs):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    return merged
