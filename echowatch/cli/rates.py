"""`echowatch rates`."""

import calendar
from enum import StrEnum
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from echowatch.api import formats
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries.selection import Binning, select
from echowatch.cli import options
from echowatch.cli.console import print_table, text_output
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.catalog.queries.rates import Rate


class RateFormat(StrEnum):
    """The formats in which rates can be written."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def rates(
    home_folder: options.HomeOption = Path(),
    by: Annotated[
        Binning,
        typer.Option(help="The bins. season is the 12 months of all years together, and climatology is those by hour."),
    ] = Binning.HOUR,
    stream: options.StreamsOption = None,
    kind: options.KindsOption = None,
    site: options.SitesOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    months: options.MonthsOption = None,
    hours: options.HoursOption = None,
    form: Annotated[
        RateFormat | None, typer.Option("--format", help="The default follows the ending of --out.")
    ] = None,
    out: options.OutOption = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also draw the rates in this PNG, PDF or SVG file.")
    ] = None,
) -> None:
    """Show how often events occurred, as a share of usable observed time, in local time and with 95% intervals."""
    from echowatch.catalog.queries import rates as occurrence

    selection = select(stream=stream, kind=kind, site=site, since=since, until=until, months=months, hours=hours)
    form = form or options.format_from_name(out, RateFormat)
    with open_read_only(Home(home_folder).catalog) as db:
        found = list(occurrence.rates(db, selection, by))
        options.warn_of_unknown_names(db, selection)
    if plot:
        from echowatch.api.rate_plots import plot_rates

        plot_rates(found, plot)
    with text_output(out) as file:
        if form == RateFormat.JSON:
            formats.write_json((rate.as_record() for rate in found), file)
        elif form == RateFormat.CSV:
            columns = zip(*(rate.as_record().values() for rate in found), strict=True)
            formats.write_csv(occurrence.rate_fields(by), [columns], file)
        else:
            for number, (title, series) in enumerate(groupby(found, lambda rate: rate.title)):
                print("\n" * bool(number) + title)
                (_print_climatology if by == Binning.CLIMATOLOGY else _print_bins)(list(series))


def _print_bins(series: list["Rate"]) -> None:
    def row(rate: "Rate") -> tuple[object, ...]:
        shares = ("", "") if rate.rate is None else (f"{rate.rate:6.1%}", f"{rate.low:6.1%} to {rate.high:6.1%}")
        return *rate.bin.values(), *shares, f"{rate.observed_h:10.1f}", f"{rate.detected_h:10.1f}", f"{rate.days:4}"

    print_table((*series[0].bin, "  rate", "    95% interval", "observed h", "detected h", "days"), map(row, series))


def _print_climatology(series: list["Rate"]) -> None:
    """Print percentages by month and hour, with midnight in the middle."""
    cells = {(rate.bin["month"], rate.bin["hour"]): rate.rate for rate in series}
    months = sorted({int(month) for month, _ in cells})
    hours = sorted({int(hour) for _, hour in cells}, key=lambda hour: (hour + 12) % 24)
    print("%   " + "".join(f"{hour:3}h" for hour in hours))
    for month in months:
        shares = (cells[month, hour] for hour in hours)
        line = "".join("    " if share is None else f"{100 * share:4.0f}" for share in shares)
        print(f"{calendar.month_abbr[month]}{line}".rstrip())
