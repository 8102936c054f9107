"""One stream's worker: feeds the ledger's queue through the pipeline, for as long as the daemon runs."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from echowatch.catalog import ledger
from echowatch.catalog.connection import Catalog
from echowatch.catalog.ledger import QueuedFile
from echowatch.daemon.crews import LiveCrew
from echowatch.daemon.health import Pulse
from echowatch.daemon.intake import Arrival
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.pipeline import Pipeline
from echowatch.daemon.recorder import Receipt
from echowatch.daemon.streams import Stream
from echowatch.engines.engine import Engine
from echowatch.errors import EchowatchError, EngineError
from echowatch.ingest.sources.folder import input_state

log = logging.getLogger(__name__)

# A file that will not parse may be in a pause of a slow transfer, until it has lain still this long.
REJECT_AFTER_S = 3.0
IDLE_WAKE_S = 0.5
REST_AFTER_S = 5.0
RETRY_AFTER_FAULT_S = 2.0

Hire = Callable[[Engine, Callable[[], None]], LiveCrew]
"""Makes a crew for an engine, which calls the function whenever its work advances."""


class Worker:
    def __init__(self, stream: Stream, engine: Engine, catalog: Catalog, metrics: Metrics, hire: Hire) -> None:
        self.stream, self.pulse = stream, Pulse()
        self.wake = threading.Event()
        self._catalog, self._metrics, self._hire = catalog, metrics, hire
        self._postponed: dict[int, float] = {}
        self._stop, self._between_steps = threading.Event(), threading.Lock()
        self._engine = self._wanted = engine
        self._crew = hire(engine, self.pulse.beat)

    def use(self, engine: Engine) -> Engine:
        """Switch engines from the next batch on. Returns the old one, once nothing uses it. Any thread may call it."""
        old, self._wanted = self._wanted, engine
        while self._engine is old and not self._stop.is_set():
            if self._between_steps.acquire(timeout=IDLE_WAKE_S):
                self._between_steps.release()
                break
        return old

    def run(self, stop: threading.Event) -> None:
        """Work until told to stop. That, or a fault of the catalogue or the engine, leaves the files queued."""
        self._stop, last_work = stop, time.monotonic()
        while not stop.is_set():
            self.wake.clear()
            try:
                last_work = time.monotonic() if self.step() else last_work
            except Exception as error:
                if self.pulse.fault != str(error):
                    log.error(
                        "%s: %s", self.stream.name, error, exc_info=not isinstance(error, EchowatchError | OSError)
                    )
                self.pulse.fault, self.pulse.engine_failed = str(error), isinstance(error, EngineError)
                self.pulse.beat()
                stop.wait(RETRY_AFTER_FAULT_S)
                continue
            self._note_health()
            if time.monotonic() - last_work > REST_AFTER_S:
                self._crew.rest()
            self.wake.wait(IDLE_WAKE_S)
        self._crew.close()

    def step(self) -> bool:
        """Process what is queued, and say whether there was anything."""
        with self._between_steps:
            if (engine := self._wanted) is not self._engine:
                self._rehire(engine)
            try:
                return Pipeline(self.stream, self._catalog, self._crew, self).run(self._stop.is_set)
            except BaseException:
                self._rehire(self._engine)  # the old crew may still be at what will now be taken on afresh
                raise

    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
        if self._wanted is not self._engine:
            return []
        now = time.monotonic()
        self._postponed = {id_: due for id_, due in self._postponed.items() if due > now}
        with self._catalog.read() as db:
            return ledger.next_files(db, self.stream.name, limit, [*self._postponed, *(file.id for file in busy)])

    def is_final(self, arrival: Arrival) -> bool:
        """What was read counts only if the file held still throughout, or is of a kind that grows."""
        self.pulse.beat()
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

    def recorded(self, receipt: Receipt) -> None:
        self._note_health()
        self._metrics.count(self.stream, receipt)

    def reader_lost(self, cause: str) -> None:
        log.error("%s: %s", self.stream.name, cause)
        self.pulse.beat()
        self.pulse.fault = cause
        self._metrics.readers_lost.labels(self.stream.name).inc()

    def _note_health(self) -> None:
        self.pulse.fault, self.pulse.engine_failed = None, False
        self.pulse.beat()

    def _rehire(self, engine: Engine) -> None:
        self._crew.close()
        self._crew, self._engine = self._hire(engine, self.pulse.beat), engine
