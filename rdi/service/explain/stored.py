"""What a target holds in and about one key: its members or children, their owners, and their records."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec
from hiredis import ReplyError

from rdi.errors import ConfigurationError, Outage, RdiError
from rdi.redis.resp import Command
from rdi.store.retry import Result
from rdi.store.stages import Stages
from rdi.store.target.comparison import stored
from rdi.store.target.comparison.compare import Finding, compare
from rdi.store.target.comparison.surroundings import Surroundings
from rdi.store.target.record.candidates import names_at
from rdi.store.target.record.records import Claimant, fits
from rdi.store.target.record.table_record import TableRecord
from rdi.store.target.record_index import listings
from rdi.transform.claims import Destination, Placement
from rdi.transform.expected import Expectation, Expected
from rdi.transform.outputs import owners
from rdi.transform.outputs.hidden_keys import OWNERS

MOST_OWNERS = 1000


class Parts(NamedTuple):
    """Some of a key's members, or of its children at one path. The key itself is the one part ""."""

    names: list[str]
    total: int | None  # None if there are more, and the target will not count them


class Stored:
    def __init__(self, stages: Stages, target: str) -> None:
        self.target = target
        self._router = stages.lookup_routers[target]
        self._stages = stages
        self._surroundings: Surroundings | None = None

    async def _attempt(self, work: Callable[[], Awaitable[Result]]) -> Result:
        try:
            if not self._surroundings:
                await self._stages.retry(self._router.link, self._router.discover)
                self._surroundings = await self._stages.retry(
                    self._router.link, partial(Surroundings.read, self._router)
                )
            return await self._stages.retry(self._router.link, work)
        except ConfigurationError as error:  # an outage is no wrong usage
            raise RdiError(error.message, error.remedy) from None

    async def _ask(self, commands: list[Command]) -> list[Any]:
        return await self._attempt(partial(self._router.ask, commands))

    async def _call(self, *words: str | bytes) -> Any:
        """None for a key of another type."""
        (reply,) = await self._ask([words])
        return None if isinstance(reply, ReplyError) else reply

    async def compare(self, expectation: Expectation) -> list[tuple[Finding, Any]]:
        """Each row's finding, and what is stored for it."""

        async def read() -> list[tuple[Finding, Any]]:
            assert self._surroundings
            findings = await compare(self._router, expectation, self._surroundings)
            if expectation.placement.redis_type == "stream":
                return [(each, None) for each in findings]
            replies = await stored.values(self._router, expectation.placement, expectation.rows)
            return [
                (each, None if isinstance(reply, ReplyError) else reply)
                for each, reply in zip(findings, replies, strict=True)
            ]

        return await self._attempt(read)

    async def type_of(self, key: str | bytes) -> str | None:
        name: str = (await self._call("TYPE", key)).decode()
        return None if name == "none" else name

    async def has(self, placement: Placement, destination: Destination) -> bool:
        if placement.kind == "key":
            return await self.type_of(destination[0]) == placement.redis_type
        return await self.value(placement, destination) not in (None, 0)

    async def value(self, placement: Placement, destination: Destination) -> Any:
        """All that is stored there, also what no row is expected to give."""
        if placement.redis_type == "hash":
            pairs = await self._call("HGETALL", destination[0]) or []
            return dict(zip(map(_text, pairs[::2]), pairs[1::2], strict=True))
        rows = [Expected(0, *destination, None)]
        (reply,) = await self._attempt(partial(stored.values, self._router, placement, rows))
        return None if isinstance(reply, ReplyError) else reply

    async def parts(self, placement: Placement, key: str, limit: int) -> Parts:
        """A name that is not UTF-8 is spelled as the reply would, and so is that of no row."""
        redis_type = await self.type_of(key)
        if placement.kind == "key" and redis_type:
            return Parts([""], 1)
        if redis_type != placement.redis_type:
            return Parts([], 0)
        if placement.kind == "child":
            children = names_at(await self._call("JSON.GET", key), placement.path) or []
            return Parts(children[:limit], len(children))
        scan, count, stride = ("SSCAN", "SCARD", 1) if redis_type == "set" else ("ZSCAN", "ZCARD", 2)
        cursor, members = b"0", dict[bytes, None]()
        while len(members) <= limit:
            cursor, items = await self._call(scan, key, cursor, "COUNT", str(limit)) or (b"0", [])
            members |= dict.fromkeys(items[::stride])
            if cursor == b"0":
                break
        names = list(map(_text, members))
        return Parts(names[:limit], len(names) if cursor == b"0" else await self._count(count, key))

    async def _count(self, command: str, key: str) -> int | None:
        with suppress(Outage):  # the target's user needs no such right
            (count,) = await self._router.ask([(command, key)])
            return count if isinstance(count, int) else None
        return None

    async def owners(self, placement: Placement, destination: Destination) -> list[bytes]:
        """The rows of one output that share the destination. The one whose value is stored comes first."""
        turns = (each.rpartition(b"\0") for each in await self._listed(placement, destination, b"o"))
        by_turn = [owner for owner, _, _ in sorted(turns, key=lambda each: each[2], reverse=True)]
        latest = await self._listed(placement, destination, b"l") if by_turn[1:] else []
        return list(dict.fromkeys([*latest, *by_turn]))

    async def has_leavers_value(self, placement: Placement, destination: Destination) -> bool:
        """Whether the row whose value is stored has left, and no remaining owner has been written since."""
        return placement.kind != "member" and bool(await self._listed(placement, destination, b"x"))

    async def _listed(self, placement: Placement, destination: Destination, kind: bytes) -> list[bytes]:
        """One output's entries in a list of owners. lua/owners.lua and lua/row_owners.lua have the kinds."""
        if not placement.tag:
            return []
        name = stored.hidden_name(self._router, OWNERS, destination[0])
        member = owners.listed_member(placement, destination[1]).encode()
        prefix = b"%d:%b%b" % (len(member), member, kind)
        start = prefix + placement.tag.encode()
        bounds = b"(" + start + b"\xff", b"[" + start
        found = await self._call("ZREVRANGEBYLEX", name, *bounds, "LIMIT", "0", str(MOST_OWNERS))
        return [each.removeprefix(prefix) for each in found or ()]

    async def recorders(self, key: str) -> list[Claimant]:
        """The outputs, of any pipeline, whose records could have the key."""
        return [
            Claimant(record, listing, description)
            for record, listing in (await listings(self._ask)).items()
            for description in listing.descriptions
            if fits(key, description.placement.glob)
        ]

    async def is_recorded(self, recorder: Claimant, destination: Destination) -> bool:
        placement = recorder.description.placement
        named = await self.owners(placement, destination) if placement.tag else [b""]
        fingerprints = [placement.fingerprint(destination, owner) for owner in named]
        editions = await TableRecord(recorder.record_key, self._ask).look_up(fingerprints)
        return any(each and each.placement == placement for each in editions)


def _text(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def key_of_owner(placement: Placement, owner: bytes) -> dict[str, str]:
    """The inverse of `owners.owner_of`. It is empty if the table has no key, or had another."""
    values = msgspec.json.decode(owner[owners.TAG_BYTES :], type=list[str])
    return (
        dict(zip(placement.key_columns, values, strict=True))
        if len(values) == len(placement.key_columns)
        else {}
    )
