"""The command that tells why a key is as it is."""

import typer

app = typer.Typer()
