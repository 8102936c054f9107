"""The `echowatch` command."""

import sys
from typing import Annotated

import typer

from echowatch.cli import (
    backfill,
    backup,
    dataset,
    demo,
    detect,
    doctor,
    evaluate,
    events,
    explain,
    export,
    init,
    models,
    rates,
    retry,
    review,
    run,
    serve,
    show,
    status,
    train,
)
from echowatch.cli.console import printable
from echowatch.errors import EchowatchError
from echowatch.workers.process import tune_process

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(demo.demo, init.init, run.run, detect.detect, backfill.backfill, status.status, retry.retry, doctor.doctor),
    *(events.events, show.show, rates.rates, review.review, export.export, serve.serve, backup.backup),
    *(dataset.dataset, train.train, evaluate.evaluate, explain.explain),
):
    app.command()(command)
app.add_typer(models.app, name="models")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"echowatch {version('echowatch')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Watch radar data streams and keep a catalogue of the events in them."""


def main() -> None:
    tune_process()
    try:
        app(prog_name="echowatch")
    except (EchowatchError, OSError) as error:
        print(f"echowatch: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
