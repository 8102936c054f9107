"""The forecast command."""

import typer

app = typer.Typer()
