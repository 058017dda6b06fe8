"""The command that tells why a key is as it is."""

import os
import re
from base64 import b64encode
from typing import Annotated

import typer

from rdi.cli.commands.authoring import conditions
from rdi.cli.explanation import lines_of
from rdi.client.options import Output, PipelineFlag, connect_to_openrdi
from rdi.client.output import say, show
from rdi.client.replies import Json
from rdi.errors import ConfigurationError
from rdi.pipeline.names import DEFAULT_PIPELINE

app = typer.Typer()

_FAILING = "differs", "behind", "rejected", "unknown"
_quoted = re.compile(r"""(['"])(.*)\1""", re.DOTALL).fullmatch


@app.command()
def explain(
    context: typer.Context,
    key: Annotated[str | None, typer.Argument(help="A key in a target.")] = None,
    table: Annotated[str | None, typer.Option(help="Start from a row of this table instead.")] = None,
    where: Annotated[list[str] | None, typer.Option(help="COLUMN=VALUE of that row. Repeatable.")] = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    output: Output = "table",
) -> None:
    """Tell why a key is as it is, or why a row has no key. It changes nothing.

    The exit status is 1 if the key differs, its row is rejected, or that cannot be told.
    """
    from rdi.client.api import path_of

    question = _question(key, table, where or [])
    reply = connect_to_openrdi(context, "explain").request("POST", path_of(pipeline, "explain"), question)
    if output == "table":
        say("\n".join(lines_of(reply)))
    else:
        show(reply, output, (), ())
    if reply["verdict"] in _FAILING:
        raise typer.Exit(1)


def _question(key: str | None, table: str | None, where: list[str]) -> Json:
    if key is not None and table is None and not where:
        return {"key_base64": b64encode(os.fsencode(key)).decode()}
    if key is None and table and where:
        values = {column: _unquoted(column, text) for column, text in conditions(where).items()}
        return {"table": table, "where": values}
    raise ConfigurationError(
        "name either a key or a row",
        "as in `explain orders:id:42`, or `explain --table orders --where id=42`",
    )


def _unquoted(column: str, text: str) -> str:
    """Users write values as they would in SQL, where the quotes are no part of the value."""
    if text.strip().upper() == "NULL":
        raise ConfigurationError(
            f"--where cannot find a row by NULL in {column}",
            f"name the row by other columns; for that text, write --where \"{column}='{text}'\"",
        )
    match = _quoted(text.strip())
    return match[2].replace(match[1] * 2, match[1]) if match else text
