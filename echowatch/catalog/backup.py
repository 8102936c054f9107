"""Copying the catalogue while it is being written."""

import sqlite3
from contextlib import closing
from pathlib import Path

from echowatch.atomic import atomic_write
from echowatch.catalog.connection import open_read_only
from echowatch.errors import CatalogError


def back_up(catalog: Path, copy: Path) -> None:
    """The copy is of one instant, is a single file, and appears only once it is whole."""
    if copy.exists():
        raise CatalogError(f"{copy} exists already, and was left as it is")
    with open_read_only(catalog) as db, atomic_write(copy) as file, closing(sqlite3.connect(file.name)) as target:
        try:
            target.execute("PRAGMA journal_mode = OFF")
            db.backup(target)
            target.execute("PRAGMA journal_mode = DELETE")
        except sqlite3.Error as error:
            raise CatalogError(f"cannot copy {catalog} to {copy}: {error}") from error
