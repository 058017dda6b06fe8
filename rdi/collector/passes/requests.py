"""Brings the requests in a source's stream to its thread. Each stays until it is served or expires."""

import logging
import socket
import threading
import time
from contextlib import suppress

import msgspec

from rdi.redis.link import Link
from rdi.store.retry import Retrier
from rdi.store.streams.conditions import Command
from rdi.store.streams.requests import Barrier, Loss, Recopy, Request, decode_request

log = logging.getLogger(__name__)

_PAGE = 100
_BLOCK_SECONDS = 1
_LOSS_SECONDS = 1.5  # within which the witness of a loss tells of it


class Bell:
    """Wakes a thread that waits for sockets."""

    def __init__(self) -> None:
        self.has_rung = False
        self._heard, self._rung = socket.socketpair()
        self._heard.setblocking(False)
        self._rung.setblocking(False)

    def fileno(self) -> int:
        return self._heard.fileno()

    def ring(self) -> None:
        with suppress(BlockingIOError):
            self._rung.send(b".")
        self.has_rung = True  # last, so that no byte is left behind a flag that says there is none

    def clear(self) -> None:
        self.has_rung = False
        with suppress(BlockingIOError):
            self._heard.recv(2**16)


class Requests:
    def __init__(self, stream: str) -> None:
        self.bell = Bell()
        self._stream = stream
        self._last = "0"
        self._changed = threading.Condition()
        self._waiting: dict[str, Request] = {}
        self._deadlines: dict[str, float] = {}  # of the barriers among them

    async def read(self, link: Link, retry: Retrier, blocks: bool) -> None:
        """Takes in all that has arrived, and drops the barriers that have expired."""
        while await self._read_page(link, retry, blocks) == _PAGE:
            blocks = False
        # A wait that gives up deletes its barrier, which no read of the stream shows.
        now = time.monotonic()
        with self._changed:
            expired = [entry for entry, deadline in self._deadlines.items() if deadline <= now]
        if expired:
            deleting = self.served(*expired)
            self.bell.ring()
            await retry(link, lambda: link.call(*deleting))

    async def _read_page(self, link: Link, retry: Retrier, blocks: bool) -> int:
        wait = ["BLOCK", str(_BLOCK_SECONDS * 1000)] if blocks else []
        command = ["XREAD", "COUNT", str(_PAGE), *wait, "STREAMS", self._stream, self._last]
        reply = await retry(link, lambda: link.call(*command, blocks_for=_BLOCK_SECONDS))
        entries = reply[0][1] if reply else []
        for entry, fields in entries:
            self._last = entry.decode()
            try:
                self.put(self._last, decode_request(fields[-1]))
            except msgspec.DecodeError as error:
                log.warning("ignoring the request %s: %s", self._last, error)
        return len(entries)

    def put(self, entry: str, request: Request) -> None:
        with self._changed:
            self._waiting[entry] = request
            if isinstance(request, Barrier):
                self._deadlines[entry] = time.monotonic() + request.seconds
            self._changed.notify_all()
        self.bell.ring()

    def waiting(self) -> dict[str, Request]:
        """By entry id, the oldest first."""
        with self._changed:
            return dict(self._waiting)

    def served(self, *entries: str) -> Command:
        """The command to send with the batch that serves these, or that stores what they ask for."""
        with self._changed:
            for entry in entries:
                self._waiting.pop(entry, None)  # a barrier may expire as it is served
                self._deadlines.pop(entry, None)
        return "XDEL", self._stream, *entries

    @property
    def has_loss(self) -> bool:
        return any(isinstance(each, Loss) for each in self.waiting().values())

    @property
    def tell_of_lost_state(self) -> bool:
        """Whether the source has run before, though its hash may not say so: after a loss or a teardown."""
        return self.has_loss or any(
            isinstance(each, Recopy) and each.cause == "reset" and each.has_gap
            for each in self.waiting().values()
        )

    def excuse_gap(self) -> bool:
        """Whether a loss, or a reset of the whole source, lets it go on from a new position. May wait."""

        def excuses(each: Request) -> bool:
            is_reset = isinstance(each, Recopy) and each.cause == "reset" and each.tables is None
            return is_reset or isinstance(each, Loss)

        with self._changed:
            return self._changed.wait_for(lambda: any(map(excuses, self._waiting.values())), _LOSS_SECONDS)
