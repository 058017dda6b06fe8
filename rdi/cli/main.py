"""The redis-di command line. Commands import what they need when they run, to start quickly."""

import contextlib
import os
import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer

from rdi import logs
from rdi.errors import RdiError
from rdi.pipeline.names import DEFAULT_PIPELINE, check_pipeline_name

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"redis-di (OpenRDI) {version('openrdi')}")
        raise typer.Exit


@app.callback()
def options(
    log_level: Annotated[
        LogLevel, typer.Option(envvar="RDI_LOG_LEVEL", case_sensitive=False)
    ] = LogLevel.INFO,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Keeps Redis in step with a database by change data capture."""
    logs.set_up(logs.Settings(log_level.name))


@app.command()
def run(
    pipeline: Annotated[str, typer.Argument(help="The pipeline's name.")] = DEFAULT_PIPELINE,
    folder: Annotated[Path, typer.Option("--dir", help="The folder with config.yaml and jobs/.")] = Path(),
    rdi_url: Annotated[
        str | None, typer.Option(envvar="RDI_REDIS_URL", help="The RDI database. Default: a private one.")
    ] = None,
    state_dir: Annotated[
        Path | None, typer.Option(envvar="RDI_STATE_DIR", help="Where the private database lives.")
    ] = None,
    exit_when_drained: Annotated[
        bool, typer.Option("--exit-when-drained", help="Exit once snapshots are done and streams are empty.")
    ] = False,
    reset: Annotated[
        bool, typer.Option("--reset", help="Forget positions and backlog, and take a new snapshot.")
    ] = False,
) -> None:
    """Run one pipeline in the foreground. ${...} references come from the environment."""
    from rdi import state
    from rdi.pipeline.load import load_pipeline
    from rdi.service import foreground
    from rdi.service.private_redis import private_redis
    from rdi.store.connect import parse_url
    from rdi.transform.expressions import check_expression

    check_pipeline_name(pipeline)
    loaded = load_pipeline(folder, os.environ, check_expression)
    foreground.check(pipeline, loaded)
    with contextlib.ExitStack() as cleanup:
        url = rdi_url or cleanup.enter_context(
            private_redis(state.StateFolder(state_dir or state.default_path()))
        )
        status = foreground.run(
            pipeline, loaded, parse_url(url), state_dir or state.default_path(), exit_when_drained, reset
        )
    raise typer.Exit(status)


@app.command()
def serve(
    rdi_url: Annotated[
        str | None, typer.Option(envvar="RDI_REDIS_URL", help="The RDI database. Default: a private one.")
    ] = None,
    listen: Annotated[
        str, typer.Option(envvar="RDI_LISTEN", help="HOST:PORT of the API and metrics.")
    ] = "127.0.0.1:8080",
    state_dir: Annotated[
        Path | None, typer.Option(envvar="RDI_STATE_DIR", help="Where secrets and the private database live.")
    ] = None,
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="RDI_TLS_CERT", help="The API's certificate.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(envvar="RDI_TLS_KEY", help="Its private key.")] = None,
) -> None:
    """Run the service: every deployed pipeline, the API and the metrics."""
    from rdi.service.serve import serve

    raise typer.Exit(serve(state_dir, rdi_url, listen, tls_cert, tls_key))


def main() -> None:
    try:
        app()
    except RdiError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(error.exit_status)
