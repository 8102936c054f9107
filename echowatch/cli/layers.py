"""The commands that measure layers."""

import typer

app = typer.Typer()
