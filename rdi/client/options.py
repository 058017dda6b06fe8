"""The flags and steps that several commands have."""

import sys
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from rdi.client.connection import Connection, find_connection
from rdi.client.output import Format, remark
from rdi.client.replies import Json, warnings_of
from rdi.durations import seconds_of
from rdi.errors import ConfigurationError, RdiError

if TYPE_CHECKING:
    from rdi.client.api import Client

DEFAULT_TIMEOUT = "2m"

LogLevel = Literal["trace", "debug", "info", "warning", "error", "critical"]


def seconds_in(duration: str, flag: str = "--timeout") -> float:
    if (seconds := seconds_of(duration)) is None:
        raise ConfigurationError(f"{flag} {duration} is not a duration", "write it as 90s, 2m or 1h30m")
    return seconds


def _check_duration(duration: str) -> str:
    """Runs as the flag is parsed, so that a wrong duration is found before anything changes."""
    seconds_in(duration)
    return duration


PipelineArgument = Annotated[str, typer.Argument(help="The pipeline's name.")]
PipelineFlag = Annotated[str, typer.Option("--pipeline", "-p", help="The pipeline's name.")]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the result.")]
Wait = Annotated[bool, typer.Option(help="Return only once the change is in force.")]
Timeout = Annotated[str, typer.Option(callback=_check_duration, help="How long to wait, as 90s or 2m.")]
Force = Annotated[bool, typer.Option("--force", help="Do not ask for confirmation.")]
ForceRemoval = Annotated[
    bool, typer.Option("--force", help="Also remove the keys whose removal the status holds back.")
]
TableFlags = Annotated[list[str] | None, typer.Option("--table", help="Act on this table only. Repeatable.")]
KeepOldKeys = Annotated[
    bool, typer.Option("--keep-old-keys", help="Leave the keys that the former jobs wrote.")
]


def connection_of(context: typer.Context) -> Connection:
    return find_connection(context.obj, ask if sys.stdin.isatty() else None)


def connect(context: typer.Context) -> "Client":
    from rdi.client.api import Client

    return context.with_resource(Client(connection_of(context)))


def connect_to_openrdi(context: typer.Context, command: str) -> "Client":
    """For a command that RDI's service lacks."""
    client = connect(context)
    if not client.is_openrdi():
        client.info()  # says so if the service is merely unreachable
        raise ConfigurationError(f"only OpenRDI's service has `{command}`")
    return client


def print_warnings(pipeline: Json) -> None:

    for warning in warnings_of(pipeline):
        remark(f"warning: {warning}")


def ask(question: str) -> str:
    return str(typer.prompt(question, hide_input=True, default="", show_default=False, err=True))


def confirm(question: str, force: bool) -> None:
    try:
        is_confirmed = force or typer.confirm(question, err=True)
    except typer.Abort:
        is_confirmed = False
    if not is_confirmed:
        raise RdiError("nothing was deleted", "answer y, or pass --force")
