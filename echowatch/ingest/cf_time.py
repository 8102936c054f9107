"""Times in the CF convention: numbers in a unit since an epoch, in a calendar."""

import re
import warnings
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np

from echowatch.core.times import DAY_S
from echowatch.errors import BadInput
from echowatch.ingest.reading import Floats
from echowatch.ingest.timestamps import WrittenTime, possible_times, zone_label

# The zone is split off here, because cftime silently ignores one that it does not understand, such as "-6:00".
_UNITS = re.compile(
    r"(?:decimal |fractional )?(?P<unit>[a-zµ]+) (?:since|after|from) "
    r"(?P<date>\d{1,4}[-/.]\d\d?[-/.]\d\d?|\d{8})"
    r"(?:[ T_](?P<clock>\d\d?(?::\d\d?){1,2}(?:\.\d*)?|\d{6}|\d{4}|\d\d?)(?![\d:]))? ?(?P<zone>.*)",
    re.IGNORECASE,
)
_UNIX_JULIAN_DAY = 2_440_588
_REAL_CALENDARS = ("standard", "gregorian", "proleptic_gregorian", "julian")
_SMALL_UNITS = {"nanoseconds": 1e-9, "nanosecond": 1e-9, "ns": 1e-9, "us": 1e-6, "µs": 1e-6}


def decode(values: Floats, units: str, calendar: str, label: str, zone: ZoneInfo | None) -> Floats:
    """Convert CF times to Unix seconds, in the two rows that `possible_times` returns.

    The zone is the one in `units`, or else `label`, or else the site's `zone`, or else UTC.
    """
    calendar = "standard" if calendar.lower() == "utc" else calendar.lower()
    try:
        if not (match := _UNITS.fullmatch(" ".join(units.split()))):
            raise ValueError('write them like "seconds since 2021-08-15 10:00:00"')
        epoch, elapsed = _epoch_and_elapsed(values, match, calendar)
    except (ValueError, OverflowError) as error:
        raise BadInput(f"its time is in {units[:60]!r}, which gives no date ({str(error)[:120]})") from error
    label = _stated_zone(match["zone"]) or label
    if not epoch and not label:
        return np.broadcast_to(elapsed, (2, len(elapsed)))  # Unix time
    known = elapsed[np.isfinite(elapsed)]
    if len(known) and abs(known[0]) > 2 * DAY_S:
        # Far from its epoch, a local time is a clock reading that was converted to a number.
        return possible_times(epoch + elapsed, label, zone)
    return np.broadcast_to(WrittenTime(epoch, label).to_utc(zone) + elapsed, (2, len(elapsed)))


def check_precision(values: Floats) -> None:
    """Raise BadInput if times that were stored as 32-bit floats were rounded by more than a fraction of their step."""
    known = np.unique(values[np.isfinite(values)])
    if len(known) > 1 and np.median(np.diff(known)) < 8 * np.spacing(np.float32(np.median(np.abs(known)))):
        raise BadInput("its times are 32-bit floats, too coarse so far from their epoch: store them in 64 bits")


def _epoch_and_elapsed(values: Floats, units: re.Match[str], calendar: str) -> tuple[float, Floats]:
    """Return the epoch as if it were in UTC, and the real seconds since then."""
    import cftime  # many runs meet no netCDF file

    unit = units["unit"].lower()
    if unit in _SMALL_UNITS:
        unit, values = "seconds", values * _SMALL_UNITS[unit]
    since = f"{unit} since {_iso_epoch(units['date'], units['clock'] or '0')}"
    with warnings.catch_warnings(action="ignore", category=cftime.CFWarning):
        epoch, one_later = cftime.num2date([0, 1], since, calendar)
        if calendar in _REAL_CALENDARS:
            clock = 3600 * epoch.hour + 60 * epoch.minute + epoch.second + epoch.microsecond / 1e6
            return (epoch.toordinal() - _UNIX_JULIAN_DAY) * DAY_S + clock, values * (one_later - epoch).total_seconds()
        # In a calendar without leap years, the dates are right and the time between them is not.
        dates = cftime.num2date(np.nan_to_num(values), since, calendar)
    written = np.where(
        np.isnan(values), np.nan, [_real_time(*date.timetuple()[:6]) + date.microsecond / 1e6 for date in dates]
    )
    return 0.0, written


def _real_time(year: int, month: int, day: int, hour: int, minute: int, second: int) -> float:
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return np.nan


def _iso_epoch(date: str, clock: str) -> str:
    day = (date[:4], date[4:6], date[6:]) if date.isdigit() else re.split(r"[-/.]", date)
    if len(day[0]) < 4 and int(day[0]) > 1:
        raise ValueError("the date must begin with a year of four digits")
    time = re.findall(r"\d\d?", clock) if clock.isdigit() else clock.split(":")
    return "-".join(day) + " " + ":".join([*time, "0", "0"][:3])


def _stated_zone(rest: str) -> str:
    rest = rest.strip(" ()[]")
    # ARM writes the offset without a sign, as in "10:00:00 0:00".
    if offset := re.fullmatch(r"([-+]?)(\d\d?(?::?\d\d)?)(?: ?\(?(?:UTC?|GMT|Z))?", rest):
        return (offset[1] or "+") + offset[2]
    return rest if "/" in rest else zone_label(rest) or rest
