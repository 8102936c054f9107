"""What all readers share: the site that they are given, and the results that they return."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from echowatch.core.records import Observation
from echowatch.core.stations import UNKNOWN_SITE, find_station, site_code

Floats = NDArray[np.floating]
Position = tuple[float, float]
"""Degrees north and east."""

OWN_OUTPUT = "it was written by echowatch, and results are not observations: give the instrument's own file"

_MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|title|p\b|h1|\?xml|!--)", re.IGNORECASE)


class Site(NamedTuple):
    """What the settings say about the site of a file. A file in the inbox has no such settings."""

    code: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    input: Any = None
    """The stream's own settings for reading this site's files."""
    time_zones: Mapping[str, ZoneInfo | None] = {}
    """Every site that the stream has in the settings, with its `time_zone`. Downloads are in UTC, and get none."""
    takes_exports: bool = False
    """Whether echowatch's own exports are read too. They are no observations, but a dataset may be made from them."""


NO_SITE = Site()


class Reading(NamedTuple):
    """The observations read from a file."""

    observations: list[Observation]
    note: str | None = None
    """What was wrong, though not enough to reject the file."""


class Increment(NamedTuple):
    """The part that a growing file has gained since it was last read. It is recorded as a separate input."""

    reading: Reading
    offset: int
    sha256: str
    """The hash of the bytes from `offset` on."""
    bookmark: str
    """Where the next reading starts."""


class InputFiles(NamedTuple):
    """The files that together make one input."""

    path: Path
    """The path under which the input is reported."""
    files: Sequence[Path]
    companions: Sequence[Path] = ()
    """Files that add to it if they can be read."""


def choose_site(site: Site, *named: str | None) -> tuple[str, str | None]:
    """Return the code to file an input under, and a note if that is not its folder's site.

    `named` are the stations that it names, the most trusted first. Only a known one overrides the folder.
    """
    codes = [code for name in named if name and (code := site_code(name))]
    if not site.code:
        return next(iter(codes), UNKNOWN_SITE), None
    known = (code for code in codes if code == site.code or code in site.time_zones or find_station(code))
    if (code := next(known, site.code)) == site.code:
        return code, None
    return code, f"it names the station {code}, so it is filed there and not under {site.code}"


def plausible_position(latitude: float | None, longitude: float | None) -> Position | None:
    """Round a file's position to 0.01 degree, with longitude from -180 to 180. Return None for a fill value."""
    if latitude is None or longitude is None or not (abs(latitude) <= 90 and -180 <= longitude <= 360):
        return None
    position = round(float(latitude), 2), round((float(longitude) + 180) % 360 - 180, 2)
    return position if any(position) else None


def joined_notes(*notes: str | None) -> str | None:
    """Join the notes that are not empty into one."""
    return "; ".join(filter(None, notes)) or None


def is_web_page(data: bytes) -> bool:
    """Return whether the data is HTML or XML, which servers often send as an error message."""
    return _MARKUP.match(data[:1024]) is not None
