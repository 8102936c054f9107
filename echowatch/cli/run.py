"""`echowatch run`."""

import logging
from contextlib import closing
from pathlib import Path

from echowatch.cli.console import start_logging
from echowatch.cli.options import BackendOption, HomeOption, ListenOption
from echowatch.daemon.home import Home


def run(
    home_folder: HomeOption = Path(),
    listen: ListenOption = None,
    backend: BackendOption = None,
) -> None:
    """Run the daemon. With no settings it watches inbox/STREAM/ in the home folder and contacts nothing."""
    from echowatch.daemon.children import Nursery
    from echowatch.daemon.config import load_config
    from echowatch.daemon.service import run_until_signalled

    start_logging(logging.INFO)
    home = Home(home_folder)
    config = load_config(home).overridden(listen, backend)
    with closing(Nursery(by_forking=True)) as nursery:
        run_until_signalled(home, config, nursery)
