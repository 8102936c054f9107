"""SAO Explorer's echo lists: one sounding or a whole day of them, each a header and a row for every echo."""

import math
import re
from contextlib import suppress

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, Sounding, SoundingHeader
from echowatch.ingest.ionograms.sweep import (
    HEIGHT_LIMITS_KM,
    MAX_SOUNDINGS,
    MIN_STEPS,
    Steps,
    check_axes,
    sweep_echoes,
)
from echowatch.ingest.ionograms.text_header import MAX_HEADER_LINES, header_time, is_time_line, setting
from echowatch.ingest.reading import Floats
from echowatch.ingest.text_table import ends_in_cut_row, numeric_rows, split_fields
from echowatch.ingest.timestamps import declared_zone, left_out

ECHO_COLUMNS = ("freq", "range", "mpa", "amp")
# A list does not state its sweep. Digisondes cover at least this much, so an axis is never shorter.
LEAST_SWEEP_MHZ, LEAST_SWEEP_KM = (1.0, 10.0), (80.0, 635.0)
USUAL_STEP_MHZ, USUAL_STEP_KM = 0.05, 5.0
MAX_CELLS = 2_000_000
_ROW = re.compile(r"\W*\d[^:]*$")


def is_echo_list(lines: list[str]) -> bool:
    """Return whether the text starts like an echo list."""
    return any(map(_is_column_line, lines[:MAX_HEADER_LINES]))


def read_echo_list(text: str, lines: list[str]) -> tuple[list[tuple[SoundingHeader, Sounding]], str | None]:
    """Read the soundings in a list. Return the good ones, and a note about any others.

    A sounding's echoes depend on its own rows alone, so they stay the same while the file grows.
    """
    column_lines = [index for index, line in enumerate(lines) if _is_column_line(line)]
    if len(column_lines) > MAX_SOUNDINGS:
        raise BadInput(f"it has {len(column_lines):,} soundings, over the limit of {MAX_SOUNDINGS:,}")
    starts = [0, *(_header_start(lines, index) for index in column_lines[1:])]
    ends = [*starts[1:], _end_of_last_table(text, lines, column_lines)]
    records, faults = [], []
    for start, column_line, end in zip(starts, column_lines, ends, strict=True):
        try:
            header = _header(lines[start:column_line], lines[: column_lines[0]])
            if start and not header.time:
                raise BadInput(f"the sounding at line {column_line + 1} has no date and time")
            names = [name.lower() for name in split_fields(lines[column_line])]
            rows = _rows(lines, column_line + 1, end, names)
            if end == len(lines) and ends_in_cut_row(text):
                raise BadInput(f"the table is cut short: line {end} is incomplete")
            records.append((header, Sounding("raw", _echoes(rows, names), len(rows))))
        except BadInput as error:
            faults.append(str(error))
    if ends[-1] < len(lines):
        faults.append(f"the sounding at line {ends[-1] + 1} is cut short")
    if not records:
        raise BadInput(faults[0])
    return records, left_out("".join(faults[:1]), len(faults))


def _is_column_line(line: str) -> bool:
    return "mpa" in (line := line.lower()) and set(ECHO_COLUMNS) <= set(split_fields(line))


def _header_start(lines: list[str], column_line: int) -> int:
    """Return the line after the previous table, which may have no rows."""
    start = column_line
    while not (_ROW.match(lines[start - 1]) or _is_column_line(lines[start - 1])):
        start -= 1
    return start


def _end_of_last_table(text: str, lines: list[str], column_lines: list[int]) -> int:
    """Return where the last table ends. The half-written header of another sounding may follow it."""
    start = _header_start(lines, len(lines))
    if begun := [index for index in range(start, len(lines)) if is_time_line(lines[index])]:
        return begun[0]
    first_time = next(filter(is_time_line, lines[: column_lines[0]]), "")
    is_part_of_date = lines[-1].strip() and first_time.startswith(lines[-1][:3]) and not text.endswith(("\n", "\r"))
    return len(lines) - 1 if is_part_of_date and not lines[-2].strip() else len(lines)


def _header(own: list[str], first: list[str]) -> SoundingHeader:
    time_line = next(filter(is_time_line, own), None)
    time = header_time(time_line, declared_zone(own) or declared_zone(first)) if time_line else None
    stations = (setting(header, name) for header in (own, first) for name in ("ursi code", "station name"))
    return SoundingHeader(next(filter(None, stations), None), time)


def _rows(lines: list[str], first: int, end: int, names: list[str]) -> Floats:
    """Parse a table. Older sounders leave its last column, the precise group height, blank."""
    width = len(names) - (names[-1] == "pgh")
    table = lines[first:end]
    if not any(split_fields(line.partition("#")[0]) for line in table):
        return np.empty((0, width))
    with suppress(ValueError):
        rows = np.loadtxt(table, ndmin=2)
        if width <= rows.shape[1] <= len(names) and np.isfinite(rows).all():
            return rows
    fields = (split_fields(line.partition("#")[0]) for line in table)
    return numeric_rows(
        [" ".join(row[:width] if len(row) == len(names) else row) for row in fields], 0, width, above=first
    )


def _echoes(rows: Floats, names: list[str]) -> Echoes:
    check_axes(rows[:, names.index("range")], rows[:, names.index("freq")])
    heights = rows[:, names.index("range")]
    rows = rows[(heights >= HEIGHT_LIMITS_KM[0]) & (heights <= HEIGHT_LIMITS_KM[1])]
    if heights.size and not len(rows):
        raise BadInput("none of its echoes is at an ionospheric height")
    frequency, height, noise, amplitude = (rows[:, names.index(name)] for name in ECHO_COLUMNS)
    top_mhz = max(LEAST_SWEEP_MHZ[1], math.ceil(frequency.max(initial=0)))
    frequencies = _sweep_steps(frequency, USUAL_STEP_MHZ, LEAST_SWEEP_MHZ[0], top_mhz)
    heights_swept = _sweep_steps(height, USUAL_STEP_KM, *LEAST_SWEEP_KM)
    if frequencies.size * heights_swept.size > MAX_CELLS:
        raise BadInput(f"its frequencies and heights span more than {MAX_CELLS:,} cells")
    # Polarisation is written as an angle: 90 for O and -90 for X.
    angle = rows[:, names.index("pol")] if "pol" in names else None
    mode = (angle < 0).astype(np.intp) if angle is not None and (np.abs(angle) == 90).all() else None
    snr_db = np.zeros((1 if mode is None else 2, heights_swept.size, frequencies.size), np.float32)
    cells = (0 if mode is None else mode, heights_swept.nearest(height), frequencies.nearest(frequency))
    np.maximum.at(snr_db.reshape(-1), np.ravel_multi_index(cells, snr_db.shape), np.float32(amplitude - noise))
    return sweep_echoes(snr_db, heights_swept.values(), frequencies.values())


def _sweep_steps(values: Floats, usual_step: float, low: float, high: float) -> Steps:
    """Recover a sweep's steps, of which a list names only those with echoes, and extend them from `low` to `high`."""
    seen = np.unique(np.rint(values * 1000).astype(np.int64)) if values.size else np.array([round(low * 1000)])
    gaps, usual = np.diff(seen), round(usual_step * 1000)
    common = int(np.gcd.reduce(gaps))
    if seen.size < MIN_STEPS:
        common = max(common if usual <= common < 2 * usual else math.gcd(common, usual), usual // 5)
    if seen.size < MIN_STEPS or common >= usual // 2 or (common >= usual // 5 and np.mean(gaps == common) > 0.5):
        steps = Steps(seen[0] / 1000, common / 1000, round((seen[-1] - seen[0]) / common) + 1)
    else:
        scales = (False, True) if usual_step == USUAL_STEP_MHZ else (False,)
        _, steps = min(_rounded_steps(seen / 1000, logarithmic) for logarithmic in scales)
    first, last = steps.position(np.array([low, high]))
    before, end = max(0, math.floor(1e-6 - first)), max(steps.size, math.floor(last + 1e-6) + 1)
    return steps._replace(first=steps.first - before * steps.step, size=before + end)


def _rounded_steps(seen: Floats, logarithmic: bool) -> tuple[float, Steps]:
    """Return how badly even steps fit values that were rounded, and the steps."""
    scaled = np.log(seen) if logarithmic else seen
    gaps = np.diff(scaled)
    multiples = gaps / gaps[gaps < 1.5 * np.percentile(gaps, 25)].mean()
    intervals = int(np.rint(multiples).clip(1).sum())
    misfit = float(np.abs(multiples - np.rint(multiples)).mean())
    return misfit, Steps(float(scaled[0]), float(gaps.sum()) / intervals, intervals + 1, logarithmic)
