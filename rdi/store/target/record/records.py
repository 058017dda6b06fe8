"""Access to the records in one target: a pipeline's own tables', and through the index all others."""

import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec

from rdi.redis.resp import Command, pack_command
from rdi.store.retry import Retrier
from rdi.store.target.fenced_target import FencedTarget
from rdi.store.target.record.table_record import Ask, Description, PassStep, TableRecord, damaged
from rdi.store.target.record_index import INDEX, Listing, listings, record_key
from rdi.store.target.transactions import Outcome
from rdi.transform.batch import Subject
from rdi.transform.claims import Destination, Placement
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.data_types import Json

_INDEX_SECONDS = 1
_ANY_DOCUMENT = Placement("", "key", Json.redis_type, "*")
_GLOB_START = re.compile(r"(?:\\.|[^*?\[\\])*", re.DOTALL)


@dataclass(frozen=True)
class Claimant:
    record_key: str
    listing: Listing
    description: Description


class RecordReader:
    def __init__(self, ask: Ask, record_id: str) -> None:
        self.ask = ask
        self._own_prefix = record_key(record_id, "")
        self._records: dict[str, TableRecord] = {}
        self._index: dict[str, Listing] = {}
        self._by_tag: dict[str, Claimant] = {}
        self._index_read_at = -math.inf

    async def of(self, table: str) -> TableRecord:
        if table not in self._records:
            record = TableRecord(self._own_prefix + table, self.ask)
            await record.load()
            self._records[table] = record
        return self._records[table]

    def is_own(self, claimant: Claimant) -> bool:
        return claimant.record_key.startswith(self._own_prefix)

    async def read_index(self, max_age: float = _INDEX_SECONDS) -> None:
        if time.monotonic() >= self._index_read_at + max_age:
            self._index = await listings(self.ask)
            self._index_read_at = time.monotonic()
            tagged = [each for each in self._claimants() if each.description.placement.tag]
            tagged.sort(key=self.is_own)  # two pipelines may have a table of one name, and so one tag
            self._by_tag = {each.description.placement.tag: each for each in tagged}

    def _claimants(self) -> Iterable[Claimant]:
        for key, listing in self._index.items():
            yield from (Claimant(key, listing, description) for description in listing.descriptions)

    def live_placements(self) -> set[Placement]:
        """How all pipelines' outputs write today, as of the last read of the index."""
        live = (each for each in self._claimants() if is_live(each.description, each.listing.subject))
        return {each.description.placement for each in live}

    async def outputs_with(self, tags: set[str]) -> dict[str, Claimant]:
        """The outputs whose owners have these tags. A tag of release 0.1.0 may have none."""
        await self.read_index(_INDEX_SECONDS if tags <= self._by_tag.keys() else 0)
        return self._by_tag

    async def twins(self, like: Placement, fingerprints: list[bytes]) -> set[bytes]:
        """The owners that another pipeline claims too, as it has a table and an output of the same names."""
        alike = (
            each for each in self._claimants() if like.tag and each.description.placement.tag == like.tag
        )
        found = set()
        for key in {each.record_key for each in alike if not self.is_own(each)}:
            editions = zip(fingerprints, await TableRecord(key, self.ask).look_up(fingerprints), strict=True)
            found |= {fingerprint for fingerprint, edition in editions if edition and edition.is_claim}
        return found

    async def claimants(
        self, like: Placement, destinations: list[Destination], of_others: bool = False
    ) -> dict[Destination, Claimant]:
        """Finds the records that claim these destinations whole: any pipeline's, or only other ones'."""
        candidates: dict[str, tuple[Listing, set[str]]] = {}
        for each in self._claimants():
            placement = each.description.placement
            is_alike = (placement.kind, placement.redis_type, placement.path) == (
                like.kind,
                like.redis_type,
                like.path,
            )
            is_asked = not (of_others and self.is_own(each))
            if is_alike and is_asked and not placement.tag and may_share_keys(placement, like):
                candidates.setdefault(each.record_key, (each.listing, set()))[1].add(
                    glob_start(placement.glob)
                )
        found = {}
        for key, (listing, starts) in candidates.items():
            if asked := [each for each in destinations if each[0].startswith(tuple(starts))]:
                editions = await TableRecord(key, self.ask).look_up(list(map(like.fingerprint, asked)))
                for destination, edition in zip(asked, editions, strict=True):
                    if not (edition and edition.is_claim and edition.placement.redis_type == like.redis_type):
                        continue
                    # A claim with no owners is the one that keeps a key whose owners have all left.
                    if destination not in found or not edition.placement.has_owners:
                        found[destination] = Claimant(key, listing, edition.description)
        return found

    async def own_documents(self, keys: Iterable[str]) -> dict[str, Claimant]:
        """Those of the keys that this pipeline claims as JSON."""
        await self.read_index()
        found = await self.claimants(_ANY_DOCUMENT, [(key, "") for key in dict.fromkeys(keys)])
        return {key: each for (key, _), each in found.items() if self.is_own(each)}


class Records(RecordReader):
    """A writer's. It waits out an outage."""

    def __init__(self, target: FencedTarget, record_id: str, retry: Retrier) -> None:
        super().__init__(self._ask, record_id)
        self.target = target
        self.retry = partial(retry, target.link)
        self._listed: set[str] = set()

    async def _ask(self, commands: list[Command]) -> list[Any]:
        return await self.retry(partial(self.target.router.ask, commands)) if commands else []

    async def send(self, commands: Sequence[bytes], key: str) -> Outcome:
        """Writes the commands of the record `key`, none of which may fail."""
        outcome = await self.target.write([[command] for command in commands], is_data=False)
        for error in outcome.errors.values():
            raise damaged(key, error)
        return outcome

    async def follow(self, subject: Subject, step: PassStep) -> None:
        record = await self.of(subject.table)
        await self.send([record.following(step)], record.key)
        await record.load()
        await self.send(self.listing(subject, record, has_changed=True), record.key)

    def time_to_remember(self) -> int | None:
        """For `forgetting`. On a sharded target, a key's node may go back in time without its record."""
        return int(time.time()) if self.target.router.is_sharded else None

    def listing(self, subject: Subject, record: TableRecord, has_changed: bool) -> list[bytes]:
        """The command that enters a record in the index, if it has changed or is new to this writer."""
        if record.key in self._listed and not has_changed:
            return []
        self._listed.add(record.key)
        self._index_read_at = -math.inf
        live = [each for each in record.current if is_live(each, subject)]
        descriptions = dict.fromkeys([*live, *(each.description for each in record.state.editions.values())])
        fields = _fields_by_tag(descriptions) | _fields_by_tag(live)
        text = msgspec.json.encode(Listing(subject, tuple(descriptions), fields))
        return [pack_command(("HSET", INDEX, record.key, text))]


def is_live(description: Description, subject: Subject) -> bool:
    """Whether one of the table's outputs writes so today."""
    return not description.is_kept and description.placement.recipe in subject.recipes


def glob_start(glob: str) -> str:
    """The text with which all that a pattern matches starts."""
    found = _GLOB_START.match(glob)
    return re.sub(r"\\(.)", r"\1", found[0] if found else "", flags=re.DOTALL)


def fits(key: str, glob: str) -> bool:
    signs = re.findall(r"\\.|.", glob, re.DOTALL)
    # As fnmatch spells them: it has no backslash, and takes a sign in brackets as it is.
    return fnmatchcase(key, "".join(f"[{each[1]}]" if each[1:] else each for each in signs))


def may_share_keys(one: Placement, other: Placement) -> bool:
    mine, theirs = glob_start(one.glob), glob_start(other.glob)
    return mine.startswith(theirs) or theirs.startswith(mine)


def _fields_by_tag(descriptions: Iterable[Description]) -> dict[str, tuple[Path, ...]]:
    fields: dict[str, tuple[Path, ...]] = {}
    for each in descriptions:
        if tag := each.placement.tag:
            fields[tag] = tuple(dict.fromkeys(fields.get(tag, ()) + each.fields))
    return fields
