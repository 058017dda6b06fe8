"""Follows the binary log, and stores the position with the rows that lead to it."""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import NoReturn

from rdi.collector.mysql.binlog.changes import Changes
from rdi.collector.mysql.binlog.dump import Dump, open_dump
from rdi.collector.mysql.binlog.files import Binlog
from rdi.collector.mysql.binlog.position import Coordinates, Gap, Position
from rdi.collector.mysql.binlog.transactions import Assembler, Transaction
from rdi.collector.mysql.followed import Followed
from rdi.collector.mysql.reading.reader import Reader
from rdi.collector.mysql.settings import Settings
from rdi.collector.passes.coordinator import Coordinator
from rdi.collector.sink.feed import Feed

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 0.4  # stores the position while only other tables change, however busy they are
_SAMPLE_SECONDS = 1
_MOST_PREPARED = 256  # more, and large ones, are read again when they commit


@dataclass(eq=False)
class Stream:
    _settings: Settings
    _binlog: Binlog
    _followed: Followed
    _passes: Coordinator
    _reader: Reader
    _feed: Feed
    _start: Position

    def __post_init__(self) -> None:
        self._saved = self._start
        self._flush_at = self._sample_at = 0.0
        self._commit_ms: int | None = None
        self._log_end = self._binlog.end().coordinates
        self._changes = Changes(
            self._settings, self._binlog, self._followed, self._passes, self._feed,
            lambda: self._assembler.position,
        )  # fmt: skip
        self._assembler = self._assembler_from(self._start)
        self._prepared: dict[str, Transaction] = {}
        self._is_caught_up = False

    def _assembler_from(self, start: Position) -> Assembler:
        return Assembler(start, self._log_end, self._binlog.is_mariadb, self._changes.wants)

    def follow(self) -> NoReturn:
        with self._dump() as dump:
            while self._assembler.reached == (0, 0):
                self._take(dump)
            # The log has proved to go on from our position, so this server has taken over from the last.
            self._passes.identify(self._binlog.identity())
            while True:
                self._keep_up()
                due_in = self._passes.step()
                if self._passes.needs_log_end:
                    due_in = self._passes.take_log_end(self._ask_log_end())
                if not dump.is_ready():
                    self._feed.flush()
                    self._feed.check()
                    dump.wait(min(due_in, _SAMPLE_SECONDS), self._passes.fileno())
                if dump.is_ready() or dump.is_overdue:
                    self._take(dump)

    def _keep_up(self) -> None:
        """Tells the others how far the log has been sent."""
        followed, reached = self._followed, self._assembler.reached
        followed.poll(lambda: self._assembler.position)
        if followed.can_settle(reached):
            self._save_position()
            followed.settle()
        self._report_progress()
        if followed.is_settled:  # else a chunk could go before the pass that replaces its own
            self._reader.reached = reached
            if not self._is_caught_up and reached >= self._log_end:
                self._is_caught_up = True
                self._save_position()
                log.info("streaming from %s", self._saved)
                self._passes.caught_up()

    def _report_progress(self) -> None:
        if time.monotonic() >= self._sample_at:
            self._feed.sample_log_end(self._ask_log_end)
            self._sample_at = time.monotonic() + _SAMPLE_SECONDS
        self._feed.has_read(self._assembler.reached, self._commit_ms)

    def _ask_log_end(self) -> Coordinates:
        if (end := self._binlog.end().coordinates) < self._assembler.reached:
            raise Gap("the binary log was reset while we read it")
        return end

    @contextmanager
    def _dump(self) -> Iterator[Dump]:
        with (
            open_dump(self._settings, self._start, self._binlog.is_mariadb) as dump,
            closing(self._assembler),
        ):
            try:
                yield dump
            finally:
                self._save_position()

    def _take(self, dump: Dump) -> None:
        has_changes, seconds = False, 0
        for transaction in self._assembler.take(dump.read()):
            with closing(transaction):
                has_changes |= not transaction.is_empty
                seconds = transaction.seconds
                self._decide(transaction)
        if seconds:
            self._commit_ms = seconds * 1000
            self._feed.status.behind_source_ms = max(0, int((time.time() - seconds) * 1000))
        is_due = time.monotonic() >= self._flush_at
        if is_due or has_changes:
            self._save_position()
        if is_due:
            self._flush_at = time.monotonic() + _FLUSH_SECONDS
            self._feed.flush()

    def _decide(self, transaction: Transaction) -> None:
        if transaction.prepared_at:
            if transaction.is_small and len(self._prepared) < _MOST_PREPARED:
                self._prepared[transaction.xid] = transaction
        elif transaction.decides:
            prepared_at, commits = transaction.decides
            held = self._prepared.pop(transaction.xid, None)
            if not commits:
                return
            if prepared := held or self._read_again(prepared_at):
                with closing(prepared):
                    self._changes.apply(prepared, transaction)
            else:
                cause = "an XA transaction committed whose rows are in no log that we have"
                self._changes.miss_all(cause, transaction)
        else:
            self._changes.apply(transaction, transaction)

    def _read_again(self, start: Position | None) -> Transaction | None:
        if start is None or start.server != self._binlog.server:
            return None
        with (
            suppress(Gap),
            open_dump(self._settings, start, self._binlog.is_mariadb, follows=False) as dump,
            closing(self._assembler_from(start)) as assembler,
        ):
            while True:
                for transaction in assembler.take(dump.read()):
                    return transaction
        return None

    def _save_position(self) -> None:
        if (position := self._assembler.position) != self._saved:
            self._saved = position
            self._feed.remember(position=position.as_json())
