"""One stream in the daemon: its model and its worker. A model that will not load holds up no other stream."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from echowatch.catalog import ledger
from echowatch.catalog.connection import Catalog
from echowatch.daemon.children import Nursery
from echowatch.daemon.config import Config
from echowatch.daemon.crews import LiveCrew
from echowatch.daemon.home import Home
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.model_choice import FOLLOW_EVERY_S, Follower, ModelChoice, bundle_in_use
from echowatch.daemon.stages import Kit
from echowatch.daemon.streams import STREAMS
from echowatch.daemon.wary import WaryCrew
from echowatch.daemon.worker import Worker
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine
from echowatch.errors import EchowatchError

log = logging.getLogger(__name__)

FINISH_WITHIN_S = 20


@dataclass(frozen=True)
class Shared:
    """What the streams have in common."""

    home: Home
    config: Config
    backends: Backends
    catalog: Catalog
    metrics: Metrics
    nursery: Nursery
    stop: threading.Event


class Line:
    def __init__(self, name: str, shared: Shared) -> None:
        self.stream, self._shared = STREAMS[name], shared
        self.worker: Worker | None = None
        self.refusal: str | None = None
        """Why there is no worker yet. Its files are queued meanwhile."""
        with shared.catalog.read() as db:
            self._inherits_queue = bool(ledger.next_files(db, name, 1))
        shared.metrics.announce_stream(self.stream)
        self._load()

    def wake(self) -> None:
        if self.worker:
            self.worker.wake.set()

    def trouble(self) -> str | None:
        return self.worker.pulse.trouble() if self.worker else self.refusal

    def needs_restart(self) -> bool:
        return bool(self.worker and self.worker.pulse.needs_restart())

    @contextmanager
    def working(self) -> Iterator[None]:
        thread = threading.Thread(target=self._work, name=self.stream.name, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._shared.stop.set()
            self.wake()
            thread.join(FINISH_WITHIN_S)
            if thread.is_alive():
                log.warning("%s: its current files stay queued for the next start", self.stream.name)

    def _load(self) -> None:
        shared = self._shared
        try:
            self._engine = shared.backends.load(bundle_in_use(shared.home, shared.config, self.stream.name))
        except Exception as error:
            if (refusal := str(error) or repr(error)) != self.refusal:
                is_explained = isinstance(error, EchowatchError | OSError)
                log.error("%s waits for a model that works: %s", self.stream.name, error, exc_info=not is_explained)
            self.refusal = refusal
        else:
            shared.metrics.replace_engine(self.stream, None, self._engine)
            self.worker = Worker(self.stream, self._engine, shared.catalog, shared.metrics, self._hire)
            self._inherits_queue = False

    def _hire(self, engine: Engine, on_advance: Callable[[], None]) -> LiveCrew:
        home, config = self._shared.home, self._shared.config
        kit = Kit(engine.bundle, Backend(engine.backend), home.engine_cache, config.sites(self.stream.name))
        crew = WaryCrew if self._inherits_queue else LiveCrew
        return crew(self._shared.nursery, kit, engine, config.hang_seconds, on_advance)

    def _work(self) -> None:
        while not self.worker:
            if self._shared.stop.wait(self._shared.config.rescan_seconds):
                return
            self._load()
        threading.Thread(
            target=self._follow, args=(self.worker,), name=f"{self.stream.name} model", daemon=True
        ).start()
        self.worker.run(self._shared.stop)

    def _follow(self, worker: Worker) -> None:
        """Not a scheduled job, since building an engine would count as many missed runs."""
        shared = self._shared

        def serve(bundle: Bundle) -> None:
            old = worker.use(new := shared.backends.load(bundle))
            self._engine = new
            shared.metrics.replace_engine(self.stream, old, new)
            shared.backends.release(old)

        follower = Follower(ModelChoice(shared.home, shared.config, self.stream.name), self._engine.bundle, serve)
        while not shared.stop.is_set():
            with suppress(OSError):  # a full disk must not end the following
                follower.follow()
            shared.stop.wait(FOLLOW_EVERY_S)
