"""One table's pass, from its `begin` mark to its `end` mark."""

import logging
import time
from functools import partial
from typing import Literal

from msgspec.structs import replace

from rdi.collector.events.rows import Rows
from rdi.collector.passes.courier import Client, Errand, Retry
from rdi.collector.passes.driver import NeedsPass, NotYet, Unreadable
from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.pacing import FIRST_ROWS, Throttle, Window, next_limit, next_rest_ms
from rdi.collector.passes.reading import Query
from rdi.store.meter import now_ms
from rdi.transform.events.passes import Mark, Pass, Reading

log = logging.getLogger(__name__)

_KINDS = {"copy": "snapshot", "repair": "repair", "verify": "verification"}
_UNREADABLE_SECONDS = 5
_PAUSE_A_SECOND_OF_FAILING = 10
_HURRIED_MS = 1000  # a trigger this soon after a table's rest is one of a series


def begin(name: str, ledger: Ledger) -> None:
    order = ledger.tables[name].begin().order
    log.info("reading %s: %s", name, order.reason)
    ledger.save(name)
    ledger.show_progress(name)
    if order.verification:  # an empty `fetched` stream, to which served fetches are added
        ledger.feed.send(("XADD", ledger.fetched(name), "MAXLEN", "0", "*", "new", "stream"))
    ledger.feed.add_mark(name, _mark("begin", name, ledger))


def end_verification(name: str, ledger: Ledger) -> None:
    mark = _mark("end", name, ledger)
    ledger.drop_verification(name, is_read=True)
    ledger.feed.add_mark(name, mark)


def _mark(kind: Literal["begin", "end"], name: str, ledger: Ledger) -> Mark:
    table, settings = ledger.tables[name], ledger.settings
    assert table.running
    order, doubt = table.running.order, ""
    keeps_all = bool(settings.skipped_operations & {"d", "t"})
    has_query = table.standing != "vanished" and table.choices and table.choices.query_digest
    if settings.snapshot_mode == "no_data" and not keeps_all:
        doubt = "under snapshot.mode: no_data, a pass removes no key"
    elif has_query and not order.is_reset and not keeps_all:
        doubt = "its snapshot_sql may leave out rows, so only a reset removes keys"
    described = Pass(
        order.id, order.mode, order.recipes, removes=not (keeps_all or doubt), doubt=doubt,
        is_requested=order.is_requested, is_forced=order.is_forced, identities=ledger.identities,
        gap=order.gap, verification=order.verification,
    )  # fmt: skip
    if order.verification and settings.snapshot_mode == "no_data":
        described = replace(described, lacks_rows="snapshot.mode: no_data may never have copied it")
    return Mark(kind, replace(ledger.source_of(name), ts_ms=now_ms()), described, table.running.runs)


class TablePass:
    """Goes on from the stored cursor. It may read a chunk ahead of what it has sent."""

    def __init__(self, name: str, ledger: Ledger, window: Window, throttle: Throttle) -> None:
        self.name = name
        self.retry = Retry()
        self.waits_for = ""
        self.spooled: Errand | None = None  # all rows of a table with no order, which go a piece at a time
        self._ledger = ledger
        self._window = window
        self._throttle = throttle
        self._table = ledger.tables[name]
        assert self._table.running
        self._running = self._table.running
        self.order = self._running.order
        self._resumed = time.monotonic(), self._running.rows
        self._limit = FIRST_ROWS
        self._rewind()

    def _rewind(self) -> None:
        self._cursor = self._running.cursor  # of the last chunk that was read
        self.is_read_out = False
        self.attempt = _Attempt(self)

    @property
    def is_current(self) -> bool:
        is_reading = self._table.running is self._running and not self._running.is_read
        return is_reading and self._ledger.tables.get(self.name) is self._table

    @property
    def needs_rows(self) -> bool:
        return self._table.standing != "vanished" and self.order.recipes != ()

    @property
    def limit(self) -> int:
        return self._throttle.limit(min(self._limit, self._window.share), self.order.rate)

    def next_query(self) -> tuple[Query, Client]:
        after, limit = self._cursor, self.limit
        self._query = Query(self.name, lambda read: read.chunk(after, limit), is_chunk=True)
        return self._query, self.attempt

    def was_read(self, query: Query) -> None:
        now = time.monotonic()
        self._cursor, self.is_read_out = query.cursor, query.cursor is None
        self._limit = next_limit(self._limit, query)
        self._ledger.set_unreadable(self.name, None)
        if query.is_ordered:
            self._throttle.count_rows(query.spool.rows, now - query.seconds, self.order.rate)
        if not self.order.is_urgent:
            self._throttle.count_time(query.seconds, now)

    def failed(self, error: NotYet | Unreadable | NeedsPass) -> None:
        if isinstance(error, Unreadable):
            self._ledger.set_unreadable(self.name, error.trouble)
            self.retry.later(max(_UNREADABLE_SECONDS, self._query.seconds * _PAUSE_A_SECOND_OF_FAILING))
        else:
            self.waits_for = str(error)
            self.retry.later()

    def send(self, errand: Errand) -> None:
        query = errand.query
        if query.is_ordered:
            size = query.spool.bytes
            try:
                self._count_in_window(sum(map(self._send_rows, errand.pieces())), size)
            except NotYet:
                self._rewind()
                raise
            errand.close()
            self._running.cursor = query.cursor or self._running.cursor
            self._ledger.save(self.name)
            if query.cursor is None:
                self.end()
        else:
            self.spooled = errand
        self.waits_for, self.retry = "", Retry()

    def send_spooled(self) -> None:
        assert self.spooled
        spool = self.spooled.query.spool
        if spool.rows:
            size = spool.bytes
            count = self._send_rows(self.spooled.take())
            self._count_in_window(count, size - spool.bytes)
            self._throttle.count_rows(count, time.monotonic(), self.order.rate)
        if not spool.rows:
            self.close()
            self.end()

    def _send_rows(self, rows: Rows) -> int:
        if not rows.new:
            return 0
        running, order = self._running, self.order
        running.runs += 1
        running.rows += len(rows.new)
        self._ledger.save(self.name)  # first, as adding the rows may flush the batch
        self._ledger.feed.add_rows(
            self.name, rows, Reading(order.mode, order.recipes, order.id, running.runs, order.verification)
        )
        return len(rows.new)

    def _count_in_window(self, rows: int, size: int) -> None:
        if rows:
            is_written = partial(self._ledger.is_written, self.name, self._ledger.feed.sent(self.name))
            self._window.add(is_written, rows, size, time.monotonic())

    def show_progress(self) -> None:
        since, rows = self._resumed
        rate = (self._running.rows - rows) / max(1e-3, time.monotonic() - since)
        self._ledger.show_progress(self.name, round(rate, 1), self.waits_for)

    def end(self) -> None:
        ledger, table, running = self._ledger, self._table, self._running
        log.info("%s of %s: %d rows", _KINDS[self.order.mode], self.name, running.rows)
        if self.needs_rows:
            ledger.estimates[self.name] = running.rows
        if self.order.verification:
            running.is_read = True
            ledger.save(self.name)
            ledger.read_out.append(self.name)
            return
        mark = _mark("end", self.name, ledger)
        ledger.show_progress(self.name, is_read=True)
        now = now_ms()
        if not self.order.is_urgent:
            was_hurried = self.order.at_ms < table.ended_ms + table.rest_ms + _HURRIED_MS
            table.rest_ms = next_rest_ms(table.rest_ms, now - running.started_ms, was_hurried)
        table.running, table.ended_ms = None, now
        ledger.end_pass(self.name, self.order)
        ledger.feed.add_mark(self.name, mark)

    def close(self) -> None:
        if self.spooled:
            self.spooled.close()
            self.spooled = None


class _Attempt:
    """The client for a run of chunks. After one of them has failed, those read after it are of no use."""

    def __init__(self, of: TablePass) -> None:
        self._of = of
        self.was_read, self.send, self.failed = of.was_read, of.send, of.failed

    def is_wanted(self) -> bool:
        return self._of.is_current and self._of.attempt is self
