"""The write stage: applies prepared batches to the targets, in order.

Commands go with their claims through `record.recorded_target` to `fenced_target`, and marks to `upkeep`. The
batch is then ready for rdi.store.streams.acknowledge.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from rdi.errors import Trouble
from rdi.store.streams import conditions, requests
from rdi.store.streams.conditions import Command
from rdi.store.streams.default_keys import DefaultKeys, collision
from rdi.store.streams.known_tables import KnownTables
from rdi.store.streams.notes import Notes, marking
from rdi.store.target.missing_keys import reject_missing
from rdi.store.target.record.parts import Sequel
from rdi.store.target.record.recorded_target import write_recorded
from rdi.store.target.record.records import Records
from rdi.store.target.upkeep import Upkeeper
from rdi.store.target.verification.verifier import Verifier
from rdi.transform.batch import Fault, Prepared, Upkeep, Writes
from rdi.transform.events.passes import Mark
from rdi.transform.tables import Table

_STEP = "redis.write"


@dataclass
class Writer:
    _targets: Mapping[str, Records]
    _default_keys: DefaultKeys
    _known_tables: KnownTables
    _upkeeper: Upkeeper
    _verifier: Verifier
    _notes: Notes

    async def write(self, batches: list[Prepared]) -> None:
        """Writes the batches, and adds what the targets refused to each batch's faults."""
        sequel = Sequel([wanted for batch in batches for wanted in batch.fetches])
        queued: list[tuple[Prepared, Writes]] = []
        for batch in batches:
            for action in _with_comparisons(batch.actions):
                subject = action[0].subject if isinstance(action, list) else action.subject
                await self._known_tables.note(Table(*subject.parts), subject.stream, subject.origin)
                if isinstance(action, Writes):
                    if fault := await self._collision(action):
                        batch.faults |= dict.fromkeys(action.entries, fault)
                    else:
                        queued.append((batch, action))
                    continue
                await self._flush(queued, sequel)
                await self._tell(sequel)
                if isinstance(action, Upkeep):
                    await self._upkeeper.apply(action, batch, sequel)
                else:
                    await self._compare(batch, action, sequel)
        await self._flush(queued, sequel)
        await self._tell(sequel)
        if sequel.missing:
            reject_missing(batches, sequel.missing, _STEP)
        for records in self._targets.values() if batches else ():
            batches[0].markers |= records.target.markers.take()

    async def _collision(self, writes: Writes) -> Fault | None:
        if (shape := writes.default_keys) is None:
            return None
        owner = await self._default_keys.owner(writes.connection, shape)
        return (
            None if owner == shape.owner else Fault(writes.job, _STEP, collision(owner, shape.owner, shape))
        )

    async def _compare(self, batch: Prepared, actions: list[Writes], sequel: Sequel) -> None:
        for writes in actions:
            if (fault := await self._collision(writes)) and writes.reading:
                await self._verifier.abandon(
                    writes.subject.table, writes.reading.verification, Trouble(fault.reason)
                )
        result = await self._verifier.compare(batch.batch, actions, sequel)
        await self._tell(sequel)  # first, as a run that is counted is not repaired again
        await self._notes.send(result)

    async def _flush(self, queued: list[tuple[Prepared, Writes]], sequel: Sequel) -> None:
        for name, records in self._targets.items():
            if mine := [writes for _, writes in queued if writes.connection == name]:
                rejections = await write_recorded(records, name, mine, sequel)
                batches = {id(writes): batch for batch, writes in queued} if rejections else {}
                for writes, entry, reason in rejections:
                    batches[id(writes)].faults.setdefault(entry, Fault(writes.job, _STEP, reason))
        queued.clear()

    async def _tell(self, sequel: Sequel) -> None:
        """Sends the fetches and conditions before the acknowledgement, so that a crash loses none."""
        keys = self._notes.ownership.keys
        values: defaultdict[tuple[str, tuple[str, ...], bool], dict[tuple[str, ...], None]] = defaultdict(
            dict
        )
        for wanted in sequel.fetches:
            values[wanted.table, wanted.columns, wanted.with_children][wanted.values] = None
        commands: list[Command] = [
            requests.posting(
                keys, table.partition(".")[0], requests.Fetch(table, columns, tuple(own), nested)
            )
            for (table, columns, nested), own in values.items()
        ]
        commands += [conditions.setting(keys, "stale", table, why) for table, why in sequel.stale.items()]
        for subject in sequel.sweeps:
            commands += marking(keys, subject.stream, Mark("sweep", subject.origin))
        await self._notes.send(commands)
        sequel.sweeps.clear()
        sequel.fetches.clear()
        sequel.stale.clear()


def _with_comparisons(actions: list[Writes | Upkeep]) -> Iterator[Writes | Upkeep | list[Writes]]:
    """Joins the consecutive writes of a verification's pass into a list."""

    def verified_by(action: Writes | Upkeep) -> str:
        reading = action.reading if isinstance(action, Writes) else None
        return reading.pass_id if reading and reading.verification else ""

    for pass_id, alike in groupby(actions, verified_by):
        if pass_id:
            yield [each for each in alike if isinstance(each, Writes)]
        else:
            yield from alike
