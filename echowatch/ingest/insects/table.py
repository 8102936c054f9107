"""The layout of a CSV file: its header, separator and decimal mark, and which column holds what."""

import csv
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from echowatch.errors import BadInput
from echowatch.ingest.insects.clock import TimeParser, are_spreadsheet_days, infer_day_first
from echowatch.ingest.insects.settings import InsectInput, input_of, zone_of
from echowatch.ingest.reading import Floats, Site
from echowatch.ingest.text_table import decode_text
from echowatch.ingest.timestamps import UTC_LABELS, declared_zone, zone_label

SAMPLE_BYTES = 2**17
MAX_TITLE_LINES = 50
MAX_BAD_SHARE = 0.2
TEXT_COLUMNS = ("time", "date", "zone")
SEPARATORS = (";", "\t", ",", "|", " ")
SPELLINGS = {
    "time": ("time", "timestamp", "datetime", "utc", "t", "epoch", "unixtime", "ut", "lt"),
    "date": ("date",),
    "zone": ("timezone", "tz"),
    "x": ("x", "east", "easting"),
    "y": ("y", "north", "northing"),
    "z": ("z", "height", "altitude", "alt", "h", "up"),
    "range": ("range", "r", "slantrange"),
    "azimuth": ("azimuth", "az", "azi"),
    "elevation": ("elevation", "el", "elev"),
    "count": ("count", "counts", "n", "targets"),
}
# To metres and to radians.
UNITS = {"m": 1.0, "km": 1000.0, "ft": 0.3048, "deg": np.pi / 180, "degrees": np.pi / 180, "rad": 1.0}
_QUALIFIERS = {*UNITS, "agl", "s", "ms"}

Faults = dict[int, str]
"""What is wrong with each bad row, by line number."""


@dataclass(frozen=True)
class CsvLayout:
    """How a CSV file is written: its columns, separator, decimal mark and form of time."""

    names: list[str]
    columns: dict[str, int]
    """The index of the column that holds each quantity."""
    separator: str
    decimal: str
    clock: TimeParser
    settings: InsectInput
    header_lines: int
    header_bytes: int

    def scale(self, quantity: str) -> float:
        """Return the factor that converts a column to metres or radians.

        A unit in the column's name is used unless the settings give one.
        """
        is_angle = quantity in ("azimuth", "elevation")
        named = (word for word in _words(self.names[self.columns[quantity]])[1:] if word in UNITS)
        given: str | None = self.settings.angle_unit if is_angle else self.settings.length_unit
        return UNITS[given or next(named, "deg" if is_angle else "m")]

    def data_rows(self, data: bytes, first_line: int) -> tuple[dict[int, list[str]], Faults]:
        """Split the data into rows.

        Return the good rows and the faults of the others, both by line number. Each line is split by itself, so that a
        stray quote spoils only one line. Empty rows, comments and repeated headers are skipped.
        """
        rows, faults, width = {}, {}, max(index for index, name in enumerate(self.names) if name) + 1
        for number, line in enumerate(_lines(data), first_line):
            if any(row := split_line(line, self.separator)) and not row[0].startswith("#") and row != self.names:
                if len(row) < width or any(row[len(self.names) :]):
                    faults[number] = f"it has {len(row)} values where the header has {width}"
                else:
                    rows[number] = row
        return rows, faults

    def numbers(self, texts: Sequence[str]) -> Floats:
        """Convert cells to numbers, with NaN for other text.

        A thousands mark is accepted only where it is unambiguous.
        """
        other = "." if self.decimal == "," else ","
        cells = pc.replace_substring(pa.array(texts, pa.string()), "\N{MINUS SIGN}", "-")
        is_grouped = pc.match_substring_regex(
            cells, rf"^[-+]?[1-9]\d{{0,2}}([{other} ']\d{{3}})+([{self.decimal}]\d*)?$"
        )
        cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, f"[{other} ']", ""), cells)
        is_number = pc.match_substring_regex(
            cells, rf"^[-+]?(\d+[{self.decimal}]?\d*|[{self.decimal}]\d+)([eE][-+]?\d+)?$"
        )
        plain = pc.replace_substring(pc.if_else(is_number, cells, "nan"), ",", ".")
        return plain.cast(pa.float64()).to_numpy()

    def times_of(self, rows: Sequence[list[str]]) -> Floats:
        """Return the times of these rows, as `possible_times` does."""
        present = {name: self.columns[name] for name in TEXT_COLUMNS if name in self.columns}
        texts = {name: pa.array([row[index] for row in rows], pa.string()) for name, index in present.items()}
        return self.times(texts) if rows else np.empty((2, 0))

    def times(self, texts: Mapping[str, pa.Array]) -> Floats:
        """Convert the column of times as `possible_times` does. Columns of dates and zones supply what a time lacks."""
        times = texts["time"]
        for name, lacks in (("date", r"^ *\d\d?:"), ("zone", r"(?i)[ T_]\d\d?:[\d:.,]+( ?[AP]M)? *$")):
            if name in texts:
                parts = (texts[name], times) if name == "date" else (times, texts[name])
                whole = pc.binary_join_element_wise(*map(pc.utf8_trim_whitespace, parts), " ")
                times = pc.if_else(pc.match_substring_regex(times, lacks), whole, times)
        return self.clock.seconds(times)


def first_fault(faults: Faults) -> str:
    """Describe the first bad row, or return an empty string."""
    return f"line {min(faults)}: {faults[min(faults)]}" if faults else ""


def check_bad_rows(first: str, bad: int, good: int) -> None:
    """Raise BadInput if so many rows are bad that the table is probably being read wrongly."""
    if bad > max(MAX_BAD_SHARE * (good + bad), min(good, 5)):
        raise BadInput(f"{first}; {bad:,} rows are bad and {good:,} good")


def split_line(line: str, separator: str) -> list[str]:
    """Split one line into cells, respecting quotes."""
    if '"' not in line:
        return line.split() if separator == " " else [cell.strip() for cell in line.split(separator)]
    return [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))]


def detect_layout(file: BinaryIO, site: Site) -> CsvLayout:
    """Work out the layout of a CSV file. Only its two ends are read, so a long file takes no longer."""
    head, settings = file.read(SAMPLE_BYTES), input_of(site)
    file.seek(max(file.seek(0, 2) - SAMPLE_BYTES, len(head)))
    lines = _lines(head)
    for number, line in enumerate(lines[:MAX_TITLE_LINES], start=1):
        for separator in SEPARATORS:
            names = split_line(line.lstrip("# "), separator)
            if _is_header(names, columns := _columns(names, settings), separator):
                sample = [
                    split_line(row, separator) for row in lines[number : number + 200] + _lines(file.read())[1:][-200:]
                ]
                cells = [cell for row in sample for cell in row[:400]]
                clock = _time_parser(site, lines[: number - 1], names, columns, sample)
                decimal = settings.decimal or _decimal_mark(cells, separator)
                offset = sum(map(len, head.splitlines(keepends=True)[:number]))
                return CsvLayout(names, columns, separator, decimal, clock, settings, number, offset)
    raise BadInput(
        "it is not netCDF, nor UTF-8 CSV with a header that names time and height, x, y and z, or range and elevation: "
        "other names can be given in the site's input.columns"
    )


def _time_parser(
    site: Site, title: list[str], names: list[str], columns: dict[str, int], sample: list[list[str]]
) -> TimeParser:
    if (day_first := input_of(site).day_first) is None:
        day_first = infer_day_first(names + [cell for row in sample for cell in row[:400]])
    labels = (_zone_in(names[columns[name]]) for name in ("time", "date") if name in columns)
    label = next(filter(None, labels), "") or declared_zone(title)
    index = columns.get("time")
    times = names if index is None else [row[index] for row in sample if index < len(row)]
    return TimeParser(zone_of(site), label, day_first, are_spreadsheet_days(times))


def is_time_heading(heading: str) -> bool:
    """Return whether a heading is a usual one for a column of times, dates or zones."""
    bare = _bare(heading)
    return any(bare in SPELLINGS[quantity] for quantity in TEXT_COLUMNS)


def _zone_in(heading: str) -> str:
    return zone_label(re.sub("(?i)time(stamp)?|date", " ", heading))


def _bare(heading: str) -> str:
    """Return a column's heading without its unit, zone and punctuation."""
    words = _words(heading.replace(_zone_in(heading), "")) or _words(heading)
    return "".join(words[:1] + [word for word in words[1:] if word not in _QUALIFIERS])


def _lines(data: bytes) -> list[str]:
    """Split text only at line feeds and carriage returns, so that line numbers match those in an editor."""
    return decode_text(data).replace("\r\n", "\n").replace("\r", "\n").split("\n")


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _columns(names: list[str], settings: InsectInput) -> dict[str, int]:
    bare, columns = list(map(_bare, names)), {}
    for quantity, spellings in SPELLINGS.items():
        if given := settings.columns.get(quantity):  # type: ignore[call-overload]
            found = [index for index, name in enumerate(names) if _words(name) == _words(given)]
        else:
            found = [index for spelling in spellings for index, name in enumerate(bare) if name == spelling]
        if quantity in TEXT_COLUMNS and found and _zone_in(names[found[0]]):
            # Of local time and UTC, take the one that needs no settings.
            found.sort(key=lambda index: _zone_in(names[index]).upper() not in UTC_LABELS)
        if found:
            columns[quantity] = found[0]
    if "date" in columns and "time" not in columns:
        columns["time"] = columns.pop("date")
    return columns


def _is_header(names: list[str], columns: dict[str, int], separator: str) -> bool:
    """Return whether these names form a header. A matrix's header has a name or two, then heights or times."""
    if "time" in columns and ("z" in columns or {"range", "elevation"} <= columns.keys()):
        # With spaces between them, the words of a title could pass for names.
        return separator != " " or len(columns) >= len(names) - 2
    labels = [name for name in names[2:] if name and not is_time_heading(name)]
    return (
        bool(columns.keys() & {"time", "z"})
        and separator != " "
        and bool(labels)
        and all(re.search(r"\d", n) for n in labels)
    )


def _decimal_mark(cells: list[str], separator: str) -> str:
    """Find the decimal mark, from a number in which it cannot be a thousands mark."""
    numbers = [
        cell
        for cell in cells
        if re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", cell) and not re.fullmatch(r"\d+\.\d+\.\d+", cell)
    ]
    doubtful = None
    for number in numbers:
        if marks := re.findall("[.,]", number):
            if not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{marks[0]}]\d{{3}})+", number):
                return marks[-1]
            doubtful = number
    if doubtful and (separator != "," or "," in doubtful):
        if all(re.search("[.,]", number) for number in numbers):
            return doubtful[-4]
        raise BadInput(f"{doubtful} could have a decimal mark or a thousands mark: set the site's input.decimal")
    return "."
