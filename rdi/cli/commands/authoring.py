"""The commands that help in writing a pipeline's files. They need no service."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from rdi.client.connection import state_folders
from rdi.client.options import Output, PipelineFlag
from rdi.client.output import remark, show
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.document import source_names
from rdi.pipeline.names import DEFAULT_PIPELINE

app = typer.Typer()
File = Literal["config", "job"]


@app.command()
def schema(file: Annotated[File, typer.Argument(help="Which kind of file.")]) -> None:
    """Print the JSON Schema of config.yaml or of a job file, for an editor."""
    from rdi.pipeline.schemas import json_schema

    typer.echo(json.dumps(json_schema(file), indent=2))


@app.command("try")
def try_row(
    context: typer.Context,
    subject: Annotated[str, typer.Argument(metavar="TABLE_OR_JOB", help="A table, or a job's name or file.")],
    folder: Annotated[Path, typer.Option("--dir", help="The folder with config.yaml and jobs/.")] = Path(),
    row: Annotated[str | None, typer.Option(help="The row as JSON, or - to read it from stdin.")] = None,
    before: Annotated[
        str | None, typer.Option(help="The old row: with --row an update, else a delete.")
    ] = None,
    key: Annotated[list[str] | None, typer.Option(help="A key column of a given row; repeatable.")] = None,
    where: Annotated[list[str] | None, typer.Option(help="COLUMN=VALUE of the source's row to read.")] = None,
    source: Annotated[str | None, typer.Option(help="The source, if there are several.")] = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    output: Output = "table",
) -> None:
    """Print the keys and values that a row would give, and write nothing.

    Without --row or --before, the row is read from the source.
    """
    import msgspec

    from rdi.authoring.trial.run import Trial
    from rdi.pipeline.files.draft import read_folder
    from rdi.service.secrets.store import stored_secrets

    is_given = row is not None or before is not None
    if where and is_given:
        raise ConfigurationError("--where chooses a row of the source", "leave out --row and --before")
    if key and not is_given:
        raise ConfigurationError("--key is for a given row", "the source's own key is set under `tables`")
    draft = read_folder(folder)
    secrets = stored_secrets(state_folders(context.obj), pipeline, source_names(draft.content))
    trial = Trial(draft, secrets | dict(os.environ), pipeline, subject, source, remark)
    if is_given:
        outcome = trial.of_given_row(_row("--before", before), _row("--row", row), key or [])
    else:
        outcome = trial.of_source_row(conditions(where or []))
    if fault := outcome.fault:
        raise RdiError(f"the row is rejected at {fault.step}: {fault.reason}")
    if not outcome.writes:
        remark("the row is filtered out" if outcome.row is None else "the row writes nothing")
    writes = msgspec.to_builtins(outcome.writes)
    if writes or output != "table":
        rows = ([each.connection, each.command, each.key, _cell(each.value)] for each in outcome.writes)
        show(writes, output, ("Target", "Command", "Key", "Value"), rows)


def _cell(value: Any) -> str | None:
    return None if value is None else json.dumps(value, ensure_ascii=False)


def _row(flag: str, text: str | None) -> dict[str, Any] | None:
    import msgspec

    if text is None:
        return None
    remedy = """write it as '{"id": 1, "name": "Ada"}'"""
    try:
        row = msgspec.json.decode(sys.stdin.buffer.read() if text == "-" else text)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ConfigurationError(f"{flag} is not JSON: {error}", remedy) from None
    if not (row and isinstance(row, dict)):
        raise ConfigurationError(f"{flag} must be an object with the row's columns", remedy)
    return row


def conditions(texts: list[str]) -> dict[str, str]:
    conditions: dict[str, str] = {}
    for text in texts:
        try:
            text.encode()
        except UnicodeError:
            raise ConfigurationError("--where is not UTF-8 text") from None
        column, equals, value = text.partition("=")
        if not (column and equals):
            raise ConfigurationError(f"--where {text} names no value", "write it as id=42")
        if (column := column.strip()) in conditions:
            raise ConfigurationError(f"--where names {column} twice", "give each column one value")
        conditions[column] = value
    return conditions
