"""The redis-di command line: its global flags, and its commands put together."""

import logging
import sys
from typing import Annotated

import typer

from rdi import logs
from rdi.cli.commands import (
    admin,
    authoring,
    configure,
    contexts,
    dlqs,
    explain,
    jobs,
    lifecycle,
    overview,
    scaffold,
    secrets,
    service,
    targets,
    verify,
)
from rdi.client import arguments
from rdi.client.connection import Options
from rdi.client.options import LogLevel
from rdi.client.output import remark, say
from rdi.errors import RdiError
from rdi.state_folder import cause_of

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for subject in (
    service,
    scaffold,
    authoring,
    lifecycle,
    overview,
    verify,
    explain,
    secrets,
    dlqs,
    targets,
    jobs,
    contexts,
    configure,
    admin,
):
    app.add_typer(subject.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"redis-di (OpenRDI) {version('openrdi')}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    api_url: Annotated[str | None, typer.Option(help="Default: this machine's service.")] = None,
    user: Annotated[str | None, typer.Option(help="The RDI database's user.")] = None,
    password: Annotated[str | None, typer.Option(help="Its password. Prefer RDI_PASSWORD.")] = None,
    account_key: Annotated[str | None, typer.Option(help="A Redis Cloud account key.")] = None,
    user_key: Annotated[str | None, typer.Option(help="Its user key. Prefer RDI_USER_KEY.")] = None,
    cacert: Annotated[str | None, typer.Option(help="The CA certificate that verifies the API.")] = None,
    insecure: Annotated[bool | None, typer.Option(help="Do not verify the API's certificate.")] = None,
    context_name: Annotated[str | None, typer.Option("--context", help="Default: the current one.")] = None,
    state_dir: Annotated[str | None, typer.Option(help="The state folder of a service here.")] = None,
    log_level: Annotated[
        LogLevel, typer.Option("--log-level", "-l", envvar="RDI_LOG_LEVEL", case_sensitive=False)
    ] = "info",
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="As --log-level debug.")] = False,
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Keeps Redis in step with a database by change data capture.

    These options go before or after the command, or in variables: RDI_API_URL, RDI_USER and so on.
    """
    level = "debug" if verbose or log_level == "trace" else log_level
    logs.set_up(logs.Settings(level.upper()))
    logging.getLogger("httpx").setLevel("INFO" if level == "debug" else "WARNING")
    logging.getLogger("httpcore").setLevel("WARNING")
    context.obj = Options(
        api_url, user, password, account_key, user_key, cacert, insecure, context_name, state_dir
    )


def main() -> None:
    # httpx would load a command line of its own, with rich: a seventh of our start-up. It does without.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        arguments.run(app, sys.argv[1:])
    except RdiError as error:
        remark(f"error: {error}")
        sys.exit(error.exit_status)
    except OSError as error:
        remark(f"error: {cause_of(error)}")
        sys.exit(1)
