"""A Madrigal server: experiments, their files, and downloads in the user's own name."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from functools import partial
from pathlib import PurePosixPath
from typing import ClassVar, Literal

from pydantic import Field, HttpUrl, SecretStr

from echowatch.errors import SourceError
from echowatch.ingest.compression import plain_name
from echowatch.ingest.eiscat.profiles import INSTRUMENT_CODES
from echowatch.ingest.eiscat.reader import MAX_FILE_BYTES
from echowatch.ingest.netcdf import HDF5_SIGNATURE
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.archive import ArchiveSource, Day, NothingToFetch, RemoteFile
from echowatch.ingest.sources.http import Client, Request
from echowatch.ingest.sources.polled import versioned_name

FITTED_KINDS = range(6400, 6414)
DEFAULT_OR_REAL_TIME = ("1", "4")
HDF5 = -2
# Replies have no quoting, and names may hold commas, so fields are found by their neighbours.
_EXPERIMENT = re.compile(r"(?P<id>\d+),.*?,(?P<year>\d{4}),(?P<month>\d+),(?P<day>\d+),(?:\d+,){3}\d{4},.*")
_FILE = re.compile(r"(?P<path>/[^,]+),(?P<kind>\d+),.*?,(?P<category>[1-4]),.*,(?P<private>[01])(?:,[^,]*)?")
_FILE_TIME = re.compile(r"'(?P<path>.+)', (?P<time>\d{4}-\d\d-\d\d \d\d:\d\d:\d\d)")


class MadrigalSource(ArchiveSource):
    """Settings for polling a Madrigal server for fitted EISCAT results."""

    type: Literal["madrigal"]
    url: HttpUrl = HttpUrl("https://madrigal.eiscat.se/madrigal/")
    # Madrigal logs who downloads. These are kept out of echowatch's own logs and catalogue.
    user_fullname: SecretStr = Field(min_length=1)
    user_email: SecretStr = Field(min_length=3)
    user_affiliation: SecretStr = Field(min_length=1)
    instrument: int | None = None
    kinds: list[int] = Field(list(FITTED_KINDS), min_length=1)
    interval_seconds: float = Field(1800, ge=0.1)
    # Files appear, and are re-analysed, weeks after the run.
    late_days: int = Field(45, ge=0, le=3660)

    max_file_bytes: ClassVar[int] = MAX_FILE_BYTES

    def check_site(self, site: Site) -> None:
        if self.instrument is None and site.code not in INSTRUMENT_CODES:
            raise ValueError(
                f"give {site.code} its Madrigal instrument code, or name it one of {', '.join(INSTRUMENT_CODES)}"
            )

    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        """Yield the days on which experiments began. There may be none, since the radars run in campaigns."""
        query = {"code": self.instrument or INSTRUMENT_CODES[site], "local": 1}
        for edge, day, clock in (("start", first, (0, 0, 0)), ("end", last, (23, 59, 59))):
            parts = zip(
                ("year", "month", "day", "hour", "min", "sec"), (day.year, day.month, day.day, *clock), strict=True
            )
            query |= {edge + name: value for name, value in parts}
        experiments: dict[date, list[str]] = {}
        for match in _lines(client, Request(f"{self.base}getExperimentsService.py", query), _EXPERIMENT):
            began = date(int(match["year"]), int(match["month"]), int(match["day"]))
            experiments.setdefault(began, []).append(match["id"])
        days = sorted(experiments, reverse=True)
        return (Day(day, partial(self._files, client, day, experiments[day])) for day in days)

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        return head.startswith(HDF5_SIGNATURE)

    def _files(self, client: Client, day: date, experiment_ids: list[str]) -> list[RemoteFile]:
        files, others = [], set()
        for experiment_id in reversed(experiment_ids):
            listed = _lines(client, Request(f"{self.base}getExperimentFilesService.py", {"id": experiment_id}), _FILE)
            paths = [PurePosixPath(match["path"]) for match in listed if not self._why_unwanted(match)]
            others |= set(filter(None, map(self._why_unwanted, listed)))
            for folder in sorted({path.parent for path in paths}):
                request = Request(f"{self.base}listFileTimesService.py", {"expDir": str(folder)})
                times = {
                    PurePosixPath(match["path"]).name: match["time"] for match in _lines(client, request, _FILE_TIME)
                }
                files += [self._remote(path, times, request) for path in paths if path.parent == folder]
        if others and not files:
            raise NothingToFetch(f"nothing is fetched for {day}, whose files are only {', '.join(sorted(others))}")
        return files

    def _why_unwanted(self, file: re.Match[str]) -> str | None:
        if int(file["kind"]) not in self.kinds:
            return f"of kind {file['kind']} (not in `kinds`)"
        if file["category"] not in DEFAULT_OR_REAL_TIME:
            return "earlier or alternative analyses"
        return None if file["private"] == "0" else "private"

    def _remote(self, path: PurePosixPath, times: dict[str, str], listing: Request) -> RemoteFile:
        """Describe a download. A new analysis keeps the name, so the time of change is added to the name on disk."""
        if path.name not in times:
            raise SourceError(f"{listing}: it gives no time for {path.name}")
        user = {
            name: getattr(self, name).get_secret_value() for name in ("user_fullname", "user_email", "user_affiliation")
        }
        request = Request(f"{self.base}getMadfile.cgi", {"fileName": str(path), "fileType": HDF5, **user})
        changed = datetime.fromisoformat(times[path.name])
        return RemoteFile(versioned_name(plain_name(path.name), changed, ".hdf5"), request)


def _lines(client: Client, request: Request, pattern: re.Pattern[str]) -> list[re.Match[str]]:
    """Fetch a listing and match its lines. Errors come with HTTP 200, so every line must match."""
    lines = [line.strip()[:2000] for line in client.text(request).splitlines() if line.strip()]
    matches = [match for line in lines if (match := pattern.fullmatch(line))]
    if len(matches) < len(lines):
        raise SourceError(f"{request}: the reply is an error message, not a listing")
    return matches
