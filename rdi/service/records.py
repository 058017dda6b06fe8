"""What is wanted of each pipeline. It lives in the RDI database, where a standby finds it."""

from typing import Any, Literal

import msgspec

from rdi.store.keys import DELETIONS, PIPELINES

Document = dict[str, Any]


class Chore(msgspec.Struct, frozen=True):
    """State to remove, once the processes that use it have stopped."""

    kind: Literal["reset", "remove", "delete"]
    source: str | None  # None for the whole pipeline
    document: Document | None = None  # tells how to reach a source that is no longer deployed
    leave_slots: bool = False


class Record(msgspec.Struct, frozen=True):
    document: Document
    active: bool
    chores: tuple[Chore, ...] = ()
    version: int = 0  # rises with each change, which tells when the RDI database has forgotten one
    is_outdated: bool = False  # it has, and no service remembered the change

    @property
    def is_deleted(self) -> bool:
        return any(chore.kind == "delete" for chore in self.chores)


def source_names(document: Document) -> list[str]:
    sources = document.get("sources")
    return list(sources) if isinstance(sources, dict) else []


def load(client: Any) -> dict[str, Record]:
    return {name: msgspec.json.decode(text, type=Record) for name, text in client.hgetall(PIPELINES).items()}


def deletions(client: Any) -> dict[str, int]:
    """The version at which each name was last deleted, for a service that was away then."""
    return {name: int(version) for name, version in client.hgetall(DELETIONS).items()}


def save(client: Any, name: str, record: Record) -> None:
    _put(client, PIPELINES, name, msgspec.json.encode(record))


def delete(client: Any, name: str, version: int) -> None:
    _put(client, DELETIONS, name, version)
    client.hdel(PIPELINES, name)


def _put(client: Any, key: str, name: str, value: bytes | int) -> None:
    # The first command lets the second through when the database is full, which is when one stops or resets.
    # It must not empty the hash: in a slot that is moving, a cluster would refuse to make it again.
    script = """redis.call('HDEL', KEYS[1], ARGV[2] and '' or ARGV[1])
        redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])"""
    client.eval(script, 1, key, name, value)
