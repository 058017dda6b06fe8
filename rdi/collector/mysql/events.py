"""Decodes one table's rows, from a query or from the binary log."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from rdi.collector.events.rows import Layout, Rows, Values
from rdi.collector.events.undecodable import GARBLED
from rdi.collector.mysql import results
from rdi.collector.mysql.binlog.rows import Images
from rdi.collector.mysql.binlog.table_map import IncompleteRow, TableMap
from rdi.collector.mysql.catalog import Table
from rdi.collector.mysql.connection import Connection
from rdi.collector.mysql.settings import Settings
from rdi.collector.mysql.types.codecs import Codec, Types
from rdi.collector.mysql.types.garbled import lenient, mended

Removed = Callable[[str, Collection[str]], tuple[str, ...]]  # as Coordinator.removed_columns

_POSITION = ("server_id", "gtid", "file", "pos", "row")


class LoggedAt(NamedTuple):
    """Where a change is in the log. The processor orders by file, pos and row, so those must be unique."""

    file: str
    pos: int  # of the row event itself, not of its transaction
    gtid: str | None
    server_id: int
    commit_ms: int

    def positions(self, count: int) -> list[tuple[Any, ...]]:
        file, pos, gtid, server_id, _ = self
        return [(server_id, gtid, file, pos, row) for row in range(count)]


def _none_removed(table: str, present: Collection[str]) -> tuple[str, ...]:
    return ()


def origin_of(settings: Settings) -> dict[str, str]:
    return {"connector": "mysql", "name": settings.source}


class Selected:
    """A query for a table's rows, and their decoding, which any thread may do."""

    def __init__(
        self, connection: Connection, settings: Settings, table: Table, removed: Removed = _none_removed
    ) -> None:
        self.query = results.Query(connection, table)
        types = Types(connection, settings, table)
        codecs = {column.name: types.codec(column) for column in self.query.columns}
        self._layout = _layout(settings, table, codecs, removed)
        self._codecs = list(codecs.values())
        self._read = results.reader_of(self._codecs)

    def rows(self, packets: Sequence[bytes], at: LoggedAt) -> Rows:
        rows, columns = (
            Rows(self._layout, "r", None, None, at.positions(1), at.commit_ms),
            self._layout.columns,
        )
        try:
            rows.new = list(map(self._read, packets))
        except GARBLED:
            read = results.reader_of(list(map(lenient, self._codecs)))
            rows.new, rows.faults = mended(list(map(read, packets)), columns, columns)
        return rows


class Encoder:
    """Decodes row events, for every table map of one `shape` that one version of the server wrote."""

    def __init__(
        self,
        types: Types,
        settings: Settings,
        table: Table,
        table_map: TableMap,
        writer_version: tuple[int, ...],
        removed: Removed = _none_removed,
    ) -> None:
        names, codecs = types.logged(table_map, writer_version)
        used = {index: name for index, name in enumerate(names) if name and table.uses(name)}
        self._layout = _layout(settings, table, {name: codecs[at] for at, name in used.items()}, removed)
        self._key = [self._layout.columns.index(name) for name in table.key]
        self._table = table
        self._images = Images(str(table), codecs, used)
        self._codecs, self._used = codecs, used

    def changes(self, event_type: int, body: bytes, logged_at: LoggedAt) -> tuple[str, list[Rows]]:
        """The operation and its rows. `body` has neither the 19-byte header nor the checksum.

        Raises IncompleteRow if the log lacks a captured or key column, or its rows cannot be told apart.
        """
        images: Sequence[Values]
        try:
            op, images = self._images.read(event_type, body)
            is_garbled = False
        except GARBLED:
            op, images = self._read_leniently(event_type, body)
            is_garbled = True
        layout, commit_ms = self._layout, logged_at.commit_ms
        if op == "u":
            rows = Rows(
                layout, "u", images[1::2], images[::2], logged_at.positions(len(images) // 2), commit_ms
            )
        elif op == "c":
            rows = Rows(layout, "c", images, None, logged_at.positions(len(images)), commit_ms)
        else:
            rows = Rows(layout, "d", None, images, logged_at.positions(len(images)), commit_ms)
        old_faults = _mend(rows) if is_garbled else {}
        return op, list(self._split_key_changes(rows, old_faults)) if op == "u" else [rows]

    @cached_property
    def _lenient_images(self) -> Images:
        return Images(str(self._table), list(map(lenient, self._codecs)), self._used)

    def _read_leniently(self, event_type: int, body: bytes) -> tuple[str, Sequence[Values]]:
        try:
            return self._lenient_images.read(event_type, body)
        except GARBLED as error:  # its text can quote the row
            raise IncompleteRow(
                f"a change of {self._table} cannot be decoded ({type(error).__name__})"
            ) from None

    def _split_key_changes(self, updates: Rows, old_faults: dict[int, str]) -> Iterator[Rows]:
        """An update that changes the key becomes a delete and a create."""
        olds, news, start = updates.old or (), updates.new or (), 0
        moved = {row for at in self._key for row, old in enumerate(olds) if old[at] != news[row][at]}
        for row in sorted(moved):
            if start < row:
                yield updates.between(start, row)
            update, faults = updates.between(row, row + 1), {0: old_faults[row]} if row in old_faults else {}
            yield replace(update, op="d", new=None, is_key_change=True, faults=faults)
            yield replace(update, op="c", old=None)
            start = row + 1
        if start < len(olds):
            yield updates.between(start, len(olds)) if start else updates


def _mend(rows: Rows) -> dict[int, str]:
    """Gives rows that were read leniently their faults, and returns those of the old rows."""
    layout, old_faults = rows.layout, dict[int, str]()
    if rows.old:  # only its key must be right, or a bad row could be neither corrected nor deleted
        rows.old, old_faults = mended(rows.old, layout.columns, layout.key)
    if rows.new:
        rows.new, rows.faults = mended(rows.new, layout.columns, layout.columns)
    else:
        rows.faults = old_faults
    return old_faults


def truncation(settings: Settings, table: Table, logged_at: LoggedAt) -> Rows:
    layout = Layout(_origin(settings, table), (), (), (), position=_POSITION)
    return Rows(layout, "t", None, None, logged_at.positions(1), logged_at.commit_ms)


def _layout(settings: Settings, table: Table, codecs: Mapping[str, Codec], removed: Removed) -> Layout:
    if missing := [name for name in table.key if name not in codecs]:
        raise IncompleteRow(f"the rows of {table} lack {missing[0]!r}, a column of its key")
    return Layout(
        origin=_origin(settings, table),
        columns=tuple(codecs),
        schemas=tuple(codec.schema for codec in codecs.values()),
        key=table.key,
        uncaptured=tuple(name for name in table.key if not table.captures(name)),
        removed=removed(str(table), list(filter(table.captures, codecs))),
        position=_POSITION,
    )


def _origin(settings: Settings, table: Table) -> dict[str, str]:
    return origin_of(settings) | {"db": table.database, "table": table.name}
