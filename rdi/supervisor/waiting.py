"""Waits until a pipeline's targets have all that its sources had committed.

A round asks each collector for a barrier, and then waits for the entries that the streams hold by then.
Writing those may call for a fetch, so another round follows if a collector was asked for more meanwhile.
"""

import secrets
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from rdi.errors import RdiError
from rdi.redis.client import UNDECODED, Client
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Barrier, posting

_MOST_ROUNDS = 3  # a change, its fetch, and the fetch of another row that shares its key
_SPARE_SECONDS = 1  # so that a barrier outlasts its wait
_OPEN_SECONDS = 3600  # of the first barrier of a wait that has no end
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.001, 0.2


class GivenUp(RdiError):
    pass


class _Lost(Exception):
    """A barrier has expired, or a reset or a loss has taken it, and perhaps the changes before it."""


@dataclass
class Waiting:
    _client: Client
    _keys: Keys
    _sources: Collection[str]
    _tables: tuple[str, ...] | None  # None for all
    _is_wanted: Callable[[], bool]
    _until: float | None = None  # when it is no longer wanted at the latest, by time.monotonic

    def __post_init__(self) -> None:
        self.waits_for = "its turn"
        self._began = time.monotonic()

    def run(self) -> None:
        """Raises GivenUp once it is no longer wanted."""
        rounds = 0
        while rounds < _MOST_ROUNDS:
            try:
                rounds = rounds + 1 if self._round(follows_log=not rounds) else _MOST_ROUNDS
            except _Lost:
                rounds = 0

    def _round(self, follows_log: bool) -> bool:
        """Returns whether more was asked of a collector meanwhile."""
        client = self._client
        barrier = Barrier(secrets.token_hex(8), self._tables, follows_log, self._seconds_left())
        owners = [self._keys.of_source(source) for source in self._sources]
        entries = [client.execute_command(*posting(self._keys, source, barrier)) for source in self._sources]
        try:
            for source, own, entry in zip(self._sources, owners, entries, strict=True):
                self.waits_for = f"the collector of {source}"
                while client.execute_command("XRANGE", own.requests, entry, entry):
                    self._pause()
            self._wait_for_streams(barrier)
        finally:
            closing = client.pipeline()
            for own, entry in zip(owners, entries, strict=True):
                closing.execute_command("XDEL", own.requests, entry)
                closing.execute_command("DEL", own.passed(barrier.id))
            replies = closing.execute()
        if not all(replies[1::2]):
            raise _Lost
        latest = client.pipeline()
        for own in owners:
            latest.xinfo_stream(own.requests)
        return [each["last-generated-id"] for each in latest.execute()] != entries

    def _seconds_left(self) -> float:
        now = time.monotonic()
        if self._until is None:
            return _OPEN_SECONDS + now - self._began  # ever longer, so that one outlasts any lag
        return max(0, self._until - now) + _SPARE_SECONDS

    def _wait_for_streams(self, barrier: Barrier) -> None:
        client, keys = self._client, self._keys

        def is_awaited(stream: str) -> bool:
            table = stream.removeprefix(keys.stream_prefix)
            return table.partition(".")[0] in self._sources and barrier.covers(table)

        busy = [stream for stream, due in client.hgetall(keys.due).items() if int(due) and is_awaited(stream)]
        last = self._ends("XREVRANGE", dict.fromkeys(busy, b"+"))
        while last:
            self._pause(last)
            last = {stream: last[stream] for stream in self._ends("XRANGE", last)}
        # A sweep goes on by marks of its own, behind the entries that began it.
        sweeping = set(filter(is_awaited, client.hkeys(keys.sweeps)))
        while sweeping := {stream for stream in sweeping if client.xlen(stream)}:
            self._pause(sweeping)
            sweeping.intersection_update(client.hkeys(keys.sweeps))

    def _ends(self, command: str, bounds: dict[str, bytes]) -> dict[str, bytes]:
        """The id of each stream's first or last entry, if it has one up to its bound."""
        asked = self._client.pipeline()
        for stream, bound in bounds.items():
            span = (b"-", bound) if command == "XRANGE" else (bound, b"-")
            asked.execute_command(command, stream, *span, "COUNT", 1, **UNDECODED)
        return {stream: found[0][0] for stream, found in zip(bounds, asked.execute(), strict=True) if found}

    def _pause(self, streams: Collection[str] = ()) -> None:
        if streams:
            self.waits_for = (
                f"the processor or its target, at {min(streams).removeprefix(self._keys.stream_prefix)}"
            )
        if not self._is_wanted():
            raise GivenUp(f"it waits for {self.waits_for}")
        time.sleep(min(_LONGEST_PAUSE, max(_SHORTEST_PAUSE, (time.monotonic() - self._began) / 20)))
