"""`echowatch serve`."""

import logging
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from echowatch.api.reviewing import reviewing
from echowatch.catalog.connection import open_read_only
from echowatch.cli.console import start_logging
from echowatch.cli.options import HomeOption, ListenOption
from echowatch.settings.home import Home

# Not the daemon's port, which must be free when it starts.
DEFAULT_ADDRESS = "127.0.0.1:9479"


def serve(home_folder: HomeOption = Path(), listen: ListenOption = None) -> None:
    """Serve the pages for browsing and review without the daemon, by default at 127.0.0.1:9479."""
    from echowatch.daemon.scheduler import Scheduler
    from echowatch.daemon.server import pages, serving
    from echowatch.jobs.retention import PRUNE_EVERY_S, prune_quicklooks
    from echowatch.settings.config import load_config

    start_logging(logging.INFO)
    home = Home(home_folder)
    config = load_config(home).overridden(listen or DEFAULT_ADDRESS)
    with open_read_only(home.catalog):
        pass  # fails now, rather than on every page
    scheduler = Scheduler(lambda: None)
    scheduler.every(PRUNE_EVERY_S, "prune quick-looks", partial(prune_quicklooks, home, config))
    with serving(config.listen, pages(home, config, partial(reviewing, home))) as url, suppress(KeyboardInterrupt):
        print(f"Serving {home.root} at {url}/", flush=True)
        threading.Event().wait()
