"""Storing forecasts as they are issued, with their outcomes, and reading the soundings that they learn from."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from echowatch.catalog.connection import Connection
from echowatch.core.host import echowatch_version


class Place(NamedTuple):
    """One site of one stream."""

    stream: str
    site: str


class Issue(NamedTuple):
    """What is stored about a forecast, besides its hours."""

    issued: int
    offset_s: int
    basis: str
    nights: int
    note: str


class ForecastHour(NamedTuple):
    """One hour of one forecast."""

    issued: int
    start: int
    probability: float
    climatology: float
    outcome: int | None = None


def usable_soundings(db: Connection, place: Place, since: float, until: float) -> Iterator[tuple[float, int, float]]:
    """Iterate over each usable sounding's time, whether it shows spread-F after any review, and its h'F or 0."""
    query = """SELECT time, verdict != 'normal', coalesce(hF_km, 0) FROM soundings
               WHERE stream = ? AND site = ? AND time >= ? AND time < ? AND verdict != 'unsure'"""
    return map(tuple, db.execute(query, (*place, since, until)))


def store_forecast(db: Connection, place: Place, issue: Issue, hours: Iterable[ForecastHour]) -> bool:
    """Store a forecast, and return whether it is new. It can replace only the note that there was none."""
    db.execute(
        """DELETE FROM forecasts WHERE stream = ? AND site = ? AND issued = ?
           AND NOT EXISTS (SELECT 1 FROM forecast_hours WHERE forecast_id = id)""",
        (*place, issue.issued),
    )
    added = db.execute(
        f"""INSERT OR IGNORE INTO forecasts (stream, site, made, echowatch, {", ".join(Issue._fields)})
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (*place, time.time(), echowatch_version(), *issue),
    )
    if added.rowcount:
        rows = ((added.lastrowid, *hour[1:]) for hour in hours)
        db.executemany("INSERT INTO forecast_hours VALUES (?, ?, ?, ?, ?)", rows)
    return bool(added.rowcount)


def latest_issue(db: Connection, place: Place, until: float) -> Issue | None:
    """Return the last forecast that was issued by a time."""
    query = f"""SELECT {", ".join(Issue._fields)} FROM forecasts
                WHERE stream = ? AND site = ? AND issued <= ? ORDER BY issued DESC LIMIT 1"""
    row = db.execute(query, (*place, until)).fetchone()
    return row and Issue(*row)


def sites_forecast_since(db: Connection, stream: str, since: float) -> list[str]:
    """Return the stations that have had a forecast since a time."""
    query = """SELECT code FROM stations WHERE code NOT IN (SELECT alias FROM site_aliases)
               AND EXISTS (SELECT 1 FROM forecasts WHERE stream = ? AND site = code AND issued >= ?)"""
    return [code for (code,) in db.execute(query, (stream, since))]


def first_issued(db: Connection, place: Place) -> int | None:
    """Return the time of a site's first forecast."""
    return db.execute("SELECT min(issued) FROM forecasts WHERE stream = ? AND site = ?", place).fetchone()[0]


def forecast_hours(db: Connection, place: Place, since: float, until: float) -> list[ForecastHour]:
    """Return the hours of the forecasts that were issued from `since` to `until`, in order of issue and time."""
    query = f"""SELECT {", ".join(ForecastHour._fields)} FROM forecast_list
                WHERE stream = ? AND site = ? AND issued BETWEEN ? AND ? ORDER BY issued, start"""
    return list(map(ForecastHour._make, db.execute(query, (*place, since, until))))


def changed_outcomes(
    db: Connection, place: Place, since: float, until: float, outcomes: dict[int, int]
) -> list[tuple[int | None, int, int]]:
    """Compare the stored outcomes of the hours in a span with those given. Return what `set_outcomes` must change."""
    query = """SELECT start, outcome, forecast_id FROM forecast_list WHERE stream = :stream AND site = :site
               AND issued BETWEEN :since - 86400 AND :until AND start >= :since AND start < :until"""
    rows = db.execute(query, place._asdict() | {"since": since, "until": until})
    return [(outcomes.get(start), id_, start) for start, outcome, id_ in rows if outcomes.get(start) != outcome]


def set_outcomes(db: Connection, changes: Iterable[tuple[int | None, int, int]]) -> None:
    """Store what happened in hours that were forecast."""
    db.executemany("UPDATE forecast_hours SET outcome = ? WHERE forecast_id = ? AND start = ?", changes)


def move_forecasts(db: Connection, stream: str, old: str, new: str) -> None:
    """Give a renamed site's forecasts to its new code. Where that has its own for the same hour, they stay behind."""
    query = "UPDATE OR IGNORE forecasts SET site = :new, former_site = :old WHERE stream = :stream AND site = :old"
    db.execute(query, {"stream": stream, "old": old, "new": new})


def move_forecasts_back(db: Connection, stream: str, old: str, new: str) -> None:
    """Undo `move_forecasts`."""
    query = """UPDATE OR IGNORE forecasts SET site = :old, former_site = NULL
               WHERE stream = :stream AND site = :new AND former_site = :old"""
    db.execute(query, {"stream": stream, "old": old, "new": new})
