"""What the pages know of the program that serves them."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from flask import abort, current_app, render_template

from echowatch.catalog.connection import Connection, open_read_only
from echowatch.catalog.inputs.sources import SourceKey
from echowatch.catalog.queries import overview
from echowatch.settings.home import Home
from echowatch.streams.stream import Stream
from echowatch.web.leases import Leases

Writer = Callable[[], AbstractContextManager[Connection]]


@dataclass(frozen=True)
class Context:
    """What the pages need from the program that serves them."""

    home: Home
    streams: Mapping[str, Stream]
    sources: Sequence[SourceKey]
    """The folders and archives that the settings name."""
    write: Writer
    """Opens a transaction."""
    is_local: bool
    """Whether only this machine can connect."""
    token: str | None = field(repr=False)
    leases: Leases = field(default_factory=Leases)

    def read(self) -> AbstractContextManager[Connection]:
        """Open the catalogue for reading."""
        return open_read_only(self.home.catalog)

    def stream(self, name: str) -> Stream:
        """Return the stream with this name, or answer 404."""
        return self.streams.get(name) or abort(404, f"There is no stream called {name}.")


def context() -> Context:
    """Return the current application's context."""
    return current_app.extensions["echowatch"]


def render(db: Connection, template: str, **values: object) -> str:
    """Render a page. It is given the function `named`, which adds a site's name to its code."""
    names = overview.site_names(db)
    return render_template(template, named=lambda code: f"{names[code]} ({code})" if code in names else code, **values)
