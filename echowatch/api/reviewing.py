"""Writing reviews from outside the daemon, whether or not it is running."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from echowatch.catalog.connection import CatalogWriter, Connection, is_migrated
from echowatch.errors import CatalogError
from echowatch.settings.home import Home


@contextmanager
def reviewing(home: Home) -> Iterator[Connection]:
    """Open a write transaction on the home's catalogue, which must exist. An older one is migrated first."""
    refuse_older_daemon(home)
    with closing(CatalogWriter(home.catalog)) as catalog, catalog.transaction() as db:
        yield db


def refuse_older_daemon(home: Home) -> None:
    """Raise `CatalogError` if an older daemon is running. It would not keep a migrated catalogue's tables in step."""
    if not is_migrated(home.catalog) and home.is_claimed():
        raise CatalogError(f"the daemon in {home.root} is of an older version: restart it, and then try again")
