"""Keeps a pipeline's verification going while the pipeline runs, and starts the scheduled ones."""

import logging
import math
import secrets
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass

import msgspec
import redis

from rdi.collector.registry import is_native
from rdi.errors import RdiError
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.redis.errors import without_arguments
from rdi.store.meter import now_ms
from rdi.store.streams import tallies
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Verify, posting
from rdi.supervisor.repairs import send
from rdi.supervisor.table_states import source_of
from rdi.supervisor.verification import state
from rdi.supervisor.verification.conductor import Conductor
from rdi.supervisor.verification.state import Options, Run
from rdi.supervisor.waiting import GivenUp
from rdi.threads import in_thread

log = logging.getLogger(__name__)

_RETRY_SECONDS = 5


class UnderWay(RdiError):
    pass


@dataclass
class Verifications:
    """The API's threads call `start` and `cancel`. `step` never waits for a server."""

    _name: str
    _client: Client
    _keys: Keys

    def __post_init__(self) -> None:
        self.failure: str | None = None  # why the verification cannot go on just now
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = None
        self._work: Future[float] | None = None
        self._due = 0.0
        self._turn = 0  # rises when the thread at work has to look again

    def start(self, options: Options) -> Run:
        """One that was asked for takes the place of a scheduled one, which then follows it."""
        with self._lock:
            if (earlier := state.latest(self._client, self._keys)) and not earlier.is_over:
                if options.is_scheduled or not earlier.options.is_scheduled:
                    remedy = f"wait for it, or run `redis-di verify {self._name} --cancel`"
                    raise UnderWay(f"the pipeline {self._name} is being verified already", remedy)
                self._cancel(earlier)
            run, keys = Run(secrets.token_hex(8), options, now_ms()), self._keys
            self._save(run, [("DEL", keys.tallies), ("HSET", keys.tallies, tallies.CURRENT, run.id)])
            self._turn, self._due = self._turn + (not options.is_scheduled), 0
            return run

    def cancel(self, run_id: str | None) -> Run | None:
        """Returns the one that was under way, if it has this id or none is given."""
        with self._lock:
            run = state.latest(self._client, self._keys)
            if not run or run.is_over or run_id not in (None, run.id):
                return None
            self._cancel(run, self._counting_as_scheduled(run))
            self._turn, self._due = self._turn + 1, 0
            return run

    def _cancel(self, run: Run, more: list[Command] | None = None) -> None:
        run.phase, run.ended_ms = "cancelled", now_ms()
        stopping = [posting(self._keys, each, Verify("")) for each in set(map(source_of, run.tables))]
        self._save(run, [("HDEL", self._keys.tallies, tallies.CURRENT), *stopping, *(more or ())])

    def _counting_as_scheduled(self, run: Run) -> list[Command]:
        counting = "HSET", self._keys.verification, state.SCHEDULED, str(run.started_ms)
        return [counting] if run.options.is_scheduled else []

    def _save(self, run: Run, commands: list[Command]) -> None:
        keys = self._keys
        fetched = (keys.of_source(source_of(name)).fetched(name) for name in run.tables if run.is_over)
        saving = "HSET", keys.verification, state.LATEST, msgspec.json.encode(run).decode()
        send(self._client, keys, [saving, *commands, *(("DEL", each) for each in fetched)])

    def _store(self, run: Run, commands: list[Command]) -> None:
        with self._lock:
            stored = state.latest(self._client, self._keys)
            if not stored or stored.id != run.id or stored.is_over:
                raise GivenUp("the verification")
            self._save(run, commands + (self._counting_as_scheduled(run) if run.is_over else []))

    def step(self, pipeline: Pipeline | None, record_id: str) -> None:
        """`pipeline` is None unless its processes are as it says, and this supervisor runs them."""
        if pipeline is not self._pipeline:
            self._pipeline, self._turn, self._due = pipeline, self._turn + 1, 0
        if self._work and self._work.done():
            self._due, self._work = min(self._due, self._work.result()), None
        if pipeline and not self._work and time.monotonic() >= self._due:
            self._due = math.inf
            self._work = in_thread(self._attempt, pipeline, record_id, self._turn)

    def _attempt(self, pipeline: Pipeline, record_id: str, turn: int) -> float:
        """Returns when the next is due."""
        try:
            run = state.latest(self._client, self._keys)
            if not run or run.is_over:
                if (seconds := self._until_scheduled(pipeline)) > 0:
                    return time.monotonic() + seconds
                run = self.start(_scheduled(pipeline))
            self.failure = None
            arguments = self._name, self._client, self._keys, pipeline, record_id, run
            Conductor(*arguments, self._store, lambda: turn == self._turn).conduct()
        except (GivenUp, UnderWay):
            pass
        except Exception as error:
            is_expected = isinstance(error, RdiError | redis.RedisError)
            failure = without_arguments(error) if is_expected else type(error).__name__
            if failure != self.failure:
                message = "pipeline %s: its verification is retried: %s"
                log.warning(message, self._name, failure, exc_info=None if is_expected else error)
            self.failure = failure
            return time.monotonic() + _RETRY_SECONDS
        return 0

    def _until_scheduled(self, pipeline: Pipeline) -> float:
        if not ((schedule := pipeline.config.verify) and _scheduled(pipeline).sources):
            return math.inf
        last_ms = int(self._client.hget(self._keys.verification, state.SCHEDULED) or 0)
        return min(schedule.seconds, (last_ms - now_ms()) / 1000 + schedule.seconds)


def _scheduled(pipeline: Pipeline) -> Options:
    schedule = pipeline.config.verify
    assert schedule
    sources = tuple(name for name, each in pipeline.config.sources.items() if each.active and is_native(each))
    return Options(sources, repairs=schedule.repair, rate=schedule.rate, is_scheduled=True)
