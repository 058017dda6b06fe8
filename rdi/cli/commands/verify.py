"""The commands that prove the cache: verify and wait."""

import typer

app = typer.Typer()
