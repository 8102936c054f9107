"""Station and time from a file's name, in the archives' spelling or an ordinary one."""

import re
from datetime import UTC, datetime, timedelta

from echowatch.core.stations import find_station
from echowatch.ingest.ionograms.sounding import Stamp

_YEAR = r"(?<!\d)(?P<year>(?:19|20)\d\d)"
_CLOCK = r"(?P<hour>\d\d)[-_.:h]?(?P<minute>\d\d)(?:[-_.:m]?(?P<second>\d\d))?(?!\d)"
# Digit counts keep the two apart: a day of the year makes an odd number of them.
_CALENDAR = re.compile(rf"{_YEAR}[-_.]?(?P<month>\d\d)[-_.]?(?P<day>\d\d)(?:\(\d{{3}}\))?[-_.Tt ]?{_CLOCK}")
_ORDINAL = re.compile(rf"{_YEAR}[-_.]?(?P<ordinal>\d{{3}})[-_.Tt ]?{_CLOCK}")
_CODE = re.compile(r"[A-Z][A-Z0-9]{2,5}")
_NOT_STATIONS = {"MP4", "JP2", "DPS4", "DPS4D", "IPS42"}


def stamp_from_name(name: str) -> Stamp:
    """Return the station and the time in a file's name, as far as it gives them."""
    for pattern in (_CALENDAR, _ORDINAL):
        if (match := pattern.search(name)) and (time := _time(match)) is not None:
            return Stamp(_station(name[: match.start()]) or _known_station(name[match.end() :]), time)
    return Stamp(_known_station(name), None)


def day_from_name(name: str) -> float | None:
    """Return the start of the day that a whole-day file is named for."""
    return stamp_from_name(re.sub(r"(?<!\d)\d{7,8}(?!\d)", r"\g<0>_0000", name, count=1)).time


def day_of_year(year: int, ordinal: int) -> datetime:
    """Return the date of a numbered day. NOAA files the end of 31 December under day 000 of the same year."""
    day = datetime(year, 1, 1, tzinfo=UTC) + timedelta(ordinal - 1) if ordinal else datetime(year, 12, 31, tzinfo=UTC)
    if day.year != year:
        raise ValueError(f"{year} has no day {ordinal}")
    return day


def _time(match: re.Match[str]) -> float | None:
    part = {name: int(digits or 0) for name, digits in match.groupdict().items()}
    try:
        if "ordinal" in part:
            day = day_of_year(part["year"], part["ordinal"])
        else:
            day = datetime(part["year"], part["month"], part["day"], tzinfo=UTC)
        return day.replace(hour=part["hour"], minute=part["minute"], second=part["second"]).timestamp()
    except ValueError:
        return None


def _station(prefix: str) -> str | None:
    """A known station anywhere before the time, or else the last word before it, if shaped like a code."""
    words = _words(prefix)
    if known := _known_station(prefix):
        return known
    if words and _CODE.fullmatch(words[-1].upper()) and words[-1].upper() not in _NOT_STATIONS:
        return words[-1] if words[-1].isupper() or not words[-1].isalpha() else None
    return None


def _known_station(text: str) -> str | None:
    words = _words(text)
    phrases = ("".join(words[i : i + length]) for length in (3, 2, 1) for i in range(len(words)))
    return next((station.code for phrase in phrases if (station := find_station(phrase))), None)


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text)
