"""Turns one table's COPY rows and pgoutput messages into Debezium's events."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from rdi.collector.envelope import NULL_KEY, Envelope, Fields, now_ms
from rdi.collector.feed import Event
from rdi.collector.postgres import copy_text
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.pgoutput import NEW_TUPLE, WHOLE_OLD_TUPLE, Column, Transaction, tuple_at
from rdi.collector.postgres.settings import Settings
from rdi.collector.postgres.types import Types
from rdi.errors import RdiError

__all__ = ["NULL_KEY", "OPCODES", "Change", "Column", "Encoder", "Event", "Types"]

Change = tuple[bytes, int, Transaction]  # an insert, update or delete message, and its LSN
OPCODES = dict(zip(b"IUD", "cud", strict=True))

_INSERT, _DELETE = b"ID"


class Encoder:
    """`columns` is every column of the COPY output or of the Relation message, in order."""

    def __init__(
        self,
        types: Types,
        settings: Settings,
        table: Table,
        columns: list[Column],
        removed: Sequence[str] = (),
    ) -> None:
        names = [column.name for column in columns]
        if missing := [name for name in table.key if name not in names]:
            raise RdiError(f"PostgreSQL does not send {missing[0]!r}, a key column of {table}")
        self._table = table
        self._codecs = [types.codec(column.type_oid, column.type_modifier) for column in columns]
        captured = [place for place, name in enumerate(names) if table.captures(name)]
        schemas = [codec.schema for codec in self._codecs]
        self._row = Fields(names, schemas, captured)
        self._key = Fields(names, schemas, [names.index(name) for name in table.key])
        self._used = {*self._row.places, *self._key.places}
        self._conversions = [
            (place, codec.convert)
            for place, codec in enumerate(self._codecs)
            if place in self._used and codec.convert is not str
        ]
        origin = {
            "connector": "postgresql",
            "name": settings.source,
            "db": settings.database,
            "schema": table.schema,
            "table": table.name,
        }
        self._envelope = Envelope(origin, self._key, self._row, removed)

    def snapshot(self, rows: list[bytes], lsn: int) -> list[Event]:
        """Each row is a line of COPY's text format, with its newline."""
        columns = copy_text.columns_of(rows, len(self._codecs))
        for place in self._used:
            columns[place] = copy_text.converted(columns[place], self._codecs[place].convert)
        position = b'"ts_ms":%d,"snapshot":"true","txId":null,"lsn":%d,"sequence":"[null,\\"%d\\"]"'
        return self._envelope.snapshot(
            columns, len(rows), self._table.full_identity, position % (now_ms(), lsn, lsn)
        )

    def changes(self, changes: list[Change]) -> Iterator[tuple[str, list[Event]]]:
        """The events of consecutive inserts, updates and deletes, in runs of one opcode."""
        for (tag, first_tuple), run in groupby(changes, lambda change: change[0][0:6:5]):
            if first_tuple == NEW_TUPLE:
                yield OPCODES[tag], self._changes_without_old(list(run), tag == _INSERT)
            else:
                yield OPCODES[tag], [event for change in run for event in self._change_with_old(*change)]

    def _changes_without_old(self, changes: list[Change], inserts: bool) -> list[Event]:
        """Most changes are of this kind, so they are converted a column at a time."""
        tuples = [tuple_at(data, 6) for data, _, _ in changes]
        columns: list[Any] = list(zip(*[values for values, _, _ in tuples], strict=True))
        for place, convert in self._conversions:
            columns[place] = [None if text is None else convert(text) for text in columns[place]]
        for place in {place for _, unchanged, _ in tuples for place in unchanged}:
            pairs = zip(columns[place], tuples, strict=True)
            unavailable = self._codecs[place].unavailable
            columns[place] = [
                unavailable if place in unchanged else value for value, (_, unchanged, _) in pairs
            ]
        whole = b"true" if inserts and self._table.full_identity else b"false"
        op, now = b'"c"' if inserts else b'"u"', now_ms()
        head, middle, tail = (self._envelope.format % (b"null", b"\0", whole, b"\0", op, now)).split(b"\0")
        afters, values = iter(self._row.of_columns(columns, len(changes))), []
        for transaction, run in groupby(changes, itemgetter(2)):
            first, second, third = _position(transaction)
            first, third = middle + first, third + tail
            values += [
                b"".join((head, next(afters), first, (at := b"%d" % lsn), second, at, third))
                for _, lsn, _ in run
            ]
        return list(zip(self._envelope.keys_of(columns, len(changes)), values, strict=True))

    def truncate(self, lsn: int, transaction: Transaction) -> list[Event]:
        return self._envelope.truncate(self._table.full_identity, (b"%d" % lsn).join(_position(transaction)))

    def _change_with_old(self, data: bytes, lsn: int, transaction: Transaction) -> list[Event]:
        old, _, end = tuple_at(data, 6)
        self._convert(old)
        # The tag tells of a partitioned table's root, but the tuple follows the partition's identity.
        whole = data[5] == WHOLE_OLD_TUPLE and (self._table.full_identity or not self._table.partitioned)
        # No column of a narrower identity can be null, so a null there was not sent.
        unsent_key = [] if whole else [place for place in self._key.places if old[place] is None]
        envelope, position = self._envelope, (b"%d" % lsn).join(_position(transaction))
        if data[0] == _DELETE:
            key = NULL_KEY if unsent_key else envelope.key_of(old)
            return [(key, envelope.value(b'"d"', old, None, whole, position))]
        new, unchanged, _ = tuple_at(data, end + 1)
        self._convert(new)
        for place in unchanged:
            new[place] = self._codecs[place].unavailable if old[place] is None else old[place]
        if unsent_key:
            return [(envelope.key_of(new), envelope.value(b'"u"', old, new, whole, position))]
        return envelope.update(old, new, whole, position)

    def _convert(self, values: list[Any]) -> None:
        for place, convert in self._conversions:
            if (text := values[place]) is not None:
                values[place] = convert(text)


@lru_cache(maxsize=1)
def _position(transaction: Transaction) -> list[bytes]:
    """To be joined by a change's own LSN."""
    members = b'"ts_ms":%d,"snapshot":"false","txId":%d,"lsn":?,"sequence":"[\\"%d\\",\\"?\\"]"'
    return (members % (transaction.commit_ms, transaction.xid, transaction.previous_commit)).split(b"?")
