"""The commands that prove the cache: verify and wait."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from rdi.client.options import DEFAULT_TIMEOUT, PipelineArgument, TableFlags, Timeout, connect, seconds_in
from rdi.client.output import remark, say
from rdi.client.replies import ApiError, errors_of, explain
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE

if TYPE_CHECKING:
    from rdi.client.api import Client

app = typer.Typer()

SourceFlag = Annotated[str | None, typer.Option(help="Only this source.")]

_LONGEST_CALL_SECONDS = 100  # within the client's own timeout
_SHORTEST_CALL_SECONDS = 0.1


@app.command()
def wait(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    tables: TableFlags = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Wait until the target has all that the source has committed so far."""
    client = _our_service(context, "wait")
    deadline = time.monotonic() + seconds_in(timeout)
    while True:
        seconds = max(_SHORTEST_CALL_SECONDS, min(_LONGEST_CALL_SECONDS, deadline - time.monotonic()))
        try:
            client.catch_up(pipeline, source, tables, seconds)
            break
        except ApiError as error:
            if error.status_code != 504:
                raise
            if time.monotonic() >= deadline:
                errors = errors_of(client.status(pipeline))
                raise RdiError("\n".join([f"after {timeout}, {error}", *errors])) from None
    say(f"Pipeline {pipeline} has caught up.")
    for name, table in client.tables(pipeline).items():
        for problem in table["problems"]:
            remark(f"warning: {name} is out of date: {explain(problem)}")


def _our_service(context: typer.Context, command: str) -> "Client":
    client = connect(context)
    if not client.is_openrdi():
        client.info()  # says so if the service is merely unreachable
        raise ConfigurationError(f"only OpenRDI's service has `{command}`")
    return client
