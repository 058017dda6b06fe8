"""Runs one pipeline in the foreground, for `redis-di run`."""

import logging
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import redis

from rdi.collector import kinds
from rdi.errors import ConfigurationError
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.model import Pipeline
from rdi.service import reset
from rdi.service.components import check_runnable, components_of
from rdi.service.progress import SnapshotProgress
from rdi.service.supervisor import Supervisor
from rdi.store import connect, overview
from rdi.store.keys import Keys
from rdi.store.stages import Deployment

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_POLL_SECONDS = 0.05


def check(name: str, pipeline: Pipeline) -> None:
    if not pipeline.config.sources:
        raise ConfigurationError("config.yaml has no sources, so there is nothing to run")
    check_runnable(name, pipeline)
    kinds.check_before_start(name, pipeline)


def run(
    name: str,
    pipeline: Pipeline,
    database: RedisConnection,
    state_dir: Path,
    exit_when_drained: bool,
    afresh: bool,
) -> int:
    """Gives the exit status."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    supervisor = Supervisor()
    with connect.client(database) as client, SnapshotProgress() as progress:
        while not (keys := _if_reachable(lambda: overview.keys_of(client, name), log.warning)):
            if stop.wait(1):
                return 0
        deployment = Deployment(name, keys, database, pipeline)
        if afresh:
            if client.exists(keys.lease):
                raise reset.StillRunning
            reset.forget_sources(client, name, keys, pipeline)
            reset.remove_keys(client, keys)
        wanted = {name: each for name, each in components_of(deployment, state_dir).items() if each.is_active}
        try:
            while not stop.is_set():
                supervisor.step(wanted)
                members = supervisor.members.values()
                # Nobody is there to mend the cause, so what the service would retry ends the run.
                if refusal := max(member.refusal or 0 for member in members):
                    return refusal
                progress.show([member.report.collecting for member in members])
                if exit_when_drained and _if_reachable(
                    lambda: _is_drained(supervisor, client, keys), log.debug
                ):
                    break
                stop.wait(_POLL_SECONDS)
        finally:
            supervisor.stop_all()
    return 0


def _if_reachable(ask: Callable[[], Result], complain: Callable[..., None]) -> Result | None:
    try:
        return ask()
    except redis.RedisError as error:
        complain("the RDI database: %s", connect.without_arguments(error))
        return None


def _is_drained(supervisor: Supervisor, client: Any, keys: Keys) -> bool:
    # Waiting for each process makes the exit status tell whether it could start.
    for member in supervisor.members.values():
        report = member.report
        if report.phase == "starting" or (report.collecting and not report.collecting.caught_up):
            return False
    streams = overview.statistics(client, keys).values()
    if any(stream.pending for stream in streams):
        return False
    total, rejected = sum(each.total for each in streams), sum(each.rejected for each in streams)
    log.info("drained; so far %d records in %d streams, %d rejected", total, len(streams), rejected)
    return True
