"""Storing and reading the space-weather indices."""

from math import inf
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.core.indices import INTERVALS_S, Indices

_RANK = "definitive, as_of, value, source"
_OFFERED = "excluded.definitive, excluded.as_of, excluded.value, excluded.source"


def store_indices(db: Connection, indices: Indices) -> int:
    """Store a file's values, and return how many are new or changed.

    Where files differ, a definitive value wins, and then that of the file which reaches furthest. So the order in
    which they are stored does not matter.
    """
    series = indices.series()
    first, as_of = (edge(edge(values) for values in series.values() if values) for edge in (min, max))
    before = stored_indices(db, first, as_of + 1).series()
    db.executemany(
        f"""INSERT INTO indices VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET ({_RANK}) = ({_OFFERED})
            WHERE ({_OFFERED}) > ({_RANK})""",
        (
            (name, start, value, name != "f107" and start < indices.definitive_until, as_of, indices.source)
            for name, values in series.items()
            for start, value in values.items()
        ),
    )
    after = stored_indices(db, first, as_of + 1).series()
    return sum(len(values.items() - before[name].items()) for name, values in after.items())


def stored_indices(db: Connection, since: float = -inf, until: float = inf) -> Indices:
    """Return the values whose intervals start from `since` to before `until`, in order of time."""
    query, indices = "SELECT start, value FROM indices WHERE name = ? AND start >= ? AND start < ?", Indices()
    for name, values in indices.series().items():
        values.update(map(tuple, db.execute(f"{query} ORDER BY start", (name, since, until))))
    return indices


def index_summary(db: Connection) -> list[dict[str, Any]]:
    """Return the `name`, `count`, `start`, `end` and `sources` of each index that has values."""
    query = """SELECT name, count(*) AS count, min(start) AS start, max(start) + ? AS end,
               group_concat(DISTINCT source) AS sources FROM indices WHERE name = ? GROUP BY name"""
    return [dict(row) for name, step_s in INTERVALS_S.items() for row in db.execute(query, (step_s, name))]


def clear_indices(db: Connection) -> None:
    """Remove all the indices."""
    db.execute("DELETE FROM indices")
