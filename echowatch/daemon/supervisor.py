"""One stream in the daemon: keeping a crew with the chosen model at work. A fault here holds up no other stream."""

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
from echowatch.errors import EchowatchError
from echowatch.ingest.sources.folder import input_state
from echowatch.pipeline.commit import CommitSummary
from echowatch.pipeline.executor import Executor, LocalExecutor, live_staffing
from echowatch.pipeline.infer import WorkerContext
from echowatch.pipeline.read import ReadResult
from echowatch.pipeline.runner import Pipeline
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.settings.model_choice import FOLLOW_EVERY_S, Follower, ModelChoice, bundle_in_use
from echowatch.streams.registry import STREAMS
from echowatch.streams.stream import Stream
from echowatch.workers.pool import ForkServer

# A file that will not parse may be in a pause of a slow transfer, until it has lain still this long.
REJECT_AFTER_S = 3.0
IDLE_WAKE_S = 0.5
# A process is replaced in milliseconds. Its loss is shown for longer.
LOSS_STANDS_S = 5.0


class Worker:
    def __init__(self, stream: Stream, catalog: CatalogWriter, metrics: Metrics) -> None:
        self.stream, self.heartbeat = stream, Heartbeat()
        self._catalog, self._metrics = catalog, metrics
        self._postponed: dict[int, float] = {}

    def step(self, executor: Executor, called_off: Callable[[], bool] = lambda: False) -> bool:
        """Process what is queued, and say whether there was anything. After a fault the files stay queued."""
        return Pipeline(self.stream, self._catalog, executor, self).run(called_off)

    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
        now = time.monotonic()
        self._postponed = {id_: due for id_, due in self._postponed.items() if due > now}
        with self._catalog.read() as db:
            return ledger.next_files(db, self.stream.name, limit, [*self._postponed, *(file.id for file in busy)])

    def is_final(self, arrival: ReadResult) -> bool:
        """What was read counts only if the file held still throughout, or is of a kind that grows."""
        self.heartbeat.beat()
        file, state = arrival.file, input_state(arrival.file.path)
        if state is None:
            log.warning("%s went away before it was processed", file.path)
            with self._catalog.transaction() as db:
                ledger.forget_file(db, file)
            return False
        if state.signature != file.signature:
            with self._catalog.transaction() as db:
                ledger.enqueue(db, self.stream.name, file.site, [(file.path, state.signature)])
        elif not arrival.rejection or state.age_s > REJECT_AFTER_S:
            return True
        self._postponed[file.id] = time.monotonic() + IDLE_WAKE_S
        return arrival.bookmark is not None

    def recorded(self, receipt: CommitSummary) -> None:
        self.heartbeat.report(None)
        self._metrics.count(self.stream, receipt)

    def process_lost(self, cause: str) -> None:
        log.error("%s: %s", self.stream.name, cause)
        self.heartbeat.report(cause)
        self.heartbeat.notice.post(cause, LOSS_STANDS_S)
        self._metrics.readers_lost.labels(self.stream.name).inc()


log = logging.getLogger(__name__)

FINISH_WITHIN_S = 20
RETRY_AFTER_FAULT_S = 2.0
# An idle crew shrinks to one process, which stays for an instrument that writes every minute or two.
REST_AFTER_S, EXPECT_MORE_S = 5.0, 150.0


@dataclass(frozen=True)
class Shared:
    """What the streams have in common."""

    home: Home
    config: Config
    catalog: CatalogWriter
    metrics: Metrics
    fork_server: ForkServer
    stop: threading.Event


class StreamSupervisor:
    def __init__(self, name: str, shared: Shared) -> None:
        self.stream, self._shared = STREAMS[name], shared
        self._worker = Worker(self.stream, shared.catalog, shared.metrics)
        self.heartbeat, self.wake = self._worker.heartbeat, threading.Event()
        self.bundle: Bundle | None = None
        """The model that serves. Until one has passed its probes, the stream's files are only queued."""
        self._executor: LocalExecutor | None = None
        self._staffing = live_staffing(self.stream, shared.config.hang_seconds)
        self._at_work, self._is_switching, self._last_work = threading.Lock(), False, -inf
        shared.metrics.announce_stream(self.stream)
        self._turn(self._staff)

    def needs_restart(self) -> bool:
        """Not before its crew has had time to end a hung process, or the input at fault would never be set aside."""
        return self.heartbeat.is_stalled(grace_s=self._staffing.patience_s)

    @contextmanager
    def working(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, name=self.stream.name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._shared.stop.set()
            self.wake.set()
            thread.join(FINISH_WITHIN_S)
            if thread.is_alive():
                log.warning("%s: its current files stay queued for the next start", self.stream.name)

    def _work(self) -> None:
        stop = self._shared.stop
        while not self.bundle:
            if stop.wait(min(self._shared.config.rescan_seconds, STALL_S / 2)):
                return
            self._turn(self._staff)
        threading.Thread(
            target=self._follow, args=(self.bundle,), name=f"{self.stream.name} model", daemon=True
        ).start()
        while not stop.is_set():
            self.wake.clear()
            if self._turn(self._step):
                self.wake.wait(IDLE_WAKE_S)
            else:
                stop.wait(RETRY_AFTER_FAULT_S)
        self._dismiss()

    def _turn(self, work: Callable[[], object]) -> bool:
        """Say whether it went well. After a fault the next crew is of new processes, which mends a lost GPU too."""
        with self._at_work:
            try:
                work()
            except Exception as error:
                if (fault := str(error) or repr(error)) != self.heartbeat.fault:
                    is_explained = isinstance(error, EchowatchError | OSError)
                    log.error("%s waits: %s", self.stream.name, fault, exc_info=not is_explained)
                self.heartbeat.report(fault)
                self._dismiss()
                return False
            self.heartbeat.report(None)
            return True

    def _step(self) -> None:
        executor = self._executor or self._staff()
        if self._worker.step(executor, lambda: self._is_switching or self._shared.stop.is_set()):
            self._last_work = time.monotonic()
        elif (idle_s := time.monotonic() - self._last_work) > REST_AFTER_S:
            executor.rest(expects_more=idle_s < EXPECT_MORE_S)

    def _staff(self) -> LocalExecutor:
        bundle = self.bundle or bundle_in_use(self._shared.home, self._shared.config, self.stream.name)
        return self._employ(self._hire(bundle))

    def _hire(self, bundle: Bundle) -> LocalExecutor:
        home, config = self._shared.home, self._shared.config
        kit = WorkerContext(bundle, config.backend, home.engine_cache, config.sites(self.stream.name))
        return LocalExecutor(self._shared.fork_server, kit, self._staffing, self.heartbeat.beat)

    def _employ(self, executor: LocalExecutor) -> LocalExecutor:
        self._dismiss()
        self._executor, self.bundle = executor, executor.bundle
        if self._shared.metrics.show_engine(self.stream, executor.bundle, executor.trial):
            log.info("%s", executor.trial.describe(executor.bundle))
        if executor.trial.repair:
            self.heartbeat.notice.post(executor.trial.repair, self._shared.config.notice_seconds)
        return executor

    def _dismiss(self) -> None:
        executor, self._executor = self._executor, None
        if executor:
            executor.close()

    def _follow(self, serving: Bundle) -> None:
        """Not a scheduled job, since building an engine would count as many missed runs."""
        shared = self._shared
        follower = Follower(ModelChoice(shared.home, shared.config, self.stream.name), serving, self._switch)
        while not shared.stop.is_set():
            with suppress(OSError):  # a full disk must not end the following
                follower.follow()
            shared.stop.wait(FOLLOW_EVERY_S)

    def _switch(self, bundle: Bundle) -> None:
        """The old model serves until the new one has passed its probes. What it has not recorded stays queued."""
        executor = self._hire(bundle)
        self._is_switching = True
        with self._at_work:
            self._employ(executor)
            self._is_switching = False
        self.wake.set()
