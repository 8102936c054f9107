"""One stream's worker: feeds the ledger's queue through the pipeline."""

import logging
import time
from collections.abc import Callable, Sequence

from echowatch.catalog import ledger
from echowatch.catalog.connection import Catalog
from echowatch.catalog.ledger import QueuedFile
from echowatch.daemon.crews import Crew
from echowatch.daemon.health import Pulse
from echowatch.daemon.intake import Arrival
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.pipeline import Pipeline
from echowatch.daemon.recorder import Receipt
from echowatch.daemon.streams import Stream
from echowatch.ingest.sources.folder import input_state

log = logging.getLogger(__name__)

# A file that will not parse may be in a pause of a slow transfer, until it has lain still this long.
REJECT_AFTER_S = 3.0
IDLE_WAKE_S = 0.5
# A process is replaced in milliseconds. Its loss is shown for longer.
LOSS_STANDS_S = 5.0


class Worker:
    def __init__(self, stream: Stream, catalog: Catalog, metrics: Metrics) -> None:
        self.stream, self.pulse = stream, Pulse()
        self._catalog, self._metrics = catalog, metrics
        self._postponed: dict[int, float] = {}

    def step(self, crew: Crew, called_off: Callable[[], bool] = lambda: False) -> bool:
        """Process what is queued, and say whether there was anything. After a fault the files stay queued."""
        return Pipeline(self.stream, self._catalog, crew, self).run(called_off)

    def files(self, limit: int, busy: Sequence[QueuedFile]) -> list[QueuedFile]:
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
        self.pulse.report(None)
        self._metrics.count(self.stream, receipt)

    def process_lost(self, cause: str) -> None:
        log.error("%s: %s", self.stream.name, cause)
        self.pulse.report(cause)
        self.pulse.notice.post(cause, LOSS_STANDS_S)
        self._metrics.readers_lost.labels(self.stream.name).inc()
