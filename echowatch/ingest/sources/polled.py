"""What every polled source has in common, and the polling of archives that are arranged by day."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

from pydantic import Field, HttpUrl

from echowatch.errors import SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.http import Client, Request, Unavailable
from echowatch.ingest.sources.settings import Settings


class DownloadQueue(Protocol):
    """Where a polled source keeps its position and hands over its downloads."""

    folder: Path
    """The source's own folder, at downloads/STREAM/SITE/SOURCE. Files go in a subfolder for their day."""

    def position(self) -> Any:
        """Return the stored position, or None before the first poll."""

    def save_position(self, value: Any) -> None:
        """Store a position, which JSON must be able to hold."""

    def has(self, path: Path) -> bool:
        """Return whether this file has been delivered before."""

    def is_finished(self, path: Path) -> bool:
        """Return whether this file has been processed, so that it may be deleted."""

    def deliver(self, path: Path) -> None:
        """Queue a downloaded file for processing."""


class PolledSource(Settings):
    """The settings and methods of every source that is polled over HTTP."""

    type: str
    url: HttpUrl
    interval_seconds: float = Field(300, ge=0.1)
    pause_seconds: float = Field(0.5, ge=0)
    late_days: int = Field(2, ge=0, le=366)
    since: date | None = None

    @property
    def name(self) -> str:
        """Return the name under which the source is reported."""
        return self.type

    @property
    def base(self) -> str:
        """Return the server's URL, ending in a slash."""
        return str(self.url).rstrip("/") + "/"

    def check_site(self, site: Site) -> None:
        """Raise ValueError if the server cannot be asked about this site."""

    @abstractmethod
    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        """Download and deliver the new files, then raise SourceError if any of them failed."""


class RemoteFile(NamedTuple):
    """A file that an archive offers, and the request that downloads it."""

    name: str
    """Its name on disk. The source makes sure that it is a plain one."""
    request: Request


class Day(NamedTuple):
    """One day of an archive, and a function that lists its files."""

    date: date
    list_files: Callable[[], list[RemoteFile]]


class ArchiveSource(PolledSource):
    """A polled source whose files are arranged by day."""

    max_file_bytes: ClassVar[int] = 64 * 2**20

    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        Poll(self, site.code or "", client, downloads, today).run()

    @abstractmethod
    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        """Yield the days in the range that may have files, oldest first. A listing that fails must raise."""

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        """Return whether a download looks complete. A server may list a picture while still receiving it."""
        return not head.startswith(b"\x89PNG") or b"IEND" in tail


class Poll:
    """One pass over an archive.

    The position trails the newest day that had files, not the clock, so neither downtime here nor a delay of
    weeks there loses anything. A day with a failure is remembered until a later pass gets all of it.
    """

    def __init__(self, source: ArchiveSource, site: str, client: Client, downloads: DownloadQueue, today: date) -> None:
        self._source, self._site, self._client, self._downloads, self._today = (source, site, client, downloads, today)
        self._late = timedelta(source.late_days)
        self._since = source.since and source.since.isoformat()
        stored = downloads.position()
        if not stored or (self._since and stored["since"] != self._since):
            stored = {"from": self._since or (today - self._late).isoformat(), "retry": [], "guessed": True}
        self._from, self._is_guess = date.fromisoformat(stored["from"]), stored.get("guessed", False)
        if self._is_guess and not self._since:
            self._from = min(self._from, today - self._late)  # the clock that it was guessed by may have been ahead
        self._retry = {date.fromisoformat(day) for day in stored["retry"]}
        self._errors: list[SourceError] = []

    def run(self) -> None:
        """Download every new file, then raise SourceError if any of them failed."""
        self._save()
        if self._from > self._today:
            raise SourceError(f"it is polled from {self._from} on, but this machine's clock says {self._today}")
        overdue = sorted(day for day in self._retry if day < self._from)
        for first, last in [(self._from, self._today), *((day, day) for day in overdue)]:
            for day in self._source.days(self._client, self._site, first, last):
                self._take(day)
        if self._errors:
            raise SourceError.first_of(self._errors)

    def _take(self, day: Day) -> None:
        errors_before = len(self._errors)
        files: list[RemoteFile] = []
        self._attempt(lambda: files.extend(day.list_files()))
        for file in files:
            if not self._downloads.has(path := self._downloads.folder / day.date.isoformat() / file.name):
                self._attempt(partial(self._download, file, path))
        if len(self._errors) > errors_before:
            self._retry.add(day.date)
        else:
            self._retry.discard(day.date)
        if files:
            self._from, self._is_guess = max(self._from, day.date - self._late), False
        self._save()

    def _download(self, file: RemoteFile, path: Path) -> None:
        self._client.download(file.request, path, self._source.max_file_bytes, self._source.is_whole)
        self._downloads.deliver(path)

    def _attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Unavailable:
            raise
        except SourceError as error:
            self._errors.append(error)

    def _save(self) -> None:
        retry = sorted(day.isoformat() for day in self._retry)
        position = {"from": self._from.isoformat(), "retry": retry, "since": self._since, "guessed": self._is_guess}
        self._downloads.save_position(position)
