"""Polling an archive that is arranged by day: the newest data first, and then the backlog behind it."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import date, timedelta
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

from echowatch.errors import SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.http import Behind, Client, Request, Unavailable
from echowatch.ingest.sources.polled import DownloadQueue, PolledSource, series_prefix

log = logging.getLogger(__name__)

ONE_DAY, RECENT = timedelta(1), timedelta(13)
# This many of the newest files count as new data. The others wait their turn with the backlog.
LIVE_FILES = 3
MOST_FAILURES_KEPT = 1000


class NothingToFetch(SourceError):
    """The archive has nothing of the kind that is wanted. That is a fault only if the poll finds no file at all."""


class RemoteFile(NamedTuple):
    """A file that an archive offers, and the request that downloads it."""

    name: str
    """Its name on disk. The source makes sure that it is a plain one."""
    request: Request
    sha256: str = ""
    sounding: float | None = None
    """Its time, if it is not worth a request once another source has given that sounding."""


class Day(NamedTuple):
    """One day of an archive, and a function that lists its files, newest first."""

    date: date
    list_files: Callable[[], list[RemoteFile]]


class ArchiveSource(PolledSource):
    """A polled source whose files are arranged by day."""

    max_file_bytes: ClassVar[int] = 64 * 2**20
    days_per_listing: ClassVar[int] = 36_600

    def poll(self, site: Site, client: Client, downloads: DownloadQueue, today: date) -> None:
        Poll(self, site.code or "", client, downloads, today).run()

    @abstractmethod
    def days(self, client: Client, site: str, first: date, last: date) -> Iterator[Day]:
        """Yield the days in the range that may have files, newest first. A listing that fails must raise."""

    def is_whole(self, head: bytes, tail: bytes) -> bool:
        """Return whether a download looks complete. A server may list a picture while still receiving it."""
        return not head.startswith(b"\x89PNG") or b"IEND" in tail


class Poll:
    """One pass over an archive, from today backwards.

    The days from `from` on are listed again and again. It trails the newest day that had files, not the clock, so
    neither downtime here nor a delay of weeks there loses anything. The days that it leaves behind are the backlog,
    and are listed once more. A day with a failure is remembered until a later pass gets all of it.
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
        self._backlog = [(date.fromisoformat(a), date.fromisoformat(b)) for a, b in stored.get("backlog", ())]
        self._failed: list[str] = stored.get("failed", [])
        self._listed: set[date] = set()
        self._files_seen = 0
        self._second_tries: list[tuple[RemoteFile, Path]] = []
        self._errors: list[SourceError] = []
        self._remarks: list[NothingToFetch] = []

    def run(self) -> None:
        """Download every new file. Raise SourceError if any failed, and otherwise Behind if some are left."""
        self._save()
        if self._from > self._today:
            raise SourceError(f"it is polled from {self._from} on, but this machine's clock says {self._today}")
        try:
            self._walk_all()
        except Behind:
            if not self._errors:
                raise
        finally:
            self._save()
        if faults := self._errors or ([] if self._files_seen else self._remarks):
            raise SourceError.first_of(faults)
        for remark in self._remarks:
            _warn_once(f"{self._site} {self._source.name}: {remark}")

    def _walk_all(self) -> None:
        recent = max(self._from, self._today - max(self._late, RECENT))
        if not self._backlog:
            self._add_to_backlog(before=recent)
        self._walk(recent, self._today)
        with self._client.catching_up():
            while self._backlog:
                self._walk(*max(self._backlog))
            for day in sorted(self._retry - self._listed, reverse=True):
                self._walk(day, day)
            self._retry &= self._listed  # the others have left the archive
            # These go last, so that files that always fail cannot use up a slow server's allowance.
            for file, path in sorted(self._second_tries, key=lambda each: self._failed.index(each[0].name)):
                self._download(file, path)

    def _walk(self, first: date, last: date) -> None:
        while last >= first:
            start = max(first, last - timedelta(self._source.days_per_listing - 1))
            with self._noting(NothingToFetch):
                for day in self._source.days(self._client, self._site, start, last):
                    if day.date not in self._listed:
                        self._take(day)
                    self._done_back_to(max(day.date, start))
            self._done_back_to(start)
            last = start - ONE_DAY

    def _take(self, day: Day) -> None:
        left_before = len(self._errors) + len(self._second_tries)
        files: list[RemoteFile] = []
        with self._noting(SourceError):
            files = day.list_files()
        if files:
            self._add_to_backlog(before=day.date - self._late)
            self._from, self._is_guess = max(self._from, day.date - self._late), False
        for file in files:
            self._files_seen += 1
            if not self._downloads.has(path := self._downloads.folder / str(day.date) / file.name, file.sounding):
                self._take_file(file, path)
        self._listed.add(day.date)
        if len(self._errors) + len(self._second_tries) > left_before:
            self._retry.add(day.date)
        else:
            self._retry.discard(day.date)

    def _take_file(self, file: RemoteFile, path: Path) -> None:
        is_live = self._files_seen <= LIVE_FILES
        if file.name in self._failed and not is_live:
            self._second_tries.append((file, path))
        else:
            with nullcontext() if is_live else self._client.catching_up():
                self._download(file, path)

    def _download(self, file: RemoteFile, path: Path) -> None:
        errors_before, source = len(self._errors), self._source
        with self._noting(SourceError):
            self._client.download(file.request, path, source.max_file_bytes, source.is_whole, file.sha256)
            self._downloads.deliver(path)
            self._delete_earlier_versions(path)
        with suppress(ValueError):
            self._failed.remove(file.name)
        self._failed += [file.name] * (len(self._errors) > errors_before)

    def _delete_earlier_versions(self, path: Path) -> None:
        """A file that grows all day would otherwise be kept in a hundred versions."""
        if prefix := series_prefix(path):
            for other in path.parent.iterdir():
                if other < path and series_prefix(other) == prefix and self._downloads.is_finished(other):
                    other.unlink(missing_ok=True)

    @contextmanager
    def _noting(self, kind: type[SourceError]) -> Iterator[None]:
        """Keep an error of this kind for the end of the pass, unless it makes further requests pointless."""
        try:
            yield
        except Unavailable:
            raise
        except NothingToFetch as remark:
            self._remarks.append(remark)
        except kind as error:
            self._errors.append(error)

    def _add_to_backlog(self, before: date) -> None:
        first = max([self._from, *(last + ONE_DAY for _, last in self._backlog)])
        self._backlog += [(first, before - ONE_DAY)] * (first < before)

    def _done_back_to(self, day: date) -> None:
        self._backlog = [(first, min(last, day - ONE_DAY)) for first, last in self._backlog if first < day]
        self._save()

    def _save(self) -> None:
        self._downloads.save_position(
            {
                "from": str(self._from),
                "since": self._since,
                "guessed": self._is_guess,
                "backlog": [list(map(str, span)) for span in self._backlog],
                "retry": sorted(map(str, self._retry)),
                "failed": self._failed[-MOST_FAILURES_KEPT:],
            }
        )


@lru_cache(1000)
def _warn_once(text: str) -> None:
    log.warning("%s", text)
