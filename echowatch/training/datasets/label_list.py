"""Reading lists of ionograms and their classes: tables, or lists of the names in one class."""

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
_TICKS = ("1", "x", "yes", "true")
_FILE_NAME = re.compile(r"[^\s.]\.[A-Za-z][A-Za-z0-9]{1,3}$")


class LabelEntry(NamedTuple):
    """One file in a list of labels."""

    name: str
    label: str
    split: str | None


def read_label_list(path: Path, renames: Mapping[str, str]) -> list[LabelEntry]:
    """Read a list of ionograms and their classes. `renames` maps further words to classes."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"{path} is over {MAX_BYTES:,} bytes, the limit for a list of labels")
    if "\0" in (text := decode_text(path.read_bytes())):
        raise BadInput(f"{path} is not UTF-8 text: save it as CSV in UTF-8")
    try:
        listed = list(_ListParser(path, list(_rows(text.splitlines())), renames).entries())
    except (BadInput, csv.Error) as error:
        raise BadInput(f"{path}: {error}") from error
    if not listed:
        raise BadInput(f"{path} names no files")
    return listed


def class_named(text: str, renames: Mapping[str, str]) -> str | None:
    """Return the class that a word means, if any."""
    spellings = {word: label for label, words in SPELLINGS.items() for word in words}
    return (spellings | {_bare(word): label for word, label in renames.items()}).get(_bare(text))


def split_in(text: str) -> str | None:
    """Return the split that a name mentions, if any."""
    return next((_SPLITS[word] for word in reversed(_words(text)) if word in _SPLITS), None)


class _ListParser:
    """A parser for one list. It takes each class from the first it has of: cells, columns, folders, headings, name."""

    def __init__(self, path: Path, rows: list[list[str]], renames: Mapping[str, str]) -> None:
        self._rows, self._renames, self._split = _without_row_numbers(rows), renames, split_in(path.stem)
        self._section = self._class_in(path.stem)
        self._headings: Sequence[str] = ()
        self._has_class_cells = any(class_named(cell, renames) for row in self._rows if _names(row) for cell in row)

    def entries(self) -> Iterator[LabelEntry]:
        """Yield each file that the list names."""
        for number, row in enumerate(self._rows, 1):
            if not (names := _names(row)):
                self._note_heading(row)
            for column in names if self._class_columns() and not self._has_class_cells else names[:1]:
                name = PurePosixPath(row[column].replace("\\", "/"))
                label = self._class_in_row(row, number) if self._has_class_cells else self._class_at(name, column)
                if not label:
                    raise BadInput(f"line {number} has no class: give a column of them, or name the list for its class")
                splits = (_SPLITS.get(cell.lower()) for cell in (*row, *name.parts))
                yield LabelEntry(str(name), label, next(filter(None, splits), self._split))

    def _note_heading(self, row: list[str]) -> None:
        filled = [cell for cell in row if cell]
        if len(filled) > 1 and not filled[0].startswith("#"):
            self._headings = row
        elif filled and _words(filled[0]) and not _words(filled[0])[0].isdigit():
            self._section = class_named(filled[0], self._renames) or self._section

    def _class_columns(self) -> dict[int, str]:
        """Return the columns that are headed by a class. A single such heading is taken to be a title."""
        classes = {column: label for column, text in enumerate(self._headings) if (label := self._class_in(text))}
        return classes if len(set(classes.values())) > 1 else {}

    def _class_at(self, name: PurePosixPath, column: int) -> str | None:
        folders = (class_named(folder, self._renames) for folder in name.parent.parts[::-1] if not folder.isdigit())
        return self._class_columns().get(column) or next(filter(None, folders), self._section)

    def _class_in_row(self, row: list[str], number: int) -> str | None:
        cells = self._label_cells(row)
        if len(found := {class_named(cell, self._renames) for cell in cells}) > 1:
            raise BadInput(f"line {number} has several classes: give the right column the heading `label`")
        if None in found:
            raise BadInput(
                f"line {number}: {cells[0][:30]!r} is not spread-f, normal or unsure: use --rename WORD=CLASS"
            )
        return next(iter(found), None)

    def _label_cells(self, row: list[str]) -> list[str]:
        """Return a row's class cells: the label column, or the ticked columns, or the cells that name a class."""
        pairs = [(_bare(heading), cell) for heading, cell in zip(self._headings, row, strict=False)]
        if headed := [cell for heading, cell in pairs if heading in _LABEL_HEADINGS]:
            return headed[:1]
        if columns := self._class_columns():
            return [label for column, label in columns.items() if _bare("".join(row[column : column + 1])) in _TICKS]
        if headed := [cell for heading, cell in pairs if heading.removeprefix("is") in SPELLINGS["spread-f"]]:
            return headed[:1]
        others = [cell for cell in row if cell and not _is_name(cell) and cell.lower() not in _SPLITS]
        spelt = [cell for cell in others if class_named(cell, self._renames)]
        return [cell for cell in spelt if not cell[0].isdigit()] or spelt or others[-1:]

    def _class_in(self, text: str) -> str | None:
        """Return the class that the longest matching phrase names, in a text such as non_SF_2015."""
        words = [word for word in _words(text) if not word.isdigit()]
        for length in (3, 2, 1):
            phrases = ("".join(words[first : first + length]) for first in range(len(words) - length + 1))
            named = (phrase for phrase in phrases if phrase not in ("yes", "no", "true", "false"))
            if found := {label for phrase in named if (label := class_named(phrase, self._renames))}:
                return found.pop() if len(found) == 1 else None
        return None


def _rows(lines: list[str]) -> Iterator[list[str]]:
    """Split lines into cells. If most lines have no separator, spaces separate a name from its class."""
    separator = max(SEPARATORS, key=lambda candidate: sum(candidate in line for line in lines))
    is_table = 2 * sum(separator in line for line in lines) >= sum(bool(line.strip()) for line in lines)
    for line in lines:
        is_lone_name = _FILE_NAME.search(line.strip('" ')) and not class_named(line.split()[0], {})
        delimiter = separator if is_table or is_lone_name or class_named(line, {}) else " "
        cells = next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        yield [cell.strip() for cell in cells]


def _without_row_numbers(rows: list[list[str]]) -> list[list[str]]:
    firsts = [row[0] for row in rows if _names(row)]
    counts = ([str(number) for number in range(start, start + len(firsts))] for start in (0, 1))
    return [row[1:] for row in rows] if len(firsts) > 1 and firsts in counts else rows


def _names(row: list[str]) -> list[int]:
    """Return the columns of a row that hold a file name. A comment has none."""
    return [column for column, cell in enumerate(row) if _is_name(cell) and not row[0].startswith("#")]


def _is_name(cell: str) -> bool:
    return bool(_FILE_NAME.search(cell)) or ("_" in cell and all(stamp_from_name(cell)))


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+", text.lower())


def _bare(text: str) -> str:
    """Remove case and punctuation. A number keeps its sign and loses a decimal zero."""
    number = re.fullmatch(r"(-?\d+)([.,]0*)?", text)
    return number[1] if number else "".join(_words(text)) or text
