"""Compares a verification's rows where they would be written, and writes those that differ if asked to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from rdi.store.streams.tallies import UNITS, Example, FieldExample, Kind, Tally, shortened
from rdi.store.target.comparison.compare import RIGHT, Finding, compare
from rdi.store.target.comparison.surroundings import Surroundings
from rdi.store.target.record.parts import Sequel
from rdi.store.target.record.recorded_target import write_recorded
from rdi.store.target.record.records import Records
from rdi.store.target.verification.fetched import Fetched
from rdi.store.target.verification.sightings import Sightings
from rdi.transform.batch import Batch, Writes
from rdi.transform.claims import Claims, Wanted
from rdi.transform.events.decoder import Record
from rdi.transform.events.runs import Run
from rdi.transform.expected import Expectation, Expected
from rdi.transform.values import to_text

_WRONG = ("missing", "different", "other_type")
_SKIPPED = "a shared key, if a row that the job now filters out or rejects wrote it last"
_FIELDS_AN_EXAMPLE = 5
_SHARER_SECONDS = 0.05  # within which another writer that has left a key asks for the remaining owner's row


class Suspect(NamedTuple):
    of: Expectation
    row: Expected
    finding: Finding

    @property
    def name(self) -> tuple[str, int]:
        return self.of.placement.recipe, self.row.entry


@dataclass
class Comparison:
    """Compares one batch's runs with one target."""

    _records: Records
    _surroundings: Surroundings
    _batch: Batch
    _actions: list[Writes]
    _tally: Tally
    _fetched: Fetched

    def __post_init__(self) -> None:
        self._runs: dict[int, list[Record]] = {}  # by the batch's entry

    async def run(self, sequel: Sequel) -> None:
        """A run that the tally has counted is only seen again, as later changes may have followed it."""
        first, records = self._actions[0], self._records
        sightings = Sightings(records, await records.of(first.subject.table), self._actions)
        await sightings.prepare()
        new = [each for each in self._actions if each.reading and each.reading.number > self._tally.runs]
        unproved: set[tuple[str, int]] = {
            (each.expectation.placement.recipe, entry)
            for each in self._actions
            if each.expectation and each.reading and each.reading.number <= self._tally.runs
            for entry in each.entries
        }
        suspects: list[Suspect] = []
        for expectation in _by_output(new):
            findings = await self._compare(expectation, sightings)
            suspects += self._sort(expectation, findings, unproved)
        suspects = await self._confirmed(suspects)
        await sightings.store(unproved)
        for writes in new:
            if writes.expectation and (count := sightings.kept_owners(writes)):
                self._tally.leave_out(f"{writes.expectation.output}: {_SKIPPED}", count)
        repairs = bool(first.reading and first.reading.verification and first.reading.verification.repairs)
        counted = self._count(suspects, repairs)
        if repairs and suspects:
            await self._repair(suspects, counted, sequel)

    async def _compare(self, expectation: Expectation, sightings: Sightings | None = None) -> list[Finding]:
        withdrawn = sightings.withdrawn(expectation) if sightings else None
        router = self._records.target.router
        return await self._records.retry(partial(compare, router, expectation, self._surroundings, withdrawn))

    def _sort(
        self, of: Expectation, findings: list[Finding], unproved: set[tuple[str, int]]
    ) -> Iterator[Suspect]:
        """Also adds to `unproved` the rows that may not be right."""
        tally, recipe = self._tally, of.placement.recipe
        for name, reason in of.unsure.items() if of.rows else ():
            tally.leave_out(f"{of.output}: the field {name}, as {reason}")
        if of.rows and of.unsure_value and of.placement.redis_type != "set":
            tally.leave_out(f"{of.output}: the values, as {of.unsure_value}")
        for row, finding in zip(of.rows, findings, strict=True):
            if finding is RIGHT and not of.unsure_value:
                continue
            is_unlisted = finding.verdict == "right" and not finding.standing.is_listed
            if finding.verdict == "missing" and tally.lacks_rows:
                tally.leave_out(f"{of.output}: absent, and {tally.lacks_rows}", 1)
            elif finding.verdict in _WRONG or is_unlisted:
                if is_unlisted and finding.note:
                    tally.leave_out(f"{of.output}: {finding.note}", 1)
                yield Suspect(of, row, finding)
            elif finding.note:
                tally.leave_out(f"{of.output}: {finding.note}", 1)
            elif not (of.unsure_value or finding.is_absent):
                continue
            unproved.add((recipe, row.entry))

    async def _confirmed(self, suspects: list[Suspect]) -> list[Suspect]:
        """Drops those that another table's writer was just changing, and those that are being fetched."""
        if shared := [each for each in suspects if each.of.placement.meets_others]:
            await anyio.sleep(_SHARER_SECONDS)
            again = await self._again(shared)
            suspects = [each for each in suspects if again.get(each.name, each.finding) == each.finding]
        if suspects and await self._fetched.read():
            suspects = [each for each in suspects if not self._fetched.has(self._record_of(each))]
        return suspects

    async def _again(self, suspects: list[Suspect]) -> dict[tuple[str, int], Finding]:
        findings: dict[tuple[str, int], Finding] = {}
        for of in {id(each.of): each.of for each in suspects}.values():
            own = [each for each in suspects if each.of is of]
            found = await self._compare(replace(of, rows=[each.row for each in own]))
            findings |= {each.name: finding for each, finding in zip(own, found, strict=True)}
        return findings

    def _record_of(self, suspect: Suspect) -> Record:
        batch = self._batch
        if (entry := batch.entry_of(suspect.row.entry)) not in self._runs:
            self._runs[entry] = Run(batch.values[entry], batch.starts[entry]).records()
        return self._runs[entry][suspect.row.entry - batch.starts[entry]]

    def _count(self, suspects: list[Suspect], repairs: bool) -> list[Suspect]:
        """A shared key counts once: for the row that speaks for it or, in a repair, for the first."""
        counted = {
            (each.of.output, each.row.key, each.row.member): each
            for each in suspects
            if each.finding.verdict in _WRONG
            if each.finding.standing.speaks or each.finding.verdict == "different"
            or (repairs and each.finding.verdict == "missing")
        }  # fmt: skip
        for of, row, finding in counted.values():
            example = _example(of, row, finding) if self._tally.wants_example(_kind(finding)) else None
            self._tally.examples += filter(None, [example])
            self._tally.add(_kind(finding), UNITS[of.placement.kind])
        return list(counted.values())

    async def _repair(self, suspects: list[Suspect], counted: list[Suspect], sequel: Sequel) -> None:
        """A key of another type is not ours to remove. A document that has vanished is fetched whole."""
        written, fetched = set(), set()
        for each in suspects:
            record = self._record_of(each) if each.of.placement.children else None
            if each.finding.verdict == "missing" and record and record.key and record.is_captured_whole:
                table, values = self._actions[0].subject.table, tuple(map(to_text, record.key.values()))
                sequel.fetches.append(Wanted(table, tuple(record.key), values, with_children=True))
                fetched.add(each.name)
            elif each.finding.verdict != "other_type":
                written.add(each.name)
        actions = [own for writes in self._actions if (own := _narrowed(writes, written)).entries]
        if actions:
            await write_recorded(self._records, actions[0].connection, actions, sequel)
        after = await self._again([each for each in counted if each.name in written])
        self._tally.repaired += sum(each.verdict not in _WRONG for each in after.values())
        self._tally.repaired += sum(each.name in fetched for each in counted)


def _by_output(actions: list[Writes]) -> list[Expectation]:
    joined: dict[str, Expectation] = {}
    for each in filter(None, (writes.expectation for writes in actions)):
        whole = joined.setdefault(each.placement.name, replace(each, rows=[], unsure={}))
        whole.rows += each.rows
        whole.unsure |= each.unsure
    return list(joined.values())


def _kind(finding: Finding) -> Kind:
    return "missing" if finding.verdict == "missing" else "different"


def _example(of: Expectation, row: Expected, finding: Finding) -> Example:
    member = None if of.placement.kind == "key" else shortened(row.member)
    example = Example(_kind(finding), shortened(row.key), of.connection, member)
    for path, *sides in finding.differences[:_FIELDS_AN_EXAMPLE]:
        name = ".".join(path) or ("score" if of.placement.kind == "member" else "value")
        expected, stored = (None if each is None else shortened(each) for each in sides)
        example.fields.append(FieldExample(shortened(name), expected, stored))
    if finding.verdict == "other_type":
        example.note = f"the key is a {finding.note}, not a {of.placement.redis_type}, and is left alone"
    elif more := len(finding.differences[_FIELDS_AN_EXAMPLE:]):
        example.note = f"and {more:,} more fields"
    return example


def _narrowed(writes: Writes, names: set[tuple[str, int]]) -> Writes:
    """The part of one output's writes that is for these entries. It counts as no run."""
    recipe = writes.expectation.placement.recipe if writes.expectation else ""
    kept = [at for at, entry in enumerate(writes.entries) if (recipe, entry) in names]
    return replace(
        writes,
        entries=[writes.entries[at] for at in kept],
        commands=[writes.commands[at] for at in kept],
        claims=[_narrowed_claims(each, names) for each in writes.claims if kept],
        reading=writes.reading and replace(writes.reading, number=0),
        unsure=(),
    )


def _narrowed_claims(claims: Claims, names: set[tuple[str, int]]) -> Claims:
    """Actions and conditionals are dropped, as a row that was compared has neither."""
    kept = [at for at, entry in enumerate(claims.entries) if (claims.placement.recipe, entry) in names]
    return Claims(
        claims.placement,
        claims.fields,
        [claims.entries[at] for at in kept],
        [claims.destinations[at] for at in kept],
        [claims.fingerprints[at] for at in kept],
    )
