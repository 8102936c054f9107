"""One stream's worker: takes files off the ledger and commits what they show."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby

from echowatch.atomic import atomic_write
from echowatch.catalog import ledger, results, tracking
from echowatch.catalog.connection import Catalog, Connection
from echowatch.cores import CPU_COUNT
from echowatch.daemon.health import Pulse
from echowatch.daemon.intake import Arrival, take_in
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.process import yield_to_other_threads
from echowatch.daemon.streams import Stream
from echowatch.detectors.windows import cut_windows, judge
from echowatch.engines.engine import Engine
from echowatch.errors import EchowatchError
from echowatch.ingest.reading import Site
from echowatch.ingest.sources.folder import input_state
from echowatch.records import Findings, Window

log = logging.getLogger(__name__)

BATCH_FILES = 64
# A file that will not parse may be in a pause of a slow transfer, until it has lain still this long.
REJECT_AFTER_S = 3.0
IDLE_WAKE_S = 0.5
RETRY_AFTER_FAULT_S = 2.0


class Stopping(EchowatchError):
    """The daemon is stopping in the middle of a scene, which stays queued."""


class Worker:
    def __init__(
        self, stream: Stream, engine: Engine, catalog: Catalog, metrics: Metrics, sites: Mapping[str, Site]
    ) -> None:
        self.stream, self.pulse = stream, Pulse()
        self.wake = threading.Event()
        self._catalog, self._metrics, self._sites = catalog, metrics, sites
        # A scene takes minutes of every core, so scenes come one at a time and give way to the other streams.
        self._batch_files = 1 if stream.maps_areas else BATCH_FILES
        self._pool = ThreadPoolExecutor(CPU_COUNT, stream.name, yield_to_other_threads if stream.maps_areas else None)
        self._postponed: dict[int, float] = {}
        self._stop, self._between_batches = threading.Event(), threading.Lock()
        self._wanted = engine
        self._adopt(engine)

    def use(self, engine: Engine) -> Engine:
        """Switch engines from the next batch on. Returns the old one, once nothing uses it. Any thread may call it."""
        old, self._wanted = self._wanted, engine
        while self._engine is old and not self._stop.is_set():
            if self._between_batches.acquire(timeout=IDLE_WAKE_S):
                self._between_batches.release()
                break
        return old

    def _adopt(self, engine: Engine) -> None:
        with self._catalog.transaction() as db:
            self._engine_id = results.register_engine(db, engine)
        self._engine, self._reader = engine, self.stream.with_engine(engine, self._tick)

    def _tick(self) -> None:
        self.pulse.beat()
        if self._stop.is_set():
            raise Stopping

    def run(self, stop: threading.Event) -> None:
        """Work until told to stop. A fault of the catalogue or the engine leaves the files queued."""
        self._stop = stop
        with self._pool:
            while not stop.is_set():
                self.wake.clear()
                try:
                    busy = self.step()
                except Stopping:
                    return
                except Exception as error:
                    if self.pulse.fault != str(error):
                        log.error("%s: %s", self.stream.name, error, exc_info=not isinstance(error, EchowatchError))
                    self.pulse.fault = str(error)
                    stop.wait(RETRY_AFTER_FAULT_S)
                    continue
                self.pulse.fault = None
                self.pulse.beat()
                if not busy:
                    self.wake.wait(IDLE_WAKE_S)

    def step(self) -> bool:
        """Process one batch, and say whether there was one."""
        with self._between_batches:
            if (engine := self._wanted) is not self._engine:
                self._adopt(engine)
            return self._next_batch()

    def _next_batch(self) -> bool:
        now = time.monotonic()
        self._postponed = {id_: due for id_, due in self._postponed.items() if due > now}
        with self._catalog.read() as db:
            files = ledger.next_files(db, self.stream.name, self._batch_files, self._postponed)
        arrivals = [arrival for arrival in self._pool.map(self._take_in, files) if self._is_final(arrival)]
        if arrivals:
            self._process(arrivals)
        return bool(files)

    def _take_in(self, file: ledger.QueuedFile) -> Arrival:
        with self._metrics.timing(self.stream.name, "read"):
            arrival = take_in(self._reader, self._catalog, file, self._sites.get(file.site, Site(file.site or None)))
        self.pulse.beat()
        return arrival

    def _is_final(self, arrival: Arrival) -> bool:
        """What was read counts only if the file held still throughout, or is of a kind that grows."""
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

    def _process(self, arrivals: list[Arrival]) -> None:
        """If an input breaks the detector, find which one it is and reject that alone."""
        try:
            self._commit(arrivals, self._judge(arrivals))
        except EchowatchError:
            raise
        except Exception as error:
            if len(arrivals) > 1:
                for arrival in arrivals:
                    self._process([arrival])
                return
            log.exception("%s could not be judged", arrivals[0].file.path)
            self._commit(
                [replace(arrivals[0], observations=[], bookmark=None, rejection=f"it could not be judged: {error!r}")],
                [],
            )

    def _judge(self, arrivals: list[Arrival]) -> list[tuple[Window, Findings]]:
        detector = self.stream.detector
        distinct = {arrival.key: arrival.observations for arrival in arrivals}
        windows = cut_windows(detector, (each for observations in distinct.values() for each in observations))
        size = min(self._engine.batch_size, -(-len(windows) // CPU_COUNT)) or 1
        chunks = [windows[first : first + size] for first in range(0, len(windows), size)]
        return [pair for judged in self._pool.map(self._judge_chunk, chunks) for pair in judged]

    def _judge_chunk(self, windows: list[Window]) -> list[tuple[Window, Findings]]:
        name, detector = self.stream.name, self.stream.detector
        with self._metrics.timing(name, "judge"):
            with self._catalog.read() as db:
                stored = [results.stored_observations(db, name, window, detector.context_s) for window in windows]
            whole = [replace(w, observations=[*w.observations, *old]) for w, old in zip(windows, stored, strict=True)]
            findings = judge(detector, self._engine, whole)
        self.pulse.beat()
        return [(window, found) for window, found in zip(windows, findings, strict=True) if found.coverage]

    def _commit(self, arrivals: list[Arrival], judged: Sequence[tuple[Window, Findings]]) -> None:
        """The results and the marks that their inputs are done go in together, or not at all."""
        for attachment in (each.attachment for arrival in arrivals for each in arrival.observations):
            if attachment:
                with atomic_write(self._catalog.path.parent / attachment.path) as file:
                    file.write(attachment.content)
        with self._metrics.timing(self.stream.name, "commit"), self._catalog.transaction() as db:
            new = [arrival for arrival in arrivals if self._record_input(db, arrival)]
            news = {
                site: self._record_site(db, list(pairs)) for site, pairs in groupby(judged, lambda pair: pair[0].site)
            }
        for arrival in new:
            self._metrics.count_input(self.stream.name, rejected=bool(arrival.rejection))
            if fault := arrival.rejection or arrival.note:
                log.warning("%s %s: %s", "rejected" if arrival.rejection else "in", arrival.file.path, fault)
        for site, findings in news.items():
            self._metrics.count_findings(self.stream, site, findings)

    def _record_input(self, db: Connection, arrival: Arrival) -> bool:
        """Say whether it is news, rather than a repeat or the same rejection again."""
        before = ledger.input_state(db, arrival.key)
        input_id = ledger.record_input(db, arrival.key, arrival.rejection, arrival.note)
        if before != "done":
            results.add_observations(db, self.stream.name, input_id, arrival.observations)
        ledger.finish_file(db, arrival.file, input_id, arrival.may_recover, arrival.bookmark)
        return before is None or (before == "rejected" and not arrival.rejection)

    def _record_site(self, db: Connection, judged: list[tuple[Window, Findings]]) -> list[Findings]:
        name, context_s = self.stream.name, self.stream.detector.context_s
        replaced = [
            results.replace_window(db, name, window, context_s, found, self._engine_id) for window, found in judged
        ]
        disturbed = {event_id for _, event_ids in replaced for event_id in event_ids}
        tracking.retrack(db, name, self.stream.tracker, [window for window, _ in judged], disturbed)
        return [news for news, _ in replaced]
