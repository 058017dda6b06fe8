"""What an output's commands for some records bring with them: prechecks, claims and fetches."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rdi.transform.claims import Action, Claims, Conditional, Destination, Placement, Wanted, fingerprint_of
from rdi.transform.events.decoder import Record
from rdi.transform.expected import Expected
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.owners import owner_of
from rdi.transform.values import Row


class Step(NamedTuple):
    destination: Destination
    action: Action
    conditional: Conditional | None = None


@dataclass
class Effects:
    placement: Placement
    prechecks: defaultdict[int, list[bytes]] = field(default_factory=lambda: defaultdict(list))  # by entry
    fetches: dict[int, Wanted] = field(default_factory=dict)
    # For entries whose write is undone if the key is missing: the row to fetch, if it can be.
    if_missing: dict[int, Wanted | None] = field(default_factory=dict)
    fields: list[Path] = field(default_factory=list)
    # An entry that has no steps claims its record's destination, and does nothing else.
    records: list[Record] = field(default_factory=list)
    destinations: list[Destination] = field(default_factory=list)
    steps: dict[int, tuple[Record, list[Step]]] = field(default_factory=dict)
    expected: dict[int, list[Expected]] | None = None  # by entry, if the writes are to be described

    def begin(self, record: Record) -> None:
        """Drops all that was noted for the record."""
        self.steps[record.entry] = record, []
        self.fetches.pop(record.entry, None)
        self.if_missing.pop(record.entry, None)
        if self.expected:
            self.expected.pop(record.entry, None)

    def add(
        self, record: Record, destination: Destination, action: Action, conditional: Conditional | None = None
    ) -> None:
        self.steps[record.entry][1].append(Step(destination, action, conditional))

    def claims(self) -> list[Claims]:
        placement = self.placement
        if not (self.records or self.steps):
            return []
        if not self.steps and placement.kind == "key":
            entries = [record.entry for record in self.records]
            fingerprints = [fingerprint_of(key.encode()) for key, _ in self.destinations]
            return [Claims(placement, self.fields, entries, self.destinations, fingerprints)]
        claims = Claims(placement, self.fields, [], [], [], {}, {})
        for index, (record, (destination, action, conditional)) in enumerate(self._in_order()):
            owner = owner_of(placement.tag, record.key) if placement.tag else b""
            claims.entries.append(record.entry)
            claims.destinations.append(destination)
            claims.fingerprints.append(placement.fingerprint(destination, owner))
            if action != "claim":
                claims.actions[index] = action
            if conditional:
                claims.conditionals[index] = conditional
        return [claims] if placement.is_counted else [claims, _of_keys(claims)]

    def _in_order(self) -> Iterator[tuple[Record, Step]]:
        plain = zip(self.records, self.destinations, strict=True)
        by_entry = {record.entry: (record, [Step(destination, "claim")]) for record, destination in plain}
        for _, (record, steps) in sorted((by_entry | self.steps).items()):
            yield from ((record, step) for step in steps)


def _of_keys(of_owners: Claims) -> Claims:
    """Claims shared keys themselves, so that a sweep finds them even if their list of owners is evicted."""
    placement = replace(of_owners.placement, tag="", has_owners=True)
    fingerprints = list(map(placement.fingerprint, of_owners.destinations))
    return replace(of_owners, placement=placement, fingerprints=fingerprints, conditionals={})


def paths_in(rows: Iterable[Row], levels: int) -> list[Path]:
    """The fields of the rows. In a JSON document, so are those inside objects, to that many levels."""
    paths: dict[Path, None] = {}
    for row in rows:
        for name, value in row.items():
            inner = paths_in([value], levels - 1) if levels and type(value) is dict else []
            paths.update(dict.fromkeys((name, *path) for path in inner or [()]))
    return list(paths)
