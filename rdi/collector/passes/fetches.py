"""Serves fetches: they are batched, a nest's children go before their parent, and too many become a pass."""

import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from rdi.collector.passes.courier import Courier, Errand, Retry
from rdi.collector.passes.driver import NeedsPass, NotYet, Unreadable
from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.reading import Query
from rdi.collector.passes.requests import Requests
from rdi.collector.passes.state import Order
from rdi.store.streams.requests import FIELD, Fetch
from rdi.transform.events.passes import Reading

_VALUES_A_QUERY = 500
_MOST_KEPT = "10000"  # entries of a table's `fetched` stream
# A pass takes the place of fetches for a fifth of a table's rows, within these bounds.
_FEWEST_FOR_A_PASS, _MOST_WAITING = 5000, 100_000

Values = tuple[str, ...]


class _Kind(NamedTuple):
    table: str
    columns: tuple[str, ...]
    with_children: bool


class _Lookup(NamedTuple):
    table: str
    columns: tuple[str, ...]
    values: list[Values]


def _lookups(table: str, columns: tuple[str, ...], values: list[Values]) -> Iterable[_Lookup]:
    starts = range(0, len(values), _VALUES_A_QUERY)
    return (_Lookup(table, columns, values[at : at + _VALUES_A_QUERY]) for at in starts)


class _Batch:
    """Requests of one kind that are served together."""

    def __init__(self, kind: _Kind, asked: dict[str, Fetch], ledger: Ledger, courier: Courier) -> None:
        self.entries = list(asked)
        self.is_with_courier = False
        self.needs_pass = ""  # why
        self.retry = Retry()
        self._ledger = ledger
        values = list(dict.fromkeys(value for fetch in asked.values() for value in fetch.values))
        children = ledger.nests.children(kind.table) if kind.with_children else []
        self.tables = {kind.table, *(child.table for child in children)}
        self._children = deque(
            each for child in children for each in _lookups(child.table, (child.column,), values)
        )
        self._own = deque(_lookups(kind.table, kind.columns, values))
        # The merge adds no row, so a query must show the change that made the processor ask.
        self._causes = {table: courier.journals[table].stamps() for table in self.tables}
        self._unwritten: dict[str, int] = {}  # by table: the entries that must be written first
        self._is_watched = any(fetch.reason for fetch in asked.values())

    @property
    def is_done(self) -> bool:
        return not (self._children or self._own) and self._is_written()

    def _is_written(self) -> bool:
        return all(self._ledger.is_written(*each) for each in self._unwritten.items())

    def next_query(self) -> Query | None:
        if not (self._children or (self._own and self._is_written())):
            return None
        table, columns, values = (self._children or self._own)[0]
        return Query(table, lambda read: read.fetch(columns, values))

    def is_wanted(self) -> bool:
        return not self.needs_pass and all(map(self._ledger.is_followed, self.tables))

    def was_read(self, query: Query) -> None:
        pass

    def send(self, errand: Errand) -> None:
        feed, table = self._ledger.feed, errand.query.table
        assert errand.query.view
        if not all(map(errand.query.view.shows, self._causes[table])):
            raise NotYet("a transaction")
        for rows in errand.pieces():
            if rows.new:
                feed.add_rows(table, rows, Reading("fetch"))
        errand.close()
        if self._children or (self._is_watched and len(self._own) == 1):
            self._unwritten[table] = feed.sent(table)
        (self._children or self._own).popleft()
        self.is_with_courier, self.retry = False, Retry()

    def failed(self, error: NotYet | Unreadable | NeedsPass) -> None:
        self.is_with_courier = False
        if isinstance(error, NotYet):
            self.retry.later()
        else:
            table, columns, _ = (self._children or self._own)[0]
            self.needs_pass = f"rows of {table} are needed, which cannot be looked up by {', '.join(columns)}"


class Fetches:
    def __init__(self, ledger: Ledger, courier: Courier, requests: Requests) -> None:
        self.tables: set[str] = set()  # whose rows are being fetched
        self._ledger = ledger
        self._courier = courier
        self._requests = requests
        self._waiting: dict[_Kind, dict[str, Fetch]] = {}
        self._batches: dict[_Kind, _Batch] = {}  # in turn
        self._taken: set[str] = set()

    @property
    def is_idle(self) -> bool:
        return not self._taken

    def take(self, requests: Iterable[tuple[str, str, Fetch]]) -> None:
        """Each is an entry's id, its table and itself. Those that were taken before may come again."""
        grown = {}
        for entry, table, fetch in requests:
            if entry not in self._taken:
                self._taken.add(entry)
                kind = _Kind(table, fetch.columns, fetch.with_children)
                grown[kind] = self._waiting.setdefault(kind, {})
                grown[kind][entry] = fetch
        for kind, asked in grown.items():
            most = max(_FEWEST_FOR_A_PASS, min(_MOST_WAITING, self._ledger.estimates.get(kind.table, 0) // 5))
            if sum(len(fetch.values) for fetch in asked.values()) > most:
                self._close(kind, self._waiting.pop(kind), "too many of its rows are needed to fetch each")

    def _close(self, kind: _Kind, entries: Iterable[str], reason_for_pass: str = "") -> None:
        # A table that is not followed gets a pass when it is again.
        if reason_for_pass and self._ledger.is_followed(kind.table):
            self._ledger.order(kind.table, Order(reason_for_pass), at_once=False, is_in_log=True)
        self._taken.difference_update(entries)
        self._keep_for_verification(kind.table, entries)
        self._ledger.feed.send(self._requests.served(*entries))

    def _keep_for_verification(self, table: str, entries: Iterable[str]) -> None:
        """Copies served requests to the stream `fetched:<table>`, so that the writer passes over their rows.

        That stream exists only while the table is being verified, and NOMKSTREAM adds nothing otherwise.
        """
        stream, waiting = self._ledger.fetched(table), self._requests.waiting()
        for entry in entries:
            request = msgspec.json.encode(waiting[entry]).decode()
            self._ledger.feed.send(
                ("XADD", stream, "NOMKSTREAM", "MAXLEN", "~", _MOST_KEPT, "*", FIELD, request)
            )

    def tidy(self) -> None:
        """Closes the batches that are over, and opens the next."""
        for kind, batch in list(self._batches.items()):
            if batch.is_done or not batch.is_wanted():
                del self._batches[kind]
                reason = (
                    "" if batch.is_done else batch.needs_pass or "a table that is nested in it has changed"
                )
                batch.needs_pass = reason
                self._close(kind, batch.entries, reason)
        for kind in [kind for kind in self._waiting if kind not in self._batches]:
            asked = self._waiting.pop(kind)
            batch = _Batch(kind, asked, self._ledger, self._courier)
            if batch.is_wanted() and not batch.is_done:
                self._batches[kind] = batch
            else:
                self._close(kind, asked)
        self.tables = {table for batch in self._batches.values() for table in batch.tables}

    def start_one(self) -> bool:
        now = time.monotonic()
        for kind, batch in self._batches.items():
            if not batch.is_with_courier and now >= batch.retry.at and (query := batch.next_query()):
                batch.is_with_courier = True
                self._courier.start(query, batch)
                self._batches[kind] = self._batches.pop(kind)
                return True
        return False
