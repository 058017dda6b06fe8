"""Orders the passes of a verification, and gives up those that cannot come to an end."""

from msgspec.structs import replace

from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.state import Order, new_id
from rdi.store.streams import tallies
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Verify
from rdi.transform.events.passes import Mark, Pass, Verification

_MOST_OVERTAKEN = 3
_TIDY_SECONDS = 1


class Verifications:
    def __init__(self, ledger: Ledger, keys: Keys) -> None:
        self._ledger = ledger
        self._keys = keys
        self._tidy_at = 0.0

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
