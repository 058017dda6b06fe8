"""The commands that show the service, its pipelines and their metrics."""

import contextlib
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from rdi.cli.description import MOST_WANTED, PIPELINE_HEADINGS, description, pipeline_row
from rdi.client.connection import find_connection
from rdi.client.options import Output, PipelineArgument, PipelineFlag, connect, connection_of
from rdi.client.output import Section, show, show_fields, show_sections
from rdi.client.replies import Json, Unreachable
from rdi.errors import RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE

app = typer.Typer()


@app.command()
def info(context: typer.Context) -> None:
    """Show the service's version and role."""
    about = connect(context).info()
    show_fields({"Version": about["version"], "Leader Election Mode": about.get("leader_election_mode")})


@app.command("list")
def list_pipelines(context: typer.Context, output: Output = "table") -> None:
    """List the pipelines."""
    pipelines = connect(context).pipelines()
    show(pipelines, output, PIPELINE_HEADINGS, map(pipeline_row, pipelines))


@app.command()
def get(
    context: typer.Context, pipeline: PipelineArgument = DEFAULT_PIPELINE, output: Output = "table"
) -> None:
    """Show a pipeline in one line."""
    found = connect(context).pipeline(pipeline)
    show(found, output, PIPELINE_HEADINGS, [pipeline_row(found)])


@app.command("status", hidden=True)
@app.command()
def describe(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    is_live: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date, until Ctrl-C.")] = False,
) -> None:
    """Show a pipeline in full. Alias: status."""
    from rdi.client.api import Client

    connection = connection_of(context)
    client = context.with_resource(Client(connection))

    def read() -> list[Section]:
        nonlocal connection, client
        try:
            return description(client, connection.api_url, pipeline)
        except Unreachable:
            with contextlib.suppress(RdiError):  # this machine's service may come back at another address
                if connection.rdi_url and (found := find_connection(context.obj)) != connection:
                    connection, client = found, context.with_resource(Client(found))
            raise

    if is_live:
        from rdi.cli.watch import watch

        watch(read, MOST_WANTED)
    else:
        show_sections(read())


@app.command()
def list_metric_collections(
    context: typer.Context, pipeline: PipelineFlag = DEFAULT_PIPELINE, output: Output = "table"
) -> None:
    """List a pipeline's metric collections."""
    collections = connect(context).metric_collections(pipeline)
    show(collections, output, ("Name", "Component"), ([c["name"], c["component"]] for c in collections))


@app.command()
def get_metric_collection(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="The collection's name.")],
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    output: Output = "table",
) -> None:
    """Show one collection's metrics."""
    collection = connect(context).metric_collection(pipeline, name)
    show(collection, output, ("Metric", "Value"), _flattened(collection["metrics"]))


def _flattened(metrics: Json, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in metrics.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
