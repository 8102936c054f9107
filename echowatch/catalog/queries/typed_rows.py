"""Reading the columns of a view as tables show them: times as text, and flags as booleans."""

from collections.abc import Iterator, Sequence
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.core.columns import Column

_SQL = {
    "time": "replace(datetime(CAST({} AS INTEGER), 'unixepoch'), ' ', 'T') || 'Z'",
    "number": "CAST({} AS REAL)",
}


def typed_rows(
    db: Connection, columns: Sequence[Column], source: str, parameters: Sequence[object] = ()
) -> Iterator[Sequence[Any]]:
    """Iterate over the rows of `source`, which is all that follows the FROM of a query."""
    values = ", ".join(_SQL.get(column.type, "{}").format(column.name) for column in columns)
    flags = [index for index, column in enumerate(columns) if column.type == "flag"]

    def typed(row: Sequence[Any]) -> list[Any]:
        row = list(row)
        for index in flags:
            row[index] = None if row[index] is None else bool(row[index])
        return row

    return map(typed, db.execute(f"SELECT {values} FROM {source}", parameters))
