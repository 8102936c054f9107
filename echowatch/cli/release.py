"""`echowatch release`."""

from pathlib import Path
from typing import Annotated

import typer

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries.selection import select
from echowatch.cli import options
from echowatch.cli.console import printable
from echowatch.settings.home import Home


def release(
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder to write.")],
    home_folder: options.HomeOption = Path(),
    stream: options.OneStreamOption = None,
    site: options.OneSiteOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    credit: Annotated[
        list[str] | None, typer.Option(metavar="TEXT", help="A sentence that credits the data or states its terms.")
    ] = None,
    licence: Annotated[str, typer.Option(metavar="TEXT", help="The licence of the release, such as CC BY 4.0.")] = "",
) -> None:
    """Write a site's soundings, nights, events and coverage as a folder for publication. Dates name whole nights."""
    from echowatch.api.release import write_release
    from echowatch.api.release_text import Terms

    selection = select(stream=stream, site=site, since=since, until=until)
    with open_read_only(Home(home_folder).catalog) as db:
        options.warn_of_unknown_names(db, selection)
        nights = write_release(db, selection, out, Terms(credit or (), licence))
    print(printable(f"{out}: {nights.stream} at {nights.place}, {nights.dates}"))
