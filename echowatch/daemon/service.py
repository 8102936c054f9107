"""Putting the daemon together, and taking it apart in order."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from flask import Flask

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.events import alerts, tracking
from echowatch.catalog.inputs import ledger, sources
from echowatch.daemon.alerts import deliver, rules_of
from echowatch.daemon.health import heartbeat_interval_s, notify_systemd
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.polling import Feeds, configured_sources
from echowatch.daemon.scheduler import Scheduler
from echowatch.daemon.server import add_monitoring, pages, serving
from echowatch.daemon.supervisor import RETRY_AFTER_FAULT_S, Shared, StreamSupervisor
from echowatch.daemon.troubles import CATALOGUE, SUBJECTS, Troubles
from echowatch.errors import CatalogBlocked, CatalogError, EngineError
from echowatch.jobs.retention import PRUNE_EVERY_S, prune_downloads, prune_partials, prune_quicklooks
from echowatch.settings.config import Config
from echowatch.settings.home import Home
from echowatch.workers.pool import ForkServer
from echowatch.workers.process import release_free_memory

log = logging.getLogger(__name__)

RELEASE_MEMORY_EVERY_S = 5
# A site's open events close once it has sent nothing for this many of its stream's joining gaps.
SILENT_GAPS = 2


@dataclass
class Daemon:
    lines: list[StreamSupervisor]
    troubles: Callable[[], dict[str, str]]
    url: str


def run_until_signalled(home: Home, config: Config, fork_server: ForkServer) -> None:
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        # Setting the event takes a lock that the interrupted thread may hold.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    with running(home, config, fork_server, stop) as daemon:
        notify_systemd("READY=1")
        while not stop.wait(heartbeat_interval_s()):
            troubles = "; ".join(f"{subject}: {trouble}" for subject, trouble in daemon.troubles().items())
            # A restart mends no disk, folder or bundle, and would interrupt the streams that work.
            heartbeat = "" if any(line.needs_restart() for line in daemon.lines) else "WATCHDOG=1\n"
            notify_systemd(f"{heartbeat}STATUS={' '.join(troubles.split()) or 'working'}")
        notify_systemd("STOPPING=1")
    log.info("stopped")


@contextmanager
def running(home: Home, config: Config, fork_server: ForkServer, stop: threading.Event) -> Iterator[Daemon]:
    """The daemon works in the background for as long as the block lasts."""
    with ExitStack() as stack:
        stack.enter_context(home.claim())
        for name in config.enabled_streams():
            with suppress(OSError):  # its scans will report it
                home.make_inbox(name)
        catalog = stack.enter_context(closing(wait_for_catalog(home, config, stop)))
        metrics = Metrics(home.catalog)
        shared = Shared(home, config, catalog, metrics, fork_server, stop)
        lines = [StreamSupervisor(name, shared) for name in config.enabled_streams()]
        if lines and not any(line.bundle for line in lines):
            raise EngineError(lines[0].heartbeat.fault)
        for line in lines:
            stack.enter_context(line.working())
        feeds, scheduler = Feeds(shared), Scheduler(metrics.missed_runs.inc)
        for undo in (feeds.stop, scheduler.stop, stop.set):
            stack.callback(undo)
        feeds.start(lines, scheduler)
        _schedule_upkeep(scheduler, shared, lines)
        for name, webhook in config.alerts.items():
            metrics.announce_webhook(name)
            _in_background(f"webhook {name}", partial(deliver, name, webhook, catalog, stop))
        troubles = Troubles(shared, lines, feeds)
        _in_background("troubles", partial(troubles.watch, scheduler.start_over))
        metrics.announce_troubles(config.enabled_streams(), SUBJECTS, troubles.find)
        add_monitoring(app := pages(home, config, catalog.transaction), metrics.registry, troubles.find)
        url = stack.enter_context(serving(config.listen, app))
        log.info("ready: home %s, pages at %s/, metrics at %s/metrics", home.root, url, url)
        yield Daemon(lines, troubles.find, url)


def _schedule_upkeep(scheduler: Scheduler, shared: Shared, lines: list[StreamSupervisor]) -> None:
    home, config, catalog = shared.home, shared.config, shared.catalog
    scheduler.every(60, "end events", partial(_end_events, catalog, lines))
    scheduler.every(RELEASE_MEMORY_EVERY_S, "release free memory", release_free_memory)
    scheduler.every(PRUNE_EVERY_S, "prune downloads", partial(prune_downloads, home, config, catalog))
    scheduler.every(PRUNE_EVERY_S, "prune quick-looks", partial(prune_quicklooks, home, config))
    scheduler.every(PRUNE_EVERY_S, "prune partial files", partial(prune_partials, home, config))


def _in_background(name: str, work: Callable[[], None]) -> None:
    threading.Thread(target=work, name=name, daemon=True).start()


def _end_events(catalog: CatalogWriter, lines: list[StreamSupervisor]) -> None:
    with suppress(CatalogError), catalog.transaction() as db:  # the catalogue keeps its own fault
        for line in lines:
            tracking.close_silent(db, line.stream.name, SILENT_GAPS * line.stream.tracker.gap_s)
            alerts.note_endings(db, line.stream.name)


def wait_for_catalog(home: Home, config: Config, stop: threading.Event) -> CatalogWriter:
    """While it waits, `status`, /healthz and the metrics say why."""
    try:
        return _prepared(home, config)
    except CatalogBlocked as error:
        blocked = error
    metrics, troubles = Metrics(home.catalog), {CATALOGUE: str(blocked)}
    metrics.announce_troubles((), [CATALOGUE], troubles.keys)
    add_monitoring(app := Flask(__name__), metrics.registry, troubles.copy)
    with serving(config.listen, app) as url:
        log.error("waiting: %s; metrics at %s/metrics", blocked, url)
        while True:
            with suppress(OSError):
                home.report(troubles)
            if stop.wait(RETRY_AFTER_FAULT_S):
                raise blocked
            with suppress(CatalogBlocked):
                return _prepared(home, config)


def _prepared(home: Home, config: Config) -> CatalogWriter:
    with ExitStack() as undo:
        catalog = undo.enter_context(closing(CatalogWriter(home.catalog)))
        with catalog.transaction() as db:
            sources.register_stations(db, config.stations())
            sources.register_sources(db, configured_sources(home, config))
            ledger.retry_rejected(db)
            alerts.set_rules(db, (rule for name, webhook in config.alerts.items() for rule in rules_of(name, webhook)))
        undo.pop_all()
    return catalog
