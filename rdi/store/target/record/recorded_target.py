"""Writes to one target together with its records, and does what the target's notes then call for."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from rdi.store.target.prechecks import write_prechecked
from rdi.store.target.record.claiming import Claiming, Touch
from rdi.store.target.record.parts import Part, Sequel, remove_parts, restore_vanished
from rdi.store.target.record.records import Records
from rdi.store.target.record.sharers import heed_sharers
from rdi.store.target.record.table_record import damaged
from rdi.store.target.record.verdicts import at_pruning
from rdi.store.target.transactions import Outcome
from rdi.transform.batch import Writes
from rdi.transform.claims import Wanted
from rdi.transform.outputs import owners

RefusedWrites = list[tuple[Writes, int, str]]  # an entry, and why


async def write_recorded(records: Records, name: str, actions: list[Writes], sequel: Sequel) -> RefusedWrites:
    by_table: defaultdict[str, list[Writes]] = defaultdict(list)
    for writes in actions:
        by_table[writes.subject.table].append(writes)
    tables = [Claiming(records, await records.of(table), own, sequel) for table, own in by_table.items()]
    leading = [await table.before() for table in tables]
    for table in tables:
        await heed_sharers(records, table.record, table.writes)
    first = [[command] for commands in leading for command in commands]
    outcome = await write_prechecked(records.target, first, actions)

    aftermaths, at = {}, 0
    for table, commands in zip(tables, leading, strict=True):
        indexes, at = range(at, at + len(commands)), at + len(commands)
        aftermaths[table.subject.table] = _Aftermath(table, _claim_replies(table, outcome, indexes))
    rejections: RefusedWrites = []
    hidden: list[str] = []
    if any(index >= at for index in (*outcome.errors, *outcome.notes)):
        for writes in actions:
            aftermath = aftermaths[writes.subject.table]
            for index, entry in enumerate(writes.entries, at):
                if error := outcome.errors.get(index):
                    rejections.append((writes, entry, f"{name} refused the write: {error}"))
                    aftermath.refuse(writes, entry, error)
                for note in outcome.notes.get(index, ()):
                    if note[0] == b"hidden":
                        hidden.append(note[1].decode())
                    else:
                        aftermath.take(writes, entry, note, sequel)
            at += len(writes.entries)
    closing = [command for each in aftermaths.values() for command in await each.finish(records, sequel)]
    if closing:
        await records.send(closing, tables[0].record.key)
    await _ask_for_vanished_parents(records, hidden, sequel)
    for table in tables:
        if table.record.needs_pruning and not table.writes[-1].reading:
            await records.send(
                [table.record.following(at_pruning(await table.record.load()))], table.record.key
            )
            await table.record.load()
            sequel.sweeps.append(table.subject)
    return rejections


def _claim_replies(table: Claiming, outcome: Outcome, indexes: range) -> list[bytes]:
    for index in indexes:
        if error := outcome.errors.get(index):
            raise damaged(table.record.key, error)
    replies = [notes[0] for index in indexes if (notes := outcome.notes.get(index))]
    for _, _, entries in replies:
        table.record.note_size(entries)
    return [earlier for _, earlier, _ in replies]


@dataclass
class _Aftermath:
    """Gathers what the target has answered to one table's writes."""

    _table: Claiming
    _claim_replies: list[bytes]

    def __post_init__(self) -> None:
        self._numbers = {id(writes): at for at, writes in enumerate(self._table.writes)}
        self._void: set[Touch] = set()
        self._doubted: dict[Touch, str] = {}  # void unless the key has this type
        self._vanished: list[tuple[Touch, list[bytes]]] = []
        self._left: list[tuple[Touch, Part]] = []

    def refuse(self, writes: Writes, entry: int, error: str) -> None:
        """The target does not tell which of a record's commands it refused. Only a key's type can."""
        types = {
            (self._numbers[id(writes)], entry, key): claims.placement.redis_type
            for claims in writes.claims
            for at, (key, _) in zip(claims.entries, claims.destinations, strict=True)
            if at == entry
        }
        if len(types) > 1 and "WRONGTYPE" in error and entry not in writes.prechecks:
            self._doubted |= types
        else:
            self._void.update(types)

    def take(self, writes: Writes, entry: int, note: list[Any], sequel: Sequel) -> None:
        """Acts on a script's note."""
        match note:
            case [b"missing" | b"expired" as kind, bytes(key)]:
                self._void.add((self._numbers[id(writes)], entry, key.decode()))
                if kind == b"missing" and entry in writes.if_missing:
                    sequel.fetches.append(writes.if_missing[entry])
                elif kind == b"missing":
                    sequel.missing.append((writes, entry, key.decode()))
            case [b"vanished", bytes(key), list(others), was_missing]:
                # A fetch does not ask a second time, or a part that never comes back would start a loop.
                if was_missing or not (writes.reading and writes.reading.mode == "fetch"):
                    self._vanished.append(((self._numbers[id(writes)], entry, key.decode()), others))
            case [b"left", bytes(key), bytes(member), bytes(owner)]:
                touch = self._numbers[id(writes)], entry, key.decode()
                self._left.append((touch, self._part(writes, key.decode(), member.decode(), owner)))

    def _part(self, writes: Writes, key: str, member: str, owner: bytes) -> Part:
        tag, record = owner[: owners.TAG_BYTES].decode(), self._table.record
        placement = next(claims.placement for claims in writes.claims if claims.placement.tag == tag)
        descriptions = [*record.current, *(each.description for each in record.state.editions.values())]
        fields = {path for each in descriptions if each.placement.tag == tag for path in each.fields}
        return Part(placement, (key, member.removeprefix(owners.listed_member(placement, ""))), fields)

    async def finish(self, records: Records, sequel: Sequel) -> list[bytes]:
        table = self._table
        types = await records.ask([("TYPE", key) for _, _, key in self._doubted])
        pairs = zip(self._doubted.items(), types, strict=True)
        self._void |= {touch for (touch, ours), found in pairs if found != ours.encode()}
        lost = [owner for touch, others in self._vanished if touch not in self._void for owner in others]
        if lost:
            await restore_vanished(records, lost, sequel)
        remaining = await remove_parts(records, [*(part for _, part in self._left), *table.parts], sequel)
        own_tags = {each.placement.tag for each in table.record.current} if remaining else set()
        still_owned = {
            touch for (touch, _), tags in zip(self._left, remaining, strict=False) if tags & own_tags
        }
        return table.after(self._claim_replies, self._void, still_owned)


async def _ask_for_vanished_parents(records: Records, keys: list[str], sequel: Sequel) -> None:
    """A child has found no document. If the parent's record has the key, the parent is not just late."""
    if not keys:
        return
    own = await records.own_documents(keys)
    for (key, parent), exists in zip(
        own.items(), await records.ask([("EXISTS", key) for key in own]), strict=True
    ):
        subject, columns = parent.listing.subject, parent.description.placement.key_columns
        if not exists and len(columns) == 1:
            value = key.removeprefix(f"{subject.origin.table}:{columns[0]}:")
            sequel.fetches.append(Wanted(subject.table, columns, (value,), with_children=True))
