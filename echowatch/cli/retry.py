"""`echowatch retry`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from echowatch.catalog.connection import CatalogWriter
from echowatch.catalog.inputs import ledger
from echowatch.cli.options import HomeOption
from echowatch.errors import CatalogError
from echowatch.settings.home import Home


def retry(
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME...]", help="As `status` lists them.")] = None,
    home_folder: HomeOption = Path(),
) -> None:
    """Queue rejected inputs again: those named, or all of them."""
    if not (home := Home(home_folder)).catalog.exists():
        raise CatalogError(f"there is no catalogue at {home.catalog}: pass --home")
    with closing(CatalogWriter(home.catalog)) as catalog, catalog.transaction() as db:
        count = ledger.queue_rejected(db, [Path(name).name for name in names or ()])
    print(f"{count} queued" + (", for when the daemon next runs" if count and not home.is_claimed() else ""))
    raise typer.Exit(bool(names and not count))
