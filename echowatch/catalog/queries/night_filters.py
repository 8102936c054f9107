"""SQL for the filters that choose nights: by their dates, and by their indices.

`offset` is SQL for a site's clock less UTC, and a night is given as SQL for its number.
"""

from echowatch.catalog.queries.selection import INDEX_NAMES, Moment, Selection
from echowatch.core.nights import NOON_S
from echowatch.core.times import DAY_S

# Whole days are added so that times before 1970 divide the same way.
_DAYS_ADDED = 400_000


def night_at(time: str, offset: str) -> str:
    """Return SQL for the night that holds a time."""
    return f"(CAST(({time} + {offset} - {NOON_S}) / {DAY_S}.0 + {_DAYS_ADDED} AS INTEGER) - {_DAYS_ADDED})"


def night_edges(selection: Selection, offset: str) -> dict[str, str]:
    """Return SQL for the first selected night as "since", and for the one after the last as "until".

    A date names a night by its evening. A time selects the whole night that holds it.
    """

    def night(moment: Moment, is_end: bool) -> str:
        if moment.is_date:
            return str(int(moment.time // DAY_S))
        return f"({night_at(repr(moment.time - is_end), offset)} + {is_end:d})"

    edges = {"since": selection.since, "until": selection.until}
    return {name: night(moment, name == "until") for name, moment in edges.items() if moment}


def noon_edges(selection: Selection, offset: str) -> dict[str, str]:
    """Return SQL for the same edges as `night_edges`, as Unix times."""
    return {
        name: f"({night} * {DAY_S} + {NOON_S} - {offset})" for name, night in night_edges(selection, offset).items()
    }


def index_tests(selection: Selection) -> list[str]:
    """Return the tests of a row of the view `nights` that the filters for indices ask for."""
    limits = [
        (name, test, getattr(selection, f"{edge}_{name}"))
        for name in INDEX_NAMES
        for edge, test in (("min", ">="), ("max", "<="))
    ]
    return [f"{name} {test} {limit!r}" for name, test, limit in limits if limit is not None]


def has_indices(selection: Selection, night: str) -> list[str]:
    """Return the test, if one is needed, that a night at a row's `stream` and `site` has the selected indices."""
    if not (tests := index_tests(selection)):
        return []
    where = " AND ".join([*place_tests(selection), *tests])
    return [f"(+stream, +site, {night}) IN (SELECT stream, site, number FROM nights WHERE {where})"]


def place_tests(selection: Selection) -> list[str]:
    """Return the tests of a row's `stream` and `site`."""
    return [among(name, chosen) for name in ("stream", "site") if (chosen := getattr(selection, name))]


def among(column: str, words: tuple[str, ...]) -> str:
    """Return SQL to test that a column holds one of some words. They are written as hex, so no text can escape."""
    literals = (f"CAST(x'{word.encode(errors='replace').hex()}' AS TEXT)" for word in words)
    return f"{column} IN ({', '.join(literals)})"


def in_months(months: tuple[int, ...], date: str) -> str:
    """Return SQL to test that a date, as text, is in one of the months."""
    return f"CAST(substr({date}, 6, 2) AS INTEGER) IN ({', '.join(map(str, months))})"
