"""Finds in a target all that an output may have written. The record then tells what it did write."""

from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import msgspec

from rdi.store.target.router import TargetRouter
from rdi.transform.claims import Destination, Placement
from rdi.transform.expressions.base import Path
from rdi.transform.outputs.hidden_keys import CHILDREN, OWNERS, hidden_key_pattern, served_by
from rdi.transform.outputs.owners import owners_in

Candidate = tuple[Destination, bytes]  # with its owner, or none
Pages = AsyncIterator[list[Candidate]]
Maps = list[tuple[str, list[str] | None]]  # a parent's key, and its children's names if it has their map

_DOCUMENTS_AT_ONCE = 100
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


async def candidates(router: TargetRouter, placement: Placement) -> Pages:
    """Yields after each request, also with nothing, so that the caller can pause. May raise an Outage."""
    if placement.tag:
        async for name, entries in _contents(router, hidden_key_pattern(OWNERS, placement.glob), "zset"):
            for key in _texts([served_by(name)]):
                yield [((key, member), owner) for member, owner in owners_in(placement, entries)]
    elif placement.kind == "key":
        async for names in router.scan(placement.glob, placement.redis_type, every_page=True):
            yield [((key, ""), b"") for key in _texts(names)]
    elif placement.kind == "member":
        async for name, members in _contents(router, placement.glob, placement.redis_type):
            yield [((key, member), b"") for key in _texts([name]) for member in _texts(members)]
    else:
        async for maps in _maps(router, placement):
            yield [((key, member), b"") for key, names in maps for member in names or ()]


async def _contents(
    router: TargetRouter, pattern: str, redis_type: str
) -> AsyncIterator[tuple[bytes, list[bytes]]]:
    command, stride = ("SSCAN", 1) if redis_type == "set" else ("ZSCAN", 2)
    async for names in router.scan(pattern, redis_type, every_page=True):
        yield b"", []
        cursors = dict.fromkeys(names, b"0")
        while cursors:
            asked = list(cursors.items())[:_DOCUMENTS_AT_ONCE]
            replies = await router.ask([(command, name, cursor, "COUNT", "500") for name, cursor in asked])
            for (name, _), reply in zip(asked, replies, strict=True):
                cursors[name], items = reply if isinstance(reply, list) else (b"0", [])
                if cursors[name] == b"0":
                    del cursors[name]
                yield name, items[::stride]


async def with_empty_map(router: TargetRouter, placement: Placement) -> AsyncIterator[list[str]]:
    """The parents' keys that have a nest's map with no child in it, in sight or not."""
    async for maps in _maps(router, placement):
        yield [key for key, names in maps if names == []]


async def _maps(router: TargetRouter, placement: Placement) -> AsyncIterator[Maps]:
    # On Flink the parents' table is written meanwhile, and may bring children back from their hidden key.
    for pattern in (placement.glob, hidden_key_pattern(CHILDREN, placement.glob), placement.glob):
        async for maps in _maps_in(router, placement, pattern):
            yield maps


async def _maps_in(router: TargetRouter, placement: Placement, pattern: str) -> AsyncIterator[Maps]:
    async for names in router.scan(pattern, placement.redis_type, every_page=True):
        yield []
        for start in range(0, len(names), _DOCUMENTS_AT_ONCE):
            some = names[start : start + _DOCUMENTS_AT_ONCE]
            documents = await router.ask([("JSON.GET", name) for name in some])
            yield [
                (key, names_at(document, placement.path))
                for name, document in zip(some, documents, strict=True)
                for key in _texts([name if pattern == placement.glob else served_by(name)])
            ]


def names_at(document: object, path: Path) -> list[str] | None:
    with suppress(KeyError, TypeError, msgspec.DecodeError):
        members = _members(document)  # type: ignore[arg-type]
        for name in path:
            members = _members(members[name])
        return list(members)
    return None


def _texts(names: Iterable[bytes]) -> list[str]:
    """A name that is not UTF-8 is not ours. Spoilt like this, it matches no fingerprint."""
    return [name.decode(errors="replace") for name in names]
