"""The source's tables with the passes that each is owed. All changes go into the feed's open batch."""

import logging
from collections.abc import Collection, Iterator, Mapping
from typing import get_args

import msgspec
from msgspec.structs import replace

from rdi.collector.cycles import Context
from rdi.collector.passes import format_1
from rdi.collector.passes.nests import Nests
from rdi.collector.passes.state import IDENTITIES, TABLE_PREFIX, Order, new_id, read_tables
from rdi.collector.settings import NativeSettings
from rdi.errors import Trouble
from rdi.store.streams import conditions
from rdi.transform.events.passes import Mark, MarkSource, Pass
from rdi.transform.tables import Table

log = logging.getLogger(__name__)

_MOST_IDENTITIES = 16


class Ledger:
    def __init__(self, context: Context, settings: NativeSettings, origin: Mapping[str, str]) -> None:
        self.feed = context.feed
        self.settings = settings
        self.nests = Nests(context.deployment.pipeline, {})
        self.estimates: dict[str, int] = {}
        self.ahead_of_log: dict[str, str] = {}  # by table: a trigger that the log may have yet to reach
        self.is_streaming = False
        self.blamed: Collection[str | None] = ()  # the tables with a finding, known or not
        self.listed_and_gone: set[str] = set()  # their state stays, or the source would be refused
        self._keys = context.deployment.keys
        self._pipeline_name = context.deployment.name
        self._origin = origin
        self._notices: list[Trouble] = []
        self._unreadable: dict[str, Trouble] = {}
        self.feed.settle()
        self.tables = read_tables(self.feed.stored)
        self.identities = msgspec.json.decode(self.feed.stored.get(IDENTITIES, "[]"), type=tuple[str, ...])
        self._saved = {name: self.feed.stored[TABLE_PREFIX + name] for name in self.tables}
        self._convert()
        self.pending = dict.fromkeys(name for name, table in self.tables.items() if table.orders)  # in turn
        # The tables whose verification has sent all rows, and waits for a look at the catalogs.
        self.read_out = [
            name for name, table in self.tables.items() if table.running and table.running.is_read
        ]
        # By table: its entries up to the end of its last pass, which may have been in an earlier cycle.
        self.sent_by_end = {
            name: self.feed.sent(name) for name, table in self.tables.items() if table.ended_ms
        }

    def _convert(self) -> None:
        for name, table in format_1.converted(self.feed.stored).items():
            if missed := table.owed[0].gap:
                self.mark_unrecorded(name, missed)
            if self.settings.snapshot_mode == "no_data":
                table.owed = []
                if missed:
                    self.mark_stale(name, missed)
            self.tables[name] = table
            self.save(name)
        if IDENTITIES not in self.feed.stored:
            self.feed.remember(**{IDENTITIES: "[]"})

    def identify(self, identity: str, continues: bool) -> None:
        earlier = [each for each in self.identities if continues and each != identity]
        self.identities = (*earlier, identity)[-_MOST_IDENTITIES:]
        self.feed.remember(**{IDENTITIES: msgspec.json.encode(self.identities).decode()})

    def awaits_heir(self, name: str) -> bool:
        """Whether a table's keys are kept, since its new name is not listed, has no job or has a finding."""
        table = self.tables[name]
        if table.standing != "vanished":
            return False
        heir = self.tables.get(table.renamed_to)
        is_jobless = heir is not None and heir.standing == "jobless"
        is_unlisted = heir is None and bool(table.renamed_to) and name in self.listed_and_gone
        return is_jobless or (bool(table.orders) and (is_unlisted or table.renamed_to in self.blamed))

    def is_followed(self, name: str) -> bool:
        return name in self.tables and self.tables[name].standing == "followed"

    def waits_for_user(self, name: str) -> bool:
        table = self.tables[name]
        is_heir_unreadable = self.is_unreadable(table.renamed_to)
        return table.standing in ("waiting", "jobless") or self.awaits_heir(name) or is_heir_unreadable

    def copying(self) -> Iterator[str]:
        """The tables that are owed a copy or a repair which needs nothing from the user."""
        owed = (name for name in self.pending if self.tables[name].copies)
        return (name for name in owed if not (self.waits_for_user(name) or self.is_unreadable(name)))

    def source_of(self, name: str) -> MarkSource:
        table, origin = self.tables[name], self._origin
        db, schema = (origin["db"], table.namespace) if "db" in origin else (table.namespace, None)
        return MarkSource(origin.get("connector"), self.settings.source, db, schema, table.name)

    def as_jobs_see(self, name: str) -> Table:
        source = self.source_of(name)
        return Table(self.settings.source, source.db, source.schema, self.tables[name].name)

    def full_name(self, name: str) -> str:
        return f"{self.settings.source}.{name}"

    def save(self, name: str) -> None:
        text = msgspec.json.encode(self.tables[name]).decode()
        if self._saved.get(name) != text:
            self._saved[name] = text
            self.feed.remember(**{TABLE_PREFIX + name: text}, tables=str(len(self.tables)))

    def forget(self, name: str) -> None:
        self.pending.pop(name, None)
        self.set_unreadable(name, None)
        if self.tables.pop(name, None):
            self._saved.pop(name, None)
            self.feed.forget(TABLE_PREFIX + name)
            self.feed.remember(tables=str(len(self.tables)))

    def leave(self, name: str) -> None:
        """For a table that the config no longer selects."""
        self.forget(name)
        kinds = *get_args(conditions.Kind), conditions.PASS, conditions.SWEPT
        self.feed.send(("HDEL", self._keys.conditions, *(f"{kind}:{self.full_name(name)}" for kind in kinds)))

    def order(self, name: str, order: Order, at_once: bool = True, is_in_log: bool = False) -> None:
        """Owes a pass of a table, and with it of those nested in it."""
        if self.tables[name].standing == "jobless":
            return  # its first copy follows the remedy
        if self.settings.snapshot_mode == "no_data" and not order.is_reset:
            self.mark_stale(name, order.reason)
            if order.gap:
                self.feed.add_mark(name, Mark("gap", self.source_of(name), Pass(order.id, gap=order.gap)))
            return
        if order.recipes != ():
            for child in self.nests.below(name) - {name}:
                reason = f"{name}, in which it is nested, is copied"
                self._owe(
                    child, Order(reason, is_urgent=order.is_urgent, at_ms=order.at_ms), at_once, is_in_log
                )
        self._owe(name, replace(order, id=new_id()), at_once, is_in_log)

    def _owe(self, name: str, order: Order, at_once: bool, is_in_log: bool) -> None:
        table = self.tables[name]
        earlier, had_copies = table.orders, bool(table.copies)
        if at_once or (table.running and table.running.order.verification):  # whose rows would differ
            table.start_over()
        if self.is_streaming and not is_in_log:
            self.ahead_of_log[name] = new_id()
        table.owe(order)
        if not (had_copies or any(self.tables[each].copies for each in self.pending if each != name)):
            self.feed.status.snapshot = {}
        self.pending[name] = None
        if table.orders != earlier:
            self.save(name)
            self.feed.status.caught_up = self.feed.status.finished = False
            if not table.running:
                self.show_progress(name)

    def verify(self, name: str, order: Order) -> None:
        self.tables[name].owe(order)
        self.pending[name] = None
        self.save(name)

    def drop_verification(self, name: str, is_read: bool = False) -> None:
        table = self.tables[name]
        if table.copies == table.orders:
            return
        table.owed = [each for each in table.owed if not each.verification]
        if table.running and table.running.order.verification:
            table.running = None
        if not table.orders:
            del self.pending[name]
        if not is_read:  # else the processor has yet to compare its last rows
            self.feed.send(("DEL", self.fetched(name)))
        self.save(name)

    def fetched(self, name: str) -> str:
        return self._keys.of_source(self.settings.source).fetched(self.full_name(name))

    def end_pass(self, name: str, order: Order) -> None:
        table = self.tables[name]
        self.sent_by_end[name] = self.feed.sent(name)
        for former in self.pending if order.recipes is None else ():
            if self.tables[former].renamed_to == name:
                self.tables[former].renamed_to, self.tables[former].is_superseded = "", True
                self.save(former)
        table.renamed_to, table.is_superseded = "", False
        self.save(name)
        if table.owed:
            self.show_progress(name)
            return
        del self.pending[name]
        if table.standing == "vanished" and name not in self.listed_and_gone:
            self.forget(name)

    def is_written(self, name: str, entries: int) -> bool:
        return self.feed.unwritten(name, entries)[1]

    def is_last_pass_written(self, name: str) -> bool:
        if is_written := self.is_written(name, self.sent_by_end.get(name, 0)):
            self.sent_by_end.pop(name, None)  # so that each vanished table need not ask again
        return is_written

    def show_progress(
        self, name: str, rows_a_second: float = 0, waits_for: str = "", is_read: bool = False
    ) -> None:
        table = self.tables[name]
        order, running = table.orders[0], table.running
        if order.verification:
            return  # the processor tells how far it has compared
        rows, started_ms = (running.rows, running.started_ms) if running else (0, 0)
        expected = max(rows, self.estimates.get(name, 0))
        progress = conditions.Progress(
            order.id, order.reason, rows, expected, started_ms, rows_a_second, waits_for, is_read
        )
        self.feed.send(conditions.progressing(self._keys, self.full_name(name), progress))
        self.feed.status.snapshot[name] = rows, expected

    def mark_stale(self, name: str, reason: str) -> None:
        trouble = Trouble(reason, conditions.RESET_TABLE)
        self.feed.send(conditions.setting(self._keys, "stale", self.full_name(name), trouble))

    def mark_unrecorded(self, name: str, reason: str) -> None:
        """For a table whose keys release 0.1.0 would have removed. No pass can, so the mark outlasts it."""
        trouble = Trouble(
            f"{reason}, and keys that release 0.1.0 wrote for rows that are gone are in no record",
            "once its readers know, run `redis-di acknowledge <pipeline> --table <table>`",
        )
        self.feed.send(conditions.setting(self._keys, "gap", self.full_name(name), trouble))

    def set_waiting(self, name: str, trouble: Trouble | None) -> None:
        keys, table = self._keys, self.full_name(name)
        if trouble:
            self.feed.send(conditions.setting(keys, "waiting", table, trouble))
        else:
            self.feed.send(conditions.clearing(keys, "waiting", table))

    def is_unreadable(self, name: str) -> bool:
        return name in self._unreadable

    def set_unreadable(self, name: str, trouble: Trouble | None) -> None:
        if trouble != self._unreadable.get(name):
            self._unreadable.pop(name, None)
            self._unreadable |= {name: trouble} if trouble else {}
            self.set_waiting(name, trouble)
            self.set_notices(self._notices)

    def set_notices(self, notices: list[Trouble]) -> None:
        self._notices = notices
        unread = (
            Trouble(f"{name} waits: {each.message}", each.remedy) for name, each in self._unreadable.items()
        )
        earlier, self.feed.notices = set(self.feed.notices), [*notices, *unread]
        for notice in self.feed.notices:
            if notice not in earlier:
                log.error("%s", notice.naming(self._pipeline_name))
