"""`echowatch events`."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from echowatch.api import formats
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.event_list import NEWEST, OLDEST, Record
from echowatch.catalog.queries.selection import SelectionError, select
from echowatch.cli import options
from echowatch.cli.console import print_table, text_output
from echowatch.settings.home import Home


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    GEOJSON = "geojson"
    PARQUET = "parquet"


def events(
    home_folder: options.HomeOption = Path(),
    stream: options.StreamsOption = None,
    kind: options.KindsOption = None,
    site: options.SitesOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    months: options.MonthsOption = None,
    hours: options.HoursOption = None,
    above: Annotated[str | None, typer.Option(metavar="HEIGHT", help="Reaching above this, such as 85km.")] = None,
    below: Annotated[str | None, typer.Option(metavar="HEIGHT", help="Reaching below this, such as 600m.")] = None,
    min_score: Annotated[float | None, typer.Option(help="From 0 to 1.")] = None,
    max_score: Annotated[float | None, typer.Option(help="From 0 to 1.")] = None,
    min_duration: Annotated[str | None, typer.Option(metavar="LENGTH", help="Such as 30min or 2h.")] = None,
    max_duration: Annotated[str | None, typer.Option(metavar="LENGTH", help="Such as 30min or 2h.")] = None,
    review: options.ReviewOption = None,
    state: Annotated[str | None, typer.Option(metavar="open|closed", help="Still growing, or over.")] = None,
    newest_first: Annotated[bool, typer.Option("--newest-first", help="Turn the order round.")] = False,
    limit: Annotated[int | None, typer.Option(min=0, max=2**62, metavar="N", help="Stop after so many.")] = None,
    form: Annotated[
        Format | None, typer.Option("--format", help="All but the table have every field. By default, as --out ends.")
    ] = None,
    out: options.OutOption = None,
) -> None:
    """List the catalogue's events, oldest first, whether or not the daemon is running."""
    selection = select(
        stream=stream,
        kind=kind,
        site=site,
        since=since,
        until=until,
        months=months,
        hours=hours,
        above=above,
        below=below,
        min_score=min_score,
        max_score=max_score,
        min_duration=min_duration,
        max_duration=max_duration,
        review=review,
        state=state,
    )
    form = form or options.format_named_by(out, Format)
    if form == Format.PARQUET and out is None and sys.stdout.isatty():
        raise SelectionError("Parquet is not text: add --out FILE")
    with open_read_only(Home(home_folder).catalog) as db:
        order = NEWEST if newest_first else OLDEST
        found = event_list.batches(db, selection, order, -1 if limit is None else limit)
        with text_output(out) as file:
            if form == Format.PARQUET:
                formats.write_parquet(found, event_list.detail_types(db, selection), file.buffer)
            elif form == Format.TABLE:
                print_events(event_list.records_of(found))
            else:
                formats.write_events(db, selection, found, form, file)
        options.note_unknown_names(db, selection)


def print_events(records: Iterable[Record]) -> None:
    headings = ("id", "site", "kind", "start", "end", "local start", "km", "score", "state", "review")
    print_table(headings, map(_table_row, records))


def _table_row(event: Record) -> tuple[object, ...]:
    local = event["local_start"] and event["local_start"][11:16]
    heights = event["top_m"] and f"{event['bottom_m'] / 1000:.4g}-{event['top_m'] / 1000:.4g}"
    names = (event[name] for name in ("id", "site", "kind", "start", "end"))
    return *names, local, heights, f"{event['score']:.2f}", event["state"], event["review"]
