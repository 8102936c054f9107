"""Printing and logging. Text from files and servers is escaped, so that it cannot control the terminal."""

import io
import logging
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from echowatch.core.atomic import atomic_write

ROWS_THAT_SET_WIDTHS = 10_000


def printable(text: str) -> str:
    """Return the text with its control characters escaped."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print plain columns. They are never wrapped or cut, so that grep and cut work on them."""
    cells = ([printable("-" if value is None else str(value)) for value in row] for row in rows)
    first = [list(headings), *islice(cells, ROWS_THAT_SET_WIDTHS)]
    line = "  ".join(f"{{:{max(map(len, column))}}}" for column in zip(*first, strict=True))
    for row in chain(first, cells):
        print(line.format(*row).rstrip())


@contextmanager
def text_output(path: Path | None) -> Iterator[TextIO]:
    """Send what is printed to a file, if one is given. The file appears only when it is complete."""
    if path is None:
        yield sys.stdout
        return
    opened = path.open("wb") if path.exists() and not path.is_file() else atomic_write(path)  # a pipe or a device
    with opened as file, redirect_stdout(io.TextIOWrapper(file, "utf-8", newline="")) as text:
        try:
            yield text
        finally:
            text.detach()


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def start_logging(level: int) -> None:
    """Log to standard error. Libraries log only their errors, because their warnings quote whole URLs."""
    handler = logging.StreamHandler()
    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    handler.setFormatter(_OneLine(f"{stamp}%(levelname)s %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler])
    logging.getLogger("echowatch").setLevel(level)
