"""Writing reviews from outside the daemon, and the labels that a reviewer can give."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from echowatch.catalog.connection import CatalogWriter, Connection, is_migrated
from echowatch.catalog.reviews.writing import ReviewError
from echowatch.core.records import Details
from echowatch.errors import CatalogError
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.streams.stream import Stream


@contextmanager
def write_transaction(home: Home, may_create: bool = False) -> Iterator[Connection]:
    """Open a write transaction on the home's catalogue, which by default must exist. An older one is migrated first."""
    if home.catalog.exists() or not may_create:
        refuse_older_daemon(home)
    with closing(CatalogWriter(home.catalog)) as catalog, catalog.transaction() as db:
        yield db


def refuse_older_daemon(home: Home) -> None:
    """Raise `CatalogError` if an older daemon is running. It would not keep a migrated catalogue's tables in step."""
    if not is_migrated(home.catalog) and home.is_claimed():
        raise CatalogError(f"the daemon in {home.root} is of an older version: restart it, and then try again")


def labels_of(stream: "Stream") -> dict[str, tuple[str | None, Details]]:
    """Return the words with which an event can be relabelled, each with the kind or the details that it sets."""
    kinds = stream.detector.kinds if stream.detector.kinds[1:] else ()
    return {
        **{kind: (kind, {}) for kind in kinds},
        **{word: (None, {name: word}) for name, words in stream.viewer.labels.items() for word in words},
    }


def relabelling(stream: "Stream", word: str) -> tuple[str | None, Details]:
    """Return the kind and the details that a label sets. Raise `ReviewError` if the stream has no such label."""
    if word not in (labels := labels_of(stream)):
        choice = f"choose from {', '.join(labels)}" if labels else "it has only one kind"
        raise ReviewError(f"{stream.name} has no label {word!r}: {choice}")
    return labels[word]


def chosen_kind(stream: "Stream", word: str) -> str:
    """Check and return the kind that a reviewer named. It may be empty if the stream has only one kind."""
    kinds = stream.detector.kinds
    if word not in kinds and (word or kinds[1:]):
        raise ReviewError(f"give the kind of event: {', '.join(kinds)}")
    return word or kinds[0]
