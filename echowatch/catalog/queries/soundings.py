"""Listing soundings, with reviews applied. Records of scaled values that have no ionogram are listed too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from heapq import merge
from itertools import islice
from typing import Any

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries.event_list import PLACE_COLUMNS
from echowatch.catalog.queries.night_filters import among, in_months, place_tests
from echowatch.catalog.queries.nights import NIGHT_COLUMN, night_sites, night_starts
from echowatch.catalog.queries.selection import EACH_TYPE, Selection
from echowatch.catalog.queries.typed_rows import typed_rows
from echowatch.catalog.reviews.records import UNKNOWN_TYPE
from echowatch.catalog.reviews.soundings import has_soundings
from echowatch.core.columns import Column
from echowatch.core.nights import NOON_S
from echowatch.core.times import DAY_S

SCALED_COLUMNS = (
    Column("hF_km", "number", "h'F, the lowest virtual height of the F trace.", "km"),
    Column("foF2_mhz", "number", "foF2, the critical frequency of the F2 layer.", "MHz"),
    Column("fxI_mhz", "number", "fxI, the highest frequency of F echoes.", "MHz"),
    Column("foEs_mhz", "number", "foEs, the highest frequency of sporadic E echoes.", "MHz"),
    Column("range_spread_km", "number", "The width of the F trace in range.", "km"),
    Column("frequency_spread_mhz", "number", "The width of the F trace in frequency.", "MHz"),
)
SOUNDING_COLUMNS = (
    *PLACE_COLUMNS,
    Column("time", "time", "When the sounding was made."),
    Column("local_time", "local time", "The same in mean solar time."),
    NIGHT_COLUMN,
    Column("verdict", "text", "spread-f, normal or unsure, after any review. It is missing if there is no ionogram."),
    Column("reason", "text", "Why the verdict is unsure or missing."),
    Column("type", "text", "The type of spread: frequency, range, mixed or strong."),
    Column("score", "number", "The detector's probability of spread-F.", "1"),
    Column("review", "text", "The verdict of the review that decided what the sounding shows."),
    Column("detector_verdict", "text", "The verdict before any review."),
    Column("event_id", "integer", "The id of the event that holds the sounding."),
    Column("duration_s", "number", "The time for which it counts: until the next one, and at most 15 minutes.", "s"),
    Column("form", "text", "What it was read from: raw data, a picture, or only an SAO record (sao)."),
    *SCALED_COLUMNS,
    Column("from_sao", "text", "The names of the values that an SAO record gave. The others are from the echoes."),
)
_TIME = 2  # the place of the time in a row


def soundings(
    db: Connection, selection: Selection, newest_first: bool = False, limit: int = -1, offset: int = 0
) -> Iterator[Sequence[Any]]:
    """Iterate over the selected soundings in order of time, as rows of `SOUNDING_COLUMNS`."""
    sites = [
        _of_site(db, replace(selection, stream=(stream,), site=(site,)), newest_first)
        for stream, site in sounding_sites(db, selection)
    ]
    rows = merge(*sites, key=lambda row: row[_TIME], reverse=newest_first)
    return islice(rows, offset, None if limit < 0 else offset + limit)


def sounding_sites(db: Connection, selection: Selection) -> list[tuple[str, str]]:
    """Return the stream and code of each selected site that has soundings, or only scaled values."""
    covered = set(map(tuple, db.execute("SELECT stream, site FROM site_totals")))
    return [place for place in night_sites(db, selection) if place not in covered or has_soundings(db, *place)]


def _of_site(db: Connection, selection: Selection, newest_first: bool) -> Iterator[Sequence[Any]]:
    """Read one site night by night. SQLite would sort all its years before it gave the first row."""
    if not (noons := night_starts(db, selection)):
        return
    (night, noon), order = noons[0], "DESC" if newest_first else "ASC"
    where = _where(selection, offset=f"({night * DAY_S + NOON_S - noon!r})")
    source = f"soundings WHERE time >= ?1 AND time < ?1 + {DAY_S} AND {where} ORDER BY soundings.time {order}"
    for _, noon in reversed(noons) if newest_first else noons:
        yield from typed_rows(db, SOUNDING_COLUMNS, source, (noon,))


def _where(selection: Selection, offset: str) -> str:
    tests = place_tests(selection)
    if not selection.whole_nights:
        edges = (">=", selection.since), ("<", selection.until)
        tests += [f"+time {test} {moment.time!r}" for test, moment in edges if moment]
    local = f"datetime(time + {offset}, 'unixepoch')"
    if selection.months:
        tests.append(in_months(selection.months, "night" if selection.whole_nights else local))
    if selection.hours:
        tests.append(f"CAST(substr({local}, 12, 2) AS INTEGER) IN ({', '.join(map(str, selection.hours))})")
    if selection.verdict:
        tests.append(among("verdict", selection.verdict))
    if selection.type and EACH_TYPE not in selection.type:
        tests.append("event_id AND " + among(f"coalesce(type, '{UNKNOWN_TYPE}')", selection.type))
    return " AND ".join(tests)
