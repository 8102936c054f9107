"""Reading a site's history of spread-F from a CSV file of `time,spread_f`."""

import re
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa

from echowatch.core.history import History
from echowatch.errors import BadInput
from echowatch.ingest.compression import unpacked
from echowatch.ingest.insects.clock import TimeParser, are_spreadsheet_days, infer_day_first
from echowatch.ingest.insects.table import possible_headers, split_line
from echowatch.ingest.reading import Floats
from echowatch.ingest.text_table import decode_text, is_number
from echowatch.ingest.timestamps import declared_zone, usable_times, zone_label

# Thirty years of soundings every five minutes.
MAX_BYTES = 100 * 2**20
HEADINGS = {
    "time": r"(time|timestamp|datetime)(?!zone)\w*|utc?",
    "date": r"date(?!time)\w*",
    "spread_f": r"(is|has)?(spreadf?|e?sf)(flag|01)?|verdict",
    "hF_km": r"hf(km)?",
    "site": r"site|station",
}
FLAGS = dict.fromkeys(("true", "yes", "y", "spread-f"), 1.0) | dict.fromkeys(("false", "no", "n", "normal"), 0.0)
MISSING = ("", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unsure")
# Logs write 0 or 9999 for a height that could not be scaled.
HEIGHTS_KM = (100, 1000)

_Rows = dict[int, list[str]]
"""The cells of each line, by its number."""


def read_history(path: Path, zone: ZoneInfo | None = None) -> tuple[History, str]:
    """Read a history, and return it with a note about any rows that were left out for their times.

    A time that states no zone is in `zone`, or else in UTC. A row with no value of spread_f was not observed.
    """
    try:
        with unpacked(path, MAX_BYTES) as plain:
            if plain.stat().st_size > MAX_BYTES:
                raise BadInput(f"it is larger than the limit of {MAX_BYTES:,} bytes")
            history, note = _parse(re.split(r"\r\n?|\n", decode_text(plain.read_bytes())), zone)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from error
    return history, note and f"{path}: {note}"


def _parse(lines: list[str], zone: ZoneInfo | None) -> tuple[History, str]:
    first, separator, names = _header(lines)
    columns, rows = _columns(names), _rows(lines, first, separator, names)
    clock = [columns[name] for name in ("date", "time") if name in columns]
    units = _drop_trimmings(rows, clock[-1])
    if not rows:
        raise BadInput("it has no rows")
    cells, numbers = {name: [row[index] for row in rows.values()] for name, index in columns.items()}, list(rows)
    if len(codes := sorted(set(cells.get("site", ())) - {""})) > 1:
        raise BadInput(f"it mixes the sites {codes[0][:30]!r} and {codes[1][:30]!r}: give each a file of its own")
    headings = re.sub("(?i)time(stamp)?|date", " ", " ".join(row[index] for row in (names, *units) for index in clock))
    times, note = _times(cells, numbers, zone_label(headings) or declared_zone(lines[:first]), zone)
    spread = _values(cells["spread_f"], numbers, is_flag=True)
    if np.isnan(spread).all():
        raise BadInput("its column spread_f has no values")
    heights = _values(cells.get("hF_km", [""] * len(rows)), numbers, is_flag=False)
    heights[(heights < HEIGHTS_KM[0]) | (heights > HEIGHTS_KM[1])] = np.nan
    return History(times, spread, heights).where(np.isfinite(times + spread)), note


def _drop_trimmings(rows: _Rows, time_column: int) -> list[list[str]]:
    """Remove a row of units at the top and one of totals at the bottom. Return the first, which may name a zone."""
    top, bottom = min(rows, default=0), max(rows, default=0)
    if rows and not re.search(r"\d", rows[bottom][time_column]):
        del rows[bottom]
    return [rows.pop(top)] if rows and not re.search(r"\d:\d|\d{4}", rows[top][time_column]) else []


def _times(cells: dict[str, list[str]], numbers: list[int], label: str, zone: ZoneInfo | None) -> tuple[Floats, str]:
    written = cells.get("time") or cells["date"]
    if "date" in cells and re.match(r"\d\d?:", written[0]):
        written = [f"{date} {time}" for date, time in zip(cells["date"], written, strict=True)]
    parser = TimeParser(zone, label, infer_day_first(written), are_spreadsheet_days(written[:200]))
    possible = parser.seconds(pa.array(written, pa.string()))
    if (unread := np.flatnonzero(np.isnan(possible[0]))).size:
        raise BadInput(f"line {numbers[unread[0]]}: {written[unread[0]][:40]!r} is not a date with a time")
    return usable_times(possible, lambda index: f"line {numbers[index]}")


def _header(lines: list[str]) -> tuple[int, str, list[str]]:
    """Return the header's line number, its separator and its names."""
    for number, separator, names in possible_headers(lines):
        columns = _columns(names)
        # With spaces between them, the words of a title could pass for names.
        is_title = separator == " " and len(names) > len(columns)
        if "spread_f" in columns and columns.keys() & {"time", "date"} and not is_title:
            return number, separator, names
    raise BadInput("it is not UTF-8 CSV with a header that names the columns time and spread_f")


def _columns(names: list[str]) -> dict[str, int]:
    bare = list(enumerate(re.sub(r"[\W_]", "", name.lower()) for name in names))
    return {key: index for key, form in HEADINGS.items() for index, name in bare[::-1] if re.fullmatch(form, name)}


def _rows(lines: list[str], first: int, separator: str, names: list[str]) -> _Rows:
    """Split the lines below the header. Empty rows, comments and repeated headers are skipped."""
    rows = {}
    for number, line in enumerate(lines[first:], start=first + 1):
        if any(row := split_line(line, separator)) and not row[0].startswith("#") and row != names:
            if any(row[len(names) :]):
                raise BadInput(f"line {number} has {len(row)} values where the header has {len(names)}")
            rows[number] = row + [""] * (len(names) - len(row))
    return rows


def _values(cells: list[str], numbers: list[int], is_flag: bool) -> Floats:
    values = {}
    for cell in dict.fromkeys(cells):
        text = cell.lower().replace(",", ".")
        value = np.nan if text in MISSING else float(text) if is_number(text) else FLAGS.get(text) if is_flag else None
        if value is None or (is_flag and value not in (0, 1) and text not in MISSING):
            wanted = "1, 0 or empty, as spread_f must be" if is_flag else "a height in km"
            raise BadInput(f"line {numbers[cells.index(cell)]}: {cell[:30]!r} is not {wanted}")
        values[cell] = value
    return np.array([values[cell] for cell in cells])
