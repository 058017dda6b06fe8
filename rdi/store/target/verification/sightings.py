"""Tells a table's record which claims a verification has seen, so that those left over are the extra ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from msgspec.structs import replace

from rdi.store.target.record.parts import withdrawn
from rdi.store.target.record.records import Records
from rdi.store.target.record.table_record import Description, Edition, PassStep, TableRecord
from rdi.transform.batch import Writes
from rdi.transform.claims import Claims, Placement
from rdi.transform.expected import Expectation
from rdi.transform.expressions.base import Path


class Sightings:
    """For some runs of one table, in one target."""

    def __init__(self, records: Records, record: TableRecord, actions: list[Writes]) -> None:
        self._records = records
        self._record = record
        self._actions = actions
        self._claims = [claims for writes in actions for claims in writes.claims]
        self._editions: dict[bytes, Edition | None] = {}
        self._fields = defaultdict[Placement, set[Path]](set)
        for claims in self._claims:
            self._fields[claims.placement].update(claims.fields)

    @property
    def _has_former(self) -> bool:
        """Whether the record has claims that an output of today would not make."""
        present = {claims.placement for claims in self._claims}
        editions = self._record.state.editions.values()
        uncompared = set(self._actions[0].subject.recipes) - {each.recipe for each in present}
        return any(
            self._lost_fields(each.description, each.placement) if each.placement in present else True
            for each in editions
            if each.count and each.placement.recipe not in uncompared
        )

    def _lost_fields(self, earlier: Description, placement: Placement) -> list[Path]:
        """Those that were written earlier, and that the output no longer gives."""
        old, fields = earlier.placement, self._fields[placement]
        if not (fields and placement.merges and old.redis_type == placement.redis_type):
            return []
        lost = [] if placement.meets_others else withdrawn(earlier.fields, fields)
        if old.recipe != placement.recipe:
            return lost
        # Under one job, a merge is meant to leave the members that an object or a document had before.
        return [] if placement.is_irregular else [path for path in lost if len(path) == 1]

    async def prepare(self) -> None:
        if self._has_former:
            await self._look_up([each for claims in self._claims for each in claims.fingerprints])

    async def _look_up(self, fingerprints: list[bytes]) -> None:
        if asked := [each for each in fingerprints if each not in self._editions]:
            self._editions |= zip(asked, await self._record.look_up(asked), strict=True)

    def withdrawn(self, expectation: Expectation) -> dict[int, list[Path]]:
        """By row, the fields that were written there under a former job, or of a former column."""
        placement = expectation.placement
        earlier = (
            self._editions.get(placement.fingerprint((row.key, row.member), row.owner))
            for row in (expectation.rows if self._editions else ())
        )
        lost_fields = cache(lambda description: self._lost_fields(description, placement))
        return {
            at: lost
            for at, each in enumerate(earlier)
            if each and each.is_claim and (lost := lost_fields(each.description))
        }

    def kept_owners(self, writes: Writes) -> int:
        """How many rows that were not compared still own a shared key. Ask it after `store`."""
        return sum(
            bool(self._editions.get(claims.fingerprints[at]))
            for claims in writes.claims
            if claims.placement.tag
            for at, action in claims.actions.items()
            if action == "keep"
        )

    async def store(self, unproved: Collection[tuple[str, int]]) -> None:
        """Moves each claim out of its retired edition, with its description, and counts the runs.

        `unproved` has recipes and entries. What no record has is claimed only if it was found right.
        """
        record, seen = self._record, defaultdict[Description, list[bytes]](list)
        doubted = [self._doubted(claims, unproved) for claims in self._claims]
        await self._look_up([each for own in doubted for each in own])
        for claims, own in zip(self._claims, doubted, strict=True):
            sure = claims.fingerprints
            if self._editions:
                editions = {each: self._editions.get(each) for each in sure}
                held = {each: edition for each, edition in editions.items() if edition and edition.is_claim}
                sure = [each for each in sure if each not in held and each not in own]
                for fingerprint, edition in held.items():
                    if edition.is_retired:
                        # A write strips the fields only of a claim that is kept.
                        lost = fingerprint in own and self._lost_fields(edition.description, claims.placement)
                        is_former = edition.placement != claims.placement or bool(lost)
                        seen[replace(edition.description, is_kept=is_former)].append(fingerprint)
            seen[self._description(claims)] += sure
        commands, has_changed = [], False
        for description, fingerprints in seen.items():
            is_new = record.describe(description)
            commands += record.claiming(description.name, list(dict.fromkeys(fingerprints)), is_new)
            has_changed |= is_new
        commands += map(record.following, self._runs())
        listing = self._records.listing(self._actions[0].subject, record, has_changed)
        await self._records.send(commands + listing, record.key)

    @staticmethod
    def _doubted(claims: Claims, unproved: Collection[tuple[str, int]]) -> set[bytes]:
        """A row that the job rejects only keeps what it has."""
        if not (unproved or claims.actions):
            return set()
        pairs = enumerate(zip(claims.entries, claims.fingerprints, strict=True))
        return {
            each
            for at, (entry, each) in pairs
            if at in claims.actions or (claims.placement.recipe, entry) in unproved
        }

    def _description(self, claims: Claims) -> Description:
        """With the fields of all its editions, as nothing was written that would have taken some away."""
        editions = (
            each for each in self._record.state.editions.values() if each.placement == claims.placement
        )
        earlier = (path for each in editions for path in each.description.fields)
        return Description(claims.placement, tuple(dict.fromkeys([*claims.fields, *earlier])))

    def _runs(self) -> Iterable[PassStep]:
        runs = ((each.reading, each.unsure) for each in self._actions)
        return [
            PassStep("run", of.pass_id, of.number, unsure=unsure) for of, unsure in dict.fromkeys(runs) if of
        ]
