"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

from echowatch.engines.choice import Backend

HomeOption = Annotated[
    Path,
    typer.Option(
        "--home", metavar="DIR", envvar="ECHOWATCH_HOME", help="The folder with the settings and the catalogue."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
BackendOption = Annotated[Backend | None, typer.Option(help="What runs the models, whatever the settings say.")]
StreamArgument = Annotated[str, typer.Argument(metavar="STREAM", help="A stream's name, such as spread-f.")]
