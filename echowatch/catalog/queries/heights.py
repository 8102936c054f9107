"""Reading a height-time stream window by window, and the bins of time in which its occurrence is given."""

from enum import StrEnum
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.catalog.events.results import COVERAGE_COLUMNS, coverage_from
from echowatch.core.records import Coverage
from echowatch.core.times import SLACK_S


class HeightBinning(StrEnum):
    """The bins of time in which occurrence by height is calculated."""

    TOTAL = "total"
    HOUR = "hour"
    DAY_OF_SEASON = "day-of-season"
    DAY = "day"
    MONTH = "month"
    YEAR = "year"
    SEASON = "season"


class WindowKey(NamedTuple):
    """A stored window."""

    id: int
    start: float
    end: float


def window_keys(db: Connection, stream: str, site: str, low: float, high: float, window_s: float) -> list[WindowKey]:
    """Return the windows that may have records from `low` to `high`, in time order."""
    query = "SELECT id, start, end FROM windows WHERE stream = ? AND site = ? AND start BETWEEN ? AND ? ORDER BY start"
    return [WindowKey(*row) for row in db.execute(query, (stream, site, low - window_s - SLACK_S, high + SLACK_S))]


def window_coverage(db: Connection, window_id: int) -> list[Coverage]:
    """Return the coverage of one window, in time order."""
    query = f"SELECT {COVERAGE_COLUMNS} FROM coverage WHERE window_id = ? ORDER BY start"
    return list(map(coverage_from, db.execute(query, (window_id,))))
