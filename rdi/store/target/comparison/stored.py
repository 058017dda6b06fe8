"""Reads what a target holds for each expected row."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from hiredis import ReplyError

from rdi.redis.resp import Command
from rdi.redis.scripts import Script
from rdi.store.target.router import TargetRouter
from rdi.transform.claims import Destination, Placement
from rdi.transform.expected import Expected, Fields
from rdi.transform.outputs import owners, scripts
from rdi.transform.outputs.hidden_keys import CHILDREN, OWNERS, hidden_key, retagged
from rdi.transform.values import to_json

_READS = {"string": "GET", "set": "SISMEMBER", "zset": "ZSCORE", "ReJSON-RL": "JSON.GET"}


class Standing(NamedTuple):
    """A row among the owners of a shared key, member or child. Where none is listed, it stands alone."""

    is_listed: bool = True
    speaks: bool = True  # for its output's rows, so that what is missing counts once
    is_stored: bool = True  # its value is the one that was written last
    other_tags: frozenset[str] = frozenset()


async def values(router: TargetRouter, placement: Placement, rows: Sequence[Expected]) -> list[Any]:
    """Each reply as the target gives it: None for a missing hash, a ReplyError for another type."""
    if placement.kind == "child":
        path = b"".join(to_json(name) + b"\t" for name in placement.path)
        calls = [
            ("2", each.key, hidden_name(router, CHILDREN, each.key), path + to_json(each.member))
            for each in rows
        ]
        return await _run(router, scripts.READ_CHILD, calls)
    if placement.redis_type == "hash":
        return await _hashes(router, rows)
    read, has_members = _READS[placement.redis_type], placement.kind == "member"
    return await router.ask([(read, each.key, *[each.member] * has_members) for each in rows])


async def _hashes(router: TargetRouter, rows: Sequence[Expected]) -> list[Any]:
    """Only our fields are read, as another program may keep any number in the key."""
    fields = [tuple(cast(Fields, each.value)) or ("",) for each in rows]
    if fields.count(fields[0]) == len(fields):
        replies = await router.ask([("HMGET", each.key) for each in rows], tail=fields[0])
    else:
        replies = await router.ask(
            [("HMGET", each.key, *own) for each, own in zip(rows, fields, strict=True)]
        )
    if empty := [at for at, reply in enumerate(replies) if type(reply) is list and not any(reply)]:
        for at, exists in zip(
            empty, await router.ask([("EXISTS", rows[at].key) for at in empty]), strict=True
        ):
            replies[at] = replies[at] if exists else None
    return replies


async def standings(router: TargetRouter, placement: Placement, rows: Sequence[Expected]) -> list[Standing]:
    script = scripts.MEMBER_STANDING if placement.kind == "member" else scripts.ROW_STANDING
    calls = [
        (
            "2",
            each.key,
            hidden_name(router, OWNERS, each.key),
            owners.listed_member(placement, each.member),
            each.owner,
        )
        for each in rows
    ]
    found = []
    for reply in await _run(router, script, calls):
        *flags, others = (0, 1, 1, []) if isinstance(reply, ReplyError) else reply
        tags = frozenset(owner[: owners.TAG_BYTES].decode() for owner in others) - {placement.tag}
        found.append(Standing(bool(flags[0]), bool(flags[1]), bool(flags[2]), tags))
    return found


async def have_owners(router: TargetRouter, placement: Placement, places: list[Destination]) -> list[bool]:
    """Asks with an empty owner. That speaks for a key only if the key has no owner at all."""
    found = await standings(router, placement, [Expected(0, *each, None) for each in places])
    return [not each.speaks for each in found]


def hidden_name(router: TargetRouter, kind: str, key: str) -> bytes:
    name = hidden_key(kind, key.encode())
    if router.is_sharded and router.slot_of(name) != (slot := router.slot_of(key.encode())):
        return retagged(name, slot)
    return name


async def _run(router: TargetRouter, script: Script, calls: Sequence[Command]) -> list[Any]:
    """Each node's first call carries the script. Each call starts with its number of keys, and its key."""
    nodes = [router.owner(router.slot_of(call[1])) if router.is_cluster else None for call in calls]
    firsts = {node: at for at, node in reversed(list(enumerate(nodes)))}
    # Behind one address, shards cannot be told apart.
    is_spread = router.is_sharded and not router.is_cluster
    return await router.ask(
        [
            ("EVAL", script.source, *call)
            if is_spread or firsts[node] == at
            else ("EVALSHA", script.sha, *call)
            for at, (node, call) in enumerate(zip(nodes, calls, strict=True))
        ]
    )
