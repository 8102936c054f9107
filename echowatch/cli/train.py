"""`echowatch train`."""

import json
import logging
import pkgutil
from pathlib import Path
from typing import Annotated

import typer

from echowatch.cli.console import start_logging
from echowatch.cli.options import StreamArgument
from echowatch.errors import ConfigError


def train(
    stream: StreamArgument,
    data: Annotated[Path, typer.Option(metavar="DIR", exists=True, file_okay=False, help="The real training data.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the bundle goes. Checkpoints go in DIR.work.")],
    effort: Annotated[float, typer.Option(min=0.001, help="Scales the number of examples and steps.")] = 1.0,
) -> None:
    """Make a stream's shipped model again, with its scores. A stopped run resumes from its checkpoints."""
    from echowatch.daemon.streams import find_stream

    start_logging(logging.INFO)
    try:
        recipe = pkgutil.resolve_name(find_stream(stream).recipe)
    except ModuleNotFoundError as error:
        raise ConfigError(f'training needs {error.name}: install echowatch with its "train" extra') from error
    bundle = recipe(data, out, out.with_name(f"{out.name}.work"), effort)
    print(json.dumps(bundle.card["scores"], indent=2))
