"""`echowatch events`."""

import csv
import json
import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from echowatch.catalog import queries
from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import Record
from echowatch.cli.console import print_table
from echowatch.cli.options import HomeOption
from echowatch.daemon.home import Home
from echowatch.stations import site_code


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def events(
    home_folder: HomeOption = Path(),
    form: Annotated[Format, typer.Option("--format", help="CSV and JSON have every field.")] = Format.TABLE,
    stream: Annotated[str | None, typer.Option(help="Only this stream's events.")] = None,
    site: Annotated[str | None, typer.Option(help="Only this site's, by code or name.")] = None,
) -> None:
    """List the catalogue's events, oldest first, whether or not the daemon is running."""
    code = site and site_code(site)
    with open_read_only(Home(home_folder).catalog) as db:
        records = queries.events(db, stream, code)
        if form == Format.JSON:
            _print_json(records)
        elif form == Format.CSV:
            # A field that first appears while the daemon is writing is left for the next export.
            writer = csv.DictWriter(
                sys.stdout, queries.event_fields(db, stream, code), extrasaction="ignore", lineterminator="\n"
            )
            writer.writeheader()
            writer.writerows(records)
        else:
            print_events(records)


def print_events(records: Iterable[Record]) -> None:
    print_table(("id", "site", "kind", "start", "end", "local start", "km", "score", "state"), map(_table_row, records))


def _table_row(event: Record) -> tuple[object, ...]:
    local = event["local_start"] and event["local_start"][11:16]
    heights = event["top_m"] and f"{event['bottom_m'] / 1000:.4g}-{event['top_m'] / 1000:.4g}"
    return (
        *(event[name] for name in ("id", "site", "kind", "start", "end")),
        local,
        heights,
        f"{event['score']:.2f}",
        event["state"],
    )


def _print_json(records: Iterable[Record]) -> None:
    sys.stdout.write("[")
    for index, record in enumerate(records):
        sys.stdout.write((",\n" if index else "\n") + json.dumps(record))
    sys.stdout.write("\n]\n")
