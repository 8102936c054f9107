"""The shipped table of stations, and the spelling of site codes."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

UNKNOWN_SITE = "UNKNOWN"
MAX_CODE_LENGTH = 32
# Shorter codes turn up in file names by chance.
MIN_CODE_LENGTH_IN_NAMES = 3


class Station(NamedTuple):
    """A site's code, name and position."""

    code: str
    name: str | None
    latitude: float | None
    longitude: float | None
    """Degrees east, -180 to 180."""


@cache
def known_stations() -> tuple[Station, ...]:
    """Return the stations in the shipped table."""
    with Path(__file__).with_name("stations.csv").open(encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    return tuple(Station(code, name, float(latitude), float(longitude)) for code, name, latitude, longitude in rows)


def find_station(code_or_name: str) -> Station | None:
    """Return the shipped station with this code or name, ignoring case, accents and punctuation."""
    return _by_spelling().get(_spelling(code_or_name))


def site_code(text: str) -> str:
    """Return the code under which a site is catalogued. It is safe in paths, labels and terminals, and may be empty."""
    if station := find_station(text):
        return station.code
    return re.sub(r"[^A-Z0-9_]+", "-", _ascii_upper(text)).strip("-")[:MAX_CODE_LENGTH]


def station_in_name(name: str, configured: Iterable[str] = (), shipped: bool = True) -> str | None:
    """Return the code of the configured or shipped station that a file's name mentions. The longest mention counts."""
    codes = {spelling: code for code in configured if len(spelling := _spelling(code)) >= MIN_CODE_LENGTH_IN_NAMES}
    words = [_spelling(word) for word in re.findall(r"[^\W_]+", name)]
    for phrase in ("".join(words[i : i + length]) for length in (3, 2, 1) for i in range(len(words) - length + 1)):
        if phrase in codes:
            return codes[phrase]
        if (station := _by_spelling().get(phrase)) and (shipped or station.code in codes.values()):
            return station.code
    return None


@cache
def _by_spelling() -> dict[str, Station]:
    return {_spelling(text): station for station in known_stations() for text in station[:2] if text}


def _spelling(text: str) -> str:
    return re.sub(r"[^A-Z0-9]", "", _ascii_upper(text))


def _ascii_upper(text: str) -> str:
    return unicodedata.normalize("NFKD", text.upper().replace("Ø", "O")).encode("ascii", "ignore").decode()
