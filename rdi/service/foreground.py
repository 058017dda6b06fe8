"""Runs one pipeline in the foreground, for `redis-di run`."""

import logging
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import redis

from rdi.errors import ConfigurationError
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.model import Pipeline
from rdi.process import start_child
from rdi.store import connect, overview
from rdi.store.keys import Keys
from rdi.store.stages import Deployment

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_POLL_SECONDS = 0.05


def check_runnable(pipeline: Pipeline) -> None:
    if not pipeline.config.sources:
        raise ConfigurationError("config.yaml has no sources, so there is nothing to run")
    if pipeline.config.processors.type != "classic":
        raise ConfigurationError(
            "this release has only the classic processor; set processors.type to classic"
        )
    for name, source in pipeline.config.sources.items():
        if source.type != "external" and source.active:
            raise ConfigurationError(
                f"source {name} has type {source.type}, and this release has no collector; "
                "set its type to external and let Debezium write the streams"
            )


def run(name: str, pipeline: Pipeline, database: RedisConnection, exit_when_drained: bool) -> int:
    """Gives the exit status."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with connect.client(database) as client:
        while not (keys := _if_reachable(lambda: overview.keys_of(client, name), log.warning)):
            if stop.wait(1):
                return 0
        processor = start_child("classic", Deployment(name, keys, database, pipeline))
        try:
            while processor.poll() is None and not stop.wait(_POLL_SECONDS):
                if exit_when_drained and _if_reachable(lambda: _is_drained(client, keys), log.debug):
                    break
        finally:
            asked = processor.poll() is None
            processor.terminate()
            status = processor.wait()
    if status < 0 and not (asked and status == -signal.SIGTERM):
        log.error("the processor was ended by signal %d", -status)
        return 1
    return max(status, 0)


def _if_reachable(ask: Callable[[], Result], complain: Callable[..., None]) -> Result | None:
    try:
        return ask()
    except redis.RedisError as error:
        complain("the RDI database: %s", connect.without_arguments(error))
        return None


def _is_drained(client: Any, keys: Keys) -> bool:
    # Waiting for an owner makes the exit status tell whether the processor could start.
    if overview.owner_status(client, keys) is None:
        return False
    streams = overview.statistics(client, keys).values()
    if any(stream.pending for stream in streams):
        return False
    total, rejected = sum(each.total for each in streams), sum(each.rejected for each in streams)
    log.info("drained; so far %d records in %d streams, %d rejected", total, len(streams), rejected)
    return True
