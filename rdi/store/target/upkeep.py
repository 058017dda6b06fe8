"""Acts on a table's marks and TRUNCATEs: tells its records, sweeps, and keeps its conditions."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from rdi.errors import Trouble
from rdi.store.streams import conditions, rejections, requests
from rdi.store.streams.conditions import Command
from rdi.store.streams.default_keys import DefaultKeys
from rdi.store.streams.known_tables import KnownTables
from rdi.store.streams.notes import Notes, marking
from rdi.store.target.inherited import InheritedKeys
from rdi.store.target.record import verdicts
from rdi.store.target.record.kept import Kept
from rdi.store.target.record.parts import Sequel
from rdi.store.target.record.records import Records
from rdi.store.target.record.sweep import Sweep
from rdi.store.target.verification.verifier import Verifier
from rdi.transform.batch import Fault, Prepared, Upkeep
from rdi.transform.events.passes import Mark, Pass

log = logging.getLogger(__name__)

_ACKNOWLEDGE = (
    "the source cannot give them again; once that is dealt with, "
    "run `redis-di acknowledge <pipeline> --table <table>`"
)


@dataclass
class Upkeeper:
    _targets: Mapping[str, Records]
    _default_keys: DefaultKeys
    _known_tables: KnownTables
    _notes: Notes
    _kept_of: Callable[[str], Kept]
    _verifier: Verifier

    def __post_init__(self) -> None:
        self._keys = self._notes.ownership.keys
        self._sweeps: dict[tuple[str, str], Sweep] = {}  # by table and target

    async def apply(self, upkeep: Upkeep, batch: Prepared, sequel: Sequel) -> None:
        commands: list[Command] = []
        if upkeep.of and upkeep.of.verification:
            await self._verify(upkeep, upkeep.of, sequel)
            return
        if upkeep.kind == "begin" and upkeep.of:
            await self._notes.send(await self._begin(upkeep, upkeep.of))
            return
        if upkeep.kind == "gap" and upkeep.of:
            await self._notes.send(self._noting_gap(upkeep, upkeep.of))
            return
        if upkeep.kind == "end" and upkeep.of:
            commands = await self._end(upkeep, upkeep.of)
        elif upkeep.kind == "truncate":
            await self._truncate(upkeep, batch)
        await self._notes.send(commands + await self._sweep(upkeep, sequel))

    async def _verify(self, upkeep: Upkeep, of: Pass, sequel: Sequel) -> None:
        if upkeep.kind == "begin":
            await self._verifier.begin(upkeep, of)
        elif upkeep.kind == "abandon":
            await self._verifier.abandon(upkeep.subject.table, of.verification, Trouble(of.doubt))
        elif upkeep.kind == "sweep" or await self._verifier.end(upkeep, of):
            await self._notes.send(await self._sweep(upkeep, sequel))

    async def _begin(self, upkeep: Upkeep, begun: Pass) -> list[Command]:
        table = upkeep.subject.table
        for records in map(self._targets.__getitem__, upkeep.connections):
            state = await (await records.of(table)).load()
            await records.follow(upkeep.subject, verdicts.at_begin(state, upkeep.subject, begun))
        mended = [conditions.clearing(self._keys, "stale", table)] if begun.recipes is None else []
        mended += [conditions.clearing(self._keys, "differs", table)] if _is_whole(upkeep, begun) else []
        return mended + await self._settling_rejections(upkeep, begun) + self._noting_gap(upkeep, begun)

    async def _settling_rejections(self, upkeep: Upkeep, begun: Pass) -> list[Command]:
        """A copy of all outputs makes up for the records rejected so far, or rejects their rows again."""
        if not (_is_whole(upkeep, begun) and begun.mode == "copy" and begun.removes) or upkeep.keeps_history:
            return []
        counters = self._keys.counters(upkeep.subject.stream)
        if not (counts := await self._notes.fields(counters)):
            return []
        return [rejections.settling(self._keys, upkeep.subject.stream, int(counts.get("rejected", 0)))]

    def _noting_gap(self, upkeep: Upkeep, of: Pass) -> list[Command]:
        if not (of.gap and upkeep.keeps_history):
            return []
        gap = Trouble(f"its stream or archive may have missed changes: {of.gap}", _ACKNOWLEDGE)
        return [conditions.setting(self._keys, "gap", upkeep.subject.table, gap)]

    async def _end(self, upkeep: Upkeep, ended: Pass) -> list[Command]:
        table = upkeep.subject.table
        commands: list[Command] = []
        for records in map(self._targets.__getitem__, upkeep.connections):
            state = await (await records.of(table)).load()
            step, trouble = verdicts.at_end(state, upkeep.subject, ended, upkeep.runs, self._kept_of(table))
            if step:
                await records.follow(upkeep.subject, step)
            if trouble:
                trouble = await self._with_cause(trouble, table, ended)
                log.warning("%s is out of date: %s", table, trouble.message)  # the status words the remedy
                commands.append(conditions.setting(self._keys, "stale", table, trouble))
        if ended.recipes is None:
            await self._known_tables.adopted(table)
        return commands

    async def _with_cause(self, trouble: Trouble, table: str, ended: Pass) -> Trouble:
        """Adds why a repair started by itself, such as that its table was dropped."""
        progress = await self._progress(table)
        if ended.is_requested or not progress or progress.pass_id != ended.id:
            return trouble
        return Trouble(f"{progress.reason}: {trouble.message}", trouble.remedy)

    async def _truncate(self, upkeep: Upkeep, batch: Prepared) -> None:
        table = upkeep.subject.table
        for records in map(self._targets.__getitem__, upkeep.connections):
            await records.follow(upkeep.subject, verdicts.at_truncate(await (await records.of(table)).load()))
        for truncation in upkeep.truncations if await self._known_tables.is_inherited(table) else ():
            inherited = InheritedKeys(self._targets[truncation.connection], truncation)
            if reason := await inherited.remove(self._default_keys):
                batch.faults[upkeep.entry] = Fault(upkeep.job, "redis.write", reason)

    async def _sweep(self, upkeep: Upkeep, sequel: Sequel) -> list[Command]:
        """Sweeps for a moment. If there is more, a mark brings us back after the changes that wait."""
        subject, table = upkeep.subject, upkeep.subject.table
        commands: list[Command] = []
        for name in upkeep.connections:
            record = await self._targets[name].of(table)
            if (table, name) not in self._sweeps:
                self._sweeps[table, name] = Sweep(self._targets[name], record, subject)
            if not await self._sweeps[table, name].advance(sequel):
                commands.append(("HSET", self._keys.sweeps, subject.stream, ""))
                return commands + marking(
                    self._keys, subject.stream, Mark("sweep", subject.origin, upkeep.of)
                )
            sweep = self._sweeps.pop((table, name))
            if sweep.removed:
                log.info(
                    "%s: removed %d keys, members or children that it no longer gives", table, sweep.removed
                )
            if sweep.has_freed_keys:
                commands.append(self._copying_again(upkeep))
        commands.append(("HDEL", self._keys.sweeps, subject.stream))
        return commands + (await self._finishing(upkeep, upkeep.of) if upkeep.of else [])

    async def _finishing(self, upkeep: Upkeep, ended: Pass) -> list[Command]:
        table = upkeep.subject.table
        if ended.verification:
            return await self._verifier.finishing(table, ended)
        if (
            upkeep.kind == "sweep"
            and (progress := await self._progress(table))
            and progress.pass_id != ended.id
        ):
            return []  # a later pass tells of its own end
        return [conditions.sweeping_done(self._keys, table, ended.id)]

    async def _progress(self, table: str) -> conditions.Progress | None:
        stored = await self._notes.call("HGET", self._keys.conditions, f"{conditions.PASS}:{table}")
        return msgspec.json.decode(stored, type=conditions.Progress) if stored else None

    def _copying_again(self, upkeep: Upkeep) -> Command:
        table, reason = upkeep.subject.table, "its keys had another data type until the last pass ended"
        if not upkeep.subject.can_fetch:
            return conditions.setting(self._keys, "stale", table, Trouble(reason, conditions.RESET_TABLE))
        return requests.posting(
            self._keys, table.partition(".")[0], requests.Recopy("repair", reason, (table,))
        )


def _is_whole(upkeep: Upkeep, of: Pass) -> bool:
    return of.recipes is None or set(upkeep.subject.recipes) <= set(of.recipes)
