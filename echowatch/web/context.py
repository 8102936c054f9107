"""The pages' configuration, and the parameters of the current request."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from flask import abort, current_app, request

from echowatch.catalog.connection import Connection, open_read_only
from echowatch.catalog.queries.selection import Filters, Selection, select
from echowatch.streams.stream import Stream

Writer = Callable[[], AbstractContextManager[Connection]]


@dataclass(frozen=True)
class Context:
    """What the pages need from the program that serves them."""

    home: Path
    catalog: Path
    streams: Mapping[str, Stream]
    write: Writer
    """Opens a transaction."""
    is_running: Callable[[], bool]
    is_local: bool
    """Whether only this machine can connect."""
    token: str | None = field(repr=False)

    def read(self) -> AbstractContextManager[Connection]:
        """Open the catalogue for reading."""
        return open_read_only(self.catalog)

    def stream(self, name: str) -> Stream:
        """Return the stream with this name, or answer 404."""
        return self.streams.get(name) or abort(404, f"There is no stream called {name}.")


def context() -> Context:
    """Return the current application's context."""
    return current_app.extensions["echowatch"]


def requested_filters() -> dict[str, Any]:
    """Return the filters in the request's query string."""
    return {name: value for name, value in request.args.items() if value and name in Filters.__annotations__}


def requested_selection(**fixed: Any) -> Selection:
    """Return the selection that the request asks for. `fixed` overrides its filters."""
    return select(**requested_filters() | fixed)


def rows_to_skip() -> int:
    """Return how many rows the request asks to skip."""
    return min(max(request.args.get("skip", 0, int), 0), 2**31)
