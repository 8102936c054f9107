"""The commands for soundings, nights and what is made from them."""

import typer

app = typer.Typer()
