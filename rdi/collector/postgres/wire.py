"""COPY OUT and the replication protocol, on libpq's own calls: psycopg's cursors cost too much a row."""

import select
import struct
import time
from collections.abc import Iterator

from psycopg import errors, pq, sql

from rdi.collector.postgres.settings import Connection as Connection

_STATUS_UPDATE = struct.Struct("!cQQQq?")
_BYTES_AT_ONCE = 2**17
_POSTGRES_EPOCH = 946_684_800


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Copy:
    """A statement in COPY mode. To leave it early, close the connection: a rollback would hang."""

    def __init__(self, connection: Connection, statement: sql.Composable) -> None:
        self._libpq = libpq = connection.pgconn
        self._poller = select.poll()
        self._poller.register(libpq.socket, select.POLLIN)
        result = libpq.exec_(statement.as_bytes(connection))
        if result.status not in (pq.ExecStatus.COPY_OUT, pq.ExecStatus.COPY_BOTH):
            raise errors.error_from_result(result)
        self.is_over = False
        self._cut_short = False

    def received(self) -> Iterator[memoryview]:
        """Some of the messages that have arrived. Does not wait."""
        get, budget = self._libpq.get_copy_data, _BYTES_AT_ONCE
        while budget > 0:
            size, data = get(1)
            if size > 0:
                budget -= size
                yield data
            elif size < 0:
                self._finish()
                break
            elif self._poller.poll(0):
                self._libpq.consume_input()
            else:
                break
        self._cut_short = budget <= 0

    def _finish(self) -> None:
        self.is_over = True
        result = self._libpq.get_result()
        if result and result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        if result and result.status == pq.ExecStatus.COMMAND_OK:
            self._libpq.get_result()

    def wait(self, seconds: float) -> bool:
        """Whether more has arrived."""
        return self._cut_short or bool(self._poller.poll(seconds * 1000))

    def send_status(self, received: int, confirmed: int, reply_wanted: bool) -> None:
        now = int((time.time() - _POSTGRES_EPOCH) * 1e6)
        self._libpq.put_copy_data(
            _STATUS_UPDATE.pack(b"r", received, confirmed, confirmed, now, reply_wanted)
        )
        self._libpq.flush()
