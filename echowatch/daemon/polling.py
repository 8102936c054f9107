"""Connecting the configured sources to the ledger."""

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
from echowatch.daemon.supervisor import Shared, StreamSupervisor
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
    return {
        SourceKey(stream, site, source.name): source
        for stream in config.enabled_streams()
        for site, source in config.sources(stream, home)
    }


class Inlet:
    """One source's way into the ledger."""

    def __init__(self, key: SourceKey, line: StreamSupervisor, catalog: CatalogWriter, folder: Path) -> None:
        self.key, self.folder = key, folder
        self._line, self._catalog = line, catalog

    def offer(self, files: list[tuple[Path, str]]) -> None:
        stream = self._line.stream
        signatures = {path: signature for path, signature in files if stream.wants(path)}
        wanted = []
        for path in dict.fromkeys(map(stream.input_of, signatures)):
            if path in signatures:
                wanted.append((path, signatures[path]))
            elif state := input_state(path):  # a folder that is one input
                wanted.append((path, state.signature))
        if wanted:
            with self._catalog.transaction() as db:
                ledger.enqueue(db, self.key.stream, self.key.site, wanted)
            self._line.wake.set()

    def deliver(self, path: Path) -> None:
        if state := file_state(path):
            self.offer([(path, state.signature)])

    def look_again(self) -> None:
        """Nothing scans downloads, and a rejection may pass: the clock may have been wrong, or a DEM missing."""
        with self._catalog.read() as db:
            paths = sources.due_another_look(db, self.key)
        self.offer([(path, state.signature) for path in paths if (state := file_state(path))])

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


class Feeds:
    def __init__(self, shared: Shared) -> None:
        self._home, self._config, self._catalog = shared.home, shared.config, shared.catalog
        self._metrics, self._stop = shared.metrics, shared.stop
        self._watchers: dict[SourceKey, FolderWatcher] = {}
        self._pacers: defaultdict[object, RateLimiter] = defaultdict(RateLimiter)
        self._last_errors: dict[SourceKey, str | None] = {}

    def start(self, lines: list[StreamSupervisor], scheduler: Scheduler) -> None:
        by_name = {line.stream.name: line for line in lines}
        for key, source in configured_sources(self._home, self._config).items():
            line = by_name[key.stream]
            self._metrics.announce_source(line.stream, key)
            if isinstance(source, FolderSource):
                self._watchers[key] = FolderWatcher(source.path, Inlet(key, line, self._catalog, source.path).offer)
                seconds, visit = self._config.rescan_seconds, self._watchers[key].scan
            else:
                inlet = Inlet(key, line, self._catalog, self._home.downloads.joinpath(*key))
                pacer = self._pacers[source.url.host, source.url.port]
                seconds, visit = source.interval_seconds, partial(self._poll, source, inlet, pacer)
            scheduler.every(seconds, " ".join(key), partial(self._visit, key, visit))

    def trouble(self, stream: str) -> str | None:
        """Of its folders only. A server's outage is no ill health of this machine."""
        return next(filter(None, (self._last_errors.get(key) for key in self._watchers if key.stream == stream)), None)

    def stop(self) -> None:
        for watcher in self._watchers.values():
            watcher.stop()

    def _poll(self, source: PolledSource, inlet: Inlet, pacer: RateLimiter) -> None:
        inlet.look_again()
        with closing(Client(pacer, source.pause_seconds, self._stop)) as client:
            source.poll(self._config.sites(inlet.key.stream)[inlet.key.site], client, inlet, datetime.now(UTC).date())

    def _visit(self, key: SourceKey, visit: Callable[[], None]) -> None:
        error = None
        try:
            visit()
        except Exception as failure:
            error = str(failure) if isinstance(failure, EchowatchError | OSError) else repr(failure)
        if self._stop.is_set():
            return
        if error:
            self._metrics.source_errors.labels(*key).inc()
        if error != self._last_errors.get(key):
            log.log(logging.WARNING if error else logging.INFO, "%s: %s", " ".join(key), error or "working again")
        self._last_errors[key] = error
        with suppress(CatalogError), self._catalog.transaction() as db:  # the catalogue keeps its own fault
            sources.record_visit(db, key, error)
