"""One stream in the daemon: keeping a crew with the chosen model at work. A fault here holds up no other stream."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import inf

from echowatch.catalog.connection import Catalog
from echowatch.daemon.children import Nursery
from echowatch.daemon.config import Config
from echowatch.daemon.crews import LocalCrew, live_staffing
from echowatch.daemon.health import STALL_S
from echowatch.daemon.home import Home
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.model_choice import FOLLOW_EVERY_S, Follower, ModelChoice, bundle_in_use
from echowatch.daemon.stages import Kit
from echowatch.daemon.streams import STREAMS
from echowatch.daemon.worker import IDLE_WAKE_S, Worker
from echowatch.engines.bundle import Bundle
from echowatch.errors import EchowatchError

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
    catalog: Catalog
    metrics: Metrics
    nursery: Nursery
    stop: threading.Event


class Line:
    def __init__(self, name: str, shared: Shared) -> None:
        self.stream, self._shared = STREAMS[name], shared
        self._worker = Worker(self.stream, shared.catalog, shared.metrics)
        self.pulse, self.wake = self._worker.pulse, threading.Event()
        self.bundle: Bundle | None = None
        """The model that serves. Until one has passed its probes, the stream's files are only queued."""
        self._crew: LocalCrew | None = None
        self._staffing = live_staffing(self.stream, shared.config.hang_seconds)
        self._at_work, self._is_switching, self._last_work = threading.Lock(), False, -inf
        shared.metrics.announce_stream(self.stream)
        self._turn(self._staff)

    def needs_restart(self) -> bool:
        """Not before its crew has had time to end a hung process, or the input at fault would never be set aside."""
        return self.pulse.is_stalled(grace_s=self._staffing.patience_s)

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
                if (fault := str(error) or repr(error)) != self.pulse.fault:
                    is_explained = isinstance(error, EchowatchError | OSError)
                    log.error("%s waits: %s", self.stream.name, fault, exc_info=not is_explained)
                self.pulse.report(fault)
                self._dismiss()
                return False
            self.pulse.report(None)
            return True

    def _step(self) -> None:
        crew = self._crew or self._staff()
        if self._worker.step(crew, lambda: self._is_switching or self._shared.stop.is_set()):
            self._last_work = time.monotonic()
        elif (idle_s := time.monotonic() - self._last_work) > REST_AFTER_S:
            crew.rest(expects_more=idle_s < EXPECT_MORE_S)

    def _staff(self) -> LocalCrew:
        bundle = self.bundle or bundle_in_use(self._shared.home, self._shared.config, self.stream.name)
        return self._employ(self._hire(bundle))

    def _hire(self, bundle: Bundle) -> LocalCrew:
        home, config = self._shared.home, self._shared.config
        kit = Kit(bundle, config.backend, home.engine_cache, config.sites(self.stream.name))
        return LocalCrew(self._shared.nursery, kit, self._staffing, self.pulse.beat)

    def _employ(self, crew: LocalCrew) -> LocalCrew:
        self._dismiss()
        self._crew, self.bundle = crew, crew.bundle
        if self._shared.metrics.show_engine(self.stream, crew.bundle, crew.trial):
            log.info("%s", crew.trial.describe(crew.bundle))
        if crew.trial.repair:
            self.pulse.notice.post(crew.trial.repair, self._shared.config.notice_seconds)
        return crew

    def _dismiss(self) -> None:
        crew, self._crew = self._crew, None
        if crew:
            crew.close()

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
        crew = self._hire(bundle)
        self._is_switching = True
        with self._at_work:
            self._employ(crew)
            self._is_switching = False
        self.wake.set()
