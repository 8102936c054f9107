"""Reading Kp, ap and F10.7 from the files of CelesTrak and GFZ. Predicted and interpolated values are left out."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from echowatch.core.indices import INTERVALS_S, KP_STEP_S, Indices
from echowatch.errors import BadInput
from echowatch.ingest.compression import unpacked
from echowatch.ingest.reading import is_web_page
from echowatch.ingest.text_table import decode_text, is_number, split_fields

# GFZ's three-hourly file since 1932, the largest, has 17 MB.
MAX_FILE_BYTES = 40 * 2**20
HIGHEST = {"kp": 9, "ap": 400, "f107": 10_000}
# CelesTrak's qualifiers for a flux that was measured. The others mark one that was interpolated.
MEASURED_FLUX = ("0", "1")
_SLOTS = range(1, 9)
_CSV_COLUMNS = ("DATE", *(f"KP{n}" for n in _SLOTS), *(f"AP{n}" for n in _SLOTS), "F10.7_OBS", "F10.7_DATA_TYPE")
_CSV_HEADING = re.compile(r"\bKP1\W*?([,;\t])")
_DATED_ROW = re.compile(r"\W*\d{4}\W+\d\d?\W+\d\d?\W")
_PREDICTIONS = re.compile(r"\W*(END\W+OBSERVED|BEGIN\W+\w+_PREDICTED)", re.IGNORECASE)


class _Row(NamedTuple):
    """The fields of one line. Kp and ap are for consecutive intervals from `start`."""

    source: str
    start: int
    kp: Sequence[str]
    ap: Sequence[str]
    f107: str = ""
    kp_scale: int = 1
    is_definitive: bool = False


_Lines = Iterator[tuple[int, Callable[[list[str]], _Row | None], list[str]]]
"""Each line's number, the function that reads it, and its fields."""


def read_indices(path: Path) -> Indices:
    """Read a file of indices, which may be compressed. Raise `BadInput`, naming the file, if any of it is wrong."""
    try:
        with unpacked(path, MAX_FILE_BYTES) as plain, plain.open("rb") as file:
            return parse_indices(file.read(MAX_FILE_BYTES + 1))
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error


def parse_indices(data: bytes) -> Indices:
    """Parse CelesTrak's text or CSV, or GFZ's daily or three-hourly text. The content tells which it is."""
    if len(data) > MAX_FILE_BYTES:
        raise BadInput(f"it is larger than the limit of {MAX_FILE_BYTES:,} bytes")
    if is_web_page(data):
        raise BadInput("it is an HTML page, probably a server's error message, not a file of indices")
    lines, indices, now = decode_text(data).splitlines(), Indices(), time.time()
    for number, read, fields in _csv_lines(lines) or _text_lines(lines):
        try:
            if row := read(fields):
                _add(indices, row, now)
        except (ValueError, OverflowError) as error:
            raise BadInput(f"line {number}: {error}") from None
    if not any(indices.series().values()):
        raise BadInput("it has no observed Kp, ap or F10.7 in one of CelesTrak's or GFZ's forms, as UTF-8 text")
    return indices


def _csv_lines(lines: list[str]) -> _Lines | None:
    for index, line in enumerate(lines[:20]):
        if "DATE" in line.upper() and (heading := _CSV_HEADING.search(line.upper())):
            return _csv_rows(lines, index, heading[1])
    return None


def _csv_rows(lines: list[str], heading: int, separator: str) -> _Lines:
    def cells(line: str) -> list[str]:
        return [cell.strip(' "').upper().replace(",", ".") for cell in line.split(separator)]

    names = cells(lines[heading])
    if missing := [name for name in _CSV_COLUMNS if name not in names]:
        raise BadInput(f"line {heading + 1}: CelesTrak's column {missing[0]} is missing")
    places = [names.index(name) for name in _CSV_COLUMNS]

    def read(fields: list[str]) -> _Row | None:
        if len(fields) <= max(places) or any(fields[len(names) :]):
            raise ValueError(f"it has {len(fields)} values where {len(names)} are expected")
        return _celestrak_csv([fields[place] for place in places])

    for number, line in enumerate(lines[heading + 1 :], heading + 2):
        if any(fields := cells(line)) and fields != names and not line.startswith("#"):
            yield number, read, fields


def _text_lines(lines: list[str]) -> _Lines:
    layouts = {33: _celestrak_text, 28: _gfz_daily, 10: _gfz_three_hourly}
    width = 0
    for number, line in enumerate(takewhile(lambda line: not _PREDICTIONS.match(line), lines), 1):
        if "#" in line[:2] or not (_DATED_ROW.match(line) or (width and line.lstrip()[:1].isdigit())):
            continue
        fields = split_fields(line)
        if (width := width or len(fields)) not in layouts:
            raise BadInput(f"line {number} has {width} values, but CelesTrak's rows have 33, and GFZ's 28 or 10")
        if len(fields) != width:
            raise BadInput(f"line {number} has {len(fields)} values where {width} are expected")
        yield number, layouts[width], fields


def _celestrak_csv(fields: list[str]) -> _Row | None:
    day, *values, flux, origin = fields
    if origin in ("PRD", "PRM"):
        return None
    if origin not in ("OBS", "INT"):
        raise ValueError(f"F10.7_DATA_TYPE is {origin[:30]!r}, and must be OBS, INT, PRD or PRM")
    if not (parts := re.fullmatch(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)([ T]0?0:00\S*)?", day)):
        raise ValueError(f"write the date {day[:30]!r} with its year first, as in 2024-05-11")
    return _Row("CelesTrak", _start(parts.groups()[:3]), values[:8], values[8:], flux * (origin == "OBS"), 10)


def _celestrak_text(fields: list[str]) -> _Row:
    flux = fields[30] if fields[27] in MEASURED_FLUX else ""
    return _Row("CelesTrak", _start(fields[:3]), fields[5:13], fields[14:22], flux, kp_scale=10)


def _gfz_daily(fields: list[str]) -> _Row:
    return _Row("GFZ", _start(fields[:3]), fields[7:15], fields[15:23], fields[25], is_definitive=fields[27] != "0")


def _gfz_three_hourly(fields: list[str]) -> _Row:
    hour, middle = map(_number, fields[3:5])
    if hour not in range(0, 24, 3) or middle != hour + 1.5:
        raise ValueError("its interval is not one of Kp's three hours, so this may be a file of Hp30 or Hp60")
    return _Row("GFZ", _start(fields[:3], hour), fields[7:8], fields[8:9], is_definitive=fields[9] != "0")


def _start(date: Sequence[str], hour: float = 0) -> int:
    year, month, day = date
    try:
        return int(datetime(int(year), int(month), int(day), int(hour), tzinfo=UTC).timestamp())
    except ValueError:
        raise ValueError(f"{'-'.join(date)[:30]} is not a date") from None


def _number(field: str) -> float:
    if not is_number(field):
        raise ValueError(f"{field[:30]!r} is not a number")
    return float(field)


def _add(indices: Indices, row: _Row, now: float) -> None:
    """Add a row's values. GFZ writes -1 for a missing one, and CelesTrak nothing."""
    indices.source = row.source
    if row.is_definitive:
        indices.definitive_until = max(indices.definitive_until, row.start + len(row.kp) * KP_STEP_S)
    for name, fields, scale in (("kp", row.kp, row.kp_scale), ("ap", row.ap, 1), ("f107", [row.f107], 1)):
        values, step_s = getattr(indices, name), INTERVALS_S[name]
        for start, field in zip(range(row.start, int(now), step_s), fields, strict=False):
            if not field or (value := _number(field) / scale) < 0 or (name == "f107" and not value):
                continue
            if value > HIGHEST[name] or (name == "kp" and abs(value - round(3 * value) / 3) > 0.04):
                raise ValueError(f"{field[:30]} is not a possible value of {name} in a file of {row.source}")
            values[start] = round(value, 1)
