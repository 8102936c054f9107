"""`echowatch run`."""

import logging
from contextlib import closing
from pathlib import Path

from echowatch.cli.console import start_logging
from echowatch.cli.options import BackendOption, HomeOption, ListenOption
from echowatch.settings.home import Home


def run(
    home_folder: HomeOption = Path(),
    listen: ListenOption = None,
    backend: BackendOption = None,
) -> None:
    """Run the daemon. With no settings it watches inbox/STREAM/ in the home folder and contacts nothing."""
    from echowatch.daemon.service import run_until_signalled
    from echowatch.settings.config import load_config
    from echowatch.workers.pool import ForkServer

    start_logging(logging.INFO)
    home = Home(home_folder)
    config = load_config(home).overridden(listen, backend)
    with closing(ForkServer(by_forking=True)) as fork_server:
        run_until_signalled(home, config, fork_server)
