"""Turning written times into UTC for all readers: zones, changes of the clocks, and dates that cannot be right."""

import math
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from dateutil import parser as dates

from echowatch.core.times import DAY_S, iso
from echowatch.errors import BadInput, NotReady
from echowatch.ingest.reading import Floats

LOCAL = "LT"
UTC_LABELS = ("Z", "UT", "UTC", "GMT")
# Hours ahead of UTC. An abbreviation with several meanings needs the site's zone to choose one.
ABBREVIATIONS: dict[str, tuple[float, ...]] = {
    name: hours
    for names, hours in {
        "Z UT UTC GMT WET": (0,),
        "CET MEZ WAT": (1,),
        "CEST MESZ EET SAST CAT": (2,),
        "EEST MSK EAT": (3,),
        "PKT": (5,),
        "ICT WIB": (7,),
        "AWST BJT HKT MYT PHT SGT WITA": (8,),
        "JST KST": (9,),
        "ACST": (9.5,),
        "AEST": (10,),
        "ACDT": (10.5,),
        "AEDT": (11,),
        "NZST": (12,),
        "NZDT": (13,),
        "BRST": (-2,),
        "ART BRT CLST": (-3,),
        "CLT EDT": (-4,),
        "COT EST PET": (-5,),
        "MDT": (-6,),
        "MST PDT": (-7,),
        "AKDT": (-8,),
        "AKST": (-9,),
        "HST": (-10,),
        "ADT": (-3, 4),
        "AST": (-4, 3),
        "BST": (1, 6),
        "CDT": (-5, -4),
        "CST": (-6, -5, 8, 9.5),
        "GST": (4, -2, 10),
        "IST": (5.5, 2, 1),
        "PST": (-8, 8),
    }.items()
    for name in names.split()
}
_ORDINARY_WORDS = {"art", "cat", "cot", "eat", "est", "ist", "pet", "wet"}
_LOCAL_WORDS = {LOCAL, "LST", "LOCAL", "LOCALTIME"}
_OFFSET = re.compile(r"(?:UTC?|GMT)? ?([-+])(\d\d?)(?:[-_.:]?([0-5]\d))?", re.IGNORECASE)
_ZONE_WORD = re.compile(r"(?<![a-z])(?:(?:UTC?|GMT) ?[-+]\d\d?(?::?\d\d)?(?!\d)|[a-z]{2,}(?![a-z\d]))", re.IGNORECASE)
_ZONE_LINE = re.compile(r"\W*(?:time[ _]?zone|(?:all )?times? (?:are |is )?in\b)[\s:=,;\"]*([^,;\"\t]+)", re.IGNORECASE)
_CLOCK_AND_ZONE = re.compile(
    r"(?P<time>.*?\d:\d\d?(?::\d\d?(?:[.,]\d+)?)?(?![\d:])(?: ?[AP]\.?M\b\.?)?)(?P<zone>.*?)(?P<year> \d{4})?",
    re.IGNORECASE,
)

# A clock that has lost its setting starts again in 1970, and there are no radar records from before 1930.
_RESET_CLOCK_S, _EARLIEST_S = (-DAY_S, 365 * DAY_S), -40 * 365 * DAY_S
_LATEST_S = 4e9
# In the repeated hour, a row may be this much before or after the one above it and still be taken to follow it.
_STEP_BACK_S, _STEP_FORWARD_S = 360, 1800


class WrittenTime(NamedTuple):
    """A date and time as a file gives it."""

    seconds: float
    """The Unix time that it would be in UTC."""
    label: str = ""
    """The zone that it states, such as UTC, -03:00, JST or LT."""

    def to_utc(self, zone: ZoneInfo | None) -> float:
        """Convert it to Unix seconds, given the site's zone. Raise BadInput unless it has exactly one meaning."""
        first, second = (self.seconds - offset for offset in _offsets(self.seconds, self.label, zone))
        if first != second:
            written = f"{datetime.fromtimestamp(self.seconds, UTC):%Y-%m-%d %H:%M}"
            raise BadInput(f"{written} falls in a change of the clocks in {zone}: write UTC or an offset")
        return first


def zone_label(text: str) -> str:
    """Return the zone that a heading or a part of a name mentions, or an empty string."""
    for word in _ZONE_WORD.findall(text):
        is_abbreviation = word.upper() in ABBREVIATIONS and (word.isupper() or word.lower() not in _ORDINARY_WORDS)
        if is_abbreviation or word.upper() in _LOCAL_WORDS or _OFFSET.fullmatch(word):
            return word
    return ""


def declared_zone(header: Iterable[str]) -> str:
    """Return the zone from a header line such as "Time zone: JST", or an empty string."""
    for match in filter(None, map(_ZONE_LINE.match, header)):
        text = match[1].strip(" .")
        is_whole_label = _OFFSET.fullmatch(text) or re.fullmatch(r"[A-Z][a-z]+/[\w/-]+", text)
        if label := text if is_whole_label else zone_label(text):
            return label
    return ""


def parse_time(text: str, default: datetime) -> WrittenTime:
    """Parse a date with its time and zone. What it leaves out comes from `default`. Raise ValueError if it is none."""
    label = ""
    if match := _CLOCK_AND_ZONE.fullmatch(text.strip()):
        rest = match["zone"].strip(" ()[]")
        # CF time units may give an offset with no sign, as in "10:00:00 0:00".
        rest = f"+{rest}" if re.fullmatch(r"\d\d?(:\d\d)?", rest) else rest
        if _OFFSET.fullmatch(rest) or re.fullmatch(r"[A-Za-z][A-Za-z_/ ]*", rest):
            text, label = match["time"] + (match["year"] or ""), zone_label(rest) or rest
    if not label and (label := zone_label(text)):
        text = re.sub(rf"\(?{re.escape(label)}\)?", " ", text)
    parsed = dates.parse(text, default=default)
    return WrittenTime(parsed.timestamp(), label if parsed.tzinfo is default.tzinfo else "UTC")


def possible_times(written: Floats, label: str, zone: ZoneInfo | None) -> Floats:
    """Convert written times to UTC. Return two rows, by the clocks before and after any change at that time."""
    if (offset := _fixed_offset(label or ("UTC" if zone is None else ""))) is not None:
        return np.broadcast_to(written - offset, (2, len(written)))
    usable = np.nan_to_num(written).clip(_EARLIEST_S, _LATEST_S)
    quarters, which = np.unique(usable // 900 * 900, return_inverse=True)
    offsets = np.array([_offsets(quarter, label, zone) for quarter in quarters.tolist()]).reshape(-1, 2)
    return written - offsets[which].T


def _fixed_offset(label: str) -> float | None:
    if (match := _OFFSET.fullmatch(label)) and int(match[2]) <= 14:
        return int(match[1] + "1") * (3600 * int(match[2]) + 60 * int(match[3] or 0))
    hours = ABBREVIATIONS.get(label.upper(), ())
    return 3600 * hours[0] if len(hours) == 1 else None


def _offsets(written: float, label: str, zone: ZoneInfo | None) -> tuple[float, float]:
    """Return the seconds ahead of UTC before and after any change of the clocks at this time."""
    if (offset := _fixed_offset(label or ("UTC" if zone is None else ""))) is not None:
        return offset, offset
    if "/" in label:
        try:
            zone, label = ZoneInfo(label), ""
        except (KeyError, ValueError, OSError) as error:
            raise BadInput(f"its time zone {label[:40]!r} is not known") from error
    is_local = not label or label.upper() in _LOCAL_WORDS
    if zone is None:
        what = "may be in local time" if is_local else f"is in {label[:40]!r}, which does not name one zone"
        raise BadInput(f"its time {what}: set the site's time_zone")
    local = datetime.fromtimestamp(written, UTC).replace(tzinfo=zone)
    if label.upper() == "LST":
        standard = _ahead(local) - (local.dst() or timedelta()).total_seconds()
        return standard, standard
    if is_local:
        return _ahead(local), _ahead(local.replace(fold=1))
    # A logger may keep winter time all year, so the other season counts too.
    moments = (local, local.replace(fold=1), local.replace(month=1, day=1), local.replace(month=7, day=1))
    by_name = [_ahead(moment) for moment in moments if moment.tzname() == label.upper()]
    by_offset = [offset for offset in map(_ahead, moments) if offset / 3600 in ABBREVIATIONS.get(label.upper(), ())]
    if offsets := by_name or by_offset:
        return offsets[0], offsets[0]
    raise BadInput(f"its time is in {label[:40]!r}, which is not a time of {zone}: correct the site's time_zone")


def _ahead(local: datetime) -> float:
    return (local.utcoffset() or timedelta()).total_seconds()


@dataclass
class RecordTimes:
    """Chooses the time of each record in a file, and finds the records whose times cannot be used.

    Only earlier records are consulted, so a file gives the same times whether it is read whole or in parts.
    """

    previous: float = -math.inf
    is_certain: bool = False
    """If false, `previous` is in a repeated hour and may be an hour later."""
    first_future: float = math.inf
    """The earliest time that was left out for being in the future."""

    def choose(self, possible: Floats) -> tuple[Floats, dict[int, str]]:
        """Take what `possible_times` returns. Return the times, with NaN and a reason for each that is left out."""
        before, after = possible
        is_future = before > time.time() + DAY_S
        is_wrong = (before < _EARLIEST_S) | ((before > _RESET_CLOCK_S[0]) & (before < _RESET_CLOCK_S[1]))
        reasons = dict.fromkeys(np.flatnonzero(np.isnan(before)).tolist(), "it has no valid time")
        for flags, why in ((is_future, "is in the future"), (is_wrong, "cannot be right")):
            reasons |= {i: f"it is dated {_date(before[i])}, which {why}" for i in np.flatnonzero(flags).tolist()}
        self.first_future = float(before[is_future].min(initial=self.first_future))
        is_dated = ~(is_future | is_wrong | np.isnan(before))
        times = np.where(is_dated & (before <= after), before, np.nan)
        self._resolve_repeated_hour(times, after)
        unresolved = np.flatnonzero(is_dated & np.isnan(times)).tolist()
        return times, reasons | dict.fromkeys(unresolved, "it falls in a change of the clocks: write UTC or an offset")

    def _resolve_repeated_hour(self, times: Floats, after: Floats) -> None:
        dated = np.flatnonzero(~np.isnan(times))
        is_repeated = (times < after)[dated]
        for place in np.flatnonzero(is_repeated).tolist():
            if place and not is_repeated[place - 1]:
                self.previous, self.is_certain = float(times[dated[place - 1]]), True
            first, second = float(times[dated[place]]), float(after[dated[place]])
            if first < self.previous - _STEP_BACK_S <= second:
                self.previous, self.is_certain = second, True
            else:
                self.is_certain &= -_STEP_BACK_S <= first - self.previous <= _STEP_FORWARD_S
                self.previous = first
            times[dated[place]] = self.previous if self.is_certain else np.nan
        if len(dated) and not is_repeated[-1]:
            self.previous, self.is_certain = float(times[dated[-1]]), True

    def refusal(self, reason: str) -> BadInput:
        """Return the error for a file with no usable time. One from the future is tried again later."""
        return NotReady(reason) if self.first_future < math.inf else BadInput(reason)


def usable_times(possible: Floats, place: Callable[[int], str] = lambda i: f"record {i + 1}") -> tuple[Floats, str]:
    """Choose the times of a whole file's records, which are in UTC or as `possible_times` returns them.

    Return them, with NaN for those that are left out, and a note about those. Raise an error if none is left.
    """
    chooser = RecordTimes()
    times, reasons = chooser.choose(np.broadcast_to(possible, (2, possible.shape[-1])))
    if not reasons:
        return times, ""
    first = f"{place(min(reasons))}: {reasons[min(reasons)]}"
    if len(reasons) == len(times):
        raise chooser.refusal(first)
    return times, left_out(first, len(reasons))


def left_out(first_fault: str, count: int) -> str:
    """Return the note for a file from which rows or records were left out."""
    return f"{first_fault}; {count:,} bad row(s) left out" if count else ""


def _date(seconds: float) -> str:
    return iso(seconds) if -6e10 < seconds < 2.5e11 else f"{seconds:.3g} s from 1970"
