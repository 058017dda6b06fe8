"""Serves barriers: each is passed once the streams have all that the source had committed when it came."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rdi.collector.passes.ledger import Ledger
from rdi.collector.passes.requests import Requests
from rdi.store.meter import now_ms
from rdi.store.streams.keys import Keys
from rdi.store.streams.requests import Barrier, Fetch, Request

_REPLY_SECONDS = 3600


@dataclass
class _Held:
    barrier: Barrier
    fetches: set[str]  # the requests before it
    is_placed: bool
    place: Any = None  # in the log, until that is reached
    cleared_ms: int | None = None  # since when only passes hold it back


class Barriers:
    def __init__(
        self, ledger: Ledger, requests: Requests, keys: Keys, has_reached: Callable[[Any], bool]
    ) -> None:
        self._ledger = ledger
        self._requests = requests
        self._keys = keys
        self._has_reached = has_reached
        self._held: dict[str, _Held] = {}

    @property
    def need_place(self) -> bool:
        return any(not each.is_placed for each in self._held.values())

    @property
    def wait_for_log(self) -> bool:
        return any(each.place is not None for each in self._held.values())

    def follow(self, waiting: Mapping[str, Request]) -> None:
        """Holds the barriers among these requests, and no others."""
        self._held = {
            entry: self._held.get(entry) or self._hold(request, waiting)
            for entry, request in waiting.items()
            if isinstance(request, Barrier)
        }

    def _hold(self, barrier: Barrier, waiting: Mapping[str, Request]) -> _Held:
        fetches = {
            at for at, each in waiting.items() if isinstance(each, Fetch) and barrier.covers(each.table)
        }
        needs_log = barrier.follows_log and self._ledger.settings.streams
        return _Held(barrier, fetches, is_placed=not needs_log)

    def place(self, log_end: Any) -> None:
        for each in self._held.values():
            if not each.is_placed:
                each.place, each.is_placed = log_end, True

    def serve(self) -> None:
        for entry, each in list(self._held.items()):
            if each.place is not None and self._has_reached(each.place):
                each.place = None
            each.fetches &= self._requests.waiting().keys() if each.fetches else set()
            if not each.is_placed or each.place is not None or each.fetches:
                continue
            each.cleared_ms = each.cleared_ms or now_ms()
            if not self._awaits_pass(each.barrier, each.cleared_ms):
                del self._held[entry]
                reply = "SET", self._keys.passed(each.barrier.id), "", "EX", str(_REPLY_SECONDS)
                self._ledger.feed.send(reply, self._requests.served(entry))

    def _awaits_pass(self, barrier: Barrier, cleared_ms: int) -> bool:
        """Later repairs do not count, as they may never cease. An urgent one may have absorbed an earlier."""
        ledger = self._ledger
        return any(
            order.at_ms <= cleared_ms or order.is_urgent
            for name in ledger.copying()
            if barrier.covers(ledger.full_name(name))
            for order in ledger.tables[name].copies
        )
