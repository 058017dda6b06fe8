"""Finds the servers behind an address, one or the nodes of a Redis Cluster, and routes commands to them."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple, TypeVar

from hiredis import ReplyError

from rdi.errors import Outage
from rdi.redis.errors import Refusal, SlotInMotion, is_server_trouble, is_slot_trouble
from rdi.redis.link import Link
from rdi.redis.resp import Command, pack_command, pack_each
from rdi.redis.server import Address, Server
from rdi.redis.slots import SlotMap, redirect, slot_of

Result = TypeVar("Result")

_ASKING = pack_command(("ASKING",))
_KEY_POSITIONS = {
    "EVAL": 3,
    "EVALSHA": 3,
    "XINFO": 2,
}  # elsewhere the key comes first, or a redirect corrects us
_MAP_SECONDS = 5
_QUICK_TRIES = 40
# The nodes last seen behind each configured address, for when that one is down.
_known_nodes: dict[Address, list[Address]] = {}


def quick_pauses() -> Iterator[float]:
    """The pauses between tries while a slot is moving. After the last, 2 s later, it counts as an outage."""
    return (min(tries * 0.005, 0.06) for tries in range(_QUICK_TRIES))


async def together(steps: Iterable[Awaitable[Result]]) -> list[Result]:
    """Runs every step to its end before it raises a failure, so that no step's outcome is unknown."""
    if len(steps := list(steps)) == 1:
        return [await steps[0]]  # a task costs more than a command
    results: list[Any] = await asyncio.gather(*steps, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


class _Route(NamedTuple):
    node: Address
    is_asking: bool = False


class Router:
    def __init__(self, name: str, server: Server, silence: float | None = None) -> None:
        self.link = Link(name, server, silence=silence)  # to the configured address; outages bear its name
        self.informant = self.link  # to the node that last gave the slot map
        self.is_sharded = False
        self.slot_of = slot_of  # by the server's hashing policy
        self._name = name
        self._server = server
        self._silence = silence
        self._seed = self.link.address
        self._links = {self._seed: self.link}
        self._map: SlotMap | None = None  # a sharded database behind one address has none
        self._may_be_stale = False
        self._turns = count()

    @property
    def is_cluster(self) -> bool:
        return self._map is not None

    @property
    def primaries(self) -> list[Address]:
        return self._map.primaries if self._map else [self._seed]

    @property
    def owners(self) -> list[Address]:
        """Each slot's node."""
        first = self.primaries[0]
        return [owner or first for owner in self._map.owners] if self._map else []

    @property
    def is_broken(self) -> bool:
        return any(link.is_broken for link in self._links.values())

    def owner(self, slot: int) -> Address:
        return (self._map and self._map.owners[slot]) or self.primaries[0]

    @contextlib.contextmanager
    def using(self, address: Address) -> Iterator[Link]:
        """The link to a node. An outage within the block names that node."""
        if address not in self._links:
            self._links[address] = Link(f"a node of {self._name}", self._server, address, self._silence)
        link = self._links[address]
        try:
            yield link
        except Outage as outage:
            if link is self.link:
                raise
            raise (Refusal if isinstance(outage, Refusal) else Outage)(f"{link.name}: {outage}") from None

    async def discover(self) -> None:
        """Finds out whether the server is sharded, and where its slots are now."""
        if not self.is_sharded:
            # The configured address is asked first, as it may lead to another server by now.
            has_others = self._seed in _known_nodes
            try:
                async with asyncio.timeout(_MAP_SECONDS if has_others else None):
                    if not await self._says_sharded():
                        _known_nodes.pop(self._seed, None)
                        return
            except (Outage, TimeoutError) as error:
                if not has_others or isinstance(error, Refusal):
                    raise
        await self.refresh()

    async def _says_sharded(self) -> bool:
        (hello,) = await self.link.exchange(pack_command(("HELLO", 2)), 1)  # it needs no rights
        if str(hello).startswith("NOAUTH"):
            raise self.link.outage(hello)
        return isinstance(hello, list) and b"cluster" in hello

    async def refresh(self) -> None:
        """Reads the slot map. The nodes take turns, as one that is cut off has only an old map."""
        if self._map:
            turn = next(self._turns) % len(self._map.nodes)
            nodes = self._map.nodes[turn:] + self._map.nodes[:turn]
        else:
            nodes = [self._seed] if self.link.session else _known_nodes.get(self._seed, [])
        failures = []
        for address in dict.fromkeys([*nodes, self._seed]):
            try:
                with self.using(address) as link:
                    await self._read_map(link)
            except Outage as outage:
                failures.append(outage)
            else:
                self.informant, self.is_sharded, self._may_be_stale = link, True, False
                return
        raise failures[0]

    async def _read_map(self, link: Link) -> None:
        try:
            async with asyncio.timeout(_MAP_SECONDS):
                (reply,) = await link.exchange(pack_command(("CLUSTER", "SLOTS")), 1)
        except TimeoutError:
            raise Outage("no reply in time") from None
        if not reply:
            raise Outage("the cluster has no slots assigned")
        if not isinstance(reply, ReplyError):
            self._map = SlotMap(reply, link.address)
            _known_nodes[self._seed] = self._map.nodes
        elif self._map or link is not self.link or not await self._serves_every_slot():
            raise link.outage(f"a Redis Cluster must answer CLUSTER SLOTS, but: {reply}")

    async def _serves_every_slot(self) -> bool:
        """Whether a server that gives no slot map needs none."""
        return False

    def learn(self, error: object, sender: Address) -> None:
        """Takes note of a MOVED error, which can be newer than the map."""
        if self._map and (moved := redirect(error, sender)) and not moved.is_ask:
            self._map.owners[moved.slot] = moved.address

    async def ask(self, commands: list[Command], follows_ask: bool = True, tail: Command = ()) -> list[Any]:
        """Sends each command to its key's node. A command that is at fault has a ReplyError as its reply.

        Without `follows_ask`, it waits for a moving slot to arrive. The keys of such a slot lie on two
        nodes, and the new node would call a key missing that the old one still has.
        `tail` has more words for each command, which are packed only once.
        """
        try:
            if self._may_be_stale:
                await self.refresh()
            return await self._ask(commands, follows_ask, tail)
        except Outage:
            self._may_be_stale = self.is_sharded or self._seed in _known_nodes
            raise

    async def _ask(self, commands: list[Command], follows_ask: bool, tail: Command) -> list[Any]:
        replies: list[Any] = [None] * len(commands)
        routes = self._routes(commands)
        for pause in quick_pauses():
            answers = await together(
                self._ask_node(route, [commands[at] for at in asked], tail) for route, asked in routes.items()
            )
            refused: list[tuple[int, Address]] = []
            for (route, asked), answered in zip(routes.items(), answers, strict=True):
                for at, reply in zip(asked, answered, strict=True):
                    replies[at] = reply
                    if type(reply) is ReplyError and is_slot_trouble(reply):
                        refused.append((at, route.node))
            if not refused:
                return replies
            await asyncio.sleep(pause)
            if not all(str(replies[at]).startswith("ASK ") for at, _ in refused):
                await self.refresh()
            routes = defaultdict(list)
            for at, node in refused:
                self.learn(replies[at], node)
                to = redirect(replies[at], node)
                if to and (follows_ask or not to.is_ask):
                    routes[_Route(to.address, to.is_ask)].append(at)
                else:
                    routes[_Route(self.owner(self._slot(commands[at])))].append(at)
        last = refused[-1][0]
        is_down = str(replies[last]).startswith("CLUSTERDOWN ")
        raise Outage(str(replies[last])) if is_down else SlotInMotion(self._slot(commands[last]))

    def _routes(self, commands: list[Command]) -> dict[_Route, list[int]]:
        if not self._map:
            return {_Route(self._seed): list(range(len(commands)))}
        routes = defaultdict(list)
        for at, command in enumerate(commands):
            routes[_Route(self.owner(self._slot(command)))].append(at)
        return routes

    def _slot(self, command: Command) -> int:
        position = min(_KEY_POSITIONS.get(str(command[0]), 1), len(command) - 1)
        return self.slot_of(command[position])

    async def _ask_node(self, route: _Route, commands: list[Command], tail: Command) -> list[Any]:
        before, replies_each = (_ASKING, 2) if route.is_asking else (b"", 1)
        with self.using(route.node) as link:
            payload = before + before.join(pack_each(commands, tail))
            replies = await link.exchange(payload, replies_each * len(commands))
            for reply in replies:
                if isinstance(reply, ReplyError) and is_server_trouble(reply) and not is_slot_trouble(reply):
                    raise link.outage(reply)
        return replies[replies_each - 1 :: replies_each]

    def close(self) -> None:
        for link in self._links.values():
            link.close()
