"""Decides which table's pass begins or reads next. Tables take turns."""

import time
from collections.abc import Callable

from rdi.collector.passes import table_pass
from rdi.collector.passes.courier import Courier, Errand, Retry
from rdi.collector.passes.driver import NeedsPass, NotYet, Unreadable
from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.pacing import Throttle, Window
from rdi.collector.passes.reading import Query
from rdi.collector.passes.table_pass import TablePass
from rdi.store.meter import now_ms

POLL_SECONDS = 0.01
_PROGRESS_SECONDS = 1
_VERIFIED_AT_ONCE = 4  # few, so that each is soon done, and a repair makes little start over
_TURN_SECONDS = 0.05  # for which the log may be kept waiting


class _Probe:
    """A read of no rows, to learn when the log has come to where the source is now.

    A pass counts a row as seen if a change of it follows the mark. So the mark must follow all changes from
    before the trigger, such as those of a partition that has since been dropped.
    """

    def __init__(self, name: str, ledger: Ledger) -> None:
        self.is_out = False
        self.retry = Retry()
        self._name = name
        self._ledger = ledger
        self._covered: dict[str, str] = {}

    def query(self) -> Query:
        self.is_out, self._covered = True, dict(self._ledger.ahead_of_log)
        return Query(self._name, lambda read: iter(()), has_rows=False)

    def is_wanted(self) -> bool:
        return True

    def was_read(self, query: Query) -> None:
        self._ledger.set_unreadable(self._name, None)

    def send(self, errand: Errand) -> None:
        errand.close()
        self.is_out, self.retry = False, Retry()
        for name, trigger in self._covered.items():
            if self._ledger.ahead_of_log.get(name) == trigger:
                del self._ledger.ahead_of_log[name]

    def failed(self, error: NotYet | Unreadable | NeedsPass) -> None:
        self.is_out = False
        self.retry.later()
        if isinstance(error, Unreadable):
            self._ledger.set_unreadable(self._name, error.trouble)


class Scheduler:
    def __init__(
        self, ledger: Ledger, courier: Courier, most_bytes: int, wake_at: Callable[[float], None]
    ) -> None:
        self._ledger = ledger
        self._courier = courier
        self._wake_at = wake_at
        self._window = Window(most_bytes)
        self._throttle = Throttle(ledger.settings.max_rows_a_second)
        self._passes: dict[str, TablePass] = {}
        self._probes: dict[str, _Probe] = {}
        self._waits_for: dict[str, str] = {}  # of passes that have yet to begin, as last shown
        self._show_at = 0.0
        for name in ledger.pending:
            running = ledger.tables[name].running
            if running and running.runs and running.cursor is None and not running.is_read:
                ledger.tables[name].start_over()
                ledger.save(name)
            ledger.show_progress(name)

    def tidy(self, now: float) -> None:
        self._window.update(now)
        if not self._window.is_empty:
            self._wake_at(now + max(POLL_SECONDS, min(_PROGRESS_SECONDS, self._window.age(now) / 20)))
        for name in [name for name, each in self._passes.items() if not each.is_current]:
            self._passes.pop(name).close()
        if now >= self._show_at:
            self._show_at = now + _PROGRESS_SECONDS
            for each in self._passes.values():
                each.show_progress()

    def send_spooled(self, now: float) -> None:
        for each in [each for each in self._passes.values() if each.spooled]:
            while (
                each.spooled
                and self._has_room(1)
                and self._is_time(self._throttle.free_at(True, each.order.rate))
            ):
                each.send_spooled()
                self._passes[each.name] = self._passes.pop(each.name)
                if time.monotonic() > now + _TURN_SECONDS or not each.spooled:
                    self._wake_at(now)
                    return

    def start_one(self) -> bool:
        """Gives the courier a query, if any table is ready for one."""
        pending = self._ledger.pending
        for name in list(pending):
            if self._take_turn(name):
                pending[name] = pending.pop(name)
                return True
        return False

    def _take_turn(self, name: str) -> bool:
        ledger, table = self._ledger, self._ledger.tables[name]
        if table.running and table.running.is_read:
            return False
        if ledger.waits_for_user(name) or not self._is_time(
            self._throttle.free_at(table.orders[0].is_urgent, table.orders[0].rate)
        ):
            return False
        if not table.running:
            if not self._may_begin(name):
                return False
            if name in ledger.ahead_of_log and table.standing != "vanished":
                return self._probe(name)
            if not self._has_room(1):
                return False
            self._begin(name)
        each = self._passes.get(name)
        if not (each and each.is_current):
            if each:
                each.close()
            each = self._passes[name] = TablePass(name, ledger, self._window, self._throttle)
        if not each.needs_rows:
            each.end()
            self._wake_at(0)
        elif not each.is_read_out and self._is_time(each.retry.at) and self._has_room(each.limit):
            self._courier.start(*each.next_query())
            return True
        return False

    def _probe(self, name: str) -> bool:
        probe = self._probes.setdefault(name, _Probe(name, self._ledger))
        if any(each.is_out for each in self._probes.values()) or not self._is_time(probe.retry.at):
            return False
        self._courier.start(probe.query(), probe)
        return True

    def _begin(self, name: str) -> None:
        self._probes.pop(name, None)
        self._waits_for.pop(name, None)
        self._ledger.ahead_of_log.pop(name, None)
        self._courier.journals[name].begin_pass()
        table_pass.begin(name, self._ledger)

    def _may_begin(self, name: str) -> bool:
        ledger, table = self._ledger, self._ledger.tables[name]
        order = table.owed[0]
        if order.verification:
            return sum(bool(each.order.verification) for each in self._passes.values()) < _VERIFIED_AT_ONCE
        resting = 0 if order.is_urgent else min(table.rest_ms, table.ended_ms + table.rest_ms - now_ms())
        if resting > 0 and table.ended_ms <= now_ms():
            self._wake_at(time.monotonic() + resting / 1000)
            return False
        # A renamed table's new keys are written before its old ones go.
        is_gone = table.standing == "vanished"
        children = set() if is_gone or order.recipes == () else ledger.nests.awaited(name)
        others = ledger.pending if is_gone else children
        heir = (
            table.renamed_to if ledger.is_followed(table.renamed_to) and table.renamed_to in others else None
        )
        first = heir or next((other for other in others if self._goes_first(other, order.at_ms)), None)
        if first:
            if self._waits_for.get(name) != (waits_for := heir or ("other tables" if is_gone else first)):
                self._waits_for[name] = waits_for
                ledger.show_progress(name, waits_for=waits_for)
            return False
        written_first = list(filter(ledger.is_followed, ledger.sent_by_end)) if is_gone else children
        if all(map(ledger.is_last_pass_written, written_first)):
            return True
        self._wake_at(time.monotonic() + POLL_SECONDS)
        return False

    def _goes_first(self, name: str, at_ms: int) -> bool:
        ledger = self._ledger
        if not ledger.is_followed(name) or ledger.is_unreadable(name):
            return False
        return any(order.at_ms <= at_ms for order in ledger.tables[name].copies)

    def _has_room(self, rows: int) -> bool:
        rows_in_hand = self._courier.rows_in_hand
        return (self._window.is_empty and not rows_in_hand) or self._window.has_room(rows_in_hand + rows)

    def _is_time(self, at: float) -> bool:
        if at > time.monotonic():
            self._wake_at(at)
            return False
        return True

    def close(self) -> None:
        for each in self._passes.values():
            each.close()
