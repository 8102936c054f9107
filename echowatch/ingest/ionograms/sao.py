"""SAO 4 files of scaled values: one record, or a day of them end to end."""

import math
import re
from datetime import UTC, datetime

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.sounding import ScaledValues, Stamp

# Positions in group 4, counted from 0.
CHARACTERISTICS = {"foF2_mhz": 0, "hF_km": 10}
MISSING = (9999.0, 999.9)
_INDEX_LINE = re.compile(r"(?:  \d| \d\d|\d{3}){40}")
_STATION = re.compile(r"\d{3}/([A-Z0-9_]{5})\b")


def is_sao(lines: list[str]) -> bool:
    return any(_opens_record(lines, index) for index in range(10))


def read_sao(lines: list[str]) -> list[tuple[Stamp, ScaledValues]]:
    """Records are found by their index lines, since real files have trace lines that no index announces."""
    records = []
    index = 0
    while index < len(lines):
        if _opens_record(lines, index):
            try:
                records.append(_read_record(lines, index))
            except (ValueError, IndexError) as error:
                raise BadInput(f"the SAO record at line {index + 1} is cut short or damaged") from error
            index += 1
        index += 1
    return records


def _opens_record(lines: list[str], index: int) -> bool:
    """Two lines of 40 counts, then the decimals of group 1. Rows of amplitudes look alike but for that."""
    opening = [line.rstrip() for line in lines[index : index + 3]]
    return (
        len(opening) == 3
        and all(_INDEX_LINE.fullmatch(line) for line in opening[:2])
        and int(opening[0][:3]) <= 16
        and opening[2][3:4] == "."
        and opening[2][10:11] == "."
    )


def _read_record(lines: list[str], start: int) -> tuple[Stamp, ScaledValues]:
    description_lines, stamp_chars, value_count = (int(lines[start][i : i + 3]) for i in (3, 6, 9))
    stamp_line = start + 3 + description_lines
    station = _STATION.search(" ".join(lines[start + 3 : stamp_line]))
    stamp = lines[stamp_line]
    time = datetime.strptime(stamp[2:6] + stamp[9:19], "%Y%m%d%H%M%S").replace(tzinfo=UTC)
    row = lines[stamp_line + math.ceil(stamp_chars / 120)] if value_count else ""
    if len(row) < 8 * min(value_count, 15):
        raise ValueError("short row of characteristics")
    fields = {name: row[8 * i : 8 * i + 8] for name, i in CHARACTERISTICS.items() if i < value_count}
    values = {name: float(field) for name, field in fields.items() if "*" not in field}
    known = {name: value for name, value in values.items() if 0 < value < 1e4 and value not in MISSING}
    return Stamp(station[1] if station else None, time.timestamp()), ScaledValues(known)
