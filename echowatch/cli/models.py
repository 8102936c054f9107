"""`echowatch models`."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from echowatch.cli.console import print_table, printable, start_logging
from echowatch.cli.model_switch import rollback, use
from echowatch.cli.options import HomeOption, JsonOption, StreamArgument
from echowatch.engines.choice import Backend
from echowatch.settings.home import Home

if TYPE_CHECKING:
    from echowatch.engines.bundle import Bundle

app = typer.Typer()
app.command()(use)
app.command()(rollback)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, home_folder: HomeOption = Path(), as_json: JsonOption = False) -> None:
    """List the models in use, show their cards, build their TensorRT engines, or switch to others."""
    if context.invoked_subcommand is None:
        list_models(home_folder, as_json)
    else:
        context.default_map = {context.invoked_subcommand: {"home_folder": home_folder}}


@app.command("list")
def list_models(home_folder: HomeOption = Path(), as_json: JsonOption = False) -> None:
    """List each stream's model."""
    bundles = _bundles(Home(home_folder))
    if as_json:
        print(json.dumps([bundle.card for bundle in bundles.values()], indent=2))
    else:
        rows = ((name, b.card["name"], b.sha256[:12], len(b.onnx) // 1000, b.folder) for name, b in bundles.items())
        print_table(("stream", "model", "sha256", "kB", "folder"), rows)


@app.command()
def show(stream: StreamArgument, home_folder: HomeOption = Path()) -> None:
    """Print a model's card: its training data, licences, scores and limits."""
    from echowatch.streams.registry import find_stream

    print(json.dumps(_bundles(Home(home_folder))[find_stream(stream).name].card, indent=2))


@app.command()
def build(home_folder: HomeOption = Path()) -> None:
    """Build, check and cache the TensorRT engines for this box's GPU, ahead of the daemon's first start."""
    from echowatch.engines.backends import Backends

    start_logging(logging.INFO)
    home = Home(home_folder)
    with Backends(Backend.TENSORRT, home.engine_cache) as backends:
        for bundle in _bundles(home).values():
            print(printable(backends.load(bundle).trial.describe(bundle)))


def _bundles(home: Home) -> dict[str, "Bundle"]:
    from echowatch.settings.config import load_config
    from echowatch.settings.model_choice import bundle_in_use
    from echowatch.streams.registry import STREAMS

    config = load_config(home)
    return {name: bundle_in_use(home, config, name) for name in STREAMS}
