"""Relates what a query sees to the log: which transactions it shows, and where they all have ended."""

import time
from dataclasses import dataclass
from typing import NamedTuple, Self

from rdi.collector.postgres.connection import Connection
from rdi.collector.postgres.replication.wire import parse_lsn

_XIDS = 2**32
# PostgreSQL flushes an asynchronous commit within three times wal_writer_delay.
_LOG_END = """
SELECT pg_current_wal_insert_lsn()::text,
    3 * extract(epoch FROM current_setting('wal_writer_delay')::interval)::float8,
    pg_current_snapshot()::text
"""


class Snapshot(NamedTuple):
    oldest: int  # all before it have ended
    next: int  # none from it on has
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Self:
        oldest, following, running = text.split(":")
        return cls(int(oldest), int(following), frozenset(map(int, filter(None, running.split(",")))))

    @classmethod
    def of(cls, connection: Connection) -> Self:
        [(text,)] = connection.execute("SELECT pg_current_snapshot()::text")
        return cls.parse(text)

    def shows(self, xid: int) -> bool:
        """The log has only the low 32 bits of an xid, which is within 2**31 of any that is in use."""
        behind = (self.next - xid) % _XIDS
        return 0 < behind <= _XIDS // 2 and self.next - behind not in self.running


@dataclass(eq=False)
class LogEnd:
    """The log's end at some moment, flushed or not."""

    lsn: int
    flushed_at: float  # from then on, whatever of it is still not flushed is no commit
    snapshot: str = ""  # it changes whenever a commit becomes visible

    @classmethod
    def now(cls, connection: Connection) -> Self:
        [(lsn, seconds, snapshot)] = connection.execute(_LOG_END)
        return cls(parse_lsn(lsn), time.monotonic() + seconds, snapshot)


def log_end(connection: Connection) -> int:
    [(lsn,)] = connection.execute("SELECT pg_current_wal_flush_lsn()::text")
    return parse_lsn(lsn)


def log_end_and_snapshot(connection: Connection) -> tuple[int, str]:
    [(lsn, text)] = connection.execute("SELECT pg_current_wal_flush_lsn()::text, pg_current_snapshot()::text")
    return parse_lsn(lsn), text


class LogProgress:
    """How far the stream has come. Only the log's thread uses it."""

    def __init__(self, catalog: Connection) -> None:
        self._catalog = catalog
        self.position = 0  # all that committed before it has been sent
        self.is_awaited = False  # the stream should ask the server how far it has read

    def has_reached(self, place: LogEnd) -> bool:
        # The stream ends where the flushed log does, and a quiet server may never flush the rest.
        if self.position < place.lsn and time.monotonic() >= place.flushed_at:
            place.lsn, place.flushed_at = min(place.lsn, log_end(self._catalog)), float("inf")
        self.is_awaited |= self.position < place.lsn
        return self.position >= place.lsn
