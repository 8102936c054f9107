"""`echowatch plot`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.api.night_tables import SiteNights, site_nights
from echowatch.catalog.connection import Connection, open_read_only
from echowatch.catalog.queries.selection import NIGHTS, Selection, SelectionError, select
from echowatch.cli import options
from echowatch.cli.console import printable
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from matplotlib.figure import Figure

app = typer.Typer(no_args_is_help=True, help="Draw figures for a paper, as PNG, PDF or SVG.")
FigureOption = Annotated[Path, typer.Option("--out", metavar="FILE", help="The PNG, PDF or SVG file to write.")]


@app.command()
def nights(
    out: FigureOption,
    home_folder: options.HomeOption = Path(),
    stream: options.OneStreamOption = None,
    site: options.OneSiteOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
) -> None:
    """Draw a site's nights against local time, with sunset and sunrise."""
    from echowatch.api.night_plots import draw_nights

    _save(home_folder, select(stream=stream, site=site, since=since, until=until), draw_nights, out)


@app.command()
def night(
    date: Annotated[str, typer.Argument(metavar="DATE", help="The date of the evening, such as 2018-08-19.")],
    out: FigureOption,
    home_folder: options.HomeOption = Path(),
    stream: options.OneStreamOption = None,
    site: options.OneSiteOption = None,
) -> None:
    """Draw h'F and foF2 through one night, with the spread marked."""
    from echowatch.api.night_plots import draw_night

    def draw(db: Connection, found: SiteNights) -> "Figure":
        if found.records[1:]:
            raise SelectionError(
                f"{date} is more than one night: write a whole date, such as {found.records[0]['night']}"
            )
        return draw_night(db, found)

    _save(home_folder, select(stream=stream, site=site, since=date, until=date), draw, out)


@app.command()
def seasons(
    context: typer.Context,
    out: FigureOption,
    home_folder: options.HomeOption = Path(),
    stream: options.OneStreamOption = None,
    site: options.OneSiteOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    hours: options.HoursOption = None,
    max_kp: options.MaxKpOption = None,
    count: options.CountOption = NIGHTS,
    split: options.SplitOption = "f107",
) -> None:
    """Draw occurrence by season, for each range of solar flux."""
    from echowatch.api.season_plots import draw_seasons

    selection = options.selection_of(context, split=split or "f107")
    _save(home_folder, selection, lambda db, found: draw_seasons(db, found, selection), out)


def _save(
    home_folder: Path, selection: Selection, draw: Callable[[Connection, SiteNights], "Figure"], out: Path
) -> None:
    from echowatch.api.figures import figure_format, save_figure

    figure_format(out)
    with open_read_only(Home(home_folder).catalog) as db:
        options.warn_of_unknown_names(db, selection)
        save_figure(draw(db, site_nights(db, selection)), out)
    print(printable(str(out)))
