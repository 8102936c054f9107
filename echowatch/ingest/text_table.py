"""Tables of numbers in text, separated by spaces, tabs, commas or semicolons."""

import re

import numpy as np
from numpy.typing import NDArray

from echowatch.errors import BadInput

# A comma is a decimal mark only where something else already separates the numbers.
_OTHER_SEPARATOR = re.compile(r"[;\t]|\d +[-+\d]|\d\",\"[-+]?\d+,\d")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_TO_SPACES = str.maketrans({";": " ", ",": " ", '"': " ", "|": " ", "\N{MINUS SIGN}": "-"})
_MISSING = re.compile(r"nan|missing|assumed|knownbad", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(?<=\d),(?=\d)")


def decode_text(data: bytes) -> str:
    """Decode UTF-8 text, replacing bad bytes and no-break spaces."""
    return data.decode("utf-8-sig", errors="replace").replace("\N{NO-BREAK SPACE}", " ")


def split_fields(line: str) -> list[str]:
    """Split a line at any of the usual separators."""
    return _with_spaces(line).split()


def is_number(field: str) -> bool:
    """Return whether the field is a decimal number."""
    return _NUMBER.fullmatch(field) is not None


def numeric_rows(
    lines: list[str], first: int, width: int, allow_missing: bool = False, above: int = 0
) -> NDArray[np.float64]:
    """Parse `lines[first:]` as rows of `width` numbers. Empty rows and # comments are passed over.

    `above` is the number of lines that the file has before `lines`.
    """
    rows = [_with_spaces(line).partition("#")[0] for line in lines[first:]]
    if allow_missing:
        rows = [_MISSING.sub("nan", row) for row in rows]
    if not any(row.strip() for row in rows):
        raise BadInput("the table has no rows")
    try:
        table = np.loadtxt(rows, ndmin=2)
    except ValueError:
        table = np.empty((0, 0))
    if table.shape[1] != width or not (allow_missing or np.isfinite(table).all()):
        raise BadInput(_first_fault(rows, above + first, width, allow_missing))
    return table


def ends_in_cut_row(text: str) -> bool:
    """Return whether the last row of a table of numbers is visibly incomplete."""
    tail = text[-(2**16) :]
    *above, last = tail.splitlines()[-4:] or [""]
    if tail.endswith(("\n", "\r")) or not above or last.lstrip().startswith("#"):
        return False
    if not (fields := split_fields(last)):
        return last.isspace() and above[-1].startswith(last)
    is_aligned = len({len(line.rstrip()) for line in above}) == 1 and "  " in above[-1]
    return (
        len(fields) < len(split_fields(above[-1]))
        or not (is_number(fields[-1]) or _MISSING.fullmatch(fields[-1]))
        or (is_aligned and len(last) < len(above[-1].rstrip()))
    )


def _with_spaces(line: str) -> str:
    if "," in line and _OTHER_SEPARATOR.search(line):
        line = _DECIMAL_COMMA.sub(".", line)
    return line.translate(_TO_SPACES)


def _first_fault(rows: list[str], first: int, width: int, allow_missing: bool) -> str:
    for number, row in enumerate(rows, start=first + 1):
        fields = row.split()
        if bad := [field for field in fields if not (is_number(field) or (allow_missing and field == "nan"))]:
            return f"line {number}: {bad[0][:30]!r} is not a number"
        if fields and len(fields) != width:
            return f"line {number} has {len(fields)} values where {width} are expected"
    return "the table holds a number too large to represent"
