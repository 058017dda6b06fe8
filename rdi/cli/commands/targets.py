"""The command that empties a target."""

from typing import Annotated

import typer

from rdi.client.options import Force, PipelineFlag, confirm, connect
from rdi.client.output import say
from rdi.client.replies import Json, resting_status
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE

app = typer.Typer()


@app.command()
def flush_target(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="The target's name. Default: the only one.")] = None,
    pipeline: PipelineFlag = DEFAULT_PIPELINE,
    force: Force = False,
) -> None:
    """Remove every key of a target's database, whoever wrote it."""
    from rdi.client.api import path_of

    client = connect(context)
    found = client.pipeline(pipeline)
    targets = found["config"].get("targets") or {}
    name = _chosen(pipeline, targets, name)
    confirm(
        f"This removes EVERY key of the target {name} ({_address(targets[name])}), whoever wrote it: "
        f"also those of other pipelines and other programs.\nFlush it?",
        force,
    )
    reply = client.request("POST", path_of(pipeline, "flush-target", name))
    if not reply["success"]:
        raise RdiError(f"the target {name} was not flushed: {reply.get('message')}")
    say(f"Target {name} is flushed.")
    if not client.is_openrdi():
        say(f"`redis-di reset {pipeline}` fills it again.")
    else:
        when = "" if resting_status(found) == "started" else " once it runs"
        say(f"Pipeline {pipeline} notices the loss{when}; see `redis-di describe {pipeline}`.")


def _chosen(pipeline: str, targets: Json, name: str | None) -> str:
    remedy = f"it has: {', '.join(targets) or 'none'}"
    if name is None and len(targets) != 1:
        raise ConfigurationError(f"name the target of the pipeline {pipeline} that is to be flushed", remedy)
    if name is not None and name not in targets:
        raise ConfigurationError(f"the pipeline {pipeline} has no target {name}", remedy)
    return next(iter(targets)) if name is None else name


def _address(target: Json) -> str:
    connection = target.get("connection") or {}
    return f"{connection.get('host')}:{connection.get('port')}, database {connection.get('db', 0)}"
