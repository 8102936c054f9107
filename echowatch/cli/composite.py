"""The command that makes one map from many passes."""

import typer

app = typer.Typer()
