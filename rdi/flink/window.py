"""Bounds what is on its way through the job. The consumer group tells which batches are done."""

import anyio

from rdi.resp import pack_command
from rdi.store.keys import GROUP
from rdi.store.lease import OwnershipLost
from rdi.store.link import Link
from rdi.store.retry import Retrier
from rdi.transform.batch import Batch

_MAX_BYTES = 10 * 2**20
_BYTES_A_BATCH = 16 * 2**10  # so that the number of small batches is bounded too
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.1


class Window:
    def __init__(self, link: Link, retry: Retrier) -> None:
        self._link = link
        self._retry = retry
        self._sizes: dict[tuple[str, str], int] = {}  # by stream and consumer
        self._bytes = 0

    def add(self, batch: Batch) -> None:
        size = self._sizes[batch.stream, batch.consumer] = _BYTES_A_BATCH + sum(map(len, batch.values))
        self._bytes += size

    async def wait_for_room(self) -> None:
        await self._wait_until_below(_MAX_BYTES)

    async def wait_until_empty(self) -> None:
        await self._wait_until_below(1)

    async def _wait_until_below(self, limit: int) -> None:
        pause, session = 0.0, None
        while self._bytes >= limit:
            await anyio.sleep(pause)
            pause = min(pause * 1.5 or _FIRST_PAUSE, _LONGEST_PAUSE)
            await self._retry(self._link, self._forget_done)
            if session not in (None, self._link.session):
                # A crash or failover may have made finished batches pending again, and nobody has them.
                raise OwnershipLost
            session = self._link.session

    async def _forget_done(self) -> None:
        streams = list({stream for stream, _ in self._sizes})
        requests = b"".join(pack_command(("XPENDING", stream, GROUP)) for stream in streams)
        pending = set()
        for stream, reply in zip(streams, await self._link.exchange(requests, len(streams)), strict=True):
            if isinstance(reply, list):
                pending |= {(stream, consumer.decode()) for consumer, _ in reply[3] or ()}
            elif "NOGROUP" not in str(reply) and "WRONGTYPE" not in str(reply):  # else the stream was deleted
                raise self._link.outage(reply)
        self._sizes = {batch: size for batch, size in self._sizes.items() if batch in pending}
        self._bytes = sum(self._sizes.values())
