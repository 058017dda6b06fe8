"""The blocking client, for all but the data path: redis-py's commands and errors over our router."""

import asyncio
import contextlib
import re
import threading
from collections.abc import Awaitable, Callable, Mapping
from functools import cache
from typing import Any, Protocol, Self, cast

import redis
import uvloop
from hiredis import ReplyError
from redis.client import NEVER_DECODE
from redis.commands import CoreCommands
from redis.commands.cluster import READ_COMMANDS
from redis.exceptions import NoPermissionError

from rdi.errors import Outage
from rdi.redis.errors import Refusal, SlotInMotion
from rdi.redis.resp import Command, pack_command
from rdi.redis.router import Result, Router
from rdi.redis.server import Server
from rdi.redis.slot_link import SlotLink

Word = str | bytes | int
_Call = tuple[tuple[Any, ...], dict[str, Any]]  # the arguments of redis-py's `execute_command`

UNDECODED = {NEVER_DECODE: True}  # an option of `execute_command`
KNOWN_READS: frozenset[str] = frozenset(READ_COMMANDS)

_NAME = "the database"
_LITERAL_START = re.compile(r"(?:\\.|[^\\*?\[])*")
_HASH_TAG = re.compile(r"[^{]*\{([^}]+)\}")
_ERRORS: dict[str, type[redis.RedisError]] = {
    "WRONGPASS": redis.AuthenticationError,
    "NOAUTH": redis.AuthenticationError,
    "NOPERM": NoPermissionError,
    "LOADING": redis.BusyLoadingError,
}


class SlotIsMoving(redis.ConnectionError):
    """Keys of other slots can still be reached."""


class Requests(Protocol):
    """Commands that are sent together. They are no transaction."""

    def execute_command(self, *words: Word, **options: bool) -> Self: ...
    def hgetall(self, key: str, /) -> Self: ...
    def xinfo_groups(self, key: str, /) -> Self: ...
    def xinfo_stream(self, key: str, /) -> Self: ...
    def xlen(self, key: str, /) -> Self: ...
    def execute(self) -> list[Any]: ...


class Client(Protocol):
    """Replies are text, and failures are redis-py's errors. On a cluster, a command's keys share a slot."""

    def execute_command(self, *words: Word, **options: bool) -> Any: ...
    def eval(self, script: str, key_count: int, /, *keys_and_arguments: Word) -> Any: ...
    def exists(self, *keys: str) -> int: ...
    def get(self, key: str, /) -> str | None: ...
    def hdel(self, key: str, /, *fields: str) -> int: ...
    def hget(self, key: str, field: str, /) -> str | None: ...
    def hgetall(self, key: str, /) -> dict[str, str]: ...
    def hkeys(self, key: str, /) -> list[str]: ...
    def hsetnx(self, key: str, field: str, value: str, /) -> int: ...
    def ping(self) -> bool: ...
    def unlink(self, *keys: str) -> int: ...
    def xinfo_groups(self, key: str, /) -> list[dict[str, Any]]: ...
    def xlen(self, key: str, /) -> int: ...
    def xpending_range(self, key: str, group: str, first: str, last: str, count: int, /) -> list[Any]: ...
    def pipeline(self) -> Requests: ...
    def find_keys(self, pattern: str, redis_type: str | None = None) -> list[str]: ...
    def on_each_primary(self, *words: Word) -> list[Any]: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *failure: object) -> None: ...


def connect(server: Server, silence: float | None = None) -> Client:
    """The connection is opened by the first command. Threads may share the client."""
    return cast(Client, _RoutedRedis(server, silence))


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    loop = uvloop.new_event_loop()
    threading.Thread(target=loop.run_forever, name="redis", daemon=True).start()
    return loop


class _RoutedRedis(redis.Redis):
    def __init__(self, server: Server, silence: float | None) -> None:
        super().__init__(protocol=2)  # for its parsers of replies; its own pool is never used
        self._server = server
        self._silence = silence
        self._loop = _background_loop()
        self._idle: list[Router] = []
        self._slot_links: dict[str, SlotLink] = {}

    def execute_command(self, *words: Any, **options: Any) -> Any:
        return self._execute([(words, options)])[0]

    def pipeline(self, *_: Any, **__: Any) -> Any:
        return _Requests(self._execute)

    def _execute(self, calls: list[_Call]) -> list[Any]:
        commands = [_encoded(words) for words, _ in calls]
        replies = self._run(lambda router: router.ask(commands, follows_ask=False)) if calls else []
        return [self._parsed(reply, *call) for reply, call in zip(replies, calls, strict=True)]

    def on_each_primary(self, *words: Word) -> list[Any]:
        async def ask_each(router: Router) -> list[Any]:
            await router.discover()  # no redirect would tell of a new primary
            replies = []
            for node in router.primaries:
                with router.using(node) as link:
                    replies += await link.send(pack_command(words))
            return replies

        return [self._parsed(reply, words, {}) for reply in self._run(ask_each)]

    def find_keys(self, pattern: str, redis_type: str | None = None) -> list[str]:
        """Every key that matches, sorted."""
        tagged = _HASH_TAG.match(re.sub(r"\\(.)", r"\1", _LITERAL_START.findall(pattern)[0]))

        async def scan(router: Router) -> set[bytes]:
            if tagged and router.is_cluster:
                return await self._scan_slot(tagged[1], pattern, redis_type)
            if router.is_cluster:
                await router.refresh()
            found: set[bytes] = set()
            # On a cluster, a key that moves to a node that was scanned already is found the second time.
            for node in router.primaries * (2 if router.is_cluster else 1):
                with router.using(node) as link:
                    async for keys in link.scan(pattern, redis_type):
                        found.update(keys)
            return found

        return sorted(map(_decoded, self._run(scan)))

    async def _scan_slot(self, tag: str, pattern: str, redis_type: str | None) -> set[bytes]:
        async def scan() -> set[bytes]:
            return {key async for keys in link.scan(pattern, redis_type) for key in keys}

        if tag not in self._slot_links:
            self._slot_links[tag] = SlotLink(_NAME, self._server, tag, self._silence)
        if (link := self._slot_links[tag]).is_broken:
            link.close()
        with contextlib.suppress(SlotInMotion):
            return await scan()
        return await scan()  # which first follows the slot

    def _run(self, work: Callable[[Router], Awaitable[Result]]) -> Result:
        try:
            return asyncio.run_coroutine_threadsafe(self._on_a_router(work), self._loop).result()
        except Refusal as refusal:
            raise _error(str(refusal)) from None
        except SlotInMotion as motion:
            raise SlotIsMoving(str(motion)) from None
        except Outage as outage:
            raise redis.ConnectionError(str(outage)) from None

    async def _on_a_router(self, work: Callable[[Router], Awaitable[Result]]) -> Result:
        """Each caller gets a router to itself, so that none waits out another's deadline."""
        router = self._idle.pop() if self._idle else Router(_NAME, self._server, self._silence)
        try:
            if router.is_broken:
                router.close()
            if router.link.session is None and not router.is_cluster:
                await router.discover()
            return await work(router)
        finally:
            self._idle.append(router)

    def _parsed(self, reply: Any, words: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if isinstance(reply, ReplyError):
            raise _error(str(reply))
        options = {name: value for name, value in options.items() if name != "keys"}  # redis-py's cache hint
        if not options.pop(NEVER_DECODE, False):
            reply = _decoded(reply)
        parsers: Mapping[str, Callable[..., Any]] = self.response_callbacks
        return parsers[words[0]](reply, **options) if words[0] in parsers else reply

    def close(self) -> None:
        connections: list[Router | SlotLink] = [*self._idle, *self._slot_links.values()]
        for each in connections:
            self._loop.call_soon_threadsafe(each.close)


class _Requests(CoreCommands):
    connection_pool: Any = None

    def __init__(self, execute: Callable[[list[_Call]], list[Any]]) -> None:
        self._execute = execute
        self._calls: list[_Call] = []

    def execute_command(self, *words: Any, **options: Any) -> Any:
        self._calls.append((words, options))
        return self

    def execute(self) -> list[Any]:
        return self._execute(self._calls)


def _encoded(words: tuple[Any, ...]) -> Command:
    """redis-py gives a command and its subcommand as one word."""
    rest = (
        word if isinstance(word, bytes) else str(word).encode(errors="surrogateescape") for word in words[1:]
    )
    return (*words[0].split(), *rest)


def _decoded(reply: Any) -> Any:
    if isinstance(reply, list):
        return [_decoded(each) for each in reply]
    return reply.decode(errors="surrogateescape") if isinstance(reply, bytes) else reply


def _error(text: str) -> redis.RedisError:
    kinds = (_ERRORS[word] for word in text.split() if word in _ERRORS)
    return next(kinds, redis.ResponseError)(text)
