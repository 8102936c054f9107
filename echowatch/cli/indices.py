"""`echowatch indices`."""

from pathlib import Path
from typing import Annotated

import typer

from echowatch.api.reviewing import write_transaction
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.indices import clear_indices, index_summary, store_indices
from echowatch.cli.console import print_table, printable
from echowatch.cli.options import HomeOption
from echowatch.core.times import iso
from echowatch.settings.home import Home


def indices(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="Files of CelesTrak or GFZ, such as SW-All.txt.")
    ] = None,
    home_folder: HomeOption = Path(),
    clear: Annotated[bool, typer.Option("--clear", help="First remove all the stored values.")] = False,
) -> None:
    """Import Kp, ap and F10.7, and show which times the catalogue has them for."""
    home = Home(home_folder)
    if files or clear:
        from echowatch.ingest.indices import read_indices

        # All are read first, so that a bad file leaves the catalogue as it was.
        read = [(path, read_indices(path)) for path in files or ()]
        with write_transaction(home, may_create=home.config.exists()) as db:
            if clear:
                clear_indices(db)
            changed = [(path, store_indices(db, values)) for path, values in read]
        for path, count in changed:
            print(printable(f"{path}: {count:,} values are new or changed"))
    with open_read_only(home.catalog) as db:
        rows = [
            (each["name"], each["count"], iso(each["start"]), iso(each["end"]), each["sources"])
            for each in index_summary(db)
        ]
    print_table(("index", "values", "from", "until", "source"), rows)
