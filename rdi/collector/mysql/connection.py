"""A connection on which no call waits for ever, however slow a query may rightly be.

A time limit cannot tell a slow query from a link that has stopped forwarding, and TCP's keepalive only
reaches as far as a proxy. So after each stretch of silence, a second connection asks the server whether it
is still working for the first.
"""

import re
import socket
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

import pymysql
from pymysql.constants import CR, ER

from rdi.collector.mysql.driver import Driver
from rdi.collector.mysql.failures import is_outage, reason

SILENCE_SECONDS = 10
LOGIN_SECONDS = 15  # for each step of a login, and for each write
_CONNECT_SECONDS = 10
_KEEPALIVE = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}
_PREVIEW_SECONDS = 60
_LIMIT_STATEMENTS = """
    SET lock_wait_timeout = {lock}
    /*!50720 , max_execution_time = {ms} */ /*M! , max_statement_time = {seconds} */"""

_OWN_SESSION = "SELECT id, host, user FROM information_schema.processlist WHERE id = connection_id()"
# After a restart or a failover, the id alone can be another program's.
_ACTIVITY = """
    SELECT command, coalesce(state, '') FROM information_schema.processlist
    WHERE id = %s AND host = %s AND user = %s AND id <> connection_id()"""
# A server that has sent all of its log sends heartbeats.
_waits_for_us = re.compile(
    "(Writing to|Reading from) net|(Sending to|Receiving from) client|has sent all"
).search
_waits_for_lock = re.compile("Waiting for .*(lock|flush)").match


class _Session(NamedTuple):
    id: int
    client_address: str
    user: str


# By server and user. A proxy can keep these open, with their locks, so the next connection ends them.
_abandoned: dict[tuple[str, int, object], list[_Session]] = {}


class _BasicConnection(Driver):
    """Gives up on any answer that takes LOGIN_SECONDS."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(
            **arguments, read_timeout=LOGIN_SECONDS, write_timeout=LOGIN_SECONDS, defer_connect=True
        )
        try:
            link = socket.create_connection((self.host, self.port), _CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            message = f"cannot connect to {self.host}:{self.port}: {error}"
            raise pymysql.OperationalError(CR.CR_CONN_HOST_ERROR, message) from None
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)  # firewalls forget idle connections
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):  # macOS lacks one
                link.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        self.connect(link)


class Connection(_BasicConnection):
    """A connection that asks the server about each silence. `arguments` are PyMySQL's.

    `unconfirmed_seconds` is how long an answer may take while the server will not tell what it is doing,
    as when it has no room for another connection.
    """

    def __init__(self, arguments: dict[str, Any], unconfirmed_seconds: float) -> None:
        super().__init__(arguments)
        self._arguments = arguments
        self._unconfirmed_seconds = unconfirmed_seconds
        self._session = next(map(_Session._make, query(self, _OWN_SESSION)), None)
        self._end_abandoned_sessions()
        self.read_through(self.receive_into, SILENCE_SECONDS)

    def _end_abandoned_sessions(self) -> None:
        for session in _abandoned.pop((self.host, self.port, self.user), []):
            with suppress(pymysql.Error):  # it may end by itself meanwhile, or be another user's
                if query(self, _ACTIVITY, session):
                    query(self, "KILL %s", [session.id])

    def receive_into(self, buffer: Any) -> int:
        """Waits for as long as the server is working on the answer. Raises OSError otherwise."""
        confirmed_at = time.monotonic()
        while True:
            with suppress(TimeoutError):
                return self.raw_socket.recv_into(buffer)
            try:
                cause, confirmed_at = self._ask_server(), time.monotonic()
            except pymysql.Error as error:
                deadline = confirmed_at + self._unconfirmed_seconds
                may_wait = not is_outage(error) and time.monotonic() < deadline
                cause = None if may_wait else f"asking the server why fails: {reason(error)}"
            if cause:
                return self._receive_or_give_up(buffer, cause)

    def _ask_server(self) -> str | None:
        """Why no answer is to be expected, or None if the server is working on one."""
        with closing(_BasicConnection(self._arguments)) as other:
            if not self._session:  # as for an account that logs in as the proxy of another
                raise pymysql.OperationalError(ER.NO_SUCH_THREAD, "the user may not see its own sessions")
            command, state = next(iter(query(other, _ACTIVITY, self._session)), ("Sleep", ""))
        if _waits_for_lock(state):
            return f"another session holds a lock ({state})"
        if command == "Sleep" or _waits_for_us(state):
            return "what the server sends does not arrive; check any proxy or firewall before it"
        return None

    def _receive_or_give_up(self, buffer: Any, cause: str) -> int:
        """Waits once more, briefly: the answer may have left the server just before we asked."""
        self.raw_socket.settimeout(SILENCE_SECONDS / 5)
        try:
            return self.raw_socket.recv_into(buffer)
        except TimeoutError:
            if self._session:
                _abandoned.setdefault((self.host, self.port, self.user), []).append(self._session)
            raise TimeoutError(f"no answer for {SILENCE_SECONDS} s, and {cause}") from None
        finally:
            self.raw_socket.settimeout(SILENCE_SECONDS)


def query(connection: Driver, sql: str, arguments: Any = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, arguments)
        return list(cursor.fetchall())


def error_code(connection: Connection, sql: str) -> int | None:
    """Runs a statement to learn why the server refuses it, if it does. Raises an outage."""
    try:
        query(connection, sql)
    except pymysql.Error as error:
        if is_outage(error):
            raise
        return int(error.args[0])
    return None


def if_it_works(connection: Connection, sql: str) -> list[tuple[Any, ...]]:
    """A statement's rows, or none if the server refuses it. Raises an outage."""
    try:
        return query(connection, sql)
    except pymysql.Error as error:
        if is_outage(error):
            raise
        return []


@contextmanager
def reading(connection: Connection, seconds: int = _PREVIEW_SECONDS) -> Iterator[None]:
    """A transaction for a preview. It can change nothing, and the server ends a statement that takes long."""
    query(connection, _LIMIT_STATEMENTS.format(lock=2, ms=seconds * 1000, seconds=seconds))
    query(connection, "START TRANSACTION READ ONLY")
    try:
        yield
    finally:
        if connection.open:
            connection.rollback()
            query(connection, _LIMIT_STATEMENTS.format(lock="DEFAULT", ms=0, seconds=0))
