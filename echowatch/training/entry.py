"""A row of the table of recipes."""

from typing import NamedTuple


class Entry(NamedTuple):
    stream: str
    recipe: str
    """Its class as "module:name", so that listing the recipes loads no torch."""
    summary: str
