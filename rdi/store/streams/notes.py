"""Sends a processor's requests, conditions and marks to the RDI database, for as long as it is the owner."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec

from rdi.redis.link import Link
from rdi.store.retry import Retrier
from rdi.store.streams import scripts
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys
from rdi.store.streams.lease import Ownership, owned
from rdi.transform.events.passes import Mark, entry_of


def marking(keys: Keys, stream: str, mark: Mark) -> list[Command]:
    """The commands that append a mark to a table's stream."""
    key, value = map(bytes.decode, entry_of(mark))
    return [
        ("XADD", stream, "*", "key", key, "value", value),
        ("HINCRBY", keys.due, stream, "1"),
        ("HINCRBY", keys.surplus, stream, "-1"),
    ]


def running(ownership: Ownership, commands: Sequence[Command]) -> bytes:
    """The call that runs the commands together, for the owner only."""
    keys = [ownership.keys.meta, *dict.fromkeys(command[1] for command in commands)]
    return scripts.RUN_COMMANDS.inline(keys, ownership.token, msgspec.json.encode(commands))


@dataclass
class Notes:
    link: Link
    ownership: Ownership
    _retry: Retrier

    async def call(self, *words: str | int) -> Any:
        """For a command that only reads."""
        return await self._retry(self.link, partial(self.link.call, *words))

    async def fields(self, key: str) -> dict[str, str]:
        """Reads a hash."""
        words = [word.decode(errors="replace") for word in await self.call("HGETALL", key)]
        return dict(zip(words[::2], words[1::2], strict=True))

    async def send(self, commands: Sequence[Command]) -> None:
        """Runs the commands together. Each has one key. After a lost reply they run again."""
        if commands:
            call = running(self.ownership, commands)
            owned((await self._retry(self.link, partial(self.link.send, call)))[0])
