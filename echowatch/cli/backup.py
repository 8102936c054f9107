"""`echowatch backup`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from echowatch.catalog.connection import back_up
from echowatch.cli.options import HomeOption
from echowatch.settings.home import Home


def backup(
    target: Annotated[Path, typer.Argument(metavar="TARGET", help="A new file, or a folder to put a dated one in.")],
    home_folder: HomeOption = Path(),
) -> None:
    """Copy the catalogue as it is at one instant, without stopping the daemon."""
    if target.is_dir():
        target /= time.strftime("catalog-%Y%m%dT%H%M%SZ.db", time.gmtime())
    back_up(Home(home_folder).catalog, target)
    print(target)
