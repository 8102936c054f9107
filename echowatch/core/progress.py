"""Long work says that it is advancing, so that whoever waits for it can tell slow from stuck."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

EVERY_S = 0.5
LONGEST_TRUST_S = 3600

listeners: list[Callable[[], None]] = []
_last_said = 0.0


def advance() -> None:
    """Cheap enough for any loop."""
    global _last_said
    if listeners and time.monotonic() - _last_said > EVERY_S:
        _last_said = time.monotonic()
        for listener in listeners:
            listener()


@contextmanager
def trusted() -> Iterator[None]:
    """For a long call into a library that is given none of the user's files."""
    over, deadline = threading.Event(), time.monotonic() + LONGEST_TRUST_S

    def vouch() -> None:
        while not over.wait(EVERY_S) and time.monotonic() < deadline:
            advance()

    threading.Thread(target=vouch, daemon=True).start()
    try:
        yield
    finally:
        over.set()
