"""What the pages are given to work with, and what they share within a request."""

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
        return open_read_only(self.catalog)

    def stream(self, name: str) -> Stream:
        return self.streams.get(name) or abort(404, f"there is no stream called {name}")


def context() -> Context:
    return current_app.extensions["echowatch"]


def given_filters() -> dict[str, Any]:
    return {name: value for name, value in request.args.items() if value and name in Filters.__annotations__}


def asked_for(**fixed: Any) -> Selection:
    return select(**given_filters() | fixed)


def skipped() -> int:
    return min(max(request.args.get("skip", 0, int), 0), 2**31)
