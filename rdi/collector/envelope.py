"""Writes one table's rows as the keys and values of Debezium's events."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import msgspec

from rdi.collector.feed import Event
from rdi.transform.values import Row

NULL_KEY = b"default"
JSON_SCHEMA = {"type": "string", "name": "io.debezium.data.Json"}

_needs_escaping = re.compile(r'["\\\x00-\x1f]').search
_to_json = msgspec.json.Encoder().encode


class Fields:
    """Some of a table's columns, as a JSON object."""

    def __init__(self, columns: Sequence[str], schemas: Sequence[Row | None], places: list[int]) -> None:
        names = [columns[place] for place in places]
        self.places = places
        self.schemas = [schema | {"field": columns[place]} for place in places if (schema := schemas[place])]
        self._make: Callable[..., object]
        if any(map(_needs_escaping, names)):  # a Struct is faster, but cannot have such a name
            self._make = lambda *values: dict(zip(names, values, strict=True))
        else:
            renamed = {f"field{place}": name for place, name in zip(places, names, strict=True)}
            self._make = msgspec.defstruct("Fields", list(renamed), rename=renamed, gc=False)
        first = places[0] if places else 0
        span = slice(first, first + len(places))
        self._pick = itemgetter(span) if places == list(range(span.start, span.stop)) else itemgetter(*places)

    def of_row(self, values: Sequence[Any]) -> bytes:
        return _to_json(self._make(*self._pick(values)))

    def of_columns(self, columns: Sequence[Sequence[Any]], count: int) -> Iterable[bytes]:
        return map(_to_json, map(self._make, *self._pick(columns))) if self.places else [b"{}"] * count


class Envelope:
    """`whole` says that `before` is the whole old row; `position` is JSON members of the `source` block."""

    def __init__(self, origin: Mapping[str, str], key: Fields, row: Fields, removed: Sequence[str]) -> None:
        self.key, self.row = key, row
        self._key_format = _wrapped(b"%b", _struct(key.schemas))
        # Takes before, after, full_identity, the position, op and the time.
        self.format = _value_format({"version": "openrdi", **origin}, row.schemas, removed)

    def key_of(self, values: Sequence[Any]) -> bytes:
        return self._key_format % self.key.of_row(values) if self.key.places else NULL_KEY

    def keys_of(self, columns: Sequence[Sequence[Any]], count: int) -> Iterable[bytes]:
        if not self.key.places:
            return [NULL_KEY] * count
        keys = self.key.of_columns(columns, count)
        return [self._key_format % key for key in keys] if self.key.schemas else keys

    def value(
        self,
        op: bytes,
        before: Sequence[Any] | None,
        after: Sequence[Any] | None,
        whole: bool,
        position: bytes,
    ) -> bytes:
        return self.format % (
            b"null" if before is None else self.row.of_row(before),
            b"null" if after is None else self.row.of_row(after),
            b"true" if whole else b"false",
            position,
            op,
            now_ms(),
        )

    def update(self, old: Sequence[Any], new: Sequence[Any], whole: bool, position: bytes) -> list[Event]:
        """One that changes the key is a delete and a create."""
        key, old_key = self.key_of(new), self.key_of(old)
        if key == old_key:
            return [(key, self.value(b'"u"', old, new, whole, position))]
        return [
            (old_key, self.value(b'"d","key_change":true', old, None, whole, position)),
            (key, self.value(b'"c"', None, new, whole, position)),
        ]

    def snapshot(
        self, columns: Sequence[Sequence[Any]], count: int, whole: bool, position: bytes
    ) -> list[Event]:
        value = self.format % (b"null", b"\0", b"true" if whole else b"false", position, b'"r"', now_ms())
        around = value.split(b"\0")
        values = [after.join(around) for after in self.row.of_columns(columns, count)]
        return list(zip(self.keys_of(columns, count), values, strict=True))

    def truncate(self, whole: bool, position: bytes) -> list[Event]:
        return [(NULL_KEY, self.value(b'"t"', None, None, whole, position))]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def _value_format(origin: Mapping[str, str], schemas: list[Row], removed: Sequence[str]) -> bytes:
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
