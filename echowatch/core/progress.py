"""Progress reports from long work, so that whoever waits for it can tell slow from stuck."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

REPORT_EVERY_S = 0.5
LONGEST_CALL_S = 3600

listeners: list[Callable[[], None]] = []
_last_report = 0.0


def advance() -> None:
    """Report that the work is making progress. It is cheap enough to call in any loop."""
    global _last_report
    if listeners and time.monotonic() - _last_report > REPORT_EVERY_S:
        _last_report = time.monotonic()
        for listener in listeners:
            listener()


@contextmanager
def keep_reporting() -> Iterator[None]:
    """Report progress from a thread while the block runs, for up to an hour.

    Use it only around a long call into a library that is given none of the user's files.
    """
    finished, deadline = threading.Event(), time.monotonic() + LONGEST_CALL_S

    def report() -> None:
        while not finished.wait(REPORT_EVERY_S) and time.monotonic() < deadline:
            advance()

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        finished.set()
