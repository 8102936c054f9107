"""When an image was taken and from which orbit, and how that is found for a GeoTIFF."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from math import asin, cos, pi, radians, sin
from typing import NamedTuple

from dateutil.parser import isoparse

from echowatch.core.times import DAY_S, iso

# Every Sentinel-1 satellite flies 175 orbits in 12 days, and starts relative orbit 1 at this time of day.
ORBITS, CYCLE_DAYS, FIRST_NODE_S = 175, 12, 64_795
PERIOD_S = CYCLE_DAYS * DAY_S / ORBITS
INCLINATION = radians(98.18)
# From the track to mid-swath, seen from the Earth's centre.
OFF_TRACK = radians(4.2)
# TIFFTAG_DATETIME is not among them, because it says when the file was written.
TIME_TAGS = (
    *("ZERO_DOPPLER_START_TIME", "ACQUISITION_START_TIME", "ACQUISITION_DATETIME", "ACQUISITION_TIME", "ACQUIRED"),
    *("START_TIME", "DATETIME", "ACQUISITION_DATE"),
)
ORBIT_TAGS = ("TRACK_NUMBER", "RELATIVE_ORBIT_NUMBER", "RELATIVE_ORBIT", "RELATIVEORBITNUMBER_START")
_DATE = re.compile(
    r"(?<!\d)(20[1-9]\d)[-_.]?(\d\d)[-_.]?(\d\d)(?:[Tt_ -]?([01]\d|2[0-3])[-_:]?([0-5]\d)(?:[-_:]?([0-5]\d))?)?(?!\d)"
)
_ORBIT = re.compile(r"(?<![A-Za-z\d])[RT](\d{3})(?![A-Za-z\d])")
_BURST = re.compile(r"T(\d{3})[-_]\d{6}[-_]IW")
_PLATFORM = re.compile(r"(?<![A-Z\d])S(?:ENTINEL-?)?1([A-H])(?![A-Z])")
_OPERA_MADE = re.compile(r"(?<=\dZ_)\d{8}T\d{6}Z")


class Metadata(NamedTuple):
    """What identifies an image, and decides which others it can be compared with. Times are Unix seconds."""

    name: str
    platform: str
    absolute_orbit: int
    """The same for all slices of a pass. For a GeoTIFF it counts orbits since 1970."""
    relative_orbit: int | None
    orbit_start: float
    processed: float
    start: float
    end: float
    dated: bool
    chain: str
    """How the backscatter was made."""
    part: str = ""
    """Tells apart the bursts or tiles of a pass, which may start at the same time."""


def geotiff_metadata(name: str, tags: Mapping[str, str], centre: tuple[float, float], chain: str) -> Metadata:
    """Describe a GeoTIFF from its tags, whose keys are in capitals, or else from its name."""
    stated = time_in_tags(tags) or _time_in_name(name)
    start = stated or 0.0
    # Midnight stands for a day with no time.
    orbit, orbit_start = (start % DAY_S and orbit_at(start, *centre)) or (None, start)
    numbers = [*(tags[key] for key in ORBIT_TAGS if key in tags), *(_BURST if orbit else _ORBIT).findall(name)]
    orbit = next((int(each) for each in numbers if each.isdecimal() and 1 <= int(each) <= ORBITS), orbit)
    letter = _PLATFORM.search(f"{tags.get('PLATFORM', '')} {name}".upper())
    made = _OPERA_MADE.search(name)
    return Metadata(
        name=name,
        platform=f"S1{letter[1] if letter else ''}",
        absolute_orbit=int(orbit_start // PERIOD_S),
        relative_orbit=orbit,
        orbit_start=orbit_start,
        processed=(made and _time_in_name(made[0])) or start,
        start=start,
        end=start + 1,
        dated=stated is not None,
        chain=chain,
        part="{:.3f},{:.3f}".format(*centre),
    )


def orbit_at(time: float, longitude: float, latitude: float) -> tuple[int, float] | None:
    """Return the relative orbit that sees a place at this time, and when it began. Return None if none does.

    The orbit is sun-synchronous, so each relative orbit has its own time of day, 8 minutes from the next one.
    """
    local_hour = (time / 3600 + longitude / 15) % 24
    sine = (sin(radians(latitude)) + sin(OFF_TRACK) * cos(INCLINATION)) / (cos(OFF_TRACK) * sin(INCLINATION))
    if abs(local_hour % 12 - 6) > 4 or abs(sine) > 1:
        return None
    # It flies north in the evening, and south in the morning.
    flown = asin(sine) % (2 * pi) if local_hour > 12 else pi - asin(sine)
    slot = round((time - flown / (2 * pi) * PERIOD_S - FIRST_NODE_S) / DAY_S * ORBITS)
    return slot * pow(CYCLE_DAYS, -1, ORBITS) % ORBITS + 1, FIRST_NODE_S + slot * DAY_S / ORBITS


def time_in_tags(tags: Mapping[str, str]) -> float | None:
    """Return the first time of acquisition that the tags give in ISO form. Without a zone it is UTC."""
    if (milliseconds := tags.get("SYSTEM_TIME_START", "")).isdecimal() and len(milliseconds) == 13:
        return int(milliseconds) / 1000
    for text in (tags.get(key, "").strip() for key in TIME_TAGS):
        with suppress(ValueError):
            if _DATE.match(text):
                time = isoparse(text)
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return None


def date_conflict(name: str, tags: Mapping[str, str]) -> str | None:
    """Return a note if the name gives another day than the tags do."""
    tagged, named = time_in_tags(tags), _time_in_name(name)
    if tagged and named and abs(tagged - named) >= DAY_S:
        return f"it is dated {iso(tagged)} by its tags, and not by its name"
    return None


def _time_in_name(name: str) -> float | None:
    """A name with two days and no time of day is that of a composite, which has no one date."""
    times = []
    for fields in _DATE.findall(name):
        year, month, day, hour, minute, second = (int(each or 0) for each in fields)
        with suppress(ValueError):
            times.append(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    return times[0] if times and (times[0] % DAY_S or max(times) // DAY_S == min(times) // DAY_S) else None
