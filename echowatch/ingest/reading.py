"""What a reader is told about a site, and what comes of reading a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from echowatch.core.records import Observation


class Site(NamedTuple):
    """From the settings. An inbox file has none of it."""

    code: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    input: Any = None
    """The stream's own settings for reading this site's files."""


NO_SITE = Site()


class Reading(NamedTuple):
    observations: list[Observation]
    note: str | None = None
    """What was wrong, though not enough to reject the file."""


class Increment(NamedTuple):
    """What a growing file has gained. It is an input of its own."""

    reading: Reading
    offset: int
    sha256: str
    """Of the bytes from `offset` on."""
    bookmark: str
    """Where to carry on from."""


class InputFiles(NamedTuple):
    path: Path
    """What it is reported as."""
    files: Sequence[Path]
    companions: Sequence[Path] = ()
    """Files that add to it if they can be read."""
