"""Turns one table's COPY rows and pgoutput messages into Debezium's events."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec

from rdi.collector.postgres import copy_text
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.pgoutput import NEW_TUPLE, WHOLE_OLD_TUPLE, Column, Transaction, tuple_at
from rdi.collector.postgres.settings import Settings
from rdi.collector.postgres.types import Codec, Types
from rdi.errors import RdiError
from rdi.transform.values import Row

__all__ = ["NULL_KEY", "OPCODES", "Change", "Column", "Encoder", "Event", "Types"]

Event = tuple[bytes, bytes]  # key, value
Change = tuple[bytes, int, Transaction]  # an insert, update or delete message, and its LSN
OPCODES = dict(zip(b"IUD", "cud", strict=True))
NULL_KEY = b"default"

_INSERT, _DELETE = b"ID"
_needs_escaping = re.compile(r'["\\\x00-\x1f]').search
_to_json = msgspec.json.Encoder().encode


class _Fields:
    """Some of a table's columns, as a JSON object."""

    def __init__(self, columns: list[Column], codecs: list[Codec], places: list[int]) -> None:
        names = [columns[place].name for place in places]
        self.places = places
        self.schemas = [
            schema | {"field": name}
            for name, place in zip(names, places, strict=True)
            if (schema := codecs[place].schema)
        ]
        self._make: Callable[..., object]
        if any(map(_needs_escaping, names)):  # a Struct is faster, but cannot have such a name
            self._make = lambda *values: dict(zip(names, values, strict=True))
        else:
            renamed = {f"field{place}": name for place, name in zip(places, names, strict=True)}
            self._make = msgspec.defstruct("Fields", list(renamed), rename=renamed, gc=False)
        first = places[0] if places else 0
        span = slice(first, first + len(places))
        self._pick = itemgetter(span) if places == list(range(span.start, span.stop)) else itemgetter(*places)

    def of_row(self, values: list[Any]) -> bytes:
        return _to_json(self._make(*self._pick(values)))

    def of_columns(self, columns: list[list[Any]], count: int) -> Iterable[bytes]:
        return map(_to_json, map(self._make, *self._pick(columns))) if self.places else [b"{}"] * count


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
        self._row = _Fields(columns, self._codecs, captured)
        self._key = _Fields(columns, self._codecs, [names.index(name) for name in table.key])
        self._used = {*self._row.places, *self._key.places}
        self._conversions = [
            (place, codec.convert)
            for place, codec in enumerate(self._codecs)
            if place in self._used and codec.convert is not str
        ]
        self._key_format = _wrapped(b"%b", _struct(self._key.schemas))
        self._value_format = _value_format(settings, table, self._row.schemas, removed)

    def snapshot(self, rows: list[bytes], lsn: int) -> list[Event]:
        """Each row is a line of COPY's text format, with its newline."""
        columns = copy_text.columns_of(rows, len(self._codecs))
        for place in self._used:
            columns[place] = copy_text.converted(columns[place], self._codecs[place].convert)
        now = time.time_ns() // 1_000_000
        position = b'"ts_ms":%d,"snapshot":"true","txId":null,"lsn":%d,"sequence":"[null,\\"%d\\"]"'
        identity = b"true" if self._table.full_identity else b"false"
        value = self._value_format % (b"null", b"\0", identity, position % (now, lsn, lsn), b'"r"', now)
        around = value.split(b"\0")
        values = [after.join(around) for after in self._row.of_columns(columns, len(rows))]
        return list(zip(self._keys_of(columns, len(rows)), values, strict=True))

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
        op, now = b'"c"' if inserts else b'"u"', time.time_ns() // 1_000_000
        head, middle, tail = (self._value_format % (b"null", b"\0", whole, b"\0", op, now)).split(b"\0")
        afters, values = iter(self._row.of_columns(columns, len(changes))), []
        for transaction, run in groupby(changes, itemgetter(2)):
            first, second, third = _position(transaction)
            first, third = middle + first, third + tail
            values += [
                b"".join((head, next(afters), first, (at := b"%d" % lsn), second, at, third))
                for _, lsn, _ in run
            ]
        return list(zip(self._keys_of(columns, len(changes)), values, strict=True))

    def _keys_of(self, columns: list[list[Any]], count: int) -> Iterable[bytes]:
        if not self._key.places:
            return [NULL_KEY] * count
        keys = self._key.of_columns(columns, count)
        return [self._key_format % key for key in keys] if self._key.schemas else keys

    def truncate(self, lsn: int, transaction: Transaction) -> list[Event]:
        return [(NULL_KEY, self._value(b'"t"', None, None, self._table.full_identity, lsn, transaction))]

    def _change_with_old(self, data: bytes, lsn: int, transaction: Transaction) -> list[Event]:
        old, _, end = tuple_at(data, 6)
        self._convert(old)
        # The tag tells of a partitioned table's root, but the tuple follows the partition's identity.
        whole = data[5] == WHOLE_OLD_TUPLE and (self._table.full_identity or not self._table.partitioned)
        # No column of a narrower identity can be null, so a null there was not sent.
        unsent_key = [] if whole else [place for place in self._key.places if old[place] is None]
        if data[0] == _DELETE:
            key = NULL_KEY if unsent_key else self._key_of(old)
            return [(key, self._value(b'"d"', old, None, whole, lsn, transaction))]
        new, unchanged, _ = tuple_at(data, end + 1)
        self._convert(new)
        for place in unchanged:
            new[place] = self._codecs[place].unavailable if old[place] is None else old[place]
        key, old_key = self._key_of(new), self._key_of(old)
        if unsent_key or key == old_key:
            return [(key, self._value(b'"u"', old, new, whole, lsn, transaction))]
        return [
            (old_key, self._value(b'"d","key_change":true', old, None, whole, lsn, transaction)),
            (key, self._value(b'"c"', None, new, whole, lsn, transaction)),
        ]

    def _convert(self, values: list[Any]) -> None:
        for place, convert in self._conversions:
            if (text := values[place]) is not None:
                values[place] = convert(text)

    def _key_of(self, values: list[Any]) -> bytes:
        return self._key_format % self._key.of_row(values) if self._key.places else NULL_KEY

    def _value(
        self,
        op: bytes,
        before: list[Any] | None,
        after: list[Any] | None,
        whole: bool,
        lsn: int,
        transaction: Transaction,
    ) -> bytes:
        return self._value_format % (
            b"null" if before is None else self._row.of_row(before),
            b"null" if after is None else self._row.of_row(after),
            b"true" if whole else b"false",
            (b"%d" % lsn).join(_position(transaction)),
            op,
            time.time_ns() // 1_000_000,
        )


@lru_cache(maxsize=1)
def _position(transaction: Transaction) -> list[bytes]:
    """To be joined by a change's own LSN."""
    members = b'"ts_ms":%d,"snapshot":"false","txId":%d,"lsn":?,"sequence":"[\\"%d\\",\\"?\\"]"'
    return (members % (transaction.commit_ms, transaction.xid, transaction.previous_commit)).split(b"?")


def _value_format(settings: Settings, table: Table, schemas: list[Row], removed: Sequence[str]) -> bytes:
    """Takes before, after, full_identity, the position's members, op and the time."""
    origin = {
        "version": "openrdi",
        "connector": "postgresql",
        "name": settings.source,
        "db": settings.database,
        "schema": table.schema,
        "table": table.name,
    }
    envelope = b'{"before":%b,"after":%b,"source":' + _literal(origin)[:-1]
    envelope += b',"full_identity":%b,%b},"op":%b,"ts_ms":%d'
    if removed:
        envelope += b',"removed_fields":' + _literal(list(removed))
    row = _struct(schemas)
    return _wrapped(envelope + b"}", row and _struct([row | {"field": "before"}, row | {"field": "after"}]))


def _struct(fields: list[Row]) -> Row | None:
    return {"type": "struct", "fields": fields} if fields else None


def _wrapped(payload: bytes, schema: Row | None) -> bytes:
    return b'{"schema":' + _literal(schema) + b',"payload":' + payload + b"}" if schema else payload


def _literal(value: object) -> bytes:
    """JSON that can be part of a format."""
    return _to_json(value).replace(b"%", b"%%")
