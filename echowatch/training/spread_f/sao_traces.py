"""The shapes of real F traces, from the traces that SAO files record."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from echowatch.ingest.ionograms.text import is_sao
from echowatch.ingest.reading import Floats

Trace = tuple[Floats, Floats]
# How many values a line holds in each of the groups 1 to 16, and the groups with the F1 and F2 ordinary traces.
PER_LINE = (16, 1, 120, 15, 60, 16, 15, 15, 40, 120, 15, 15, 15, 40, 120, 15)
FREQUENCY_GROUPS, HEIGHT_GROUPS, FIELD_WIDTH = (16, 11), (12, 7), 8
MIN_POINTS, MIN_RISE_KM, F_REGION_KM = 15, 60, (160, 1000)


def read_traces(paths: Iterable[Path]) -> list[Trace]:
    """Return the frequencies and virtual heights of each ordinary F trace that rises to a cusp."""
    traces = []
    for path in paths:
        for record in _records(path.read_text("latin-1").splitlines()):
            with suppress(ValueError):  # a damaged record
                frequencies, heights = (_values(record, groups) for groups in (FREQUENCY_GROUPS, HEIGHT_GROUPS))
                if _is_whole_trace(frequencies, heights):
                    traces.append((frequencies, heights))
    return traces


def _records(lines: list[str]) -> Iterator[list[str]]:
    return (lines[start:] for start in range(len(lines)) if is_sao(lines[start : start + 3]))


def _values(record: list[str], groups: tuple[int, ...]) -> Floats:
    counts = [int(record[0][3 * index : 3 * index + 3]) for index in range(len(PER_LINE))]
    ends = np.cumsum([2] + [math.ceil(count / per_line) for count, per_line in zip(counts, PER_LINE, strict=True)])
    lines = [line.rstrip() for group in groups for line in record[ends[group - 1] : ends[group]]]
    return np.array([float(line[at : at + FIELD_WIDTH]) for line in lines for at in range(0, len(line), FIELD_WIDTH)])


def _is_whole_trace(frequencies: Floats, heights: Floats) -> bool:
    return bool(
        frequencies.size == heights.size >= MIN_POINTS
        and (np.diff(frequencies) > 0).all()
        and F_REGION_KM[0] < heights.min() < heights[-1] - MIN_RISE_KM < F_REGION_KM[1]
    )
