"""Station and time from a file's name, in the archives' spelling or an ordinary one."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from echowatch.core.stations import station_in_name
from echowatch.errors import BadInput
from echowatch.ingest.compression import plain_name
from echowatch.ingest.ionograms.sounding import Stamp
from echowatch.ingest.timestamps import LOCAL, UTC_LABELS, WrittenTime, zone_label

_YEAR = r"(?<!\d)(?P<year>(?:19|20)\d\d)"
_CLOCK = (
    r"(?P<joint>[-_.T ]|[-_ ]at[-_ ]|, )?(?P<hour>\d\d|(?<!\d)\d(?=[.:h]|[-_][-_\d]+\s?[AP]M))(?P<colon>[-_.:h])?"
    # After 21:00 or T2100, a minus sign starts an offset and not the seconds.
    r"(?P<minute>\d\d)(?:(?:[_.:m]|(?<!:\d\d)(?<!T\d{4})-)?(?P<second>\d\d)(?:[.,]\d{1,6}(?![\d.]\d))?)?(?!\d)"
    r"(?:[-_.\s]?(?P<half>[AP])\.?M(?![a-z]))?"
)
# Digit counts keep the two apart: a day of the year makes an odd number of them.
_CALENDAR = re.compile(rf"{_YEAR}[-_.]?(?P<month>\d\d)[-_.]?(?P<day>\d\d)(?:\(\d{{3}}\))?{_CLOCK}", re.IGNORECASE)
_ORDINAL = re.compile(rf"{_YEAR}[-_.]?(?P<ordinal>\d{{3}}){_CLOCK}", re.IGNORECASE)
_OFFSET = re.compile(r"[_ ]?(?P<sign>[-+])(?P<hours>0\d|1[0-4]|(?<=\+)\d)(?:[-_.:]?(?P<minutes>00|30|45))?(?!\d)")
_EXTENSION = re.compile(r"\.(?![AP]M$)[a-z][a-z\d]{1,3}$", re.IGNORECASE)
_HANDLED = re.compile(
    r"(saved?|cop(y|ied)|backup|(export|download|edit|convert)(ed)?|created|modified|processed|plotted|generated|scaled)"
    r"[\W_]*((on|at)[\W_]+)?$",
    re.IGNORECASE,
)
# Two letters, a sector of longitude, and two characters for the latitude. A word such as IMG or RAW01 does not fit.
_URSI_CODE = re.compile(r"(?<![^\W_])([A-Z]{2}[\dAJK]\d(?:[\dJ-R]|(?=__)))[\W_]*$", re.IGNORECASE)
# The WMO's form of name, which China's network uses: Z_SWGO_I_59441_20161214184502.
_WMO_CODE = re.compile(r"^Z_[A-Z]+_I_([A-Z\d]{5})_$")
# A name may start with a code of the station's own making, but not with a numbered word for a file or an instrument.
_OWN_CODE = re.compile(r"(?!IMG|RAW|IONO|CAM|DPS|IPS|DSC|PIC|PLOT|SCAN|FILE|DATA)((?=[A-Z]+\d)[A-Z]{2}[A-Z\d]{3})_")
MAX_SWEEP_S = 900


class _NamedTime(NamedTuple):
    time: WrittenTime
    text_before: str
    """Back to the previous time in the name."""
    is_archive_form: bool


def stamp_from_name(name: str) -> Stamp:
    """Return the station and the time in a file's name, as far as it gives them without a site's settings."""
    try:
        written = time_from_name(name)
        return Stamp(station_from_name(name), written.to_utc(None) if written else None)
    except BadInput:
        return Stamp(station_from_name(name), None)


def station_from_name(name: str, configured: Iterable[str] = ()) -> str | None:
    """Return a known station before the time, or else a URSI code just before it, or else a known station after it."""
    before = next((name[: match.start()] for match, _ in _matches(name)), "")
    code = _URSI_CODE.search(before) or _WMO_CODE.search(before) or _OWN_CODE.fullmatch(before)
    return station_in_name(before, configured) or (code[1] if code else station_in_name(name, configured))


def time_from_name(name: str) -> WrittenTime | None:
    """Return the time of the sounding from a file's name. Raise BadInput if it could be one of several."""
    found = _named_times(_EXTENSION.sub("", plain_name(name)))
    own = [each for each in found if not _HANDLED.search(each.text_before)]
    # With only the time of saving, a date before it is that of the sounding.
    found = own or [each for each in found if not re.search(r"(19|20)\d\d[-_.]?\d\d[-_.]?\d", each.text_before)]
    times = [each.time for each in [each for each in found if each.is_archive_form] or found]
    if not times:
        return None
    if all(each.label == times[0].label and 0 <= each.seconds - times[0].seconds <= MAX_SWEEP_S for each in times):
        return times[0]
    in_utc = [each for each in times if each.label.upper() in UTC_LABELS]
    if len(in_utc) == 1 and all(_is_offset(each.seconds - in_utc[0].seconds) for each in times):
        return in_utc[0]
    raise BadInput("its name has several times, and any could be that of the sounding: rename it with only one")


def day_from_name(name: str) -> float | None:
    """Return the start of the day that a whole-day file is named for."""
    return stamp_from_name(re.sub(r"(?<!\d)\d{7,8}(?!\d)", r"\g<0>_0000", name, count=1)).time


def day_of_year(year: int, ordinal: int) -> datetime:
    """Return the date of a numbered day. NOAA files the end of 31 December under day 000 of the same year."""
    day = datetime(year, 1, 1, tzinfo=UTC) + timedelta(ordinal - 1) if ordinal else datetime(year, 12, 31, tzinfo=UTC)
    if day.year != year:
        raise ValueError(f"{year} has no day {ordinal}")
    return day


def _matches(name: str) -> list[tuple[re.Match[str], float]]:
    """Find the valid times in a name, from left to right."""
    found: list[tuple[re.Match[str], float]] = []
    for match in (*_CALENDAR.finditer(name), *_ORDINAL.finditer(name)):
        is_apart = all(match.end() <= other.start() or match.start() >= other.end() for other, _ in found)
        if is_apart and (seconds := _seconds(match)) is not None:
            found.append((match, seconds))
    return sorted(found, key=lambda pair: pair[0].start())


def _named_times(name: str) -> list[_NamedTime]:
    matches, times = _matches(name), []
    ends, starts = [0, *(match.end() for match, _ in matches)], [*(match.start() for match, _ in matches), None]
    for index, (match, seconds) in enumerate(matches):
        before, after = name[ends[index] : match.start()], name[match.end() : starts[index + 1]]
        label = _offset(match, after) or zone_label(after) or ("" if index else zone_label(before))
        is_archive_form = match.re is _ORDINAL and _URSI_CODE.search(before) is not None
        times.append(_NamedTime(WrittenTime(seconds, label), before, is_archive_form))
    return times


def _seconds(match: re.Match[str]) -> float | None:
    year, hour, minute, second = (int(match[name] or 0) for name in ("year", "hour", "minute", "second"))
    if match["half"] and hour <= 12:
        hour = hour % 12 + 12 * (match["half"].upper() == "P")
    try:
        if match.re is _ORDINAL:
            day = day_of_year(year, int(match["ordinal"]))
        else:
            day = datetime(year, int(match["month"]), int(match["day"]), tzinfo=UTC)
        return day.replace(hour=hour, minute=minute, second=second).timestamp()
    except ValueError:
        return None


def _offset(time: re.Match[str], after: str) -> str:
    """Return the offset that follows a time. What could also be a counter or an end time needs the site's zone."""
    if re.match(r"[_ ]?Z(?![a-z])", after, re.IGNORECASE):
        return "Z"
    if not (offset := _OFFSET.match(after)):
        return ""
    is_iso = time["colon"] == ":" or (time["joint"] in ("T", "t") and time["colon"] != "-")
    minutes_later = 60 * (int(offset["hours"]) - int(time["hour"])) + int(offset["minutes"] or 0) - int(time["minute"])
    could_be_end = not time["second"] and 0 < minutes_later <= 60
    if offset["sign"] == "+" or is_iso or (offset["minutes"] and not could_be_end):
        return offset[0].lstrip("_ ")
    return zone_label(after) or LOCAL


def _is_offset(seconds: float) -> bool:
    return abs(seconds) <= 14 * 3600 and not seconds % 900
