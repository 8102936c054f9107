"""Arguments and options that several commands take."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from echowatch.catalog.connection import Connection
from echowatch.catalog.queries import totals
from echowatch.catalog.queries.selection import REVIEW_STATES, Selection, SelectionError
from echowatch.cli.console import printable
from echowatch.engines.choice import Backend

Form = TypeVar("Form", bound=StrEnum)

HomeOption = Annotated[
    Path,
    typer.Option(
        "--home", metavar="DIR", envvar="ECHOWATCH_HOME", help="The folder with the settings and the catalogue."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BackendOption = Annotated[Backend | None, typer.Option(help="What runs the models, whatever the settings say.")]
StreamArgument = Annotated[str, typer.Argument(metavar="STREAM", help="A stream's name, such as spread-f.")]
StreamsOption = Annotated[list[str] | None, typer.Option("--stream", metavar="NAME", help="Only these streams.")]
KindsOption = Annotated[list[str] | None, typer.Option("--kind", metavar="NAME", help="Only these kinds of event.")]
SitesOption = Annotated[list[str] | None, typer.Option("--site", metavar="CODE", help="Only these, by code or name.")]
SinceOption = Annotated[str | None, typer.Option(metavar="WHEN", help="Such as 2022-03, 2022-03-14T02:00 or 24h.")]
UntilOption = Annotated[str | None, typer.Option(metavar="WHEN", help="A date counts as a whole.")]
MonthsOption = Annotated[str | None, typer.Option(metavar="LIST", help="Of any year, such as 3 or nov-feb.")]
HoursOption = Annotated[str | None, typer.Option(metavar="LIST", help="Of local time, such as 0-6 or 22-2.")]
ReviewOption = Annotated[
    str | None, typer.Option(metavar="STATE", help=f"{', '.join(REVIEW_STATES)}. By default, all but rejected.")
]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="FILE", help="Write to this file.")]
ListenOption = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="Where to serve, whatever the settings say.")
]


def format_named_by(out: Path | None, forms: type[Form]) -> Form:
    """A table, unless a file's name says otherwise."""
    try:
        return forms(out.suffix[1:].lower().replace("txt", "table") if out else "table")
    except ValueError:
        raise SelectionError(f"the name {out} does not tell the format: add --format") from None


def note_unknown_names(db: Connection, selection: Selection) -> None:
    """An empty answer to a misspelt name would look like a quiet sky."""
    for field, known in totals.known_names(db).items():
        for name in sorted(set(getattr(selection, field)) - set(known)):
            message = f"the catalogue has nothing of the {field} {name}, only of: {', '.join(known) or 'none'}"
            print(f"echowatch: {printable(message)}", file=sys.stderr)
