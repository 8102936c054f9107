"""Fetching listed ionogram pictures from NOAA's archive, one at a time."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, date, datetime
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from echowatch.core.times import iso
from echowatch.errors import SourceError
from echowatch.ingest.ionograms.names import stamp_from_name
from echowatch.ingest.ionograms.sounding import Stamp
from echowatch.ingest.sources.archive import Day, RemoteFile
from echowatch.ingest.sources.http import Client, RateLimiter, Throttled, Unavailable
from echowatch.ingest.sources.noaa import NoaaSource
from echowatch.training.progress import with_progress

log = logging.getLogger(__name__)

T = TypeVar("T")
MAX_RESTS_IN_A_ROW = 5


def picture_path(folder: Path, stamp: Stamp) -> Path:
    return folder / f"{_day(stamp).year}" / f"{stamp.station}_{iso(stamp.time or 0).replace(':', '')}.png"


def fetch_pictures(source: NoaaSource, stamps: Iterable[Stamp], folder: Path) -> dict[Stamp, str]:
    """Return why any did not come. Those already in `folder` cost no request, so a stopped run resumes."""
    wanted = sorted({stamp for stamp in stamps if not picture_path(folder, stamp).exists()})
    days = [(key, list(same)) for key, same in groupby(wanted, lambda stamp: (str(stamp.station), _day(stamp)))]
    pacer = RateLimiter(waits_out_rests=True)
    with closing(Client(pacer, source.pause_seconds, threading.Event())) as client:
        fetcher = _Fetcher(source, client, pacer, folder)
        try:
            for (station, day), same in with_progress(days, "days fetched"):
                fetcher.fetch_day(station, day, same)
        except Unavailable as error:
            raise SourceError(f"{error}. What was fetched is kept: run the command again to go on") from error
    return fetcher.failures


class _Fetcher:
    def __init__(self, source: NoaaSource, client: Client, pacer: RateLimiter, folder: Path) -> None:
        self._source, self._client, self._pacer, self._folder = source, client, pacer, folder
        self._years: dict[tuple[str, int], dict[date, Day]] = {}
        self.failures: dict[Stamp, str] = {}

    def fetch_day(self, station: str, day: date, stamps: list[Stamp]) -> None:
        """Soundings are not always on the minute, so the day is listed rather than its names guessed."""
        with self._noting_failure(stamps):
            listing = self._year(station, day.year).get(day)
            files = {stamp_from_name(f.name).time: f for f in self._patiently(listing.list_files)} if listing else {}
            minutes = {when // 60 * 60: file for when, file in files.items() if when}
            for stamp in stamps:
                with self._noting_failure([stamp]):
                    self._download(files.get(stamp.time) or minutes.get(stamp.time or 0), stamp)

    def _year(self, station: str, year: int) -> dict[date, Day]:
        if (station, year) not in self._years:
            self._years[station, year] = {}  # one that fails is not asked for again
            days = partial(self._source.days, self._client, station, date(year, 1, 1), date(year, 12, 31))
            self._years[station, year] = self._patiently(lambda: {day.date: day for day in days()})
        return self._years[station, year]

    def _download(self, file: RemoteFile | None, stamp: Stamp) -> None:
        if not file:
            raise SourceError("the archive lists no such picture")
        path, source = picture_path(self._folder, stamp), self._source
        self._patiently(partial(self._client.download, file.request, path, source.max_file_bytes, source.is_whole))

    def _patiently(self, ask: Callable[[], T]) -> T:
        for _ in range(MAX_RESTS_IN_A_ROW):
            try:
                return ask()
            except Throttled:
                log.warning("the server asks for a rest of %.0f s", self._pacer.rest_left_s)
        return ask()

    @contextmanager
    def _noting_failure(self, stamps: list[Stamp]) -> Iterator[None]:
        try:
            yield
        except Unavailable:
            raise
        except SourceError as error:
            self.failures |= dict.fromkeys(stamps, str(error))


def _day(stamp: Stamp) -> date:
    return datetime.fromtimestamp(stamp.time or 0, UTC).date()
