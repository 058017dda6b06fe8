"""Finds the keys, members and children that look like an output's, and that no pipeline's record has.

Release 0.1.0 or RDI may have written them for rows now gone, or they are another program's. The search
needs no place in a stream, so the supervisor runs it, with one scan for all tables' keys.
"""

import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass
from itertools import compress, islice, product
from operator import not_
from typing import NamedTuple

import anyio
from msgspec.structs import replace

from rdi.store.streams.keys import glob_escape
from rdi.store.streams.tallies import UNITS, Example, Tally, shortened
from rdi.store.target.comparison import stored
from rdi.store.target.record.candidates import candidates, names_at
from rdi.store.target.record.records import RecordReader, fits, glob_start
from rdi.store.target.record.table_record import Description
from rdi.store.target.router import TargetRouter
from rdi.transform.claims import Destination, Placement
from rdi.transform.expected import Expected
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX

_AT_ONCE = 2000
# A key that comes and goes may be missed by its record at one look, and be there at the next.
_LOOKS, _LOOKS_AT_MANY, _MANY = 10, 2, 1000
_MOST_REMEMBERED = 200_000  # a scan may give a key twice
_MOST_NAMED = 10_000
_SAMPLE = 200  # of the recorded keys in a batch, to learn their form from
_KINDS = re.compile(
    r"(?P<number>-?\d+)|(?P<uuid>[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12})|(?P<mail>.*@.*)", re.I
)


class Pattern(NamedTuple):
    table: str
    connection: str
    placement: Placement
    is_listed: bool  # else it only tells which keys may be its output's, though no record has them

    @property
    def whole(self) -> Placement:
        """As it would claim a destination apart from any owners."""
        is_shared_key = bool(self.placement.tag) and self.placement.kind == "key"
        return replace(self.placement, tag="", has_owners=is_shared_key)


Found = tuple[Pattern, list[Destination]]
Form = tuple[str | None, ...]


def _form(placement: Placement, destination: Destination) -> Form:
    """The kind of each part between colons, so that neither item:5:draft nor item:lock passes for item:5."""
    key, member = destination
    parts = *key.removeprefix(glob_start(placement.glob)).split(":"), member
    return tuple((found := _KINDS.fullmatch(part)) and found.lastgroup for part in parts)


@dataclass
class Unrecorded:
    _router: TargetRouter
    _record_id: str
    _patterns: list[Pattern]
    _pause: Callable[[float], float]  # the seconds to rest, after so many of work

    def __post_init__(self) -> None:
        self._records = RecordReader(self._router.ask, self._record_id)
        self._seen: set[bytes] = set()
        self._forms: defaultdict[Pattern, set[Form]] = defaultdict(set)  # that its recorded keys have
        self._rested_at = time.monotonic()

    async def count(self, tallies: Mapping[str, Tally]) -> None:
        room = _MOST_NAMED
        async for pattern, destinations in self._find():
            tally, kind = tallies[pattern.table], pattern.placement.kind
            tally.add("unrecorded", UNITS[kind], len(destinations))
            named = destinations[: max(room, 0)]
            room -= len(named)
            for key, member in named:
                shown = None if kind == "key" else shortened(member)
                tally.examples.append(Example("unrecorded", shortened(key), pattern.connection, shown))

    async def adopt(self) -> None:
        """Claims them. The pass that follows keeps those that a row gives, and finds the others extra."""
        async for pattern, destinations in self._find():
            description = Description(pattern.whole, await self._fields(pattern), is_kept=True)
            record = await self._records.of(pattern.table)
            await record.adopt(description, list(map(pattern.whole.fingerprint, destinations)))

    async def _find(self) -> AsyncIterator[Found]:
        gathered: defaultdict[Pattern, list[Destination]] = defaultdict(list)
        async for page in self._candidates():
            for pattern, destinations in page:
                gathered[pattern] += destinations
            for pattern in [each for each, own in gathered.items() if len(own) >= _AT_ONCE]:
                yield pattern, await self._sift(pattern, gathered.pop(pattern))
            await anyio.sleep(self._pause(time.monotonic() - self._rested_at))
            self._rested_at = time.monotonic()
        for pattern, own in gathered.items():
            yield pattern, await self._sift(pattern, own)

    async def _candidates(self) -> AsyncIterator[list[Found]]:
        by_type: defaultdict[str, defaultdict[str, list[Pattern]]] = defaultdict(lambda: defaultdict(list))
        for pattern in self._patterns:
            if not (pattern.is_listed and pattern.placement.glob.strip("*")):  # then any key would look alike
                continue
            if pattern.placement.kind == "key":
                by_type[pattern.placement.redis_type][glob_start(pattern.placement.glob)].append(pattern)
                continue
            async for page in candidates(self._router, pattern.whole):
                yield [(pattern, [destination for destination, _ in page])]
        for redis_type, by_start in by_type.items():
            lengths = set(map(len, by_start))
            glob = glob_escape(min(by_start)) + "*" if len(by_start) == 1 else "*"
            async for names in self._router.scan(glob, redis_type, every_page=True):
                keys = [name.decode(errors="replace") for name in names]
                starting = defaultdict(list)
                for length, key in product(lengths, keys):
                    starting[key[:length]].append((key, ""))
                yield [(each, own) for start, own in starting.items() for each in by_start.get(start, ())]

    async def _sift(self, pattern: Pattern, destinations: list[Destination]) -> list[Destination]:
        placement, record = pattern.whole, await self._records.of(pattern.table)
        own = await record.look_up(list(map(placement.fingerprint, destinations)))
        is_recorded = list(map(bool, own))
        if pattern.placement.tag and placement.kind != "key":  # only its owners have claims
            is_recorded = (
                await stored.have_owners(self._router, placement, destinations) if destinations else []
            )
        forms = self._forms[pattern]
        forms.update(_form(placement, each) for each in islice(compress(destinations, is_recorded), _SAMPLE))
        left = [
            each
            for each in dict.fromkeys(compress(destinations, map(not_, is_recorded)))
            if not record.state.entries or _form(placement, each) in forms
            if self._may_be_its(pattern, each)
        ]
        for _ in range(_LOOKS if len(self._seen) < _MANY else _LOOKS_AT_MANY):
            left = await self._unclaimed(placement, left) if left else []
            left = await self._alike(pattern, left) if left else []
        self._seen.update(map(placement.fingerprint, left if len(self._seen) < _MOST_REMEMBERED else ()))
        return left

    def _may_be_its(self, pattern: Pattern, destination: Destination) -> bool:
        key, placement = destination[0], pattern.placement
        if key.startswith(BOOKKEEPING_PREFIX) or pattern.whole.fingerprint(destination) in self._seen:
            return False
        others = (each.placement for each in self._patterns if not each.is_listed)
        rivals = (
            each for each in others if (each.kind, each.redis_type) == (placement.kind, placement.redis_type)
        )
        return fits(key, placement.glob) and not any(
            key.startswith(glob_start(each.glob)) and fits(key, each.glob) for each in rivals
        )

    async def _unclaimed(self, placement: Placement, destinations: list[Destination]) -> list[Destination]:
        await self._records.read_index()
        claimed = await self._records.claimants(placement, destinations)
        owned = await stored.have_owners(self._router, placement, destinations)
        return [
            each
            for each, is_owned in zip(destinations, owned, strict=True)
            if not (is_owned or each in claimed)
        ]

    async def _alike(self, pattern: Pattern, destinations: list[Destination]) -> list[Destination]:
        """Those that are still there. Of a hash's or a document's fields, half must be the output's."""
        placement = pattern.placement
        ours = {path[0] for path in (*await self._fields(pattern), *filter(None, placement.children))}
        if placement.redis_type == "hash":
            replies = await self._router.ask([("HKEYS", key) for key, _ in destinations])
        else:
            rows = [Expected(0, key, member, None) for key, member in destinations]
            replies = await stored.values(self._router, placement, rows)

        def is_alike(reply: object) -> bool:
            names = [each.decode(errors="replace") for each in reply] if isinstance(reply, list) else None
            if isinstance(reply, bytes) and placement.redis_type not in ("string", "zset"):
                names = names_at(reply, ()) or []
            if names is None:
                return isinstance(reply, bytes) or reply == 1
            return bool(names) and 2 * len(ours.intersection(names)) >= len(names)

        return [each for each, reply in zip(destinations, replies, strict=True) if is_alike(reply)]

    async def _fields(self, pattern: Pattern) -> tuple[Path, ...]:
        return (await self._records.of(pattern.table)).state.fields_of(pattern.placement.recipe)
