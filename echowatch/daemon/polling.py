"""Watching folders and polling archives, and putting the files that they give into the ledger."""

import logging
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger, sources
from echowatch.catalog.inputs.sources import SourceKey
from echowatch.daemon.scheduler import Scheduler
from echowatch.daemon.supervisor import DaemonContext, StreamSupervisor
from echowatch.errors import CatalogError, EchowatchError
from echowatch.ingest.sources.folder import FolderSource, file_state, input_state
from echowatch.ingest.sources.http import Client, RateLimiter
from echowatch.ingest.sources.polled import PolledSource
from echowatch.ingest.sources.watcher import FolderWatcher
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.streams.stream_settings import Source

log = logging.getLogger(__name__)


def configured_sources(home: Home, config: Config) -> dict[SourceKey, Source]:
    """Return the sources of every stream that is switched on."""
    return {
        SourceKey(stream, site, source.name): source
        for stream in config.enabled_streams()
        for site, source in config.sources(stream, home)
    }


class SourceQueue:
    """Queues one source's files in the ledger. It is the daemon's `DownloadQueue`."""

    def __init__(self, key: SourceKey, supervisor: StreamSupervisor, catalog: CatalogWriter, folder: Path) -> None:
        self.key, self.folder = key, folder
        self._supervisor, self._catalog = supervisor, catalog

    def enqueue(self, files: list[tuple[Path, str]]) -> None:
        """Queue the inputs among these files, each given with its signature, and wake the stream."""
        stream, inputs = self._supervisor.stream, []
        signatures = {path: signature for path, signature in files if stream.wants(path)}
        for path in dict.fromkeys(map(stream.input_of, signatures)):
            if path in signatures:
                inputs.append((path, signatures[path]))
            elif state := input_state(path):  # a folder that is one input
                inputs.append((path, state.signature))
        if inputs:
            with self._catalog.transaction() as db:
                ledger.enqueue(db, self.key.stream, self.key.site, inputs)
            self._supervisor.wake.set()

    def retry_rejected(self) -> None:
        """Queue the downloads again whose fault may have passed, such as a wrong clock or a missing DEM."""
        with self._catalog.read() as db:
            paths = sources.files_to_retry(db, self.key)
        self.enqueue([(path, state.signature) for path in paths if (state := file_state(path))])

    def deliver(self, path: Path) -> None:
        if state := file_state(path):
            self.enqueue([(path, state.signature)])

    def has(self, path: Path) -> bool:
        with self._catalog.read() as db:
            return ledger.has_file(db, self.key.stream, path)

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

    def __init__(self, daemon: DaemonContext) -> None:
        self._home, self._config, self._catalog = daemon.home, daemon.config, daemon.catalog
        self._metrics, self._stop = daemon.metrics, daemon.stop
        self._watchers: dict[SourceKey, FolderWatcher] = {}
        self._limiters: defaultdict[object, RateLimiter] = defaultdict(RateLimiter)
        self._last_errors: dict[SourceKey, str | None] = {}

    def start(self, supervisors: list[StreamSupervisor], scheduler: Scheduler) -> None:
        """Schedule every source."""
        by_name = {each.stream.name: each for each in supervisors}
        for key, source in configured_sources(self._home, self._config).items():
            supervisor = by_name[key.stream]
            self._metrics.add_source(supervisor.stream, key)
            if isinstance(source, FolderSource):
                queue = SourceQueue(key, supervisor, self._catalog, source.path)
                self._watchers[key] = FolderWatcher(source.path, queue.enqueue)
                seconds, job = self._config.rescan_seconds, self._watchers[key].scan
            else:
                queue = SourceQueue(key, supervisor, self._catalog, self._home.downloads.joinpath(*key))
                limiter = self._limiters[source.url.host, source.url.port]
                seconds, job = source.interval_seconds, partial(self._poll, source, queue, limiter)
            scheduler.every(seconds, " ".join(key), partial(self._run_and_record, key, job))

    def folder_error(self, stream: str) -> str | None:
        """Return what is wrong with a stream's folders. A server that is down is no fault of this machine."""
        return next(filter(None, (self._last_errors.get(key) for key in self._watchers if key.stream == stream)), None)

    def stop(self) -> None:
        """Stop watching the folders."""
        for watcher in self._watchers.values():
            watcher.stop()

    def _poll(self, source: PolledSource, queue: SourceQueue, limiter: RateLimiter) -> None:
        queue.retry_rejected()
        with closing(Client(limiter, source.pause_seconds, self._stop)) as client:
            source.poll(self._config.sites(queue.key.stream)[queue.key.site], client, queue, datetime.now(UTC).date())

    def _run_and_record(self, key: SourceKey, job: Callable[[], None]) -> None:
        error = None
        try:
            job()
        except Exception as failure:
            error = str(failure) if isinstance(failure, EchowatchError | OSError) else repr(failure)
        if self._stop.is_set():
            return
        if error:
            self._metrics.source_errors.labels(*key).inc()
        if error != self._last_errors.get(key):
            log.log(logging.WARNING if error else logging.INFO, "%s: %s", " ".join(key), error or "working again")
        self._last_errors[key] = error
        with suppress(CatalogError), self._catalog.transaction() as db:  # the writer remembers the fault for /healthz
            sources.record_poll(db, key, error)
