"""Progress bars, drawn on standard error when that is a terminal."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")


def with_progress(items: Iterable[T], what: str, total: int | None = None, done: int = 0) -> Iterator[T]:
    """Yield the items while a progress bar counts them."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    handlers = [
        each for each in logging.root.handlers if isinstance(each, logging.StreamHandler) and each.stream is sys.stderr
    ]
    with (
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bars,
        ExitStack() as stack,
    ):
        # While it draws, sys.stderr is a stand-in that keeps other lines clear of the bar.
        for handler in handlers:
            stack.callback(handler.setStream, handler.stream)
            handler.setStream(sys.stderr)
        yield from bars.track(items, total, completed=done, description=escape(what))
