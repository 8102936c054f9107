"""Opening the catalogue for a daemon, which waits out a lock or a full disk at its start as it would later."""

import logging
import threading
from contextlib import ExitStack, closing, suppress

from flask import Flask

from echowatch.catalog import alerts, ledger, sources
from echowatch.catalog.connection import Catalog
from echowatch.daemon.config import Config
from echowatch.daemon.feeds import configured_sources
from echowatch.daemon.home import Home
from echowatch.daemon.line import RETRY_AFTER_FAULT_S
from echowatch.daemon.metrics import Metrics
from echowatch.daemon.server import add_monitoring, serving
from echowatch.daemon.troubles import CATALOGUE
from echowatch.errors import CatalogBlocked

log = logging.getLogger(__name__)


def wait_for_catalog(home: Home, config: Config, stop: threading.Event) -> Catalog:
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


def _prepared(home: Home, config: Config) -> Catalog:
    with ExitStack() as undo:
        catalog = undo.enter_context(closing(Catalog(home.catalog)))
        with catalog.transaction() as db:
            sources.register_stations(db, config.stations())
            sources.register_sources(db, configured_sources(home, config))
            ledger.retry_rejected(db)
            alerts.set_rules(db, (rule for name, webhook in config.alerts.items() for rule in webhook.rules(name)))
        undo.pop_all()
    return catalog
