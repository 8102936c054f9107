"""Counting one radar's targets by scan and height."""

import base64
import json
import zlib
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import BLOCK_S, MAX_STAMPS, MISSING, ScanRecords, record_type
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.insects.target_rows import Targets
from echowatch.ingest.insects.target_survey import Geometry

MAX_SCANS = 100_000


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

    def __init__(self, settings: InsectInput, geometry: Geometry) -> None:
        self._settings, self.geometry = settings, geometry
        self.scans: dict[int, _Scan] = {}

    def add(self, targets: Targets, row_share: float = 1.0) -> set[int]:
        """Count these targets, and return the hour blocks that changed.

        `row_share` is what each row adds to the size by which overlapping records of a scan are ranked.
        """
        settings, (is_beam, bottom_m, row_m, rows) = self._settings, self.geometry
        stamps = np.unique(targets.time[np.diff(targets.time, prepend=0) != 0])
        numbers, firsts = np.unique(np.floor(stamps / settings.scan_seconds), return_index=True)
        if len(self.scans) + len(numbers) > MAX_SCANS:
            raise BadInput(f"it spans more than the limit of {MAX_SCANS:,} scans")
        row = np.floor((targets.height_m - bottom_m) / row_m)
        inside = (row >= 0) & (row < rows) & targets.is_insect
        if targets.distance_m is not None and not is_beam:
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
        return {block_of(number, settings) for number in numbers.tolist()}

    def blocks(self) -> set[int]:
        """Return the hour blocks that have scans."""
        return {block_of(number, self._settings) for number in self.scans}

    def records(self, blocks: Collection[int]) -> ScanRecords:
        """Return the scans of these blocks in their stored form."""
        numbers = self._numbers_in(blocks)
        records = np.zeros(len(numbers), record_type(self.geometry.rows))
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
        counts = np.frombuffer(packed, "<u2").reshape(-1, self.geometry.rows).astype(np.int32)
        for (number, stamps, rows), own in zip(json.loads(index), counts, strict=True):
            self.scans[number] = _Scan(stamps, rows, own)

    def _numbers_in(self, blocks: Collection[int]) -> list[int]:
        return sorted(number for number in self.scans if block_of(number, self._settings) in blocks)


def block_of(number: float, settings: InsectInput) -> int:
    """Return the hour block in which the scan with this number is stored."""
    return int(number * settings.scan_seconds // BLOCK_S)
