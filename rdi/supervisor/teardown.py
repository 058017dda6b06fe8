"""Carries out a reset or a removal, in steps. Only a purge touches the keys of rows.

The source databases are cleaned up first and our keys last, so that the processor stops only briefly.
"""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import redis

from rdi.collector import registry
from rdi.errors import RdiError, Trouble
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.redis.errors import without_arguments
from rdi.store.repairs.watch import written_targets
from rdi.store.stages import Deployment
from rdi.store.streams import cleanup
from rdi.store.streams.keys import Keys
from rdi.supervisor import purge, repairs, targets
from rdi.supervisor.processes.components import Component
from rdi.supervisor.record import Teardown
from rdi.threads import in_thread

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_GIVE_UP_REMEDIES = {
    "delete": "or delete the pipeline once more to leave its slots or bookkeeping there",
    "purge": "or delete the pipeline once more to leave its keys, slots or bookkeeping there",
    "remove": "or reset the pipeline with --source {source} to leave its slot or bookkeeping there",
}


class StillRunning(RdiError):
    def __init__(self) -> None:
        super().__init__("the pipeline is running", "stop it, wait 5 s, and try again")


def forget_sources(client: Client, name: str, keys: Keys, pipeline: Pipeline, only: str | None) -> None:
    """Drops what we made in the source databases."""
    for source_name, source in pipeline.config.collected.items():
        if only in (None, source_name):
            own = keys.of_source(source_name)
            if client.exists(own.lease):
                raise StillRunning
            registry.module_for(source_name, source).forget(
                name, source_name, source, client.hgetall(own.state)
            )


@dataclass
class Work:
    """A teardown's steps. Each may be tried again."""

    name: str
    teardown: Teardown
    keys: Keys
    record_id: str
    client: Client
    resolve: Callable[[], Pipeline]
    is_last: Callable[[], bool]  # the pipeline has no source left, and may no longer name its targets
    deployment_of: Callable[[Pipeline], Deployment]

    def __post_init__(self) -> None:
        self._lost: set[str] = set()
        self.is_purging = False  # the present attempt has removed keys, and has more to go

    def clean_up_sources(self) -> None:
        if self.teardown.leave_slots:
            return
        forget_sources(self.client, self.name, self.keys, pipeline := self.resolve(), self.teardown.source)
        if self.teardown.kind != "reset":
            for target in pipeline.config.targets:  # now, while the other sources' processor still runs
                targets.reach(pipeline, target, only_reads=target not in written_targets(pipeline))

    def purge_targets(self) -> None:
        if self.client.exists(self.keys.lease):
            raise StillRunning
        with self._unless_given_up("keys"):
            deployment = self.deployment_of(self.resolve())
            for target in deployment.pipeline.config.targets:
                with self._unless_given_up("keys"):
                    purge.purge(deployment, target, lambda: setattr(self, "is_purging", True))

    def remove_keys(self) -> None:
        if self.client.exists(self.keys.lease):
            raise StillRunning
        if self.teardown.kind == "reset":
            self._reset()
        else:
            self._drop_bookkeeping()
            self._clean_up(for_good=True)

    def _reset(self) -> None:
        client, keys, teardown, pipeline = self.client, self.keys, self.teardown, self.resolve()
        self._lost |= repairs.history_at_stake(client, keys, pipeline, teardown.source)
        self._clean_up(for_good=False)
        repairs.ask_after_teardown(client, keys, pipeline, teardown.source, teardown.is_forced, self._lost)

    def _clean_up(self, for_good: bool) -> None:
        if self.teardown.source:
            cleanup.remove_source(self.client, self.keys, self.teardown.source, for_good)
        else:
            cleanup.remove_pipeline(self.client, self.keys, for_good)

    def _drop_bookkeeping(self) -> None:
        source = None if self.is_last() else self.teardown.source
        if source is None:
            self.client.unlink(self.keys.markers)  # first, or the markers' removal would look like a loss
        # Another installation's pipeline of the same name has fences of the same prefix.
        fence = f"{self.keys.fence_prefix}{own}" if (own := self.client.hget(self.keys.meta, "id")) else ""
        with self._unless_given_up():
            pipeline = self.resolve()
            for target in pipeline.config.targets:
                # One for lookups may have been written to once, but its user may now only read.
                with self._unless_given_up() if target in written_targets(pipeline) else suppress(RdiError):
                    targets.drop_bookkeeping(pipeline, target, self.record_id, fence, source)

    @contextmanager
    def _unless_given_up(self, left: str = "bookkeeping") -> Iterator[None]:
        try:
            yield
        except RdiError as error:
            if not self.teardown.leave_slots:
                raise
            log.warning("%s: leaving its %s in a target: %s", self.name, left, error.message)


class TeardownRun:
    def __init__(self, work: Work) -> None:
        self.teardown = work.teardown
        self.failure: Trouble | None = None
        purging = [work.purge_targets] * work.teardown.purges
        self._steps: list[Callable[[], None]] = [work.clean_up_sources, *purging, work.remove_keys]
        self._work = work
        self._name = work.name
        self._running: Future[None] | None = None
        self._retry_at = 0.0
        self._is_outdated = False  # the running attempt began before the user's last change

    @property
    def is_done(self) -> bool:
        return not self._steps

    @property
    def is_at_last_step(self) -> bool:
        return len(self._steps) < 2

    def holds_back(self, component: Component) -> bool:
        if self.teardown.source in (None, component.source):
            return True
        return component.source is None and self.is_at_last_step  # the processor stops only for that

    def step(self) -> None:
        """Starts or polls an attempt. Call it only once the components that it holds back have stopped."""
        if self._running is None:
            if time.monotonic() >= self._retry_at:
                self._work.is_purging = False
                self._running, self._is_outdated = in_thread(self._steps[0]), False
        elif self._running.done():
            self._finish(self._running)
            self._running = None
        elif self._work.is_purging:  # it may take long, and a second delete must not give up on it
            self.failure = None

    def retry_now(self) -> None:
        """Forgets the failure and the backoff, as the user may have removed the cause."""
        self.failure, self._retry_at, self._is_outdated = None, 0, True

    @property
    def is_busy(self) -> bool:
        return self._running is not None and not self._running.done()

    def _finish(self, attempt: "Future[None]") -> None:
        try:
            attempt.result()
        except StillRunning:
            pass  # the lease of a process that was killed lapses in a moment
        except RdiError as error:
            self._fail(Trouble(error.message, self._remedy(error.remedy)))
        except redis.RedisError as error:
            message = f"the RDI database: {without_arguments(error)}"
            self._fail(Trouble(message, "check that it is up, and its URL"))
        except Exception as error:
            if not self.failure:
                log.exception("%s: the %s failed", self._name, self.teardown.kind)
            message = f"the {self.teardown.kind} failed with {type(error).__name__}"
            self._fail(Trouble(message, self._remedy("see the log")))
        else:
            self.failure = None
            del self._steps[0]
            return
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def _remedy(self, own: str | None) -> str | None:
        kind = "purge" if self.teardown.purges else self.teardown.kind
        give_up = _GIVE_UP_REMEDIES.get(kind, "").format(source=self.teardown.source)
        return ", ".join(filter(None, [own, give_up])) or None

    def _fail(self, failure: Trouble) -> None:
        if self._is_outdated:
            return
        if failure != self.failure:
            log.error("%s: the %s waits: %s", self._name, self.teardown.kind, failure.message)
        self.failure = failure
