"""Counting targets into scans, a stretch of the list at a time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.insects.scans import MAX_STAMPS, MISSING, Records, record_type
from echowatch.ingest.insects.settings import InsectInput
from echowatch.ingest.insects.target_rows import Targets

MAX_SCANS = 100_000


@dataclass
class _Scan:
    stamps: list[float]
    """The earliest few distinct times, and the latest."""
    rows: float
    counts: np.ndarray


class Tally:
    """A scan exists if the list has any row for it, even outside the heatmap. Any other is missing, not empty."""

    def __init__(self, settings: InsectInput) -> None:
        self._settings = settings
        self.scans: dict[int, _Scan] = {}

    def add(self, targets: Targets, weight: float = 1.0) -> set[int]:
        """Return the scans that gained. `weight` is what each row adds to a scan's claim to be the fuller."""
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
            scan.rows += weight * int(own.sum())
            scan.counts += own[:rows]
        return set(numbers.astype(int).tolist())

    def records(self, numbers: set[int]) -> Records:
        records = np.zeros(len(numbers), record_type(self._settings.rows))
        for index, number in enumerate(sorted(numbers)):
            scan, length = self.scans[number], self._settings.scan_seconds
            times = (number * length, (number + 1) * length, scan.stamps[0], scan.stamps[-1])
            records[index] = (*times, scan.rows, len(scan.stamps), False, np.minimum(scan.counts, MISSING - 1))
        return records

    def latest(self, count: int) -> list[Any]:
        """The last few scans, in a form for JSON that `resumed` takes."""
        return [(n, (s := self.scans[n]).stamps, s.rows, s.counts.tolist()) for n in sorted(self.scans)[-count:]]

    def resumed(self, latest: list[Any]) -> Self:
        self.scans = {
            number: _Scan(stamps, rows, np.array(counts, np.int32)) for number, stamps, rows, counts in latest
        }
        return self
