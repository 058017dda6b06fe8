"""What a collector stores of each table: one field in its source's hash, written with the position."""

import secrets
from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from rdi.collector.passes.driver import Cursor
from rdi.store.meter import now_ms
from rdi.transform.events.passes import Verification

TABLE_PREFIX = "table:"
IDENTITIES = "identities"


def new_id() -> str:
    return secrets.token_hex(6)


class Order(msgspec.Struct, frozen=True, omit_defaults=True):
    """A pass that is owed."""

    reason: str
    mode: Literal["copy", "repair", "verify"] = "repair"
    recipes: tuple[str, ...] | None = None
    is_requested: bool = False  # by a reset or a deploy
    is_reset: bool = False
    is_forced: bool = False
    is_urgent: bool = False  # it does not spare the source
    gap: str = ""
    at_ms: int = msgspec.field(default_factory=now_ms)  # places it among other tables' orders
    id: str = msgspec.field(default_factory=new_id)
    verification: Verification | None = None
    rate: int | None = None  # a verification's own cap, in rows a second
    overtaken: int = 0  # of a verification: how many other passes have begun ahead of it

    def covers(self, other: "Order") -> bool:
        """Whether one pass can serve both. A copy must not reach outputs that only need a repair."""
        if self.mode == other.mode:
            return True
        is_wider = self.recipes is None or (other.recipes is not None and {*other.recipes} <= {*self.recipes})
        return (self.mode, other.mode) == ("copy", "repair") and is_wider

    def joined(self, other: "Order") -> "Order":
        recipes = None if self.recipes is None or other.recipes is None else {*self.recipes, *other.recipes}
        return replace(
            self,
            reason=other.reason if other.is_requested else self.reason,
            recipes=None if recipes is None else tuple(sorted(recipes)),
            is_requested=self.is_requested or other.is_requested,
            is_reset=self.is_reset or other.is_reset,
            is_forced=self.is_forced or other.is_forced,
            is_urgent=self.is_urgent or other.is_urgent,
            gap=self.gap or other.gap,
            # Triggers that never cease must not send a pass to the back of the line again and again.
            at_ms=(max if other.is_urgent else min)(self.at_ms, other.at_ms),
        )


def owing(owed: list[Order], order: Order) -> list[Order]:
    """The passes that are owed with one more: a copy, a repair and a verification at most, in that order."""
    apart = []
    for earlier in owed:
        if earlier.covers(order):
            order = earlier.joined(order)
        elif order.covers(earlier):
            order = order.joined(earlier)
        else:
            apart.append(earlier)
    return sorted([*apart, order], key=lambda each: ("copy", "repair", "verify").index(each.mode))


class Running(msgspec.Struct, omit_defaults=True):
    """A pass whose `begin` has been sent."""

    order: Order
    started_ms: int
    cursor: Cursor | None = None
    runs: int = 0
    rows: int = 0
    is_read: bool = False  # of a verification: all rows are sent, and only its `end` is left


class Choices(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the config made of a table, when it was last surveyed."""

    captured: tuple[str, ...]
    uncaptured: tuple[str, ...] = ()
    named_key: tuple[str, ...] = ()  # as the user wrote it
    type_modes: dict[str, str] = {}  # those that matter to its columns
    query_digest: str = ""  # of its `snapshot_sql`
    skipped_operations: tuple[str, ...] = ()
    is_no_data: bool = False  # the snapshot.mode


class TableState(msgspec.Struct, omit_defaults=True):
    namespace: str
    name: str
    key: tuple[str, ...] = ()
    choices: Choices | None = None
    shape: str | None = None
    # waiting: for a finding's remedy. jobless: it was renamed, and no job selects the new name.
    standing: Literal["followed", "waiting", "jobless", "vanished"] = "followed"
    renamed_to: str = ""  # until the table has been read under that name
    is_superseded: bool = False  # it has been read under its new name, and its former keys have yet to go
    owed: list[Order] = []
    running: Running | None = None
    ended_ms: int = 0  # of the last pass
    rest_ms: int = 0  # from then until a pass may start by itself
    once_sent: tuple[str, ...] = ()  # the columns that release 0.1.0 sent

    @property
    def orders(self) -> list[Order]:
        """Of the passes that have yet to end, in turn."""
        return [self.running.order, *self.owed] if self.running else self.owed

    @property
    def copies(self) -> list[Order]:
        """The same, without a verification."""
        return [each for each in self.orders if not each.verification]

    def owe(self, order: Order) -> None:
        self.owed = owing(self.owed, order)

    def begin(self) -> Running:
        """Takes up the first pass that is owed."""
        first, *later = self.owed
        self.owed = [
            replace(each, overtaken=each.overtaken + 1) if each.verification else each for each in later
        ]
        self.running = Running(first, now_ms())
        return self.running

    def start_over(self) -> None:
        """Gives up the pass that is under way, and owes it anew."""
        if self.running:
            later, self.owed = self.owed, [replace(self.running.order, id=new_id())]
            self.running = None
            for order in later:
                self.owe(order)


def read_tables(stored: Mapping[str, str]) -> dict[str, TableState]:
    return {
        field.removeprefix(TABLE_PREFIX): msgspec.json.decode(text, type=TableState)
        for field, text in stored.items()
        if field.startswith(TABLE_PREFIX)
    }
