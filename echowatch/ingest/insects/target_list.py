"""Reading a growing CSV list of targets, and counting the targets by scan and height."""

import base64
import hashlib
import json
import os
import time
import zlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from typing import Any, BinaryIO

import numpy as np

from echowatch.core.progress import advance
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import (
    BLOCK_S,
    MAX_STAMPS,
    MISSING,
    ScanRecords,
    Scans,
    record_type,
    to_observations,
)
from echowatch.ingest.insects.settings import InsectInput, counting_instrument
from echowatch.ingest.insects.table import CsvLayout, check_bad_rows, first_fault
from echowatch.ingest.insects.target_rows import Targets, parse_rows, position_columns
from echowatch.ingest.reading import Increment, Reading, Site
from echowatch.ingest.timestamps import RecordTimes, left_out

CHUNK_BYTES = 2**21
# What was read before is compared in full up to this length, and by evenly spread samples beyond it.
CHECKED_BYTES, SAMPLES, SAMPLE_BYTES = 2**22, 256, 4096
# Rows may come this many scans late without the whole file being read again.
CARRIED_SCANS = 4
# A list in which nothing flies this high is in the wrong unit.
LOWEST_PLAUSIBLE_TOP_M, ROWS_TO_TELL = 60, 200

MAX_SCANS = 100_000
BOOKMARK_VERSION = 2


def read_target_list(file: BinaryIO, table: CsvLayout, site: Site, bookmark: str | None) -> Increment:
    """Count the targets that a list has gained since `bookmark`, and return every hour block that they change.

    The whole file is read again if it was rewritten, or if the new rows belong to hours long past.
    """
    saved = json.loads(bookmark) if bookmark else {}
    if saved.get("version") == BOOKMARK_VERSION and _has_only_grown(file, table, site, saved):
        counter = ScanCounter(table.settings)
        counter.restore(saved["scans"])
        reader = _ListReader(table, counter, _ListState(**saved["state"]), RecordTimes(**saved["times"]))
        if increment := reader.read(file, site, reader.state.offset):
            return increment
    state = _ListState(table.header_bytes, table.header_lines)
    increment = _ListReader(table, ScanCounter(table.settings), state, RecordTimes()).read(file, site, 0)
    assert increment is not None  # a whole reading has no closed blocks
    return increment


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
class _Scan:
    stamps: list[float]
    """The earliest few distinct times, and the latest."""
    rows: float
    counts: np.ndarray


class ScanCounter:
    """Counts targets by scan and height.

    A scan exists if the list has any row for it, even outside the heatmap. Any other scan is missing, not empty.
    """

    def __init__(self, settings: InsectInput) -> None:
        self._settings = settings
        self.scans: dict[int, _Scan] = {}

    def add(self, targets: Targets, row_share: float = 1.0) -> set[int]:
        """Count these targets, and return the hour blocks that changed.

        `row_share` is what each row adds to the size by which overlapping records of a scan are ranked.
        """
        settings, rows = self._settings, self._settings.rows
        stamps = np.unique(targets.time[np.diff(targets.time, prepend=0) != 0])
        numbers, firsts = np.unique(np.floor(stamps / settings.scan_seconds), return_index=True)
        if len(self.scans) + len(numbers) > MAX_SCANS:
            raise BadInput(f"it spans more than the limit of {MAX_SCANS:,} scans")
        row = np.floor((targets.height_m - settings.heights_m[0]) / settings.row_m)
        inside = (row >= 0) & (row < rows)
        if targets.distance_m is not None:
            inside &= (targets.distance_m >= settings.ring_m[0]) & (targets.distance_m <= settings.ring_m[1])
        # One extra row takes the targets outside the heatmap.
        cells = np.searchsorted(numbers, np.floor(targets.time / settings.scan_seconds)) * (rows + 1) + np.where(
            inside, row, rows
        ).astype(int)
        counts = np.bincount(cells, minlength=len(numbers) * (rows + 1)).reshape(-1, rows + 1)
        for number, own, times in zip(numbers.astype(int).tolist(), counts, np.split(stamps, firsts[1:]), strict=False):
            scan = self.scans.setdefault(number, _Scan([], 0, np.zeros(rows, np.int32)))
            merged = sorted({*scan.stamps, *times[:MAX_STAMPS].tolist(), float(times[-1])})
            scan.stamps = merged[:MAX_STAMPS] + merged[MAX_STAMPS:][-1:]
            scan.rows += row_share * int(own.sum())
            scan.counts += own[:rows]
        return set(map(self.block_of, numbers.tolist()))

    def block_of(self, number: float) -> int:
        """Return the hour block in which a scan is stored."""
        return int(number * self._settings.scan_seconds // BLOCK_S)

    def records(self, blocks: Collection[int]) -> ScanRecords:
        """Return the scans of these blocks in their stored form."""
        numbers = self._numbers_in(blocks)
        records = np.zeros(len(numbers), record_type(self._settings.rows))
        for index, number in enumerate(numbers):
            scan, length = self.scans[number], self._settings.scan_seconds
            times = (number * length, (number + 1) * length, scan.stamps[0], scan.stamps[-1])
            records[index] = (*times, scan.rows, len(scan.stamps), False, np.minimum(scan.counts, MISSING - 1))
        return records

    def saved(self, blocks: Collection[int]) -> str:
        """Return the scans of these blocks as compact text."""
        numbers = self._numbers_in(blocks)
        scans = [self.scans[number] for number in numbers]
        index = json.dumps([(number, scan.stamps, scan.rows) for number, scan in zip(numbers, scans, strict=True)])
        counts = np.minimum([scan.counts for scan in scans], MISSING - 1).astype("<u2")
        return base64.b64encode(zlib.compress(index.encode() + b"\n" + counts.tobytes(), 1)).decode()

    def restore(self, saved: str) -> None:
        """Continue from the scans that `saved` returned."""
        index, _, packed = zlib.decompress(base64.b64decode(saved)).partition(b"\n")
        counts = np.frombuffer(packed, "<u2").reshape(-1, self._settings.rows).astype(np.int32)
        for (number, stamps, rows), own in zip(json.loads(index), counts, strict=True):
            self.scans[number] = _Scan(stamps, rows, own)

    def _numbers_in(self, blocks: Collection[int]) -> list[int]:
        return sorted(number for number in self.scans if self.block_of(number) in blocks)


@dataclass
class _ListState:
    """What is known about a list up to the end of its last complete line."""

    offset: int
    lines: int
    rows: int = 0
    bad_rows: int = 0
    """Those that cannot be parsed. Rows with unusable times are not among them, since there may be an hour of those."""
    first_fault: str = ""
    top_m: float = 0.0
    last_scan: int = 0
    """The scan of the last good row."""
    closed: list[list[int]] = field(default_factory=list)
    """The first and last block of each run of blocks that have scans, but are not carried in the bookmark."""
    unfinished_block: int | None = None
    """The block in which a last line without an ending was counted."""


class _ListReader:
    """One pass over a list of targets, from a byte offset to the end."""

    def __init__(self, table: CsvLayout, counter: ScanCounter, state: _ListState, times: RecordTimes) -> None:
        self.table, self.counter, self.state, self.times = table, counter, state, times
        self.digest, self.unfinished = hashlib.sha256(), b""
        self.changed = set() if state.unfinished_block is None else {state.unfinished_block}
        self.rows_left_out, self.first_left_out = 0, ""

    def read(self, file: BinaryIO, site: Site, offset: int) -> Increment | None:
        """Read to the end of the file. Return None if that needs scans from before `offset` that were not carried."""
        self._take_lines(file, offset)
        self._check()
        state, counter = self.state, self.counter
        earliest, latest = (counter.block_of(state.last_scan + step) for step in (-CARRIED_SCANS, CARRIED_SCANS))
        carried = set(range(earliest, latest + 1))
        scans, closing = counter.saved(carried), set(map(counter.block_of, counter.scans)) - carried
        self._take_unfinished_line()
        # The result replaces what is stored over its span, so it must hold every block in that span.
        span = range(min(self.changed, default=0), max(self.changed, default=-1) + 1)
        is_complete = not span or not any(first < span.stop and last >= span.start for first, last in state.closed)
        if not (is_complete and self.changed <= set(map(counter.block_of, counter.scans))):
            return None
        state.closed = _runs([*state.closed, *([block, block] for block in closing)])
        bookmark = {
            "version": BOOKMARK_VERSION,
            "size": state.offset + len(self.unfinished),
            "fingerprint": _fingerprint(file, state.offset, self.table, site),
            "state": asdict(state),
            "times": asdict(self.times),
            "scans": scans,
        }
        observations = to_observations(site.code or UNKNOWN_SITE, self._scans(site, span))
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
        state = self.state
        targets, bad, mistimed = parse_rows(self.table, data, state.lines + 1, self.times)
        self.changed |= self.counter.add(targets)
        state.offset, state.lines = state.offset + len(data), state.lines + (data.count(b"\n") or data.count(b"\r"))
        state.rows, state.bad_rows = state.rows + len(targets.time), state.bad_rows + len(bad)
        state.first_fault = state.first_fault or first_fault(bad)
        state.top_m = float(targets.height_m.max(initial=state.top_m))
        if len(targets.time):
            state.last_scan = int(targets.time[-1] // self.table.settings.scan_seconds)
        self.rows_left_out += len(bad) + len(mistimed)
        self.first_left_out = self.first_left_out or first_fault(bad | mistimed)
        if state.bad_rows > 10_000:
            check_bad_rows(state.first_fault, state.bad_rows, state.rows)

    def _check(self) -> None:
        """Raise BadInput if too many rows are bad or the heights are implausible."""
        state = self.state
        check_bad_rows(state.first_fault, state.bad_rows, state.rows)
        if not state.rows:
            raise self.times.refusal(self.first_left_out or "the list has no whole rows")
        if state.rows >= ROWS_TO_TELL and state.top_m < LOWEST_PLAUSIBLE_TOP_M:
            raise BadInput(f"no target is above {state.top_m:.3g} m: set the site's input.length_unit or angle_unit")

    def _take_unfinished_line(self) -> None:
        """Count a last line that has no ending. It may be half written, so it ranks below its finished form."""
        self.state.unfinished_block = None
        if not self.unfinished.strip():
            return
        with suppress(BadInput):
            targets, _, _ = parse_rows(self.table, self.unfinished, self.state.lines + 1, replace(self.times))
            # A time in the last column may itself be cut, so it counts only if it continues the list.
            has_whole_time = self.table.columns["time"] < len(self.table.names) - 1
            steps = targets.time // self.table.settings.scan_seconds - self.state.last_scan
            if len(steps) == 1 and (has_whole_time or steps[0] in (0, 1)):
                (self.state.unfinished_block,) = self.counter.add(targets, row_share=0.5)
                self.changed.add(self.state.unfinished_block)

    def _scans(self, site: Site, blocks: range) -> Scans:
        settings = self.table.settings
        heights_m = [settings.heights_m[0] + settings.row_m * (row + 0.5) for row in range(settings.rows)]
        instrument = counting_instrument(site, heights_m)
        if position_columns(self.table) == ("z",):
            instrument = replace(instrument, area_km2=None)
        return Scans(instrument, self.counter.records(blocks))


def _runs(runs: list[list[int]]) -> list[list[int]]:
    """Merge the runs of whole numbers that touch. Each is given by its first and last number."""
    merged: list[list[int]] = []
    for first, last in sorted(runs):
        if merged and first <= merged[-1][1] + 1:
            merged[-1][1] = max(merged[-1][1], last)
        else:
            merged.append([first, last])
    return merged
