"""Long work says that it is advancing, so that whoever waits for it can tell slow from stuck."""

from collections.abc import Callable

listeners: list[Callable[[], None]] = []


def advance() -> None:
    for listener in listeners:
        listener()
