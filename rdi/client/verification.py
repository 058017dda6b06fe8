"""Runs a verification through the API, for `redis-di verify` and `rdi-migrate`."""

import time
from collections.abc import Callable

from rdi.client.api import Client, path_of
from rdi.client.replies import ApiError, Json, Unreachable

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1
_PATIENCE_SECONDS = 60  # with a service that is restarting


def verify(
    client: Client, pipeline: str, options: Json, seconds: float, show: Callable[[Json], None]
) -> Json:
    """Returns the report. It is cancelled after `seconds`, or by Ctrl-C."""
    report = client.request("POST", path_of(pipeline, "verification"), options)
    began = answered = time.monotonic()
    try:
        while report["status"] == "running" and time.monotonic() < began + seconds:
            show(report)
            time.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - began) / 50)))
            try:
                report = client.request("GET", path_of(pipeline, "verification"), id=report["id"])
                answered = time.monotonic()
            except (Unreachable, ApiError) as error:
                is_refused = isinstance(error, ApiError) and error.status_code < 500
                if is_refused or time.monotonic() > answered + _PATIENCE_SECONDS:
                    raise
    except KeyboardInterrupt:
        pass
    if report["status"] != "running":
        return dict(report)
    ended = cancel(client, pipeline, report["id"])
    return ended | {"waits_for": report["waits_for"]} if ended["status"] == "cancelled" else ended


def cancel(client: Client, pipeline: str, verification: str | None = None) -> Json:
    return dict(client.request("DELETE", path_of(pipeline, "verification"), id=verification))
