"""A target Redis: fenced transactions, and lookups."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from itertools import chain, count
from typing import Any

from hiredis import ReplyError

from rdi.pipeline.config import Processors
from rdi.resp import pack_command
from rdi.store import scripts
from rdi.store.lease import Ownership, owned
from rdi.store.link import Link, is_server_trouble
from rdi.store.retry import Retrier
from rdi.transform.lookup import Command
from rdi.transform.scripts import TargetScript

log = logging.getLogger(__name__)

_MULTI, _EXEC = pack_command(("MULTI",)), pack_command(("EXEC",))
_SCRIPT_CALL = b"EVALSHA"  # with line ends around it, the search would stop at every word
_FRAME_REPLIES = 4  # WATCH, the fence's check, MULTI and EXEC


class Target:
    def __init__(
        self,
        link: Link,
        ownership: Ownership,
        confirm_ownership: Callable[[], Awaitable[None]],
        retry: Retrier,
        settings: Processors,
    ) -> None:
        self.link = link
        self._ownership = ownership
        self._confirm_ownership = confirm_ownership
        self._retry = retry
        self._settings = settings
        self._ready_on: object = object()
        check = scripts.CHECK_FENCE.inline([ownership.fence], ownership.epoch)
        self._begin = pack_command(("WATCH", ownership.fence)) + check + _MULTI

    async def write(self, groups: list[list[bytes]]) -> dict[int, str]:
        """Applies the groups in order, none of them in part, and gives the error of each that failed."""
        errors: dict[int, str] = {}
        size = self._settings.write_batch_size
        starts = list(range(0, len(groups), size))

        async def attempt() -> None:
            # A failover may have undone what no replica confirmed, so with WAIT all is sent again.
            remaining = list(starts) if self._settings.wait_enabled else starts
            if self._ready_on != self.link.session:
                await self._get_ready()
            await self._commit(groups, remaining, errors)
            if self._settings.wait_enabled:
                await self._wait_for_replica()

        if groups:
            await self._retry(self.link, attempt)
        return errors

    async def _get_ready(self) -> None:
        # The target may have lost the fence, so only the RDI database can say that it is ours to raise.
        await self._confirm_ownership()
        fence = scripts.RAISE_FENCE.inline([self._ownership.fence], self._ownership.epoch)
        owned((await self.link.send(fence))[0])
        self._ready_on = self.link.session

    async def _commit(self, groups: list[list[bytes]], starts: list[int], errors: dict[int, str]) -> None:
        """Sends a transaction for each start, and removes the starts that are done."""
        size = self._settings.write_batch_size
        parts: list[bytes] = []
        shapes = []
        for start in starts:
            commands = list(chain.from_iterable(groups[start : start + size]))
            body = b"".join(commands)
            loads = _script_loads(body)
            parts += (self._begin, *loads, body, _EXEC)
            shapes.append((len(loads), len(loads) + len(commands) + _FRAME_REPLIES))
        replies = await self.link.exchange(b"".join(parts), sum(length for _, length in shapes))
        at = 0
        for loaded, length in shapes:
            results = self._results(replies[at : at + length])
            at += length
            if ReplyError in map(type, results):
                senders = (index for index in count(starts[0]) for _ in groups[index])
                self._blame(results[loaded:], senders, errors)
            del starts[0]

    def _results(self, replies: list[Any]) -> list[Any]:
        results = replies[-1]
        if replies[1] == 1 and isinstance(results, list):
            return results
        refusal = next((reply for reply in replies if isinstance(reply, ReplyError)), None)
        raise self.link.outage(refusal or "the fence key was changed or removed")

    def _blame(self, results: list[Any], senders: Iterator[int], errors: dict[int, str]) -> None:
        for result, sender in zip(results, senders, strict=False):
            if isinstance(result, ReplyError):
                if is_server_trouble(result):
                    raise self.link.outage(result)
                errors.setdefault(sender, str(result))

    async def _wait_for_replica(self) -> None:
        timeout = self._settings.wait_timeout
        written_again = False
        for attempts in count(1):
            if await self.link.call("WAIT", 1, timeout, blocks_for=timeout / 1000):
                if attempts == 1 or written_again:
                    return
                # For writes made before it came, a new replica counts even while it is still loading
                # them (seen on Valkey 9). So write once more, and wait for that.
                written_again = True
                await self._get_ready()
            elif self._settings.retry_on_replica_failure:
                problem = f"no replica confirmed the writes within {timeout} ms"
                self._retry.report(self.link, problem, attempts)
            else:
                log.warning(
                    "%s: no replica confirmed a batch within %d ms; going on", self.link.name, timeout
                )
                return


def _script_loads(commands: bytes) -> list[bytes]:
    """A transaction loads its own scripts: after a SCRIPT FLUSH, its other commands would run alone."""
    if _SCRIPT_CALL not in commands:
        return []
    used = (script for script in TargetScript.loaded if script.sha.encode() in commands)
    return [pack_command(("SCRIPT", "LOAD", script.source)) for script in used]


async def look_up(link: Link, retry: Retrier, commands: list[Command]) -> list[Any]:
    payload = b"".join(map(pack_command, commands))

    async def attempt() -> list[Any]:
        replies = await link.exchange(payload, len(commands))
        for reply in replies:
            if isinstance(reply, ReplyError) and is_server_trouble(reply):
                raise link.outage(reply)
        return replies

    return await retry(link, attempt)
