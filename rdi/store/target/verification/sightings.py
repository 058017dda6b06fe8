"""Tells a table's record which claims a verification has seen, so that those left over are the extra ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from rdi.store.target.record.parts import withdrawn
from rdi.store.target.record.records import Records
from rdi.store.target.record.table_record import Description, Edition, PassStep, TableRecord
from rdi.transform.batch import Writes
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

    async def look_up(self) -> None:
        fingerprints = [each for claims in self._claims for each in claims.fingerprints]
        self._editions = dict(zip(fingerprints, await self._record.look_up(fingerprints), strict=True))

    def withdrawn(self, expectation: Expectation) -> dict[int, list[Path]]:
        """By row, the fields that a former job wrote there, and this one does not."""
        placement, editions = expectation.placement, self._record.state.editions.values()
        has_former = any(each.placement.recipe not in self._actions[0].subject.recipes for each in editions)
        fields = {path for each in self._claims if each.placement == placement for path in each.fields}
        if not (has_former and fields and placement.merges) or placement.meets_others:
            return {}
        earlier = (
            self._editions.get(placement.fingerprint((row.key, row.member), row.owner))
            for row in expectation.rows
        )
        return {
            at: withdrawn(each.description.fields, fields)
            for at, each in enumerate(earlier)
            if each and each.is_claim and each.placement.recipe != placement.recipe
            if each.placement.redis_type == placement.redis_type
        }

    async def store(self, right: Collection[tuple[str, int]]) -> None:
        """Moves each claim out of its retired edition, with its description, and counts the runs.

        What no record has is claimed only if it is `right`, which names outputs' recipes and entries.
        """
        record, seen = self._record, defaultdict[Description, list[bytes]](list)
        for claims in self._claims:
            by_edition: defaultdict[int, list[bytes]] = defaultdict(list)
            for entry, fingerprint in zip(claims.entries, claims.fingerprints, strict=True):
                edition = self._editions[fingerprint]
                if edition and edition.is_claim:
                    by_edition[id(edition)].append(fingerprint)
                elif (claims.placement.recipe, entry) in right:
                    seen[Description(claims.placement, tuple(claims.fields))].append(fingerprint)
            for fingerprints in by_edition.values():
                if (edition := self._editions[fingerprints[0]]) and edition.is_retired:
                    is_former = edition.placement != claims.placement
                    seen[replace(edition.description, is_kept=is_former)] += fingerprints
        commands, has_changed = [], False
        for description, fingerprints in seen.items():
            is_new = record.describe(description)
            commands += record.claiming(description.name, list(dict.fromkeys(fingerprints)), is_new)
            has_changed |= is_new
        commands += map(record.following, self._runs())
        listing = self._records.listing(self._actions[0].subject, record, has_changed)
        await self._records.send(commands + listing, record.key)

    def _runs(self) -> Iterable[PassStep]:
        runs = ((each.reading, each.unsure) for each in self._actions)
        return [
            PassStep("run", of.pass_id, of.number, unsure=unsure) for of, unsure in dict.fromkeys(runs) if of
        ]
