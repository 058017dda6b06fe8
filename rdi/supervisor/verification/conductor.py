"""Takes one verification through its phases. It runs in a thread, and goes on from the stored phase."""

import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial

import msgspec

from rdi.collector.passes.state import read_tables
from rdi.errors import Trouble
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.store.meter import now_ms
from rdi.store.streams import tallies
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Verify, posting
from rdi.store.streams.tallies import Tally
from rdi.store.target.router import TargetRouter
from rdi.store.target.verification.unrecorded import Pattern, Unrecorded
from rdi.supervisor.table_states import Stored, source_of
from rdi.supervisor.targets import on_target
from rdi.supervisor.verification import state
from rdi.supervisor.verification.state import Run
from rdi.supervisor.verification.subjects import Subject, subjects_of
from rdi.supervisor.waiting import GivenUp, Waiting

log = logging.getLogger(__name__)

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 0.5
_LOSS_SECONDS = 5
_LOST = Trouble("it was reset, or left the pipeline, before all was compared")


@dataclass
class Conductor:
    _name: str
    _client: Client
    _keys: Keys
    _pipeline: Pipeline
    _record_id: str
    _run: Run
    _store: Callable[[Run, list[Command]], None]  # raises GivenUp if the run is no longer the latest
    _is_wanted: Callable[[], bool]

    def __post_init__(self) -> None:
        self._options = options = self._run.options
        self._sources = [each for each in options.sources if each in self._pipeline.config.collected]
        self._waiting = partial(
            Waiting, self._client, self._keys, self._sources, options.tables, self._is_wanted
        )

    def conduct(self) -> None:
        run = self._run
        if run.phase == "waiting":
            self._waiting().run()  # which also takes in new tables and DDL
        subjects = subjects_of(self._client, self._keys, self._name, self._pipeline, self._sources)
        if run.phase == "waiting":
            run.tables = self._options.tables or tuple(sorted(subjects))
            if self._options.removes_unrecorded:
                self._search(subjects, run.tables, Unrecorded.adopt)
            run.phase = "comparing"
            self._store(run, self._asking(subjects))
        found = self._await_tallies(subjects)
        if self._options.repairs and any(each.differences for each in found.values()):
            self._waiting().run()  # for the documents that are fetched whole
        run.phase = "listing"
        self._store(run, [])
        whole = [name for name, each in found.items() if each.phase == "done"]
        self._search(subjects, whole, partial(Unrecorded.count, tallies=found))
        run.phase, run.ended_ms = "done", now_ms()
        self._store(run, self._concluding(found))

    def _asking(self, subjects: dict[str, Subject]) -> list[Command]:
        run, options, by_source = self._run, self._options, defaultdict(list)
        for name in run.tables:
            if name in subjects and not subjects[name].left_out:
                by_source[source_of(name)].append(name)
        return [
            posting(
                self._keys,
                source,
                Verify(run.id, tuple(own), options.repairs, options.rate, not options.is_scheduled),
            )
            for source, own in by_source.items()
        ]

    def _await_tallies(self, subjects: dict[str, Subject]) -> dict[str, Tally]:
        run, began = self._run, time.monotonic()
        found = {name: Tally(run.id) for name in run.tables}
        for name in found.keys() & subjects.keys():
            if reasons := subjects[name].left_out:
                found[name] = Tally(run.id, phase="done", left_out=dict.fromkeys(reasons, 0))
        look_at = began + _LOSS_SECONDS
        while names := [name for name, each in found.items() if not each.is_over]:
            lost = set()
            if time.monotonic() > look_at:
                lost, look_at = self._without_pass(names), time.monotonic() + _LOSS_SECONDS
            texts = self._client.execute_command("HMGET", self._keys.tallies, tallies.CURRENT, *names)
            if texts[0] != run.id or not self._is_wanted():
                raise GivenUp("the verification")
            for name, text in zip(names, texts[1:], strict=True):
                found[name] = tally = tallies.decode(text, run.id)
                if name in lost and not tally.is_over:
                    tally.phase, tally.trouble = "abandoned", _LOST
            time.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - began) / 50)))
        return found

    def _without_pass(self, names: list[str]) -> set[str]:
        """The tables whose pass no stage has any more. The stages are asked in the order of the flow."""
        client, keys = self._client, self._keys
        requests = Stored.read(client, keys, self._sources).requests
        unserved = {
            source
            for source, own in requests.items()
            if any(isinstance(each, Verify) for each in own.values())
        }
        owed = {
            f"{source}.{name}"
            for source in self._sources
            for name, table in read_tables(client.hgetall(keys.of_source(source).state)).items()
            if table.orders != table.copies
        }
        idle = (name for name in names if name not in owed and source_of(name) not in unserved)
        return {name for name in idle if not client.xlen(keys.stream_prefix + name)}

    def _search(
        self,
        subjects: dict[str, Subject],
        tables: Iterable[str],
        work: Callable[[Unrecorded], Awaitable[None]],
    ) -> None:
        chosen, by_target = set(tables), defaultdict[str, list[Pattern]](list)
        for pattern in (each for subject in subjects.values() for each in subject.patterns):
            by_target[pattern.connection].append(
                pattern._replace(is_listed=pattern.is_listed and pattern.table in chosen)
            )

        async def search(patterns: list[Pattern], router: TargetRouter) -> None:
            await work(Unrecorded(router, self._record_id, patterns, self._pause))

        for target, patterns in by_target.items():
            if any(each.is_listed for each in patterns):
                on_target(self._pipeline, target, partial(search, patterns))

    def _pause(self, worked: float) -> float:
        """A scheduled verification scans a target for a quarter of the time."""
        if not self._is_wanted():
            raise GivenUp("the verification")
        return 3 * worked if self._options.is_scheduled else 0

    def _concluding(self, found: dict[str, Tally]) -> list[Command]:
        keys, run = self._keys, self._run
        result = state.result_of(list(found.values()), run.ended_ms)
        level = logging.INFO if result.status == "equal" else logging.WARNING
        message = "the verification of pipeline %s has ended as `%s`: %d rows, %d differences, %d repaired"
        log.log(level, message, self._name, result.status, result.rows, result.differences, result.repaired)
        commands: list[Command] = [
            ("HSET", keys.verification, state.LAST, msgspec.json.encode(result).decode())
        ]
        for name, tally in found.items():
            commands.append(tallies.storing(keys, name, tally))
            if tally.phase == "done":
                own = msgspec.json.encode(state.result_of([tally], run.ended_ms)).decode()
                commands.append(("HSET", keys.verification, state.TABLE + name, own))
        return commands
