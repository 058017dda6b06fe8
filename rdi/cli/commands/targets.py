"""The command that empties a target."""

import typer

app = typer.Typer()
