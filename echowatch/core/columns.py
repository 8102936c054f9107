"""The description of a table's column, from which files get their types and their documentation."""

from typing import Literal, NamedTuple

ColumnType = Literal["text", "integer", "number", "flag", "time", "local time", "date"]


class Column(NamedTuple):
    """One column of a table."""

    name: str
    type: ColumnType
    """A "time" is in UTC, and a "local time" has no zone."""
    meaning: str = ""
    units: str = ""
    """As UDUNITS spells them."""
