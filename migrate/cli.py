"""The rdi-migrate command line."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import redis
import typer

from migrate import commands
from migrate.console import Console
from migrate.journal import Journal
from migrate.remote.installation import Installation
from migrate.remote.streams import Streams, find_tag
from migrate.steps.drain import DrainCheck
from migrate.steps.preflight import Choices, check_database
from rdi.client import arguments
from rdi.client.api import Client
from rdi.client.connection import Connection, Options, find_connection
from rdi.client.options import PipelineArgument, Timeout, ask, seconds_in
from rdi.client.output import remark
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE, check_pipeline_name
from rdi.pipeline.redis_url import parse_url
from rdi.redis.client import Client as RedisClient
from rdi.redis.client import connect
from rdi.redis.errors import without_arguments

app = typer.Typer(
    help="Moves a live pipeline from the classic processor to Flink, and back. "
    "The API and its login come from RDI_API_URL, RDI_USER and RDI_PASSWORD, as for redis-di.",
    no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False,
)  # fmt: skip

Dir = Annotated[Path, typer.Option("--dir", help="The folder that was deployed.")]
RdiUrl = Annotated[
    str | None,
    typer.Option(envvar="RDI_REDIS_URL", help="The RDI database. Default: this machine's service's."),
]
ApiUrl = Annotated[
    str | None, typer.Option(envvar="RDI_API_URL", help="Default: a context's, or this machine's service's.")
]
HashTag = Annotated[
    str | None, typer.Option(help="The pipeline's hash tag. Default: found from its streams.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show what would change, and stop.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Live = Annotated[bool, typer.Option("--live", help="Hand over without pausing the sources (OpenRDI only).")]
_TIMEOUT = "10m"


def _flag(help_text: str, name: str) -> Any:
    return typer.Option(name, help=help_text)


@app.command()
def classic_to_flink(
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    *,
    folder: Dir,
    rdi_url: RdiUrl = None,
    api_url: ApiUrl = None,
    hash_tag: HashTag = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    live: Live = False,
    keep: Annotated[bool, _flag("Leave classic's settings in the file.", "--keep-classic-settings")] = False,
    nulls: Annotated[bool, _flag("Accept that a null removes a member.", "--accept-null-merge")] = False,
    rejections: Annotated[bool, _flag("Accept new rejected records.", "--accept-rejections")] = False,
    snapshots: Annotated[bool, _flag("For an API that does not tell.", "--snapshots-done")] = False,
    max_taskmanagers: Annotated[
        int | None, typer.Option(min=1, help="Default: what this machine holds.")
    ] = None,
    verify_for: Annotated[
        str, typer.Option(help="How long to compare the target at the end; 0 for not at all.")
    ] = "1m",
    timeout: Timeout = _TIMEOUT,
    as_json: Json = False,
) -> None:
    """Migrate a pipeline to Flink, or resume a migration that was cut short."""
    budget = seconds_in(verify_for, "--verify-for")
    choices = Choices(live, keep, nulls, rejections, snapshots, max_taskmanagers, budget)
    with _installation(pipeline, api_url, rdi_url, hash_tag, Console(as_json, yes), timeout) as installation:
        commands.classic_to_flink(installation, folder, choices, dry_run)


@app.command()
def rollback(
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    *,
    folder: Dir,
    rdi_url: RdiUrl = None,
    api_url: ApiUrl = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    _: Annotated[bool, _flag("Has no effect: a rollback never pauses the sources.", "--live")] = False,
    timeout: Timeout = _TIMEOUT,
    as_json: Json = False,
) -> None:
    """Return a pipeline to the classic processor."""
    with _installation(pipeline, api_url, rdi_url, None, Console(as_json, yes), timeout) as installation:
        commands.back_to_classic(installation, folder, dry_run)


@app.command()
def drain_check(
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    rdi_url: RdiUrl = None,
    api_url: ApiUrl = None,
    hash_tag: HashTag = None,
    expect: Annotated[
        list[str] | None, typer.Option(help="A stream that must exist, as pg.public.orders.")
    ] = None,
    timeout: Timeout = _TIMEOUT,
    as_json: Json = False,
) -> None:
    """Exit 0 once every input stream was empty in three checks, five seconds apart."""
    console = Console(as_json)
    with _reporting_failures(pipeline, console), _database(api_url, rdi_url) as database:
        if api_url or not rdi_url:
            with Client(_connection(api_url)) as api:
                installation = Installation(pipeline, api, database, hash_tag, console, 0)
                check_database(installation, installation.metrics(installation.state()))
        streams = Streams(database, hash_tag or find_tag(database, pipeline))
        names = list(DrainCheck(streams, expect or (), console.progress).wait(seconds_in(timeout)))
        result = {"pipeline": pipeline, "outcome": "drained", "streams": names}
        console.finish(result, [f"All {len(names)} streams of {pipeline} are drained."])


@app.command()
def status(
    pipeline: PipelineArgument = DEFAULT_PIPELINE,
    rdi_url: RdiUrl = None,
    api_url: ApiUrl = None,
    as_json: Json = False,
) -> None:
    """Show the journal of the pipeline's last migration."""
    console = Console(as_json)
    with _reporting_failures(pipeline, console), _database(api_url, rdi_url) as database:
        journal = Journal(database, pipeline)
        entry, is_running = journal.read(), journal.is_locked
        lines = [f"No migration of {pipeline} is recorded."]
        if entry:
            step = f", step {entry.step}" if entry.step else ""
            lines = [f"{pipeline}: {entry.outcome}{step} ({entry.updated})", f"Folder: {entry.folder}"]
            if entry.error:
                lines.append(f"Failed at {entry.error}")
            if entry.outcome in ("migrating", "rolling back") and not is_running:
                again = (
                    "classic-to-flink to resume, or rollback" if entry.outcome == "migrating" else "rollback"
                )
                lines.append(f"It was cut short, and the sources may be off. Run {again}.")
        facts = msgspec.to_builtins(entry) if entry else {"outcome": None}
        console.finish({"pipeline": pipeline, "running": is_running, **facts}, lines)


def _connection(api_url: str | None) -> Connection:
    return find_connection(Options(api_url), ask if sys.stdin.isatty() else None)


def _database(api_url: str | None, rdi_url: str | None) -> RedisClient:
    if not (url := rdi_url or _connection(api_url).rdi_url):
        raise ConfigurationError("the RDI database is not known", "pass --rdi-url, or set RDI_REDIS_URL")
    return connect(parse_url(url), silence=10)


@contextlib.contextmanager
def _installation(
    pipeline: str, api_url: str | None, rdi_url: str | None, tag: str | None, console: Console, timeout: str
) -> Iterator[Installation]:
    with _reporting_failures(pipeline, console):
        connection = _connection(api_url)
        with Client(connection) as api, _database(api_url, rdi_url or connection.rdi_url) as database:
            yield Installation(pipeline, api, database, tag, console, seconds_in(timeout))


@contextlib.contextmanager
def _reporting_failures(pipeline: str, console: Console) -> Iterator[None]:
    try:
        check_pipeline_name(pipeline)
        yield
    except (RdiError, redis.RedisError, OSError, KeyboardInterrupt) as error:
        message = (
            f"the RDI database: {without_arguments(error)}"
            if isinstance(error, redis.RedisError)
            else str(error) or "interrupted"
        )
        console.info(f"error: {message}")
        console.finish({"pipeline": pipeline, "outcome": "failed", "error": message}, [])
        raise typer.Exit(getattr(error, "exit_status", 1)) from None


def main() -> None:
    # Like Ctrl-C, so that a closed terminal or a stopped script leaves no source off.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        arguments.run(app, sys.argv[1:])
    except RdiError as error:
        remark(f"error: {error}")
        sys.exit(error.exit_status)
