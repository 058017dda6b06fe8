"""Orders the passes of a verification, ends them, and gives up those that cannot come to an end."""

from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.state import Order, Running, new_id
from rdi.collector.passes.table_pass import end_verification
from rdi.store.streams import tallies
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Verify
from rdi.transform.events.passes import Mark, Pass, Verification

_MOST_OVERTAKEN = 3
_TIDY_SECONDS = 1
_LOOK_SECONDS = 1  # between looks at the catalogs, so that many small tables share one


class _Ending(NamedTuple):
    table: str
    running: Running
    place: Any  # the log's end after a look at the catalogs; None if there is no log


class Verifications:
    def __init__(self, ledger: Ledger, keys: Keys, has_reached: Callable[[Any], bool]) -> None:
        self.need_place = False
        self._ledger = ledger
        self._keys = keys
        self._has_reached = has_reached
        self._endings: deque[_Ending] = deque()
        self._tidy_at = self._look_at = 0.0

    @property
    def wait_for_log(self) -> bool:
        return bool(self._endings)

    def take(self, request: Verify) -> None:
        """It takes the place of any earlier one."""
        ledger, verification = self._ledger, Verification(request.id, request.repairs)
        for name in list(ledger.pending):
            ledger.drop_verification(name)
        order = Order(
            "it is verified",
            "verify",
            is_urgent=request.is_urgent,
            verification=verification,
            rate=request.rate,
        )
        prefix = f"{ledger.settings.source}."
        names = [name for table in request.tables if (name := table.removeprefix(prefix)) in ledger.tables]
        for name in sorted(names, key=lambda each: ledger.estimates.get(each, 0)):
            ledger.verify(name, replace(order, id=new_id()))
        if names:
            rows = sum(ledger.estimates.get(name, 0) for name in names)
            ledger.feed.send(
                ("HSET", self._keys.tallies, tallies.ESTIMATE + ledger.settings.source, str(rows))
            )
        self._tidy_at = 0

    def place(self, log_end: Any) -> None:
        ledger = self._ledger
        for name in ledger.read_out:
            if (table := ledger.tables.get(name)) and table.running and table.running.is_read:
                self._endings.append(_Ending(name, table.running, log_end))
        ledger.read_out, self.need_place = [], False

    def end_passes(self, now: float) -> None:
        """Rows may show DDL that is not in the log. A look at the catalogs finds it, and starts them over."""
        ledger, endings = self._ledger, self._endings
        if not ledger.settings.streams:
            self.place(None)
        elif ledger.read_out and (now >= self._look_at or not self._has_more_to_read()):
            self.need_place, self._look_at = True, now + _LOOK_SECONDS
        while endings and (endings[0].place is None or self._has_reached(endings[0].place)):
            name, running, _ = endings.popleft()
            if name in ledger.tables and ledger.tables[name].running is running:
                end_verification(name, ledger)

    def _has_more_to_read(self) -> bool:
        tables = map(self._ledger.tables.__getitem__, self._ledger.pending)
        return any(
            each.orders[-1].verification and not (each.running and each.running.is_read) for each in tables
        )

    def tidy(self, now: float) -> None:
        if now < self._tidy_at:
            return
        ledger, self._tidy_at = self._ledger, now + _TIDY_SECONDS
        for name in list(ledger.pending):
            order = ledger.tables[name].orders[-1]
            if order.verification and (obstacle := self._obstacle(name, order)):
                given_up = Pass(order.id, "verify", doubt=obstacle, verification=order.verification)
                ledger.drop_verification(name)
                ledger.feed.add_mark(name, Mark("abandon", ledger.source_of(name), given_up))

    def _obstacle(self, name: str, order: Order) -> str:
        ledger, table = self._ledger, self._ledger.tables[name]
        if table.standing == "vanished":
            return "it is gone"
        if ledger.waits_for_user(name) or ledger.is_unreadable(name):
            return "it waits for a remedy, which the status gives"
        return "repairs of it keep starting" if order.overtaken >= _MOST_OVERTAKEN else ""
