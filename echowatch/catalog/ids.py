"""Keeping ids from being used again after a backup is restored, since others may already know them."""

import json
import sqlite3
from contextlib import suppress
from pathlib import Path

# How far the ids jump when a backup is restored and nothing shows how far they had got.
UNKNOWN_GAP = 1_000_000


class IdRecord:
    """A file beside the catalogue with the highest id that each table has given out. A restore does not replace it."""

    def __init__(self, catalog: Path) -> None:
        self._path = catalog.with_suffix(".ids")
        self._saved: dict[str, int] = {}

    def skip_used_ids(self, db: sqlite3.Connection, is_backup: bool) -> None:
        """Move the catalogue's counters past every id that was given out before."""
        own, recorded = _counters(db), self._read()
        for table, last in own.items():
            least = recorded.get(table, 0) if recorded else last + UNKNOWN_GAP * is_backup
            if least > last:
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    last = max(least, _counters(db)[table])
                    db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table,))
                    db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table, last))
        self.save(db)

    def save(self, db: sqlite3.Connection) -> None:
        """Record the counters if they have moved."""
        counters = dict(map(tuple, db.execute("SELECT name, seq FROM sqlite_sequence")))
        if counters != self._saved:
            with suppress(OSError):  # it is tried again after the next transaction
                self._path.write_text(json.dumps(counters), encoding="utf-8")
                self._saved = counters

    def _read(self) -> dict[str, int]:
        try:
            return {table: int(last) for table, last in json.loads(self._path.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}


def _counters(db: sqlite3.Connection) -> dict[str, int]:
    query = """SELECT name, coalesce(seq, 0) FROM sqlite_schema LEFT JOIN sqlite_sequence USING (name)
               WHERE type = 'table' AND sql LIKE '%AUTOINCREMENT%'"""
    return dict(map(tuple, db.execute(query)))
