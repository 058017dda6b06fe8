"""Runs a source's passes and fetches among the changes of its log. Only the log's thread calls it.

A cycle goes like this:

    with Coordinator(context, settings, driver, origin) as passes:  # before the cycle stores anything
        # For each surveyed table, compare `passes.shape(name)` with its shape now: `trigger`, `renamed`.
        tables = passes.follow(survey, shapes)
        # Find the position. If the log does not reach back to it: `allows_gap`, then `missed`.
        passes.identify(identity, continues)
        # Read the log: `feed.add_rows` and `note`; between transactions `step`; once, `caught_up`.
        # After a step that `needs_log_end`: take in the catalogs, and then `take_log_end`.

A table is named schema.table. All state goes into the feed's open batch, so it is stored with the position.
"""

import logging
import select
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import Any, NoReturn, Self, TypeVar

from rdi.collector.cycles import Context, TablesChanged
from rdi.collector.events.rows import Rows
from rdi.collector.passes import format_1
from rdi.collector.passes.barriers import Barriers
from rdi.collector.passes.courier import Courier
from rdi.collector.passes.driver import Driver, Stamp
from rdi.collector.passes.fetches import Fetches
from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.roster import Roster
from rdi.collector.passes.scheduler import POLL_SECONDS, Scheduler
from rdi.collector.passes.state import Order
from rdi.collector.passes.verifications import Verifications
from rdi.collector.settings import NativeSettings
from rdi.collector.sink.writer import SinkSettings
from rdi.collector.tables.captured import CapturedTable
from rdi.collector.tables.survey import Survey
from rdi.errors import Trouble
from rdi.store.streams.requests import Barrier, Fetch, Verify

log = logging.getLogger(__name__)

_IDLE_SECONDS = 1
_BACKLOG_PARTS = 8  # passes may fill one, so that changes always find room

_Table = TypeVar("_Table", bound=CapturedTable)


class Coordinator:
    def __init__(
        self, context: Context, settings: NativeSettings, driver: Driver, origin: Mapping[str, str]
    ) -> None:
        """`origin` is what all tables' layouts share: connector, name and, if there are schemas, db."""
        self._context = context
        self._feed = context.feed
        self._requests = context.requests
        self._settings = settings
        self._ledger = Ledger(context, settings, origin)
        self._roster = Roster(context, self._ledger)
        self._ahead = format_1.marks_ahead(self._feed.stored)
        self._courier = Courier(driver, self._requests.bell.ring, settings.streams)
        self._fetches = Fetches(self._ledger, self._courier, self._requests)
        own_keys = context.deployment.keys.of_source(context.source)
        self._barriers = Barriers(self._ledger, self._requests, own_keys, driver.has_reached)
        self._verifications = Verifications(self._ledger, context.deployment.keys, driver.has_reached)
        sink = SinkSettings.of(context.source, context.deployment.pipeline.config.sources[context.source])
        most_bytes = sink.backlog_bytes // _BACKLOG_PARTS
        self._scheduler = Scheduler(self._ledger, self._courier, most_bytes, self._wake_at)
        self._has_caught_up = False
        self._has_fetched = False  # last, so that a pass has the next turn
        self._due = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        """Ends the reading thread, which closes the driver."""
        self._scheduler.close()
        self._courier.close()

    @property
    def known(self) -> Collection[str]:
        """The tables that have a state: followed, waiting or vanished."""
        return self._ledger.tables.keys()

    def shape(self, table: str) -> str | None:
        """The driver's own description, as last stored. None for a new table, or MySQL's of release 0.1.0."""
        known = self._ledger.tables.get(table)
        return known.shape if known else None

    def set_shape(self, table: str, shape: str) -> None:
        if known := self._ledger.tables.get(table):
            known.shape = shape
            self._ledger.save(table)

    def follow(
        self, survey: Survey[_Table], shapes: Mapping[str, str], notices: Sequence[Trouble] = ()
    ) -> list[_Table]:
        """Takes a survey, the first or a later one, and returns the tables whose changes are to be sent.

        It refuses the source for a finding, or sets the feed's notices (with these), and stores the shapes.
        By itself it sees to tables that are new, wait for a finding's remedy, have vanished or are no longer
        selected, and to changes of a key, of the choice of columns and of type modes.
        """
        tables = self._roster.follow(survey, shapes, notices)
        self._feed.status.connected, self._feed.outage = True, None
        self._due = 0
        return tables

    def renamed(self, old: str, new: str) -> None:
        """Call it before the `follow` whose survey has the new name."""
        self._roster.rename(old, new)

    def replaced_at_upgrade(self, table: str) -> None:
        """Another table has taken the name since release 0.1.0 last ran."""
        reason = "the table was replaced during the upgrade"
        self._ledger.mark_unrecorded(table, reason)
        self.trigger(table, reason)

    def trigger(
        self, table: str, reason: str, *, gap: str = "", at_once: bool = True, stamp: Stamp = None
    ) -> None:
        """Asks for a repair of a known table. It is cheap, and repeated calls make one pass.

        `reason` is for the status, as in "a partition was dropped". `gap` says why changes were missed.
        `at_once` starts a running pass over, as it must if rows may have moved in its order. Leave it off for
        a cause that can keep coming. No read is used that does not show `stamp`.
        """
        if not self._ledger.is_followed(table):
            return  # it gets a pass when it is followed again
        if stamp is not None:
            self._courier.journals[table].await_in_next_pass(stamp)
        self._ledger.order(table, Order(reason, gap=gap), at_once, is_in_log=stamp is not None)
        self._due = 0

    def identify(self, identity: str, continues: bool = True) -> None:
        """Names the source, before the first `step`. `continues`: it has taken over from the one before."""
        if self._ledger.identities[-1:] != (identity,):
            if self._ledger.identities:
                self.forget_ahead()
            self._ledger.identify(identity, continues)

    @property
    def was_identified(self) -> bool:
        """Whether a cycle has come as far as `identify`, so that tables may have been read."""
        return bool(self._ledger.identities)

    @property
    def has_loss(self) -> bool:
        """Whether the RDI database has lost data, so that a slot with no position is ours."""
        return self._requests.has_loss

    def allows_gap(self) -> bool:
        """Whether to go on from a new position: after a loss, on a reset, or if `when_needed`. May wait."""
        return self._settings.snapshot_mode == "when_needed" or self._requests.excuse_gap()

    def missed(self, gap: str) -> None:
        """The log goes on from a new position, so every table gets a pass. `gap` says why."""
        log.warning("changes were missed, so all tables are read again: %s", gap)
        self.forget_ahead()
        order = Order(gap, gap=gap)
        for table in self._ledger.tables:
            self._ledger.order(table, order)
        self._due = 0

    def sent_until(self, table: str) -> tuple[int, ...]:
        """Release 0.1.0 has sent the table's changes before this mark of its own. Mostly it is empty."""
        return self._ahead.get(table, ())

    def forget_ahead(self) -> None:
        """Drops the marks of `sent_until`, which hold only in the log that they were made in."""
        self._ahead = {}
        if format_1.AHEAD in self._feed.stored:
            self._feed.forget(format_1.AHEAD)

    def removed_columns(self, table: str, present: Collection[str]) -> tuple[str, ...]:
        """For `Layout.removed`. Any thread may call it."""
        known = self._ledger.tables.get(table)
        return tuple(name for name in known.once_sent if name not in present) if known else ()

    def note(self, table: str, stamps: Sequence[Stamp], rows: Rows) -> None:
        """Follows each `feed.add_rows` of changes. Stamps are hashable: one a row, or one for all."""
        known = self._ledger.tables.get(table)
        is_read = bool(known and known.running) or table in self._fetches.tables
        self._courier.journals[table].note(stamps, rows, keeps_rows=is_read)

    def caught_up(self) -> None:
        """All that was committed before the cycle began has been sent. Reads begin only now.

        The status's `caught_up`, `finished`, `sync_mode`, `snapshot` and `connected` are ours to set.
        """
        if not self._has_caught_up:
            self._has_caught_up, self._due = True, 0
            self.forget_ahead()

    def step(self) -> float:
        """Call it between transactions, with all changes noted and the position remembered; then flush.

        It is cheap when there is nothing to do. Returns the seconds after which it is due at the latest.
        """
        bell, now = self._requests.bell, time.monotonic()
        if now < self._due and not bell.has_rung and not self._waits_for_log:
            return self._due - now
        bell.clear()
        self._due = now + _IDLE_SECONDS
        self._courier.prune(now)
        self._take_requests()
        if self._has_caught_up:
            self._work(now)
        self._ledger.is_streaming = self._settings.streams
        self._report()
        return max(0, self._due - time.monotonic())

    @property
    def needs_log_end(self) -> bool:
        """Whether a barrier, or the end of a verification, has to wait for all that is committed by now."""
        return self._has_caught_up and (self._barriers.need_place or self._verifications.need_place)

    def take_log_end(self, place: Any) -> float:
        """`place` is as in a view. It also takes a step, and returns as that does."""
        self._barriers.place(place)
        self._verifications.place(place)
        self._due = 0
        return self.step()

    def fileno(self) -> int:
        """Readable when a step is due early. Only a step clears that, so ignore it within a transaction."""
        return self._requests.bell.fileno()

    def run_without_log(self) -> NoReturn:
        """For `initial_only`, after `follow` and `identify`. It asks the driver only to read."""
        self.caught_up()
        while True:
            seconds = self.step()
            self._feed.flush()
            self._feed.check()
            select.select([self], [], [], seconds)

    @property
    def _waits_for_log(self) -> bool:
        return self._courier.waits_for_log or self._barriers.wait_for_log or self._verifications.wait_for_log

    def _wake_at(self, at: float) -> None:
        self._due = min(self._due, at)

    def _take_requests(self) -> None:
        """Fetches are taken before the log has caught up, so that too many become a pass."""
        fetches, prefix = [], f"{self._settings.source}."
        waiting = self._requests.waiting()
        self._barriers.follow(waiting)
        for entry, request in waiting.items():
            if isinstance(request, Barrier):
                continue
            self._feed.status.caught_up = self._feed.status.finished = False
            if isinstance(request, Fetch):
                fetches.append((entry, request.table.removeprefix(prefix), request))
            elif self._has_caught_up and isinstance(request, Verify):
                self._verifications.take(request)
                self._feed.send(self._requests.served(entry))
            elif self._has_caught_up and not isinstance(request, Verify):
                needs_survey = self._roster.take_request(request)
                self._feed.send(self._requests.served(entry))
                if needs_survey:
                    raise TablesChanged
        self._fetches.take(fetches)

    def _work(self, now: float) -> None:
        courier = self._courier
        courier.collect()
        self._verifications.tidy(now)
        self._scheduler.tidy(now)
        self._start_query()  # first, so that the source works while the last rows are sent
        if courier.deliver():
            self._wake_at(now)
        self._scheduler.send_spooled(now)
        self._barriers.serve()
        self._verifications.end_passes(now)
        if self.needs_log_end:
            self._wake_at(now)
        elif self._waits_for_log or not self._fetches.is_idle:
            self._wake_at(now + POLL_SECONDS)

    def _start_query(self) -> None:
        """Fetches go first, but never twice while a pass is ready."""
        self._fetches.tidy()
        if not self._courier.is_free:
            return
        if self._has_fetched and self._scheduler.start_one():
            self._has_fetched = False
        elif self._fetches.start_one():
            self._has_fetched = True
        elif not self._has_fetched:
            self._scheduler.start_one()

    def _report(self) -> None:
        ledger, status = self._ledger, self._feed.status
        owed = ledger.copying()
        first = next(owed, None)
        is_copying = first and any(
            ledger.tables[name].orders[0].mode == "copy" for name in chain([first], owed)
        )
        status.sync_mode = "snapshot" if is_copying or not self._settings.streams else "streaming"
        is_done = self._has_caught_up and first is None and self._fetches.is_idle
        if is_done and not status.caught_up:
            self._feed.settle()
        if self._has_caught_up:
            status.caught_up, status.finished = is_done, is_done and not self._settings.streams
