"""Keeping the totals of each night in step with the coverage and the reviews, so that many years need few rows."""

import sqlite3
from collections.abc import Iterable
from math import inf

from echowatch.catalog.events.night_summary import Night, night_totals
from echowatch.catalog.reviews.answer import Answer, answer
from echowatch.catalog.reviews.records import standing_reviews
from echowatch.catalog.reviews.soundings import reviewed_soundings
from echowatch.core.nights import dark_span, night_of, night_span
from echowatch.core.records import Window
from echowatch.core.times import SECONDS_PER_DEGREE

NIGHT_SITES = """SELECT stream, site FROM night_places AS place
                 WHERE EXISTS (SELECT 1 FROM night_totals WHERE stream = place.stream AND site = place.site)"""
"""SQL for the sites that have nights. One with only scaled values has no other totals."""
_SITE = "stream = :stream AND site = :site"
_POSITION = f"""SELECT coalesce(max(longitude), 0) * {SECONDS_PER_DEGREE}, max(latitude), max(longitude)
                FROM stations WHERE code = {{}}"""


def refresh_nights(db: sqlite3.Connection, stream: str, site: str, low: float, high: float) -> None:
    """Sum up every night from `low` to `high` again."""
    if place := _place(db, stream, site):
        for number in range(night_of(low, place["offset_s"]), night_of(high, place["offset_s"]) + 1):
            _store_night(db, place, number)


def refresh_nights_of(db: sqlite3.Connection, stream: str, windows: Iterable[Window]) -> None:
    """Sum up the nights of some windows again."""
    times: dict[str, list[float]] = {}
    for each in windows:
        times.setdefault(each.site, []).extend((each.start, each.end))
    for site, own in times.items():
        if place := _place(db, stream, site):
            for number in {night_of(time, place["offset_s"]) for time in own}:
                _store_night(db, place, number)


def note_moved_sites(db: sqlite3.Connection) -> None:
    """Mark the sites whose position has changed, so that their nights wait for `rebuild_nights`."""
    position = _POSITION.format("site")
    db.execute(f"UPDATE night_places SET offset_s = NULL WHERE (offset_s, latitude, longitude) IS NOT ({position})")


def move_nights(db: sqlite3.Connection, stream: str, old: str, new: str) -> None:
    """Drop the nights of a site that was renamed, and let those of the new one wait for `rebuild_nights`."""
    _delete_nights(db, {"stream": stream, "site": old})
    if db.execute("DELETE FROM night_places WHERE stream = ? AND site = ?", (stream, old)).rowcount:
        db.execute("INSERT OR REPLACE INTO night_places (stream, site) VALUES (?, ?)", (stream, new))


def rebuild_nights(db: sqlite3.Connection) -> None:
    """Sum up all the nights of the sites that are waiting for it."""
    query = f"""UPDATE night_places SET (offset_s, latitude, longitude) = ({_POSITION.format("site")})
                WHERE offset_s IS NULL RETURNING *"""
    starts = (
        f"SELECT min(start) AS start FROM {t} WHERE {_SITE} AND start >= :done" for t in ("coverage", "observations")
    )
    following = f"SELECT min(start) FROM ({' UNION ALL '.join(starts)})"
    for place in db.execute(query).fetchall():
        _delete_nights(db, site := dict(place))
        done = -inf
        while (start := db.execute(following, site | {"done": done}).fetchone()[0]) is not None:
            number = night_of(start, place["offset_s"])
            # A night may hold only the end of what was observed in the one before.
            while _store_night(db, place, number):
                number += 1
            done = night_span(number, place["offset_s"])[1]


def _place(db: sqlite3.Connection, stream: str, site: str) -> sqlite3.Row | None:
    """Return a site's row of night_places, unless all its nights are about to be summed up."""
    values = {"stream": stream, "site": site}
    db.execute(
        f"INSERT OR IGNORE INTO night_places SELECT :stream, :site, * FROM ({_POSITION.format(':site')})", values
    )
    return db.execute(f"SELECT * FROM night_places WHERE {_SITE} AND offset_s NOT NULL", values).fetchone()


def _delete_nights(db: sqlite3.Connection, site: dict[str, str]) -> None:
    for table in ("night_totals", "sounding_reviews"):
        db.execute(f"DELETE FROM {table} WHERE {_SITE}", site)


def _store_night(db: sqlite3.Connection, place: sqlite3.Row, number: int) -> bool:
    """Replace what is stored of one night. Return whether it has any data."""
    start, end = night_span(number, place["offset_s"])
    night = Night(place["stream"], place["site"], start, end, dark_span(number, place["latitude"], place["longitude"]))
    found = answer(db, night.stream, night.site, start, end)
    _store_reviewed_soundings(db, night, found)
    key = {"stream": night.stream, "site": night.site, "number": number}
    db.execute(f"DELETE FROM night_totals WHERE {_SITE} AND number = :number", key)
    if totals := night_totals(db, night, found):
        row = key | totals
        db.execute(f"INSERT INTO night_totals ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    return bool(totals)


def _store_reviewed_soundings(db: sqlite3.Connection, night: Night, found: Answer) -> None:
    """Store what reviews have made of a night's soundings, which SQL alone cannot work out."""
    db.execute("DELETE FROM sounding_reviews WHERE stream = ? AND site = ? AND start >= ? AND start < ?", night[:4])
    event_ids = {piece.part.start: piece.event_id for piece in found.pieces}
    # A review in another night can join this night's episode to another.
    query = (
        f"SELECT 1 FROM event_reviews WHERE event_id IN ({', '.join(map(str, set(filter(None, event_ids.values()))))})"
    )
    if not (standing_reviews(db, *night[:4]) or db.execute(query).fetchone()):
        return
    db.executemany(
        "INSERT OR REPLACE INTO sounding_reviews VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (
                *night[:2],
                each.time,
                each.kind,
                each.kind and each.type,
                event_ids.get(each.time),
                each.review and each.review.verdict,
            )
            for each in reviewed_soundings(db, *night[:4])
            if (each.kind or each.review) and each.time < night.end
        ),
    )
