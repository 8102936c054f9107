"""Downloading a range of days from a site's archive, a little ahead of the backfill that reads them."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from datetime import date
from pathlib import Path
from typing import Any

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger, sources
from echowatch.errors import SourceError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.http import RateLimiter, Unavailable
from echowatch.ingest.sources.polled import PolledSource

log = logging.getLogger(__name__)

AHEAD = 256
# The waits between polls that bring nothing. After the last one it stops, and the same command can resume.
WAITS_S = (1, 10, 60, 300)
PRUNE_EVERY_S = 60


class ArchiveDownloads:
    """A backfill's `DownloadQueue`. It keeps its own position, so the daemon's polling is not disturbed."""

    def __init__(
        self,
        stream: str,
        folder: Path,
        catalog: CatalogWriter,
        wanted_again: Collection[Path],
        prune: Callable[[], None],
    ) -> None:
        self.folder, self._site = folder, folder.parent.name
        self.error: BaseException | None = None
        self._stream, self._catalog, self._wanted_again, self._prune = stream, catalog, set(wanted_again), prune
        self._queue: queue.Queue[Path] = queue.Queue(AHEAD)
        self._position: Any = None
        self._sent: set[Path] = set()
        self._deliveries, self._pruned = 0, time.monotonic()

    def paths(self, source: PolledSource, site: Site, first: date, last: date) -> Iterator[Path | None]:
        """Download in the background, and yield each file. Yield None while waiting for the next."""
        source = source.model_copy(update={"since": first})
        thread = threading.Thread(target=self._poll, args=(source, site, last), name="downloads", daemon=True)
        thread.start()
        while thread.is_alive() or not self._queue.empty():
            try:
                yield self._queue.get(timeout=0.02)
            except queue.Empty:
                yield None

    def position(self) -> Any:
        return self._position

    def save_position(self, value: Any) -> None:
        self._position = value

    def has(self, path: Path, sounding: float | None = None) -> bool:
        if path in self._sent or self.is_finished(path):
            return True
        with self._catalog.read() as db:
            return path not in self._wanted_again and sources.has_sounding(db, self._stream, self._site, sounding)

    def is_finished(self, path: Path) -> bool:
        with self._catalog.read() as db:
            return path not in self._wanted_again and ledger.is_finished(db, self._stream, path)

    def deliver(self, path: Path) -> None:
        if not self.has(path):
            self._sent.add(path)
            self._wanted_again.discard(path)
            self._deliveries += 1
            self._queue.put(path)
        if time.monotonic() - self._pruned > PRUNE_EVERY_S:
            self._sent = {each for each in self._sent if not self.is_finished(each)}
            self._prune()
            self._pruned = time.monotonic()

    def _poll(self, source: PolledSource, site: Site, last: date) -> None:
        waits, limiter = iter(WAITS_S), RateLimiter(waits_out_rests=True)
        while True:
            before, self.error = self._deliveries, None
            try:
                with closing(source.client(limiter, threading.Event())) as client:
                    return source.poll(site, client, self, last)
            except Exception as error:
                self.error = error
            if self._deliveries > before:
                waits = iter(WAITS_S)
            elif not isinstance(self.error, Unavailable):
                return None
            if not isinstance(self.error, SourceError) or (wait_s := next(waits, None)) is None:
                return None
            log.warning("%s; trying again in %d s", self.error, wait_s)
            time.sleep(wait_s)
