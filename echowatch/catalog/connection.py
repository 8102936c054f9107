"""Opening the catalogue: one writer that threads take turns at, and any number of readers."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from echowatch.catalog.schema import SCRIPTS, migrate, overlay, schema_version
from echowatch.core.atomic import atomic_write
from echowatch.errors import CatalogBlocked, CatalogError

BUSY_TIMEOUT_S = 10
WAL_LIMIT_BYTES = 32 * 2**20
PASSING_FAULTS = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)

Connection = sqlite3.Connection


class CatalogWriter:
    """The writer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.write_fault: str | None = None
        """Why the last transaction failed, until one writes something."""
        self._lock = threading.Lock()
        with _explained(path):
            self._connection = sqlite3.connect(path, BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False)
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def _prepare(self) -> None:
        schema_version(self._connection, self.path)
        # FULL, because people delete an input once it shows as done.
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;"
            f"PRAGMA journal_size_limit = {WAL_LIMIT_BYTES};"
        )
        self._connection.row_factory = sqlite3.Row
        migrate(self._connection, self.path)
        self._connection.execute("CREATE TEMP TABLE alert_rules (stream TEXT, rule TEXT)")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._lock, _explained(self.path):
            yield self._connection

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        try:
            with self.read() as connection:
                changes = connection.total_changes
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    yield connection
                if connection.total_changes > changes:
                    self.write_fault = None
        except CatalogError as error:
            if isinstance(error.__cause__, sqlite3.Error):
                self.write_fault = str(error)
            raise

    def close(self) -> None:
        """Leave the WAL files in place, emptied: without them a user who may only read cannot open the file.

        The last connection to close removes them, unless it is a read-only one.
        """
        with self.read() as connection, open_read_only(self.path), closing(connection):
            connection.execute("PRAGMA busy_timeout = 500")
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


@contextmanager
def open_read_only(path: Path) -> Iterator[Connection]:
    if not path.exists():
        raise CatalogError(f"there is no catalogue at {path}: pass --home, or start `echowatch run` there")
    with (
        _explained(path),
        closing(
            sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", BUSY_TIMEOUT_S, isolation_level=None, uri=True)
        ) as db,
    ):
        if not (version := schema_version(db, path)):
            raise CatalogError(f"{path} is not a catalogue yet: start `echowatch run` once")
        overlay(db, version)
        db.row_factory = sqlite3.Row
        yield db


def is_migrated(path: Path) -> bool:
    with open_read_only(path) as db:
        return schema_version(db, path) == len(SCRIPTS)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.IntegrityError:
        raise  # the fault of what was being written, not of the catalogue
    except sqlite3.Error as error:
        may_pass = getattr(error, "sqlite_errorcode", 0) % 256 in PASSING_FAULTS
        raise (CatalogBlocked if may_pass else CatalogError)(f"{path}: {error}") from error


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
