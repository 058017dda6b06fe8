"""Answers one question. A difference counts only if it outlasts several looks, with a wait before each."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import closing

from rdi.authoring.server_checks import impatient_stages
from rdi.collector.passes.nests import job_of
from rdi.collector.tables.browsing import Unsearchable
from rdi.errors import ConfigurationError, RdiError, Trouble
from rdi.pipeline import jobs
from rdi.service.explain.judging import Judge
from rdi.service.explain.key_values import require_numbers
from rdi.service.explain.rejections import DlqIndex
from rdi.service.explain.reply import Explanation
from rdi.service.explain.sources import Sources
from rdi.service.explain.steps import Tracer
from rdi.service.explain.stored import Stored
from rdi.service.explain.tracking import Tracking
from rdi.service.explain.verdicts import Lag, Look, conclude
from rdi.service.service import Service
from rdi.service.tables import table_of
from rdi.service.waits import Waits, require_log, require_running
from rdi.store.stages import Deployment
from rdi.store.streams import known_tables, overview
from rdi.store.target.record.records import fits
from rdi.supervisor import table_states
from rdi.supervisor.repairs import pick_tables
from rdi.supervisor.scope import Scope, scope_of
from rdi.supervisor.status import View
from rdi.supervisor.table_states import source_of
from rdi.supervisor.waiting import GivenUp
from rdi.transform.outputs.key_patterns import KeySharing

_MOST_LOOKS = 5
_WAIT_SECONDS = 3
_LAST_LOOK_SECONDS = 20  # no look but the second begins later
_SEARCH_SECONDS = 40  # of all looks together


class Inquiry:
    """One question about a key or a row. Its queries block, so it needs a thread of its own."""

    def __init__(self, service: Service, view: View, waits: Waits) -> None:
        self._service = service
        self._view = view
        self._waits = waits
        self._pipeline = service.resolve(view.name, view.document, deployed=True)
        self._sources = Sources(view.name, self._pipeline)
        if not self._sources.native:
            self._refuse(None)

    def of_key(self, key: bytes) -> Explanation:
        look, waiting = self._settle(lambda tracking: tracking.of_key(key))
        if not look.rows:
            self._require_readable_sources(key.decode(errors="replace"))
        for source, failure in self._sources.failures.items():
            look.tracking.notes[f"the source {source} was not searched: {failure.message}"] = None
        return self._explanation(look, waiting)

    def of_rows(self, table: str, where: Mapping[str, str]) -> Explanation:
        async def track(tracking: Tracking) -> None:
            known = known_tables.read(self._service.client, self._view.keys)
            tables, failures = self._sources.tables, self._sources.failures
            unread = {
                name for name in known if source_of(name) in failures or self._is_foreign(source_of(name))
            }
            try:
                (name,) = pick_tables([table], tables.keys() | unread)
            except ConfigurationError as error:
                raise next(iter(failures.values()), error) from None
            if name in unread:
                self._refuse(source_of(name))
            require_numbers(tables[name], where)
            try:
                await tracking.of_rows(tables[name], where)
            except Unsearchable as error:
                raise ConfigurationError(
                    error.message, "name the row by its key's columns, as in id=42 or day=2024-02-29"
                ) from None

        return self._explanation(*self._settle(track))

    def _is_foreign(self, source: str) -> bool:
        """An external source may give its events any name."""
        configured = self._pipeline.config.sources
        is_fed = source in configured or any(each.type == "external" for each in configured.values())
        return is_fed and source not in self._sources.native

    def _refuse(self, source: str | None) -> None:
        """Raises the reason for which the source's rows cannot be read."""
        if source in self._sources.failures:
            raise self._sources.failures[source]
        configured = self._pipeline.config.sources
        if source not in configured:
            source = next((name for name, each in configured.items() if each.type == "external"), None)
        scope_of(self._service.client, self._view.keys, self._pipeline, "explain", source, ())

    def _require_readable_sources(self, key: str) -> None:
        """No row was found, which tells nothing if the key may be of a source that was not read."""
        if self._sources.failures.keys() == self._sources.native.keys():
            self._refuse(next(iter(self._sources.failures), None))
        sharing = KeySharing(self._pipeline)
        for known in known_tables.read(self._service.client, self._view.keys).values():
            table = known.table
            if table.source in self._sources.failures or self._is_foreign(table.source):
                job = job_of(self._pipeline, table)
                if any(
                    fits(key, sharing.glob(job, spec, table))
                    for spec in (job.output if job else [jobs.Write()])
                ):
                    self._refuse(table.source)

    def _settle(self, track: Callable[[Tracking], Awaitable[None]]) -> tuple[Look, Trouble | None]:
        with closing(self._sources):
            return asyncio.run(self._look_until_sure(track))

    async def _look_until_sure(
        self, track: Callable[[Tracking], Awaitable[None]]
    ) -> tuple[Look, Trouble | None]:
        """Gives the last look, and why the target may be behind."""
        service, view, began = self._service, self._view, time.monotonic()
        with impatient_stages(Deployment(view.name, view.keys, service.database, self._pipeline)) as stages:
            targets = {name: Stored(stages, name) for name in self._pipeline.config.targets}
            pipelines = {each.record_id: each.name for each in service.views()}
            tracer, judge = Tracer(stages), Judge(self._sources, targets, view.record_id, pipelines)

            async def take_look() -> Look:
                await track(tracking := Tracking(self._sources, tracer, targets, began + _SEARCH_SECONDS))
                rejections = DlqIndex(service.client, view.keys)
                return Look(
                    tracking, await judge.rows(tracking, rejections), await judge.strays(tracking, rejections)
                )

            look, waiting = await take_look(), None
            lasting, is_steady = look.differences(), True
            always_wrong = {each.spot for each in lasting}
            for _ in range(_MOST_LOOKS - 1):
                if not look.differences():
                    break
                waiting = self._catch_up(look.tables)
                earlier, look = look, await take_look()
                lasting &= look.differences()
                always_wrong &= {each.spot for each in look.differences()}
                is_steady &= look.source_rows == earlier.source_rows
                if waiting or time.monotonic() > began + _LAST_LOOK_SECONDS:
                    break
        if is_steady:  # no change of a row explains a value that keeps changing, so another program writes it
            lasting = {each for each in look.differences() if each.spot in always_wrong}
        if not isinstance(waiting, Lag):  # else the target is behind, however often the row changes
            look.excuse_all_but(lasting)
        return look, waiting

    def _catch_up(self, tables: Collection[str]) -> Trouble | None:
        """Waits briefly for the tables' changes. Returns what keeps them from the target, if anything."""
        name, read = self._view.name, tuple(each for each in tables if each in self._sources.tables)
        scope = Scope(tuple(sorted(set(map(source_of, read)))), read)
        try:
            require_running(self._view, scope)
            require_log(self._view, scope)
            party = self._waits.join(name, scope, _WAIT_SECONDS)
            party.done.result(_WAIT_SECONDS)
        except (TimeoutError, GivenUp):
            cause = self._waits.waits_for(name, scope, party)
            behind = f"the pipeline {name} is behind, and waits for {cause}"
            return self._standstill() or Lag(behind, f"run `redis-di wait {name}`, and ask again")
        except RdiError as error:
            return error.trouble
        return None

    def _standstill(self) -> Trouble | None:
        view = self._service.view(self._view.name)
        if not view.active:
            return Trouble(f"the pipeline {view.name} is stopped", f"run `redis-di start {view.name}`")
        for _, cause in view.errors:
            remedy = cause.remedy or f"see `redis-di describe {view.name}`"
            return Trouble(f"the pipeline {view.name} is in error: {cause.message}", remedy)
        return None

    def _explanation(self, look: Look, waiting: Trouble | None) -> Explanation:
        client, view = self._service.client, self._view
        states = table_states.read(client, view, overview.statistics(client, view.keys))
        tables = {
            name: table_of(states[name])
            for name in look.tables
            if name in states and states[name].state != "in_step"
        }
        return conclude(look, view.name, waiting or self._standstill(), tables)
