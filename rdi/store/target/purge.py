"""Removes from a target all that a pipeline's records claim: it condemns the claims, and sweeps.

Each step may be done again, so a purge that was cut short is simply started anew.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from rdi.redis.resp import pack_command
from rdi.store.target.record.candidates import candidates, with_empty_map
from rdi.store.target.record.kept import Kept
from rdi.store.target.record.parts import Sequel, remove_empty_maps
from rdi.store.target.record.records import Records, may_share_keys
from rdi.store.target.record.sweep import Sweep
from rdi.store.target.record.table_record import Description, Edition, Fate, PassStep, State
from rdi.store.target.record.verdicts import is_given_up
from rdi.store.target.record_index import INDEX, listings
from rdi.transform.batch import Subject
from rdi.transform.claims import Destination, Placement
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX
from rdi.transform.outputs.owners import leaving

_HELD = f"{BOOKKEEPING_PREFIX}held:"


@dataclass(frozen=True)
class PurgedTable:
    subject: Subject  # with the recipes that the pipeline has now
    kept: Kept
    always_expiring: frozenset[str] = frozenset()  # the recipes that give each key a TTL

    def doomed(self, state: State) -> dict[int, Edition]:
        """All claims but those of old keys that the user has asked to keep."""
        claims = {number: each for number, each in state.editions.items() if each.is_claim}
        present_keys = {each.placement.key_columns for each in claims.values() if each.is_current}
        return {
            number: each
            for number, each in claims.items()
            if not self.kept.has(each.placement, present_keys)
            or not is_given_up(each.placement, state, self.subject)
        }


@dataclass
class _LastSweep(Sweep):
    """A purge's sweep. It also spares others' nested children, and keys that have replaced expired ones."""

    _always_expiring: frozenset[str]

    async def _retyped(self, placement: Placement, destinations: list[Destination]) -> set[Destination]:
        """Adds the keys that lack the TTL which the output always sets, as another program wrote those."""
        # A shared key or a nest's parent can lose its TTL to our own writes and removals.
        is_shared = placement.tag or placement.has_owners or placement.meets_others or placement.children
        has_ttl = placement.expires and placement.recipe in self._always_expiring
        asked = destinations if has_ttl and placement.kind == "key" and not is_shared else []
        ttls = await self._records.ask([("PTTL", key) for key, _ in asked])
        lasting = {each for each, ttl in zip(asked, ttls, strict=True) if ttl == -1}
        return lasting | await super()._retyped(placement, destinations)

    def _leaves_other_fields(self, description: Description) -> bool:
        """Our children were removed first. Any that remain are others', so a parent loses only its fields."""
        placement = description.placement
        if placement.children:
            placement = replace(placement, children=(), merges=True)
        return super()._leaves_other_fields(replace(description, placement=placement))


@dataclass
class Purge:
    _records: Records
    _tables: list[PurgedTable]
    _on_removal: Callable[[], None]

    async def run(self) -> int:
        """Returns how many keys, members and children it has given up."""
        placements = await self._withdraw_outputs()
        # Children go first: a parent that goes would hide those of others along with ours.
        removed = sum([await self._sweep(table, only_children=True) for table in self._tables])
        for nest in await self._abandoned_nests(placements):
            await self._records.retry(partial(self._remove_empty_maps, nest))
        removed += sum([await self._sweep(table, only_children=False) for table in self._tables])
        for placement in (each for each in placements if each.tag):
            await self._records.retry(partial(self._remove_unclaimed_owners, placement))
        for redis_type in {each.redis_type for each in placements if each.kind != "member"}:
            await self._records.retry(partial(self._remove_held_values, redis_type))
        return removed

    async def _withdraw_outputs(self) -> set[Placement]:
        """Tells the index that the tables have no outputs. It keeps their placements, which are returned."""
        index, placements = await listings(self._records.ask), set[Placement]()
        for table in self._tables:
            record = await self._records.of(table.subject.table)
            if listing := index.get(record.key):
                placements.update(each.placement for each in listing.descriptions)
                text = msgspec.json.encode(replace(listing, subject=_without_outputs(table)))
                await self._records.send([pack_command(("HSET", INDEX, record.key, text))], record.key)
        await self._records.read_index(max_age=0)
        return placements

    async def _sweep(self, table: PurgedTable, only_children: bool) -> int:
        record = await self._records.of(table.subject.table)
        doomed = table.doomed(record.state)
        fates = {
            number: Fate("condemned" if number in doomed else "dissolving")
            for number, each in record.state.editions.items()
            if each.is_claim and (each.placement.kind == "child" or not only_children)
        }
        if fates:
            await self._records.send([record.following(PassStep("other", fates=fates))], record.key)
        sweep = _LastSweep(self._records, record, _without_outputs(table), table.always_expiring)
        # No row is fetched any more, so what a sweep would ask for is dropped.
        while not await sweep.advance(Sequel()):
            if sweep.removed:
                self._on_removal()
        return sweep.removed

    async def _abandoned_nests(self, placements: Iterable[Placement]) -> list[Placement]:
        """The places in our parents where no pipeline nests. An empty map there would keep its parent."""
        await self._records.read_index(max_age=0)
        live = self._records.live_placements()
        places: dict[tuple[str, Path], Placement] = {
            (parent.glob, path): replace(parent, path=path)
            for parent in placements
            for path in filter(None, parent.children)
            if not any(other.path == path and may_share_keys(other, parent) for other in live)
        }
        return list(places.values())

    async def _remove_empty_maps(self, nest: Placement) -> None:
        async for keys in with_empty_map(self._records.target.router, nest):
            await remove_empty_maps(self._records, nest.path, keys)

    async def _remove_unclaimed_owners(self, placement: Placement) -> None:
        """A refused write and a key that is kept leave an owner in a hidden key. Only the owner goes."""
        await self._records.read_index(max_age=0)
        async for found in candidates(self._records.target.router, placement):
            fingerprints = [placement.fingerprint(*each) for each in found]
            twins = await self._records.twins(placement, fingerprints) if found else set()
            ours = (each for each, own in zip(found, fingerprints, strict=True) if own not in twins)
            await self._records.target.write([[leaving(placement, *each, keeps=True)] for each in ours])

    async def _remove_held_values(self, redis_type: str) -> None:
        """They would expire within a minute. Another pipeline with a table of that name may need them."""
        index = await listings(self._records.ask)
        in_use = {each.subject.table for each in index.values() if each.subject.recipes}
        names = {table.subject.table for table in self._tables} - in_use
        starts = tuple(f"{_HELD}{name}:output[".encode() for name in names)
        async for keys in self._records.target.router.scan(_HELD + "*", redis_type):
            await self._records.ask([("UNLINK", key) for key in keys if key.startswith(starts)])


def _without_outputs(table: PurgedTable) -> Subject:
    return replace(table.subject, recipes=())
