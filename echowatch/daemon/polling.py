"""Watching folders and polling archives, and putting the files that they give into the ledger."""

import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.indices import store_indices
from echowatch.catalog.inputs import ledger, sources
from echowatch.catalog.inputs.sources import SourceKey
from echowatch.core.times import DAY_S
from echowatch.daemon.scheduler import Scheduler
from echowatch.daemon.supervisor import DaemonContext, StreamSupervisor
from echowatch.errors import CatalogError, EchowatchError
from echowatch.ingest.sources.folder import FolderSource, file_state, input_state
from echowatch.ingest.sources.http import Behind, RateLimiter, Request
from echowatch.ingest.sources.indices import IndexSource
from echowatch.ingest.sources.polled import PolledSource
from echowatch.ingest.sources.watcher import FolderWatcher
from echowatch.settings.config import Config
from echowatch.settings.folders import SiteFolders, misplaced_files
from echowatch.settings.home import Home
from echowatch.streams.stream_settings import Source

log = logging.getLogger(__name__)

REPORT_UNREAD_EVERY_S = 10
MOST_PASSED_OVER = 1000
CHECK_INDICES_EVERY_S = 60
# A poll catches up for this share of its interval, so that the next one is not missed.
CATCH_UP_SHARE = 0.9
# A slow source gives the quicker ones of its site this long to bring the same soundings.
HEAD_START_S, CHECK_EVERY_S = 30, 0.5

Limiters = defaultdict[object, RateLimiter]
"""The rate limiter of each host and port."""


def configured_sources(home: Home, config: Config) -> dict[SourceKey, Source]:
    """Return the sources of every stream that is switched on."""
    return {
        SourceKey(stream, site, source.name): source
        for stream in config.enabled_streams()
        for site, source in config.sources(stream, home)
    }


def index_sources(config: Config) -> dict[SourceKey, IndexSource]:
    """Return the source of the space-weather indices, if one is configured."""
    return {SourceKey("indices", "", config.indices.type): config.indices} if config.indices else {}


class SourceQueue:
    """Queues one source's files in the ledger. It is the daemon's `DownloadQueue`."""

    def __init__(self, key: SourceKey, supervisor: StreamSupervisor, catalog: CatalogWriter, folder: Path) -> None:
        self.key, self.folder = key, folder
        self._supervisor, self._catalog = supervisor, catalog
        self.passed_over: set[Path] = set()
        """Some of the files that the stream does not read."""

    def enqueue(self, files: list[tuple[Path, str]], folders: SiteFolders | None = None) -> None:
        """Queue the inputs among these files, each given with its signature, and wake the stream.

        With `folders`, each goes to the site of the nearest one.
        """
        stream, by_site = self._supervisor.stream, defaultdict(list)
        signatures = {
            path: signature
            for path, signature in files
            if stream.wants(path) or path in stream.companions_of(stream.input_of(path))
        }
        if len(self.passed_over) < MOST_PASSED_OVER and len(signatures) < len(files):
            self.passed_over |= {path for path, _ in files if path not in signatures and stream.input_of(path) == path}
        for path in dict.fromkeys(map(stream.input_of, signatures)):
            # A folder, or a file with companions, has one signature for all its files.
            own = None if (companions := stream.companions_of(path)) else signatures.get(path)
            if signature := own or ((state := input_state(path, companions)) and state.signature):
                site, proper = folders.locate(path) if folders else (None, path)
                by_site[self.key.site if site is None else site].append((proper, signature))
        if by_site:
            with self._catalog.transaction() as db:
                for site, inputs in by_site.items():
                    ledger.enqueue(db, self.key.stream, site, inputs)
            self._supervisor.wake.set()

    def retry_rejected(self) -> None:
        """Queue the downloads again whose fault may have passed, such as a wrong clock or a missing DEM."""
        with self._catalog.read() as db:
            paths = sources.files_to_retry(db, self.key)
        self.enqueue([(path, state.signature) for path in paths if (state := file_state(path))])

    def deliver(self, path: Path) -> None:
        if state := file_state(path):
            self.enqueue([(path, state.signature)])

    def has(self, path: Path, sounding: float | None = None) -> bool:
        stream, site, _ = self.key
        with self._catalog.read() as db:
            return ledger.has_file(db, stream, path) or sources.has_sounding(db, stream, site, sounding)

    def is_idle(self) -> bool:
        """Return whether all the files of the source's site have been processed."""
        with self._catalog.read() as db:
            return not sources.has_pending_files(db, self.key.stream, self.key.site)

    def is_finished(self, path: Path) -> bool:
        with self._catalog.read() as db:
            return ledger.is_finished(db, self.key.stream, path)

    def position(self) -> Any:
        with self._catalog.read() as db:
            return sources.position(db, self.key)

    def save_position(self, value: Any) -> None:
        with self._catalog.transaction() as db:
            sources.save_position(db, self.key, value)


class SourcePoller:
    """Scans each configured folder and polls each archive at intervals, and records how that went."""

    def __init__(self, daemon: DaemonContext, limiters: Limiters) -> None:
        self._home, self._config, self._catalog = daemon.home, daemon.config, daemon.catalog
        self._metrics, self._stop = daemon.metrics, daemon.stop
        self._watchers: dict[SourceKey, FolderWatcher] = {}
        self._inboxes: list[SourceQueue] = []
        self._unread: dict[str, tuple[int, str]] | None = None
        self._limiters, self._sources = limiters, configured_sources(self._home, self._config)
        self._unfinished: set[SourceKey] = set()
        self._last_errors: dict[SourceKey, str | None] = {}

    def start(self, supervisors: list[StreamSupervisor], scheduler: Scheduler) -> None:
        """Schedule every source."""
        by_name = {each.stream.name: each for each in supervisors}
        folders = {name: SiteFolders(self._home, self._config, name) for name in by_name}
        for key, source in self._sources.items():
            supervisor = by_name[key.stream]
            self._metrics.add_source(supervisor.stream, key)
            if isinstance(source, FolderSource):
                queue = SourceQueue(key, supervisor, self._catalog, source.path)
                self._watchers[key] = FolderWatcher(source.path, partial(queue.enqueue, folders=folders[key.stream]))
                if not key.site:
                    self._inboxes.append(queue)
                seconds, job = self._config.rescan_seconds, self._watchers[key].scan
            else:
                queue = SourceQueue(key, supervisor, self._catalog, self._home.downloads.joinpath(*key))
                limiter = self._limiters[source.host]
                seconds, job = source.interval_seconds, partial(self._poll, source, queue, limiter)
            scheduler.every(seconds, " ".join(key), partial(self._run_and_record, key, job))
        for key, indices in index_sources(self._config).items():
            self._metrics.source_errors.labels(*key)
            scheduler.every(CHECK_INDICES_EVERY_S, "indices", partial(self._poll_indices_if_due, key, indices))
        scheduler.every(
            min(self._config.rescan_seconds, REPORT_UNREAD_EVERY_S), "report unread files", self._report_unread
        )

    def folder_error(self, stream: str) -> str | None:
        """Return what is wrong with a stream's folders. A server that is down is no fault of this machine."""
        return next(filter(None, (self._last_errors.get(key) for key in self._watchers if key.stream == stream)), None)

    def stop(self) -> None:
        """Stop watching the folders."""
        for watcher in self._watchers.values():
            watcher.stop()

    def _report_unread(self) -> None:
        """Log the files in the inbox that nothing reads, and record them for `status`."""
        found = list(islice(misplaced_files(self._home, self._config), MOST_PASSED_OVER))
        for inbox in self._inboxes:
            inbox.passed_over = {path for path in inbox.passed_over.copy() if file_state(path)}
            reason = f"{inbox.key.stream} takes them for plots or notes: move any inputs to their own stream's inbox"
            found += [(reason, path) for path in sorted(inbox.passed_over.copy())]
        unread: dict[str, tuple[int, str]] = {}
        for reason, path in found:
            count, example = unread.get(reason, (0, os.fsencode(path).decode(errors="backslashreplace")))
            unread[reason] = count + 1, example
        if unread != self._unread:
            for reason in unread.keys() - (self._unread or {}).keys():
                log.warning("files such as %s are not read, because %s", unread[reason][1], reason)
            with suppress(CatalogError), self._catalog.transaction() as db:
                sources.record_unread(db, ((reason, *rest) for reason, rest in unread.items()))
                self._unread = unread

    def _poll(self, source: PolledSource, queue: SourceQueue, limiter: RateLimiter) -> None:
        key, ends = queue.key, time.monotonic() + CATCH_UP_SHARE * source.interval_seconds
        self._unfinished.add(key)
        try:
            queue.retry_rejected()
            may_catch_up = self._wait_for_quicker_sources(source, queue)
            catch_up_s = max(ends - time.monotonic(), CHECK_EVERY_S) if may_catch_up else 0
            with closing(source.client(limiter, self._stop, catch_up_s)) as client:
                source.poll(self._config.sites(key.stream)[key.site], client, queue, datetime.now(UTC).date())
        finally:
            if not isinstance(sys.exception(), Behind):
                self._unfinished.discard(key)

    def _wait_for_quicker_sources(self, source: PolledSource, queue: SourceQueue) -> bool:
        """Return whether the site's quicker archives have given all that they have, and it has been processed."""
        quicker = {
            key
            for key, other in self._sources.items()
            if key[:2] == queue.key[:2]
            and isinstance(other, PolledSource)
            and other.pause_seconds < source.pause_seconds
        }
        deadline = time.monotonic() + HEAD_START_S
        while quicker and not self._stop.wait(CHECK_EVERY_S) and time.monotonic() < deadline:
            if not quicker & self._unfinished and queue.is_idle():
                return True
        return not quicker

    def _poll_indices_if_due(self, key: SourceKey, source: IndexSource) -> None:
        """The time of the last request is stored, so that restarts cannot break the publisher's limit."""

        def poll() -> None:
            is_whole = source.wants_whole(abs(now - last.get("whole", 0)) / DAY_S)
            indices = source.fetch(is_whole, self._stop)
            with self._catalog.transaction() as db:
                store_indices(db, indices)
                sources.save_position(db, key, asked | {"whole": now} if is_whole else asked)

        with suppress(CatalogError):
            with self._catalog.transaction() as db:
                last, now, url = sources.position(db, key) or {}, time.time(), str(Request(str(source.url)))
                if last.get("url") == url and 0 <= now - last["asked"] < 3600 * source.interval_hours:
                    return
                sources.save_position(db, key, asked := last | {"asked": now, "url": url})
            self._run_and_record(key, poll)

    def _run_and_record(self, key: SourceKey, job: Callable[[], None]) -> None:
        error, is_fault = None, False
        try:
            job()
        except Exception as failure:
            error = str(failure) if isinstance(failure, EchowatchError | OSError) else repr(failure)
            is_fault = not isinstance(failure, Behind)
        if self._stop.is_set():
            return
        if is_fault:
            self._metrics.source_errors.labels(*key).inc()
        if error != self._last_errors.get(key):
            level = logging.WARNING if is_fault else logging.INFO
            log.log(level, "%s: %s", " ".join(filter(None, key)), error or "working again, and up to date")
        self._last_errors[key] = error
        with suppress(CatalogError), self._catalog.transaction() as db:  # the writer remembers the fault for /healthz
            if error and not is_fault:
                sources.record_catching_up(db, key, error)
            else:
                sources.record_poll(db, key, error)
