"""One stream in the daemon: its queue of files, and the thread that keeps the pipeline running on it."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger
from echowatch.catalog.inputs.ledger import QueuedFile
from echowatch.daemon.health import STALL_S, Heartbeat
from echowatch.daemon.metrics import Metrics
from echowatch.engines.bundle import Bundle
from echowatch.errors import CatalogError, EchowatchError
from echowatch.ingest.sources.folder import input_state
from echowatch.jobs.outdated import queue_changed_sites, worker_context
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import Executor, LocalExecutor, daemon_pool
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.settings.model_choice import FOLLOW_EVERY_S, ChoiceWatcher, ModelChoice, bundle_in_use
from echowatch.streams.stream import Stream
from echowatch.workers.fork_server import ForkServer

log = logging.getLogger(__name__)

# A file that cannot be parsed may be in a pause of a slow transfer, until it has not changed for this long.
REJECT_AFTER_S = 3.0
IDLE_WAKE_S = 0.5
# A lost worker is replaced in milliseconds, but its loss is shown for this long.
SHOW_LOSS_S = 5.0
# After this long, new files get their turn again.
STALE_WINDOWS_FOR_S = 2.0
FINISH_WITHIN_S = 20
RETRY_AFTER_FAULT_S = 2.0
# An idle stream keeps one worker process for a while, since many instruments write every minute or two.
STOP_IDLE_AFTER_S, EXPECT_MORE_S = 5.0, 150.0


@dataclass(frozen=True)
class DaemonContext:
    """What all parts of a running daemon share."""

    home: Home
    config: Config
    catalog: CatalogWriter
    metrics: Metrics
    fork_server: ForkServer
    stop: threading.Event


class LedgerQueue:
    """The daemon's `FileQueue`: the files of one stream that are pending in the catalogue's ledger."""

    def __init__(self, stream: Stream, catalog: CatalogWriter, metrics: Metrics) -> None:
        self.stream, self.heartbeat = stream, Heartbeat()
        self._catalog, self._metrics = catalog, metrics
        self._postponed: dict[int, float] = {}

    def process(self, executor: Executor, should_stop: Callable[[], bool] = lambda: False) -> bool:
        """Process the pending files, or else some stale windows. Return whether there were any."""
        pipeline, until = Pipeline(self._catalog, executor, self), time.monotonic() + STALE_WINDOWS_FOR_S
        return pipeline.run(should_stop) or pipeline.infer_stale_windows(
            lambda: should_stop() or time.monotonic() > until
        )

    def next_files(self, limit: int, in_progress: Sequence[QueuedFile]) -> list[QueuedFile]:
        now = time.monotonic()
        self._postponed = {id_: due for id_, due in self._postponed.items() if due > now}
        with self._catalog.read() as db:
            return ledger.next_files(db, self.stream.name, limit, [*self._postponed, *(f.id for f in in_progress)])

    def should_commit(self, read: ReadResult) -> bool:
        """Keep what was read only if the file did not change meanwhile, or is of a kind that grows."""
        self.heartbeat.beat()
        file, state = read.file, input_state(read.file.path, self.stream.companions_of(read.file.path))
        # It may have become part of another input, such as a pair whose other file has arrived.
        if state is None or self.stream.input_of(file.path) != file.path:
            if state is None:
                log.warning("%s went away before it was processed", file.path)
            with self._catalog.transaction() as db:
                ledger.file_went_away(db, file)
            return False
        if state.signature != file.signature:
            with self._catalog.transaction() as db:
                ledger.enqueue(db, self.stream.name, file.site, [(file.path, state.signature)])
        elif not read.rejection or state.age_s > REJECT_AFTER_S:
            return True
        self._postponed[file.id] = time.monotonic() + IDLE_WAKE_S
        return read.bookmark is not None

    def committed(self, summary: CommitSummary) -> None:
        self.heartbeat.report(None)
        self._metrics.count(self.stream, summary)
        for read in summary.inputs:
            log.debug("read %s: %d observations", read.file.path, len(read.observations))

    def worker_lost(self, message: str) -> None:
        log.error("%s: %s", self.stream.name, message)
        self.heartbeat.report(message)
        self.heartbeat.notice.post(message, SHOW_LOSS_S)
        self._metrics.readers_lost.labels(self.stream.name).inc()


class StreamSupervisor:
    """Keeps one stream working with its chosen model, and recovers from faults. No other stream waits for it."""

    def __init__(self, stream: Stream, daemon: DaemonContext) -> None:
        self.stream, self._daemon = stream, daemon
        self._queue = LedgerQueue(stream, daemon.catalog, daemon.metrics)
        self.heartbeat, self.wake = self._queue.heartbeat, threading.Event()
        self.bundle: Bundle | None = None
        """The model in use. Until one has passed its probes, the stream's files are only queued."""
        self._executor: LocalExecutor | None = None
        self._pool = daemon_pool(stream, daemon.config.hang_seconds)
        self._busy, self._is_switching, self._last_work = threading.Lock(), False, -inf
        self._has_checked_settings = False
        daemon.metrics.add_stream(stream)
        self._attempt(self._start_executor)

    def needs_restart(self) -> bool:
        """Return whether the stream is stuck. A hung worker gets its timeout first, so that its input is rejected."""
        return self.heartbeat.is_stalled(grace_s=self._pool.timeout_s)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Process the stream's files in the background for as long as the block lasts."""
        thread = threading.Thread(target=self._run, name=self.stream.name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._daemon.stop.set()
            self.wake.set()
            thread.join(FINISH_WITHIN_S)
            if thread.is_alive():
                log.warning("%s: its current files stay queued for the next start", self.stream.name)

    def _run(self) -> None:
        stop = self._daemon.stop
        while not self.bundle:
            if stop.wait(min(self._daemon.config.rescan_seconds, STALL_S / 2)):
                return
            self._attempt(self._start_executor)
        name = f"{self.stream.name} model"
        threading.Thread(target=self._watch_model_choice, args=(self.bundle,), name=name, daemon=True).start()
        while not stop.is_set():
            self.wake.clear()
            if self._attempt(self._process_queue):
                self.wake.wait(IDLE_WAKE_S)
            else:
                stop.wait(RETRY_AFTER_FAULT_S)
        self._close_executor()

    def _attempt(self, work: Callable[[], object]) -> bool:
        """Do the work, report any fault, and return whether there was none."""
        with self._busy:
            try:
                work()
            except Exception as error:
                if (fault := str(error) or repr(error)) != self.heartbeat.fault:
                    is_explained = isinstance(error, EchowatchError | OSError)
                    log.error("%s waits: %s", self.stream.name, fault, exc_info=not is_explained)
                self.heartbeat.report(fault)
                # New processes can open a lost GPU again, but they cannot help with a locked or full disk.
                if not isinstance(error, CatalogError | OSError):
                    self._close_executor()
                return False
            self.heartbeat.report(None)
            return True

    def _process_queue(self) -> None:
        executor = self._executor or self._start_executor()
        if not self._has_checked_settings:
            wanted = executor.context.wanted()
            if count := queue_changed_sites(self._daemon.catalog, self.stream.name, wanted, self.heartbeat.beat):
                log.info("%s: the settings have changed, so %d files are read again", self.stream.name, count)
            self._has_checked_settings = True
        if self._queue.process(executor, lambda: self._is_switching or self._daemon.stop.is_set()):
            self._last_work = time.monotonic()
        elif (idle_s := time.monotonic() - self._last_work) > STOP_IDLE_AFTER_S:
            executor.stop_idle(expects_more=idle_s < EXPECT_MORE_S)

    def _start_executor(self) -> LocalExecutor:
        bundle = self.bundle or bundle_in_use(self._daemon.home, self._daemon.config, self.stream.name)
        return self._use_executor(self._new_executor(bundle))

    def _new_executor(self, bundle: Bundle) -> LocalExecutor:
        context = worker_context(self._daemon.home, self._daemon.config, self.stream, bundle)
        return LocalExecutor(self._daemon.fork_server, context, self._pool, self.heartbeat.beat)

    def _use_executor(self, executor: LocalExecutor) -> LocalExecutor:
        self._close_executor()
        self._executor, self.bundle, info = executor, executor.context.bundle, executor.engine_info
        if self._daemon.metrics.show_engine(self.stream, self.bundle, info):
            log.info("%s", info.describe(self.bundle))
        if info.repair:
            self.heartbeat.notice.post(info.repair, self._daemon.config.notice_seconds)
        return executor

    def _close_executor(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.close()

    def _watch_model_choice(self, in_use: Bundle) -> None:
        """This is not a scheduled job, since the time to build an engine would count as many missed runs."""
        daemon = self._daemon
        watcher = ChoiceWatcher(ModelChoice(daemon.home, daemon.config, self.stream.name), in_use, self._switch_model)
        while not daemon.stop.is_set():
            with suppress(OSError):  # a full disk must not end this thread
                watcher.check()
            daemon.stop.wait(FOLLOW_EVERY_S)

    def _switch_model(self, bundle: Bundle) -> None:
        """The old model works until the new one has passed its probes. What it has not committed stays queued."""
        executor = self._new_executor(bundle)
        self._is_switching = True
        with self._busy:
            self._use_executor(executor)
            self._is_switching = False
        self.wake.set()
