"""The schema is the numbered scripts in migrations/. A released script is never edited."""

import re
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from echowatch.catalog.events.hours import set_clocks
from echowatch.errors import CatalogError

SCRIPTS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
MIN_SQLITE = (3, 37)


def schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """The number of scripts applied. A catalogue from a newer echowatch is refused before anything writes."""
    if sqlite3.sqlite_version_info < MIN_SQLITE:
        raise CatalogError(f"the catalogue needs SQLite 3.37 or later, and Python has {sqlite3.sqlite_version}")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > len(SCRIPTS):
        raise CatalogError(f"{path} was written by a newer echowatch: upgrade this one to use it")
    return version


def migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Apply what is missing, each script in one transaction, after copying an existing catalogue aside."""
    version = schema_version(connection, path)
    if version == len(SCRIPTS):
        return
    with _hiding("pandas"):
        from sqlite_utils import Database, Migrations  # slow to import, and rarely needed

    def apply(script: Path, number: int, database: Database) -> None:
        database.executescript(f"{script.read_text(encoding='utf-8')}\nPRAGMA user_version = {number};")
        if number == len(SCRIPTS):
            set_clocks(connection)

    if version:
        with closing(sqlite3.connect(path.with_name(f"{path.name}.v{version}.bak"))) as backup:
            connection.backup(backup)
    migrations = Migrations("echowatch")
    for number, script in enumerate(SCRIPTS, start=1):
        migrations(name=script.stem)(partial(apply, script, number))  # type: ignore[type-var]
    migrations.apply(Database(connection, execute_plugins=False))


@contextmanager
def _hiding(module: str) -> Iterator[None]:
    """sqlite-utils loads pandas if it can, which would cost a third of a second and 50 MB."""
    sys.modules.setdefault(module, None)  # type: ignore[arg-type]
    try:
        yield
    finally:
        if sys.modules[module] is None:
            del sys.modules[module]


def overlay(connection: sqlite3.Connection, version: int) -> None:
    """Let a reader use an older catalogue untouched, by making the later tables and views as temporary ones."""
    for script in SCRIPTS[version:]:
        for statement in re.findall(r"(?ms)^CREATE ((?:TABLE|VIEW) .*?;)$", script.read_text(encoding="utf-8")):
            connection.execute(f"CREATE TEMP {statement}")
