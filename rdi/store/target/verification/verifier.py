"""Follows each table's verification from its `begin` mark to its end, and keeps its tally.

A tally is stored before any later entry is written. So a run that a new owner reads again is compared only if
the target is as it was at that run's place.
"""

import logging
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from functools import partial

import anyio
from msgspec.structs import replace

from rdi.errors import Outage, Trouble
from rdi.store.streams import conditions, tallies
from rdi.store.streams.conditions import Command
from rdi.store.streams.notes import Notes, marking
from rdi.store.streams.tallies import Example, Tally, shortened
from rdi.store.target.comparison.compare import NotPermitted, unless_forbidden
from rdi.store.target.comparison.surroundings import Surroundings
from rdi.store.target.record import verdicts
from rdi.store.target.record.parts import Sequel
from rdi.store.target.record.records import Records
from rdi.store.target.verification.extras import Extras
from rdi.store.target.verification.fetched import Fetched
from rdi.store.target.verification.rows import Comparison
from rdi.transform.batch import Batch, Upkeep, Writes
from rdi.transform.events.passes import Mark, Pass, Verification

log = logging.getLogger(__name__)

_SLICE_SECONDS = 0.05
_OUTAGE_SECONDS = 0.25
_SURROUNDINGS_SECONDS = 10
_AGAIN = "run `redis-di verify <pipeline> --table <table>` again"
_REPAIR = "run `redis-di verify <pipeline> --table <table> --repair`"
_INTERRUPTED = Trouble("a repair began, or the target lost data, before all was compared", _AGAIN)
_REDEPLOYED = Trouble("its job was changed before all was compared", _AGAIN)


@dataclass
class _Search:
    pass_id: str
    tally: Tally
    steps: AsyncIterator[None]


@dataclass
class Verifier:
    _targets: Mapping[str, Records]
    _notes: Notes

    def __post_init__(self) -> None:
        self._keys = self._notes.ownership.keys
        self._surroundings: dict[str, tuple[str, float, Surroundings]] = {}  # by target
        self._searches: dict[str, _Search] = {}  # by table
        self._written: dict[str, tuple[str, str]] = {}  # by table: the last ids of its last two batches

    async def _tally(self, table: str, verification: Verification | None) -> Tally | None:
        """None if the verification was cancelled, or has ended for this table."""
        current, text = await self._notes.call("HMGET", self._keys.tallies, tallies.CURRENT, table)
        if not verification or current != verification.id.encode():
            return None
        tally = tallies.decode(text, verification.id)
        return None if tally.is_over else tally

    async def begin(self, upkeep: Upkeep, begun: Pass) -> None:
        table = upkeep.subject.table
        if not (tally := await self._tally(table, begun.verification)):
            return
        if tally.pass_id == begun.id and tally.phase != "comparing":
            return
        for records in map(self._targets.__getitem__, upkeep.connections):
            state = await (await records.of(table)).load()
            await records.follow(
                upkeep.subject, verdicts.at_begin(state, upkeep.subject, _compared(upkeep, begun))
            )
        if tally.pass_id != begun.id:
            tally = Tally(tally.verification, begun.id, "comparing", lacks_rows=begun.lacks_rows)
            tally.recipes = upkeep.subject.recipes
            tally.left_out = dict.fromkeys(upkeep.left_out.values(), 0)
            await self._notes.send([tallies.storing(self._keys, table, tally)])

    async def compare(self, batch: Batch, actions: list[Writes], sequel: Sequel) -> list[Command]:
        """Takes whole runs of one pass, once all before them is written. Returns what stores the result."""
        table, reading = actions[0].subject.table, actions[-1].reading
        assert reading
        tally = await self._tally(table, reading.verification)
        if not tally or (tally.pass_id, tally.phase) != (reading.pass_id, "comparing"):
            return []
        if tally.recipes != actions[0].subject.recipes:  # the keys are the former job's until its pass
            return self._abandoning(table, tally, _REDEPLOYED)
        try:
            for name in dict.fromkeys(each.connection for each in actions):
                own = [each for each in actions if each.connection == name]
                around = await self._surroundings_of(name, tally.verification)
                fetched = Fetched(self._notes, table)
                await Comparison(self._targets[name], around, batch, own, tally, fetched).run(sequel)
        except NotPermitted as error:
            return self._abandoning(table, tally, error.trouble)
        for each in actions:
            if each.reading and each.reading.number > tally.runs:
                _count_rows(tally, each)
        tally.runs = max(tally.runs, reading.number)
        earlier, last = self._written.get(table, ("0", "0"))
        self._written[table] = (earlier, last) if last == batch.last_id else (last, batch.last_id)
        trimming = Fetched(self._notes, table).trimming(self._written[table][0])
        return [tallies.storing(self._keys, table, tally), trimming]

    async def _surroundings_of(self, name: str, verification: str) -> Surroundings:
        known, now = self._surroundings.get(name), time.monotonic()
        if not known or known[0] != verification or now > known[1] + _SURROUNDINGS_SECONDS:
            records = self._targets[name]
            found = await records.retry(partial(Surroundings.read, records.target.router))
            known = self._surroundings[name] = verification, now, found
        return known[2]

    async def end(self, upkeep: Upkeep, ended: Pass) -> bool:
        """Returns whether the record is ready for its sweep. If the search goes on, it repeats the mark."""
        table = upkeep.subject.table
        tally = await self._tally(table, ended.verification)
        if not tally or tally.pass_id != ended.id:
            self._searches.pop(table, None)
            return False
        if tally.recipes != upkeep.subject.recipes:
            await self._notes.send(self._abandoning(table, tally, _REDEPLOYED))
            return False
        ended = _compared(upkeep, ended)
        states = [await (await self._targets[name].of(table)).load() for name in upkeep.connections]
        if any((state.pass_id, state.runs) != (ended.id, upkeep.runs) for state in states):
            await self._notes.send(self._abandoning(table, tally, _INTERRUPTED))
            return False
        if tally.phase == "comparing":
            try:
                found = await self._search(upkeep, ended, tally)
            except NotPermitted as error:
                await self._notes.send(self._abandoning(table, tally, error.trouble))
                return False
            if not found:
                mark = Mark("end", upkeep.subject.origin, ended, upkeep.runs)
                await self._notes.send(marking(self._keys, upkeep.subject.stream, mark))
                return False
            tally = replace(found, phase="ending")
            await self._notes.send([tallies.storing(self._keys, table, tally)])
        for records in map(self._targets.__getitem__, upkeep.connections):
            state = await (await records.of(table)).load()
            step, trouble = verdicts.at_verified(state, upkeep.subject, ended, tally.count("extra"))
            if trouble:
                tally.trouble = trouble
                await self._notes.send([tallies.storing(self._keys, table, tally)])
            if step:
                await records.follow(upkeep.subject, step)
        return True

    async def _search(self, upkeep: Upkeep, ended: Pass, tally: Tally) -> Tally | None:
        """Looks for extra keys for a moment. Returns the tally with them once all are found."""
        table, until = upkeep.subject.table, time.monotonic() + _SLICE_SECONDS
        if table not in self._searches or self._searches[table].pass_id != ended.id:
            self._searches[table] = _Search(ended.id, tally, self._find_extras(upkeep, ended, tally))
        try:
            with unless_forbidden():
                async for _ in self._searches[table].steps:
                    if time.monotonic() > until:
                        return None
        except Outage as outage:
            log.debug("%s: the search for extra keys starts over: %s", table, outage)
            del self._searches[table]
            await anyio.sleep(_OUTAGE_SECONDS)
            return None
        return self._searches.pop(table).tally

    async def _find_extras(self, upkeep: Upkeep, ended: Pass, tally: Tally) -> AsyncIterator[None]:
        if not ended.removes:
            tally.leave_out(f"extra keys, as {ended.doubt or 'deletes are skipped'}")
            return
        for name in upkeep.connections:
            record = await self._targets[name].of(upkeep.subject.table)
            if record.state.unsure:
                tally.leave_out("extra keys of an output that cannot work out a rejected row's key")
            unseen = verdicts.unverified(record.state, upkeep.subject, ended)
            # Two connections may lead to one server, and so to one record.
            numbers = [
                number
                for number, each in unseen.items()
                if each.count and upkeep.connection_of[each.placement.recipe] == name
            ]
            async for _ in Extras(self._targets[name], record, name, numbers, tally).find():
                yield

    async def finishing(self, table: str, ended: Pass) -> list[Command]:
        """Call it when the sweep after `end` is over."""
        tally = await self._tally(table, ended.verification)
        if not tally or (tally.pass_id, tally.phase) != (ended.id, "ending"):
            return []
        if ended.verification and ended.verification.repairs and not tally.trouble:
            tally.repaired += tally.count("extra")
        tally.phase = "done"
        condition = conditions.clearing(self._keys, "differs", table)
        if left := tally.differences - tally.repaired - tally.count("rejected"):
            message = "verify found 1 difference" if left == 1 else f"verify found {left:,} differences"
            trouble = tally.trouble or Trouble(message, _REPAIR)
            condition = conditions.setting(self._keys, "differs", table, trouble)
        return [tallies.storing(self._keys, table, tally), condition, Fetched(self._notes, table).ending()]

    async def abandon(self, table: str, verification: Verification | None, trouble: Trouble) -> None:
        if tally := await self._tally(table, verification):
            await self._notes.send(self._abandoning(table, tally, trouble))

    def _abandoning(self, table: str, tally: Tally, trouble: Trouble) -> list[Command]:
        self._searches.pop(table, None)
        tally.phase, tally.trouble = "abandoned", trouble
        return [tallies.storing(self._keys, table, tally), Fetched(self._notes, table).ending()]


def _compared(upkeep: Upkeep, of: Pass) -> Pass:
    return replace(of, recipes=tuple(each for each in upkeep.subject.recipes if each not in upkeep.left_out))


def _count_rows(tally: Tally, writes: Writes) -> None:
    tally.rows += writes.rows
    tally.add("rejected", "rows", len(writes.rejected))
    for key, fault in writes.rejected:
        if tally.wants_example("rejected"):
            tally.examples.append(
                Example("rejected", shortened(key), note=shortened(f"{fault.step}: {fault.reason}"))
            )
