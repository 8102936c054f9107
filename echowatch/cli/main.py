"""The `echowatch` command."""

import sys
from typing import Annotated

import typer

from echowatch.cli import (
    backfill,
    compare,
    composite,
    corrections,
    dataset,
    demo,
    detect,
    evaluate,
    events,
    explain,
    export,
    forecast,
    layers,
    maintenance,
    models,
    nights,
    rates,
    review,
    service,
    show,
    status,
    train,
)
from echowatch.cli.console import printable
from echowatch.core.host import echowatch_version
from echowatch.errors import EchowatchError
from echowatch.workers.process import tune_process

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (
    *(
        demo.demo,
        service.init,
        service.run,
        detect.detect,
        backfill.backfill,
        status.status,
        maintenance.retry,
        corrections.forget,
        maintenance.doctor,
    ),
    *(events.events, show.show, rates.rates, review.review, export.export, service.serve, maintenance.backup),
    *(dataset.dataset, train.train, evaluate.evaluate, compare.compare, explain.explain),
):
    app.command()(command)
for group in (nights, forecast, layers, composite):
    app.add_typer(group.app)
app.add_typer(corrections.sites_app, name="sites")
app.add_typer(models.app, name="models")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"echowatch {echowatch_version()}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Watch radar data streams and keep a catalogue of the events in them."""


def main() -> None:
    """Run the command. An error that is the user's to mend is printed as one line, with exit status 2."""
    tune_process()
    try:
        app(prog_name="echowatch")
    except (EchowatchError, OSError) as error:
        print(f"echowatch: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
