"""Lists of ionograms and their classes: any table, or lists of names for one class each."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from echowatch.errors import BadInput
from echowatch.ingest.ionograms.names import stamp_from_name
from echowatch.ingest.text_table import decode_text

MAX_BYTES = 64 * 2**20
SEPARATORS = "\t;,|"
SPELLINGS = {
    "spread-f": ("spreadf", "spread", "sf", "esf", "fsf", "rsf", "msf", "ssf", "positive", "yes", "true", "1"),
    "normal": ("normal", "nonsf", "nosf", "notsf", "nonspreadf", "nospreadf", "negative", "no", "false", "0"),
    "unsure": ("unsure", "uncertain", "unclear", "unknown"),
}
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= dict.fromkeys(("val", "valid", "validation"), "validation")
_LABEL_HEADINGS = ("label", "labels", "class", "classname", "classification", "category", "verdict", "target", "truth")
_FILE_NAME = re.compile(r"[^\s.]\.[A-Za-z][A-Za-z0-9]{1,3}$")


class Listed(NamedTuple):
    name: str
    label: str
    split: str | None


def read_label_list(path: Path, renames: Mapping[str, str]) -> list[Listed]:
    """`renames` gives the class for each further spelling."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is over {MAX_BYTES:,} bytes, the limit for a list of labels")
    if "\0" in (text := decode_text(path.read_bytes())):
        raise BadInput(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
    try:
        listed = list(_List(path, renames).entries(_rows(text.splitlines())))
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}: {error}") from error
    if not listed:
        raise BadInput(f"{path} names no files")
    return listed


def class_named(text: str, renames: Mapping[str, str]) -> str | None:
    spellings = {word: label for label, words in SPELLINGS.items() for word in words}
    return (spellings | {_bare(word): label for word, label in renames.items()}).get(_bare(text))


def split_in(text: str) -> str | None:
    return next((_SPLITS[word] for word in reversed(_words(text)) if word in _SPLITS), None)


class _List:
    def __init__(self, path: Path, renames: Mapping[str, str]) -> None:
        self._renames, self._split = renames, split_in(path.stem)
        self._section = self._class_in(path.stem)
        self._headings: Sequence[str] = ()

    def entries(self, rows: Iterator[list[str]]) -> Iterator[Listed]:
        for number, row in enumerate(rows, 1):
            names = [column for column, cell in enumerate(row) if _is_name(cell)]
            if not names or row[0].startswith("#"):
                self._note_heading([] if names else row)
                continue
            in_columns = [column for column in names if self._class_of_column(column)]
            for column in in_columns or names[:1]:
                name = row[column].replace("\\", "/")
                label = self._class_of_column(column) or self._class_in_row(row, column, number)
                splits = (_SPLITS.get(cell.lower()) for cell in (*row, *name.split("/")))
                yield Listed(name, label, next(filter(None, splits), self._split))

    def _note_heading(self, row: list[str]) -> None:
        """A lone class's name opens its section. Remarks change nothing."""
        filled = [cell for cell in row if cell]
        if len(filled) == 1 and (label := class_named(filled[0], self._renames)):
            self._section = label
        elif len(filled) > 1 and any(_bare(cell) in _LABEL_HEADINGS or self._class_in(cell) for cell in filled):
            self._headings = row

    def _class_of_column(self, column: int) -> str | None:
        return self._class_in(self._headings[column]) if column < len(self._headings) else None

    def _class_in_row(self, row: list[str], name_column: int, number: int) -> str:
        cells = self._label_cells(row, name_column)
        found = {class_named(cell, self._renames) for cell in cells}
        if len(found) > 1:
            raise BadInput(f"line {number} has several classes: head the right column with `label`")
        if None in found:
            raise BadInput(
                f"line {number}: {cells[0][:30]!r} is not spread-f, normal or unsure: use --rename WORD=CLASS"
            )
        folders = (self._class_in(part) for part in PurePosixPath(row[name_column].replace("\\", "/")).parent.parts)
        if label := next(iter(found), None) or next(filter(None, folders), self._section):
            return label
        raise BadInput(f"line {number} has no class, nor has its folder, a heading above it or the list's own name")

    def _label_cells(self, row: list[str], name_column: int) -> list[str]:
        """Under its heading; or else whatever spells a class, words before digits; or else the only other cell."""
        pairs = [(_bare(heading), cell) for heading, cell in zip(self._headings, row, strict=False)]
        for wanted in (_LABEL_HEADINGS, SPELLINGS["spread-f"]):
            if headed := [cell for heading, cell in pairs if heading in wanted]:
                return headed[:1]
        others = [cell for column, cell in enumerate(row) if column != name_column and cell]
        others = [cell for cell in others if cell.lower() not in _SPLITS]
        if words := [cell for cell in others if class_named(cell, self._renames) and not cell[0].isdigit()]:
            return words
        # A number beside the names in one class's list is a row number.
        return [] if self._section else others[-1:]

    def _class_in(self, text: str) -> str | None:
        """In a name such as non_SF_2015, the longest phrase that spells one."""
        words = [word for word in _words(text) if not word.isdigit()]
        for length in (3, 2, 1):
            phrases = ("".join(words[first : first + length]) for first in range(len(words) - length + 1))
            named = (phrase for phrase in phrases if phrase not in ("yes", "no", "true", "false"))
            if found := {label for phrase in named if (label := class_named(phrase, self._renames))}:
                return found.pop() if len(found) == 1 else None
        return None


def _rows(lines: list[str]) -> Iterator[list[str]]:
    """Where most lines have no separator, spaces part a name from a class before or after it."""
    separator = max(SEPARATORS, key=lambda mark: sum(mark in line for line in lines))
    is_table = 2 * sum(separator in line for line in lines) >= sum(bool(line.strip()) for line in lines)
    for line in lines:
        is_lone_name = _FILE_NAME.search(line.strip('" ')) and not class_named(line.split()[0], {})
        delimiter = separator if is_table or is_lone_name or class_named(line, {}) else " "
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        yield [cell.strip() for cell in cells]


def _is_name(cell: str) -> bool:
    return bool(_FILE_NAME.search(cell)) or ("_" in cell and all(stamp_from_name(cell)))


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", text.lower())


def _bare(text: str) -> str:
    """Without case or punctuation, but a number keeps its sign and loses a decimal zero."""
    number = re.fullmatch(r"(-?\d+)([.,]0*)?", text)
    return number[1] if number else "".join(_words(text))
