"""`echowatch export`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from echowatch.catalog.connection import open_read_only
from echowatch.catalog.queries import event_list
from echowatch.catalog.queries.selection import SelectionError, select
from echowatch.cli import options
from echowatch.settings.home import Home


def export(
    event_ids: Annotated[
        list[int] | None, typer.Argument(metavar="[ID]...", help="The events. Without ids, use the filters.")
    ] = None,
    home_folder: options.HomeOption = Path(),
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the files in this folder.")] = Path(),
    stream: options.StreamsOption = None,
    kind: options.KindsOption = None,
    site: options.SitesOption = None,
    since: options.SinceOption = None,
    until: options.UntilOption = None,
    review: options.ReviewOption = None,
) -> None:
    """Write each event's mask and the data under it as CF netCDF. The exit status is 1 if one cannot be written."""
    from echowatch.api.quicklooks import NothingToShow, SpanRenderer, export_name
    from echowatch.streams.registry import find_stream

    selection = select(stream=stream, kind=kind, site=site, since=since, until=until, review=review)
    if bool(event_ids) == (selection != event_list.EVERYTHING):
        raise SelectionError("name the events either by their ids or by filters, such as --stream pmse --since 7d")
    home, failed = Home(home_folder), False
    with open_read_only(home.catalog) as db:
        options.warn_of_unknown_names(db, selection)
        for event in (
            [event_list.event(db, each) for each in event_ids] if event_ids else event_list.events(db, selection)
        ):
            try:
                SpanRenderer(db, find_stream(event["stream"]), home.root).write_netcdf(event, out / export_name(event))
                print(f"{out / export_name(event)}.nc")
            except NothingToShow as error:
                print(f"echowatch: event {event['id']}: {error}", file=sys.stderr)
                failed = True
    raise typer.Exit(failed)
