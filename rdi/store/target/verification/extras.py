"""Names what a verification's pass has left retired in a record, and the target still holds."""

from collections import Counter
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass

from rdi.store.streams.tallies import UNITS, Example, Tally, shortened
from rdi.store.target.record.candidates import Candidate, candidates
from rdi.store.target.record.records import Records
from rdi.store.target.record.table_record import TableRecord
from rdi.transform.claims import Placement

_CANDIDATES_AT_ONCE = 500
_MOST_REMEMBERED = 200_000  # a scan may give a key twice; beyond this, the record's count bounds ours


@dataclass
class Extras:
    _records: Records
    _record: TableRecord
    _connection: str
    _numbers: Collection[int]  # of the editions
    _tally: Tally

    def __post_init__(self) -> None:
        self._found: Counter[Placement] = Counter()
        self._seen: set[bytes] = set()

    async def find(self) -> AsyncIterator[None]:
        """Adds them to the tally. It yields often, so that the table's changes can go on meanwhile."""
        editions = self._record.state.editions
        # A shared key's own claim goes first, so that an example tells of its owner only if the key stays.
        placements = {editions[n].placement for n in self._numbers}
        for placement in sorted(placements, key=lambda each: (each.tag, each.kind, each.glob)):
            gathered: list[Candidate] = []
            async for page in candidates(self._records.target.router, placement):
                gathered += page
                if len(gathered) >= _CANDIDATES_AT_ONCE:
                    await self._take(placement, gathered)
                    gathered = []
                if not self._unseen(placement):
                    break
                yield
            await self._take(placement, gathered)
            self._found[placement] = min(self._found[placement], self._unseen(placement))
        # A shared key is claimed for itself and for each owner.
        for recipe, kind in {(each.recipe, each.kind) for each in self._found}:
            counts = (count for each, count in self._found.items() if each.recipe == recipe)
            self._tally.add("extra", UNITS[kind], max(counts))

    def _unseen(self, placement: Placement) -> int:
        editions = self._record.state.editions.items()
        return sum(each.count for n, each in editions if n in self._numbers and each.placement == placement)

    async def _take(self, placement: Placement, gathered: list[Candidate]) -> None:
        by_fingerprint = {placement.fingerprint(*each): each for each in gathered}
        looked_up = await self._record.look_up(list(by_fingerprint))
        editions = self._record.state.editions.items()
        unseen = {id(each) for n, each in editions if n in self._numbers and each.placement == placement}
        extra = {
            fingerprint: by_fingerprint[fingerprint]
            for fingerprint, edition in zip(by_fingerprint, looked_up, strict=True)
            if id(edition) in unseen and fingerprint not in self._seen
        }
        if not extra:
            return
        await self._records.read_index()
        destinations = [destination for destination, _ in extra.values()]
        theirs = await self._records.claimants(placement, destinations, of_others=True)
        self._seen.update(extra if len(self._seen) < _MOST_REMEMBERED else ())
        for destination, owner in extra.values():
            if owner or destination not in theirs:
                self._found[placement] += 1
                self._note(placement, destination, owner)

    def _note(self, placement: Placement, destination: tuple[str, str], owner: bytes) -> None:
        key, member = (
            shortened(destination[0]),
            None if placement.kind == "key" else shortened(destination[1]),
        )
        tally = self._tally
        if tally.wants_example("extra") and not any(
            (each.kind, each.key, each.member) == ("extra", key, member) for each in tally.examples
        ):
            note = "a row that the source does not give still owns it" if owner else ""
            tally.examples.append(Example("extra", key, self._connection, member, note=note))
