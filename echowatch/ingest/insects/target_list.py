"""Reading a growing CSV list of targets, and counting the targets by scan and height."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv

from echowatch.core.progress import advance
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import MAX_STAMPS, MISSING, Floats, Records, Scans, record_type, to_observations
from echowatch.ingest.insects.settings import InsectInput, counting_instrument
from echowatch.ingest.insects.table import CsvLayout
from echowatch.ingest.reading import Increment, Reading, Site

CHUNK_BYTES = 2**21
FINGERPRINT_BYTES = 4096
# Rows may come this many scans late without the whole file being read again.
CARRIED_SCANS = 4
MAX_BAD_SHARE = 0.2
# A list in which nothing flies this high is in the wrong unit.
LOWEST_PLAUSIBLE_TOP_M, ROWS_TO_TELL = 60, 200

MAX_SCANS = 100_000

TEXT_COLUMNS = ("time", "date")


def read_target_list(file: BinaryIO, table: CsvLayout, site: Site, bookmark: str | None) -> Increment:
    """Count the targets that a list has gained since `bookmark`.

    The whole file is read again if it was rewritten, or if the new rows belong to scans long past.
    """
    state = json.loads(bookmark) if bookmark else None
    if state and state["size"] < file.seek(0, 2) and state["fingerprint"] == _fingerprint(file, state["offset"], site):
        reader = _ListReader(
            table, ScanCounter(table.settings).resumed(state["scans"]), state["offset"], state["lines"]
        )
        reader.read(file, state["offset"])
        if len(state["scans"]) < CARRIED_SCANS or min(reader.counter.scans) >= state["scans"][0][0]:
            return reader.finish(file, site, state["offset"])
    reader = _ListReader(table, ScanCounter(table.settings), table.header_bytes, table.header_lines)
    reader.read(file, 0)
    reader.check()
    return reader.finish(file, site, 0)


class Targets(NamedTuple):
    """The times and positions of some targets."""

    time: Floats
    height_m: Floats
    distance_m: Floats | None
    """Along the ground. None if the list gives heights only."""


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
        """Count these targets, and return the numbers of the scans that changed.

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
        return set(numbers.astype(int).tolist())

    def records(self, numbers: set[int]) -> Records:
        """Return the given scans in their stored form."""
        records = np.zeros(len(numbers), record_type(self._settings.rows))
        for index, number in enumerate(sorted(numbers)):
            scan, length = self.scans[number], self._settings.scan_seconds
            times = (number * length, (number + 1) * length, scan.stamps[0], scan.stamps[-1])
            records[index] = (*times, scan.rows, len(scan.stamps), False, np.minimum(scan.counts, MISSING - 1))
        return records

    def latest(self, count: int) -> list[Any]:
        """Return the last few scans in a form that JSON can store."""
        return [(n, (s := self.scans[n]).stamps, s.rows, s.counts.tolist()) for n in sorted(self.scans)[-count:]]

    def resumed(self, latest: list[Any]) -> Self:
        """Continue from the scans that `latest` returned."""
        self.scans = {
            number: _Scan(stamps, rows, np.array(counts, np.int32)) for number, stamps, rows, counts in latest
        }
        return self


class _ListReader:
    """One pass over a list of targets, from a byte offset to the end."""

    def __init__(self, table: CsvLayout, counter: ScanCounter, offset: int, lines: int) -> None:
        self.table, self.counter, self.offset, self.lines = table, counter, offset, lines
        self.digest, self.unfinished = hashlib.sha256(), b""
        self.gained: set[int] = set()
        self.rows, self.bad_rows, self.first_fault, self.top_m = 0, 0, "", 0.0

    def read(self, file: BinaryIO, hash_from: int) -> None:
        """Count the rows up to the end of the file's last complete line."""
        left = file.seek(0, 2) - self.offset
        file.seek(hash_from)
        self.digest.update(file.read(self.offset - hash_from))
        while chunk := file.read(min(CHUNK_BYTES, left)):
            left -= len(chunk)
            advance()
            self.digest.update(chunk)
            data = self.unfinished + chunk
            # A carriage return at the very end may be half of a line ending.
            cut = max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1
            if len(data) - cut > CHUNK_BYTES:
                raise BadInput(f"line {self.lines + 1} is longer than the limit of {CHUNK_BYTES:,} bytes")
            self.unfinished = data[cut:]
            if cut:
                self._take(data[:cut])

    def _take(self, data: bytes) -> None:
        targets, faults = parse_rows(self.table, data, self.lines + 1)
        self.gained |= self.counter.add(targets)
        self.offset, self.lines = self.offset + len(data), self.lines + (data.count(b"\n") or data.count(b"\r"))
        self.rows, self.bad_rows = self.rows + len(targets.time), self.bad_rows + len(faults)
        self.first_fault = self.first_fault or "".join(faults[:1])
        self.top_m = float(targets.height_m.max(initial=self.top_m))
        if self.bad_rows > 10_000:
            self.check()

    def check(self) -> None:
        """Raise BadInput if too many rows are bad or the heights are implausible."""
        if self.bad_rows > max(MAX_BAD_SHARE * (self.rows + self.bad_rows), min(self.rows, 5)):
            raise BadInput(f"{self.first_fault}; {self.bad_rows:,} rows are bad and {self.rows:,} good")
        if not self.rows:
            raise BadInput("the list has no whole rows")
        if self.rows >= ROWS_TO_TELL and self.top_m < LOWEST_PLAUSIBLE_TOP_M:
            raise BadInput(f"no target is above {self.top_m:.3g} m: set the site's input.length_unit or angle_unit")

    def finish(self, file: BinaryIO, site: Site, offset: int) -> Increment:
        """Return the scans that changed, and a bookmark for the next pass."""
        fingerprint, size = _fingerprint(file, self.offset, site), self.offset + len(self.unfinished)
        state = {"offset": self.offset, "size": size, "lines": self.lines, "fingerprint": fingerprint}
        bookmark = json.dumps(state | {"scans": self.counter.latest(CARRIED_SCANS)})
        self._take_unfinished_line()
        settings = self.table.settings
        instrument = counting_instrument(
            site, [settings.heights_m[0] + settings.row_m * (row + 0.5) for row in range(settings.rows)]
        )
        if position_columns(self.table) == ("z",):
            instrument = replace(instrument, area_km2=None)
        observations = to_observations(site.code or UNKNOWN_SITE, Scans(instrument, self.counter.records(self.gained)))
        note = f"{self.first_fault}; {self.bad_rows:,} bad row(s) left out" if self.bad_rows else None
        return Increment(Reading(observations, note), offset, self.digest.hexdigest(), bookmark)

    def _take_unfinished_line(self) -> None:
        """Count a last line that has no ending. It may be half written, so it ranks below its finished form."""
        if self.unfinished.strip() and self.counter.scans:
            targets, _ = parse_rows(self.table, self.unfinished, self.lines + 1)
            if (abs(targets.time // self.table.settings.scan_seconds - max(self.counter.scans) - 0.5) < 1).all():
                self.gained |= self.counter.add(targets, row_share=0.5)


def _fingerprint(file: BinaryIO, offset: int, site: Site) -> str:
    """Hash the settings and both ends of what has been read. The hash changes if the file is replaced."""
    digest = hashlib.sha256(repr(site).encode())
    for start in (0, max(offset - FINGERPRINT_BYTES, 0)):
        file.seek(start)
        digest.update(file.read(min(FINGERPRINT_BYTES, offset)))
    return digest.hexdigest()


def position_columns(table: CsvLayout) -> tuple[str, ...]:
    """Return the quantities that give a target's position in this file."""
    for wanted in (("x", "y", "z"), ("range", "elevation"), ("range", "z")):
        if set(wanted) <= table.columns.keys():
            return wanted
    if table.columns.keys() & {"x", "y"}:
        raise BadInput("its header has only one of x and y: name the other in the site's input.columns")
    return ("z",)


def parse_rows(table: CsvLayout, data: bytes, first_line: int) -> tuple[Targets, list[str]]:
    """Parse whole lines of a list. Return the good rows, and a message for each bad one."""
    # Arrow is some twenty times faster, but says neither which row it failed on nor why.
    with suppress(pa.ArrowInvalid):
        if (columns := _parse_quickly(table, data)) and all(np.isfinite(values).all() for values in columns.values()):
            return _targets(table, columns), []
    columns, faults = _parse_carefully(table, data, first_line)
    return _targets(table, columns), faults


def _parse_quickly(table: CsvLayout, data: bytes) -> dict[str, Floats] | None:
    types = {name: pa.string() for name in TEXT_COLUMNS if name in table.columns}
    types |= dict.fromkeys(position_columns(table), pa.float64())
    names = {table.columns[name]: name for name in types}
    parsed = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False,
            block_size=len(data) + 1,
            column_names=[names.get(i, str(i)) for i in range(len(table.names))],
        ),
        pyarrow.csv.ParseOptions(delimiter=table.separator),
        pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), decimal_point=table.decimal),
    )
    if not parsed.num_rows or (b'"' in data and parsed.num_rows < data.count(b"\n")):
        return None  # an open quote may have swallowed lines
    arrays = {name: parsed[name].combine_chunks() for name in types}
    times = table.times(arrays.pop("time"), arrays.pop("date", None))
    return {"time": times} | {name: array.to_numpy(zero_copy_only=False) for name, array in arrays.items()}


def _parse_carefully(table: CsvLayout, data: bytes, first_line: int) -> tuple[dict[str, Floats], list[str]]:
    rows, faults = table.data_rows(data, first_line)
    texts = {name: [row[index] for row in rows.values()] for name, index in table.columns.items()}
    columns = {name: table.numbers(texts[name]) for name in position_columns(table)}
    columns["time"] = table.times_of(list(rows.values()))
    lines, good = list(rows), np.ones(len(rows), bool)
    for name, values in columns.items():
        expected = "a date and time" if name == "time" else "a number"
        for index in np.flatnonzero(~np.isfinite(values)).tolist():
            faults.setdefault(lines[index], f"{name} {texts[name][index][:40]!r} is not {expected}")
            good[index] = False
    return {name: values[good] for name, values in columns.items()}, [f"line {n}: {faults[n]}" for n in sorted(faults)]


def _targets(table: CsvLayout, columns: dict[str, Floats]) -> Targets:
    time = columns.pop("time")
    scaled = {name: values * table.scale(name) for name, values in columns.items()}
    if "x" in scaled:
        return Targets(time, scaled["z"], np.sqrt(scaled["x"] ** 2 + scaled["y"] ** 2))
    if "elevation" in scaled:
        return Targets(
            time, scaled["range"] * np.sin(scaled["elevation"]), scaled["range"] * np.abs(np.cos(scaled["elevation"]))
        )
    if "range" in scaled:
        return Targets(time, scaled["z"], np.sqrt(np.maximum(scaled["range"] ** 2 - scaled["z"] ** 2, 0)))
    return Targets(time, scaled["z"], None)
