"""Text files from ionosondes: Shigaraki's power tables and SAO 4 scaled values."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import Echoes, ScaledValues, SoundingHeader
from echowatch.ingest.ionograms.sweep import above_noise, sweep_echoes
from echowatch.ingest.ionograms.text_header import MAX_HEADER_LINES, header_time, setting
from echowatch.ingest.reading import joined_notes, plausible_position
from echowatch.ingest.text_table import is_number, numeric_rows, split_fields
from echowatch.ingest.timestamps import WrittenTime, declared_zone, left_out, usable_times, zone_label

# Positions in group 4, counted from 0.
SAO_CHARACTERISTICS = {"foF2_mhz": 0, "foEs_mhz": 5, "fxI_mhz": 9, "hF_km": 10}
SAO_MISSING = (9999.0, 999.9)
_SAO_INDEX_LINE = re.compile(r"(?:  \d| \d\d|\d{3}){40}")
_SAO_STATION = re.compile(r"\d{3}/([A-Z0-9_]{5})\b")


def read_power_table(lines: list[str]) -> tuple[SoundingHeader, Echoes] | None:
    """Read a table of power by height and frequency. Return None if the text is not one."""
    for index, line in enumerate(lines[:MAX_HEADER_LINES]):
        fields = split_fields(line)
        if len(fields) > 15 and all(map(is_number, fields)) and setting(lines[:index], "start time"):
            return _read_power_table(lines, index, len(fields))
    return None


def _read_power_table(lines: list[str], frequency_line: int, width: int) -> tuple[SoundingHeader, Echoes]:
    header = lines[:frequency_line]
    frequencies = numeric_rows(lines[: frequency_line + 1], frequency_line, width)[0]
    rows = numeric_rows(lines, frequency_line + 1, width + 1)
    heights, announced = rows[:, 0], setting(header, "maximum height") or ""
    if announced.isdigit() and heights.max() + np.abs(np.diff(heights)).max(initial=0) < int(announced):
        raise BadInput(f"the table is cut short: it ends at {heights.max():g} of {announced} km")
    title = "\n".join(header)
    named = re.search("(shigaraki)", title, re.IGNORECASE) or re.search(r"(\w+) ionosonde data", title, re.IGNORECASE)
    heading = re.search(r"start time \((.+?)\)", title, re.IGNORECASE)
    label = zone_label(heading[1] if heading else "") or declared_zone(header)
    time = header_time(setting(header, "start time") or "", label)
    echoes = sweep_echoes(above_noise(rows[:, 1:]), heights, frequencies)
    return SoundingHeader(named[1] if named else None, time, usual_station="Shigaraki"), echoes


def is_sao(lines: list[str]) -> bool:
    """Return whether the text starts like an SAO 4 file."""
    return any(_opens_sao_record(lines, index) for index in range(10))


def read_sao(lines: list[str]) -> tuple[list[tuple[SoundingHeader, ScaledValues]], str | None]:
    """Read the records in an SAO file. Return the good ones, and a note about any others.

    Records are found by their index lines, since real files have trace lines that no index announces.
    """
    starts = [index for index in range(len(lines)) if _opens_sao_record(lines, index)]
    records = {}
    for start in starts:
        with suppress(ValueError, IndexError):
            records[start] = _read_sao_record(lines, start)
    faults = [f"the SAO record at line {start + 1} is cut short or damaged" for start in starts if start not in records]
    if not records:
        raise BadInput(faults[0])
    written = np.array([header.time.seconds if header.time else np.nan for header, _ in records.values()])
    times, note = usable_times(written, lambda index: f"line {list(records)[index] + 1}")
    kept = [record for record, time in zip(records.values(), times, strict=True) if np.isfinite(time)]
    return kept, joined_notes(left_out("".join(faults[:1]), len(faults)), note)


def _opens_sao_record(lines: list[str], index: int) -> bool:
    """Return whether a record starts here: two lines of 40 counts, then the decimals of group 1."""
    opening = [line.rstrip() for line in lines[index : index + 3]]
    return (
        len(opening) == 3
        and all(_SAO_INDEX_LINE.fullmatch(line) for line in opening[:2])
        and int(opening[0][:3]) <= 16
        and opening[2][3:4] == "."
        and opening[2][10:11] == "."
    )


def _read_sao_record(lines: list[str], start: int) -> tuple[SoundingHeader, ScaledValues]:
    description_lines, stamp_chars, value_count = (int(lines[start][i : i + 3]) for i in (3, 6, 9))
    stamp_line = start + 3 + description_lines
    station = _SAO_STATION.search(" ".join(lines[start + 3 : stamp_line]))
    stamp = lines[stamp_line]
    time = datetime.strptime(stamp[2:6] + stamp[9:19], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    row = lines[stamp_line + math.ceil(stamp_chars / 120)] if value_count else ""
    if len(row) < 8 * min(value_count, 15):
        raise ValueError("short row of characteristics")
    fields = {name: row[8 * i : 8 * i + 8] for name, i in SAO_CHARACTERISTICS.items() if i < value_count}
    values = {name: float(field) for name, field in fields.items() if "*" not in field}
    known = {name: value for name, value in values.items() if 0 < value < 1e4 and value not in SAO_MISSING}
    place = [lines[start + 2][i : i + 7].strip() for i in (14, 21)]
    position = plausible_position(*map(float, place)) if all(map(is_number, place)) else None
    header = SoundingHeader(station[1] if station else None, WrittenTime(time.timestamp(), "UTC"), position)
    return header, ScaledValues(known)
