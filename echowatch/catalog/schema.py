"""The catalogue's schema, which is the numbered scripts in migrations/. A released script is never edited."""

import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path

from echowatch.catalog.events.hours import set_clocks
from echowatch.catalog.reviews.anchoring import anchor_all_reviews
from echowatch.core.atomic import PRIVATE
from echowatch.errors import CatalogError

SCRIPTS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
MIN_SQLITE = (3, 37)


def schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return how many scripts have been applied. Refuse a catalogue from a newer echowatch."""
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        raise CatalogError(f"the catalogue needs SQLite 3.37 or later, and Python has {sqlite3.sqlite_version}")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(SCRIPTS):
        raise CatalogError(f"{path} was written by a newer echowatch: upgrade this one to use it")
    return version


def migrate(connection: sqlite3.Connection, version: int, backup: Path | None = None) -> None:
    """Apply the scripts after `version`, each in one transaction. An existing catalogue is first copied to `backup`."""
    if version == len(SCRIPTS):
        return
    with _hiding("pandas"):
        from sqlite_utils import Database, Migrations  # slow to import, and rarely needed

    def apply(script: Path, number: int, database: Database) -> None:
        for statement in _statements(f"{script.read_text(encoding='utf-8')}\nPRAGMA user_version = {number};"):
            database.execute(statement)
        if number == len(SCRIPTS):
            _fill_derived_tables(connection)

    if version and backup:
        backup.touch(PRIVATE)
        with closing(sqlite3.connect(backup)) as target:
            connection.backup(target)
    migrations = Migrations("echowatch")
    for number, script in enumerate(SCRIPTS, start=1):
        migrations(name=script.stem)(partial(apply, script, number))  # type: ignore[type-var]
    migrations.apply(Database(connection, execute_plugins=False))
    pages, free = (connection.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count"))
    if backup and free > pages / 4:
        with suppress(sqlite3.OperationalError):  # with no room for it, the free pages are used again instead
            connection.execute("VACUUM")


def _statements(script: str) -> Iterator[str]:
    """Split a script. Within a transaction sqlite-utils would do that, but it tries after every character."""
    statement = ""
    for piece in script.split(";"):
        if sqlite3.complete_statement(statement := f"{statement}{piece};"):
            yield statement
            statement = ""


def _fill_derived_tables(connection: sqlite3.Connection) -> None:
    for stream, site in connection.execute("SELECT DISTINCT stream, site FROM reviews").fetchall():
        anchor_all_reviews(connection, stream, site)
    set_clocks(connection)


@contextmanager
def _hiding(module: str) -> Iterator[None]:
    """Make a module fail to import. sqlite-utils would load pandas, which costs a third of a second and 50 MB."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]
