"""A list of targets, read from where the last reading stopped."""

import hashlib
import json
from dataclasses import replace
from typing import BinaryIO

from echowatch.core.progress import advance
from echowatch.core.stations import UNKNOWN_SITE
from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import Scans, to_observations
from echowatch.ingest.insects.settings import counting_instrument
from echowatch.ingest.insects.table import Table
from echowatch.ingest.insects.tally import Tally
from echowatch.ingest.insects.target_rows import parse_rows, position_columns
from echowatch.ingest.reading import Increment, Reading, Site

CHUNK_BYTES = 2**21
FINGERPRINT_BYTES = 4096
# Rows may come this many scans late without the whole file being read again.
CARRIED_SCANS = 4
MAX_BAD_SHARE = 0.2
# A list in which nothing flies this high is in the wrong unit.
LOWEST_PLAUSIBLE_TOP_M, ROWS_TO_TELL = 60, 200


def read_target_list(file: BinaryIO, table: Table, site: Site, bookmark: str | None) -> Increment:
    """Only the new rows are read, unless the file was rewritten or they belong to scans long past."""
    mark = json.loads(bookmark) if bookmark else None
    if mark and mark["size"] < file.seek(0, 2) and mark["fingerprint"] == _fingerprint(file, mark["offset"], site):
        reader = _Pass(table, Tally(table.settings).resumed(mark["scans"]), mark["offset"], mark["lines"])
        reader.read(file, mark["offset"])
        if len(mark["scans"]) < CARRIED_SCANS or min(reader.tally.scans) >= mark["scans"][0][0]:
            return reader.finish(file, site, mark["offset"])
    reader = _Pass(table, Tally(table.settings), table.header_bytes, table.header_lines)
    reader.read(file, 0)
    reader.check()
    return reader.finish(file, site, 0)


class _Pass:
    def __init__(self, table: Table, tally: Tally, offset: int, lines: int) -> None:
        self.table, self.tally, self.offset, self.lines = table, tally, offset, lines
        self.digest, self.unfinished = hashlib.sha256(), b""
        self.gained: set[int] = set()
        self.rows, self.bad_rows, self.first_fault, self.top_m = 0, 0, "", 0.0

    def read(self, file: BinaryIO, hash_from: int) -> None:
        """Up to the end of the last whole line, as the file is now."""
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
        self.gained |= self.tally.add(targets)
        self.offset, self.lines = self.offset + len(data), self.lines + (data.count(b"\n") or data.count(b"\r"))
        self.rows, self.bad_rows = self.rows + len(targets.time), self.bad_rows + len(faults)
        self.first_fault = self.first_fault or "".join(faults[:1])
        self.top_m = float(targets.height_m.max(initial=self.top_m))
        if self.bad_rows > 10_000:
            self.check()

    def check(self) -> None:
        if self.bad_rows > max(MAX_BAD_SHARE * (self.rows + self.bad_rows), min(self.rows, 5)):
            raise BadInput(f"{self.first_fault}; {self.bad_rows:,} rows are bad and {self.rows:,} good")
        if not self.rows:
            raise BadInput("the list has no whole rows")
        if self.rows >= ROWS_TO_TELL and self.top_m < LOWEST_PLAUSIBLE_TOP_M:
            raise BadInput(f"no target is above {self.top_m:.3g} m: set the site's input.length_unit or angle_unit")

    def finish(self, file: BinaryIO, site: Site, offset: int) -> Increment:
        fingerprint, size = _fingerprint(file, self.offset, site), self.offset + len(self.unfinished)
        mark = {"offset": self.offset, "size": size, "lines": self.lines, "fingerprint": fingerprint}
        bookmark = json.dumps(mark | {"scans": self.tally.latest(CARRIED_SCANS)})
        self._take_unfinished_line()
        settings = self.table.settings
        instrument = counting_instrument(
            site, [settings.heights_m[0] + settings.row_m * (row + 0.5) for row in range(settings.rows)]
        )
        if position_columns(self.table) == ("z",):
            instrument = replace(instrument, area_km2=None)
        observations = to_observations(site.code or UNKNOWN_SITE, Scans(instrument, self.tally.records(self.gained)))
        note = f"{self.first_fault}; {self.bad_rows:,} bad row(s) left out" if self.bad_rows else None
        return Increment(Reading(observations, note), offset, self.digest.hexdigest(), bookmark)

    def _take_unfinished_line(self) -> None:
        """It may be the file's true last row, or half written. It counts, but less than its finished self will."""
        if self.unfinished.strip() and self.tally.scans:
            targets, _ = parse_rows(self.table, self.unfinished, self.lines + 1)
            if (abs(targets.time // self.table.settings.scan_seconds - max(self.tally.scans) - 0.5) < 1).all():
                self.gained |= self.tally.add(targets, weight=0.5)


def _fingerprint(file: BinaryIO, offset: int, site: Site) -> str:
    """Of the settings, and of both ends of what has been read. It changes if the file is replaced."""
    digest = hashlib.sha256(repr(site).encode())
    for start in (0, max(offset - FINGERPRINT_BYTES, 0)):
        file.seek(start)
        digest.update(file.read(min(FINGERPRINT_BYTES, offset)))
    return digest.hexdigest()
