"""A target's router. It also detects a sharded database behind one address, such as Redis Enterprise's."""

import re
from collections.abc import AsyncIterator, Mapping

import anyio
from hiredis import ReplyError

from rdi.redis.errors import SlotInMotion, is_server_trouble, is_slot_trouble
from rdi.redis.link import Link
from rdi.redis.resp import pack_command
from rdi.redis.router import Router, quick_pauses
from rdi.redis.server import Server
from rdi.redis.slots import SLOTS, enterprise_slot_of, redirect, tag_of
from rdi.transform.outputs.locator import BOOKKEEPING_PREFIX

_NO_KEY = f"{BOOKKEEPING_PREFIX}none:"
# Whatever is sharded refuses this, and it needs no right that a write does not need.
_TWO_SLOTS = pack_command(("EVAL", "return 1", 2, _NO_KEY + "{a}", _NO_KEY + "{b}"))
# These share a slot only under Redis Enterprise's standard hashing policy.
_EMPTY_TAGS = pack_command(("EVAL", "return 1", 2, _NO_KEY + "{}a", _NO_KEY + "{}b"))


def no_key(slot: int) -> str:
    """Names a key that never exists. A node refuses the name unless the slot is its own and at rest."""
    return f"{_NO_KEY}{{{tag_of(slot)}}}"


def evicting_policy(memory: Mapping[str, object]) -> str | None:
    """The policy by which a server evicts, if it may. `memory` is that section of INFO."""
    policy = str(memory.get("maxmemory_policy", "noeviction"))
    # Some managed servers have a limit and do not report it.
    return policy if policy != "noeviction" and str(memory.get("maxmemory")) != "0" else None


class TargetRouter(Router):
    def __init__(self, name: str, server: Server, only_reads: bool = False) -> None:
        """With `only_reads`, the user may lack the right to our probes; redirects then reveal a cluster."""
        super().__init__(name, server)
        self._only_reads = only_reads
        self._has_one_address = False

    async def scan(
        self, pattern: str, redis_type: str, every_page: bool = False
    ) -> AsyncIterator[list[bytes]]:
        """Yields every matching key, a page at a time, even while a cluster's slots move."""
        await self.discover()
        if not self.is_cluster:
            async for keys in self.link.scan(pattern, redis_type, every_page):
                yield keys
            return
        # A key can move to a node that was already scanned, so a slot counts only if it stayed put.
        unseen = set(range(SLOTS))
        for pause in quick_pauses():
            for address in self.primaries:
                with self.using(address) as link:
                    epoch, slots = await _slots_at_rest(link)
                    if not (slots := slots & unseen):
                        continue
                    async for keys in link.scan(pattern, redis_type, every_page):
                        if (keys := [key for key in keys if self.slot_of(key) in slots]) or every_page:
                            yield keys
                    epoch_after, slots_after = await _slots_at_rest(link)
                if epoch_after == epoch:  # else a slot may have left and come back
                    unseen -= slots & slots_after
            if not unseen:
                return
            await anyio.sleep(pause)
            await self.refresh()
        raise SlotInMotion(min(unseen))

    async def evicting_policy(self) -> str | None:
        (reply,) = await self.informant.exchange(pack_command(("INFO", "memory")), 1)
        if not isinstance(reply, bytes):  # INFO is forbidden or renamed
            return None
        lines = (line.partition(":") for line in reply.decode(errors="replace").splitlines())
        return evicting_policy({name: value for name, _, value in lines})

    async def _says_sharded(self) -> bool:
        (reply,) = await self.link.exchange(_TWO_SLOTS, 1)
        if "CROSSSLOT" in str(reply) or is_slot_trouble(reply):
            return True
        if isinstance(reply, ReplyError) and not self._only_reads:
            raise self.link.outage(reply)
        return False

    async def _read_map(self, link: Link) -> None:
        await super()._read_map(link)
        if not self.is_sharded:
            await self._learn_hashing_policy(link)

    async def _learn_hashing_policy(self, link: Link) -> None:
        (reply,) = await link.exchange(_EMPTY_TAGS, 1)
        if reply == 1 or redirect(reply, link.address):
            self.slot_of = enterprise_slot_of
        elif is_server_trouble(reply) and "NOPERM" not in str(reply):  # a user who only reads needs no policy
            raise link.outage(reply)

    async def _serves_every_slot(self) -> bool:
        if not self._has_one_address:
            questions = b"".join(pack_command(("EXISTS", no_key(slot))) for slot in range(SLOTS))
            self._has_one_address = not any(await self.link.exchange(questions, SLOTS))
        return self._has_one_address


async def _slots_at_rest(link: Link) -> tuple[str, set[int]]:
    """Returns the node's epoch, and its slots except those that are migrating away."""
    table = (await link.call("CLUSTER", "NODES")).decode()
    # A line is: id, address, flags, primary, ping, pong, epoch, link state, then the slots.
    own = next(fields for fields in map(str.split, table.splitlines()) if "myself" in fields[2])
    ranges = [field.split("-") for field in own[8:] if not field.startswith("[")]
    slots = {slot for ends in ranges for slot in range(int(ends[0]), int(ends[-1]) + 1)}
    return own[6], slots - set(map(int, re.findall(r"\[(\d+)->-", table)))
