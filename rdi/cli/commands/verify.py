"""The commands that prove the cache: verify and wait."""

import math
import time
from typing import TYPE_CHECKING, Annotated

import typer

from rdi.client.options import (
    DEFAULT_TIMEOUT,
    Force,
    Output,
    PipelineArgument,
    TableFlags,
    Timeout,
    confirm,
    connect_to_openrdi,
    seconds_in,
)
from rdi.client.output import remark, say, show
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
def verify(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    tables: TableFlags = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Write what differs, and remove what is extra.")
    ] = False,
    remove_unrecorded: Annotated[
        bool,
        typer.Option("--remove-unrecorded", help="Also remove what looks like ours, and is in no record."),
    ] = False,
    rate: Annotated[int | None, typer.Option(min=1, help="The most rows a second, for each source.")] = None,
    timeout: Annotated[str | None, typer.Option(help="Cancel it after this long, as 90s or 2m.")] = None,
    last: Annotated[bool, typer.Option("--last", help="Only show the latest verification.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Only cancel the one that is under way.")] = False,
    force: Force = False,
    output: Output = "table",
) -> None:
    """Compare the target with what the jobs give for the source's rows.

    Exits 0 if they are equal or were repaired, and 1 if not.
    """
    from rdi.cli.verification_report import progress, show_report
    from rdi.client import verification
    from rdi.client.api import path_of

    if (last or cancel) and (
        last == cancel or source or tables or repair or remove_unrecorded or rate or timeout
    ):
        raise ConfigurationError("--last and --cancel start no verification", "leave out the other flags")
    if remove_unrecorded and not repair:
        raise ConfigurationError("--remove-unrecorded changes the target", "pass --repair too")
    seconds = seconds_in(timeout) if timeout else math.inf
    client = connect_to_openrdi(context, "verify")
    if cancel:
        was_running = client.request("GET", path_of(pipeline, "verification"))["status"] == "running"
        verification.cancel(client, pipeline)
        say("The verification is cancelled." if was_running else "No verification is under way.")
        return
    if last:
        report = client.request("GET", path_of(pipeline, "verification"))
    else:
        if remove_unrecorded:
            _confirm_removal(client, pipeline, force)
        options = {"source": source, "tables": tables, "rate": rate}
        options |= {"repair": repair, "remove_unrecorded": remove_unrecorded}
        with progress() as show_progress:
            report = verification.verify(client, pipeline, options, seconds, show_progress)
    if output == "table":
        show_report(pipeline, report)
    else:
        show(report, output, (), ())
    if report["status"] not in ("equal", "repaired"):
        raise typer.Exit(1)


def _confirm_removal(client: "Client", pipeline: str, force: bool) -> None:
    from rdi.cli.verification_report import unrecorded_in
    from rdi.client.api import path_of

    if not force:  # this fails unless there was a verification, whose list the user can have read
        listed = unrecorded_in(client.request("GET", path_of(pipeline, "verification")))
        remark("\n  ".join(["The latest verification found in no record:", *(listed or ["nothing"])]))
    confirm(
        "Remove all that is in no record now, of the tables to verify? It may be another program's.", force
    )


@app.command()
def wait(
    context: typer.Context,
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    source: SourceFlag = None,
    tables: TableFlags = None,
    timeout: Timeout = DEFAULT_TIMEOUT,
) -> None:
    """Wait until the target has all that the source has committed so far."""
    client = connect_to_openrdi(context, "wait")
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
