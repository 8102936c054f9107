"""Putting the daemon together, and taking it apart in order."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from echowatch.catalog import alerts, ledger, sources, tracking
from echowatch.catalog.connection import Catalog
from echowatch.daemon.alerts import deliver
from echowatch.daemon.children import Nursery
from echowatch.daemon.config import Config
from echowatch.daemon.crews import LiveCrew
from echowatch.daemon.feeds import Feeds
from echowatch.daemon.health import heartbeat_interval_s, notify_systemd
from echowatch.daemon.home import Home
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.model_choice import FOLLOW_EVERY_S, Follower, ModelChoice, bundle_in_use
from echowatch.daemon.process import release_free_memory
from echowatch.daemon.retention import PRUNE_EVERY_S, prune_downloads, prune_quicklooks
from echowatch.daemon.scheduler import Scheduler
from echowatch.daemon.server import add_monitoring, pages, serving
from echowatch.daemon.stages import Kit
from echowatch.daemon.streams import STREAMS
from echowatch.daemon.worker import Worker
from echowatch.engines.backends import Backends
from echowatch.engines.bundle import Bundle
from echowatch.engines.choice import Backend
from echowatch.engines.engine import Engine
from echowatch.errors import CatalogError

log = logging.getLogger(__name__)

FINISH_WITHIN_S = 20
RELEASE_MEMORY_EVERY_S = 5
# A site's open events close once it has sent nothing for this many of its stream's joining gaps.
SILENT_GAPS = 2


@dataclass
class Daemon:
    workers: list[Worker]
    url: str = ""

    def troubles(self) -> dict[str, str]:
        return {worker.stream.name: trouble for worker in self.workers if (trouble := worker.pulse.trouble())}


def run_until_signalled(home: Home, config: Config) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Setting the event takes a lock that the interrupted thread may hold.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    with running(home, config) as daemon:
        notify_systemd("READY=1")
        while not stop.wait(heartbeat_interval_s()):
            troubles = "; ".join(f"{stream}: {trouble}" for stream, trouble in daemon.troubles().items())
            notify_systemd(f"STATUS={' '.join(troubles.split())}" if troubles else "WATCHDOG=1\nSTATUS=working")
        notify_systemd("STOPPING=1")
    log.info("stopped")


@contextmanager
def running(home: Home, config: Config) -> Iterator[Daemon]:
    """The daemon works in the background for as long as the block lasts."""
    stop = threading.Event()
    with ExitStack() as stack:
        stack.enter_context(home.claim())
        nursery = stack.enter_context(closing(Nursery()))
        for name in config.enabled_streams():
            home.inbox(name).mkdir(parents=True, exist_ok=True)
        catalog = stack.enter_context(closing(Catalog(home.catalog)))
        with catalog.transaction() as db:
            sources.register_stations(db, config.stations())
            ledger.retry_rejected(db)
            alerts.set_rules(db, (rule for name, webhook in config.alerts.items() for rule in webhook.rules(name)))
        metrics = Metrics(home.catalog)
        backends = stack.enter_context(Backends(config.backend, home.engine_cache))
        made = [
            _make_worker(name, home, config, backends, catalog, metrics, nursery) for name in config.enabled_streams()
        ]
        daemon = Daemon([worker for worker, _ in made])
        for worker, follower in made:
            stack.enter_context(_working(worker, stop))
            _in_background(f"{worker.stream.name} model", partial(_follow, follower, stop))
        feeds, scheduler = Feeds(home, config, catalog, metrics, stop), Scheduler(metrics.missed_runs.inc)
        for undo in (feeds.stop, scheduler.stop, stop.set):
            stack.callback(undo)
        feeds.start(daemon.workers, scheduler)
        scheduler.every(60, "close silent events", partial(_close_silent_events, catalog, daemon.workers))
        scheduler.every(RELEASE_MEMORY_EVERY_S, "release free memory", release_free_memory)
        scheduler.every(PRUNE_EVERY_S, "prune downloads", partial(prune_downloads, home, config, catalog))
        scheduler.every(PRUNE_EVERY_S, "prune quick-looks", partial(prune_quicklooks, home, config))
        for name, webhook in config.alerts.items():
            metrics.announce_webhook(name)
            _in_background(f"webhook {name}", partial(deliver, name, webhook, catalog, stop))
        add_monitoring(app := pages(home, config, catalog.transaction), metrics.registry, daemon.troubles)
        daemon.url = stack.enter_context(serving(config.listen, app))
        log.info("ready: home %s, pages at %s/, metrics at %s/metrics", home.root, daemon.url, daemon.url)
        yield daemon


def _make_worker(
    name: str, home: Home, config: Config, backends: Backends, catalog: Catalog, metrics: Metrics, nursery: Nursery
) -> tuple[Worker, Follower]:
    def hire(engine: Engine, on_advance: Callable[[], None]) -> LiveCrew:
        kit = Kit(engine.bundle, Backend(engine.backend), home.engine_cache, config.sites(name))
        return LiveCrew(nursery, kit, engine, config.hang_seconds, on_advance)

    stream, engine = STREAMS[name], backends.load(bundle_in_use(home, config, name))
    worker = Worker(stream, engine, catalog, metrics, hire)
    metrics.announce_stream(stream, engine)
    metrics.healthy.labels(name).set_function(lambda: not worker.pulse.trouble())

    def serve(bundle: Bundle) -> None:
        new = backends.load(bundle)
        old = worker.use(new)
        metrics.replace_engine(stream, old, new)
        backends.release(old)

    return worker, Follower(ModelChoice(home, config, name), engine.bundle, serve)


def _follow(follower: Follower, stop: threading.Event) -> None:
    """Not a scheduled job, since building an engine would count as many missed runs."""
    while not stop.is_set():
        with suppress(OSError):  # a full disk must not end the following
            follower.follow()
        stop.wait(FOLLOW_EVERY_S)


def _in_background(name: str, work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=name, daemon=True).start()


@contextmanager
def _working(worker: Worker, stop: threading.Event) -> Iterator[None]:
    thread = threading.Thread(target=worker.run, args=(stop,), name=worker.stream.name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        worker.wake.set()
        thread.join(FINISH_WITHIN_S)
        if thread.is_alive():
            log.warning("%s: its current files stay queued for the next start", worker.stream.name)


def _close_silent_events(catalog: Catalog, workers: list[Worker]) -> None:
    with suppress(CatalogError), catalog.transaction() as db:  # the workers report a broken catalogue
        for worker in workers:
            tracking.close_silent(db, worker.stream.name, SILENT_GAPS * worker.stream.tracker.gap_s)
