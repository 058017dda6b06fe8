"""Decodes a stream entry, as Debezium writes it, into a record."""

from typing import Any, cast

import msgspec

from rdi.transform.documents import changes
from rdi.transform.events.logical_types import RepeatedSchema, converter_for, row_converter_for
from rdi.transform.events.passes import MarkSource, Reading
from rdi.transform.events.unsent_values import is_key_only, mark_placeholders
from rdi.transform.values import UNAVAILABLE, RecordError, Row

MAX_EVENT_BYTES = 64 * 2**20
# Not counted, as that would cost every record. This depth always works; Python fails at about twice that.
MAX_EVENT_DEPTH = 400
TOO_DEEP = f"the event is nested deeper than the limit of {MAX_EVENT_DEPTH} levels"
_NULLS = (b"default", b"", b"null")  # Debezium Server's Redis sink writes the first
is_null = _NULLS.__contains__
_OPCODES = ("r", "c", "u", "d", "t")
_UNSET: Any = None


class Origin(msgspec.Struct, frozen=True, gc=False):
    """The part of an event's `source` that is the same for a whole table."""

    connector: str | None = None
    name: str | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    full_identity: bool | None = None  # whether old rows are whole; only our collectors set it
    decimals: tuple[str, ...] | None = None  # the decimal columns; only our collectors set it


class RunFacts(msgspec.Struct, frozen=True, gc=False):
    """What a native collector says of a row that came in a run."""

    lacks_columns: bool = False  # it is a change, and the log has no values of generated columns
    nest_is_captured: bool = False  # its source captures every table of its nest, so a fetch can mend that


class Record(msgspec.Struct, gc=False):
    """One row's change, on its way through a job."""

    entry: int  # its index among the batch's rows
    op: str
    origin: Origin
    key: Row | None
    before: Row | None
    after: Row | None
    has_unsent: bool = False  # holds UNAVAILABLE
    key_only: bool = False  # a delete that carries nothing but its key
    reading: Reading | None = None  # if a pass or a fetch has read the row
    run: RunFacts | None = None  # None for a single event
    removed: list[str] | None = None  # columns that the table no longer has
    data: Row = _UNSET  # what expressions see
    row: Row = _UNSET  # what outputs store
    is_shadow: bool = False  # the old row of an event, run through the job to learn its old key
    move_id: str | None = None  # shared by the delete and the create of one key change
    key_change: bool = False  # a delete that says that the create follows
    schema: bytes = b""  # the event's, as JSON
    has_null_destination: bool = False  # a null in its key, member or parent has rejected it
    failure: tuple[str, str] | None = None  # step and reason

    @property
    def is_captured_whole(self) -> bool:
        return bool(self.run and self.run.nest_is_captured)


class CollectionOrigin(Origin, frozen=True, gc=False):
    """The origin of MongoDB's events."""


class DocumentRecord(Record, kw_only=True, gc=False):
    change: changes.DocumentChange


def change_of(record: Record) -> changes.DocumentChange:
    return cast(DocumentRecord, record).change


class Envelope(msgspec.Struct, gc=False):
    op: str | None = None
    before: Row | None = None
    after: Row | None = None
    source: Origin = Origin()
    schema: msgspec.Raw = msgspec.Raw()
    payload: "Envelope | None" = None
    key_change: bool = False
    removed_fields: list[str] | None = None
    reading: Reading | None = None


class RawEvent(msgspec.Struct, gc=False):
    """An event whose rows are left unparsed, so that neither size nor nesting makes it costly."""

    op: str | None = None
    before: msgspec.Raw = msgspec.Raw(b"null")
    after: msgspec.Raw = msgspec.Raw(b"null")
    source: Origin = Origin()
    payload: "RawEvent | None" = None


class _Labelled(msgspec.Struct):
    reading: Reading | None = None
    payload: "_Labelled | None" = None


class _WrappedKey(msgspec.Struct):
    schema: msgspec.Raw
    payload: Row | None


_decode_envelope = msgspec.json.Decoder(Envelope).decode
_decode_raw_event = msgspec.json.Decoder(RawEvent).decode
_decode_label = msgspec.json.Decoder(_Labelled).decode
_decode_key = msgspec.json.Decoder(Row).decode
_decode_wrapped_key = msgspec.json.Decoder(_WrappedKey).decode


class Decoder:
    """Decodes consecutive entries, and caches the schemas that they repeat."""

    def __init__(self) -> None:
        self._values = RepeatedSchema(row_converter_for, _decode_envelope)
        self._keys = RepeatedSchema(converter_for, _decode_key)

    def decode(self, entry: int, raw_key: bytes, raw_value: bytes) -> Record | None:
        """Returns None for an entry that changes no row: a tombstone, heartbeat, message or schema change."""
        size = len(raw_value)
        if size > MAX_EVENT_BYTES:
            raise RecordError(too_large(size))
        if raw_value in _NULLS:
            return None
        values = self._values
        if values.head and (event := values.payload_of(raw_value)):
            convert, schema = values.convert, values.schema
        else:
            # MongoDB's events are told apart where a row's would fail, so rows pay nothing for them.
            try:
                outer = _decode_envelope(raw_value)
            except msgspec.ValidationError:
                if document := changes.event_of(raw_value):
                    return _document_record(entry, raw_key, raw_value, document)
                raise
            event, convert = outer.payload or outer, values.learn(outer.schema) if outer.schema else None
            schema = values.schema if outer.schema else b""
            event.reading = event.reading or outer.reading
        op, before, after = event.op, event.before, event.after
        if op is None or op not in _OPCODES:
            if op == "m" or (op is None and _is_notice(raw_value)):
                return None
            raise RecordError("the event has no op" if op is None else f"unknown op {op[:20]!r}")
        if self._keys.head and (key := self._keys.payload_of(raw_key)):
            key = self._keys.convert(key) if self._keys.convert else key
        elif (key := None if raw_key in _NULLS else _decode_key(raw_key)) and "payload" in key:
            key = self._unwrapped_key(raw_key, key)
        record = Record(entry, op, event.source, key, before, None if op == "d" else after)
        if after is None and (before is None or op != "d"):
            if event.source.connector == changes.CONNECTOR and (document := changes.event_of(raw_value)):
                return _document_record(entry, raw_key, raw_value, document)
            if op in ("r", "c", "u"):
                raise RecordError(f"an event with op {op!r} has no after")
        record.removed, record.schema, record.reading = event.removed_fields, schema, event.reading
        if op != "r":
            # PostgreSQL sends old values whole or not at all.
            if before and event.source.connector != "postgresql":
                record.has_unsent = mark_placeholders(before, None, size)
            if after and op != "d" and mark_placeholders(after, before, size):
                record.has_unsent = True
        if convert:
            for row in (record.before, record.after):
                if row:
                    convert(row)
        if op == "d":
            record.key_change = event.key_change
            mark_key_only(record)
        elif before and record.origin.full_identity is False:
            record.before = sent_values(before)
        return record

    def _unwrapped_key(self, raw: bytes, key: Row) -> Row | None:
        if isinstance(key.get("schema", 0), dict | None):
            wrapped = _decode_wrapped_key(raw)
            convert = self._keys.learn(wrapped.schema)
            return convert(wrapped.payload) if convert and wrapped.payload else wrapped.payload
        return key


def decode(entry: int, raw_key: bytes, raw_value: bytes) -> Record | None:
    return Decoder().decode(entry, raw_key, raw_value)


def too_large(size: int) -> str:
    return f"the event has {size} bytes; the limit is {MAX_EVENT_BYTES}"


def origin_of(source: MarkSource) -> Origin:
    kind = CollectionOrigin if source.connector == changes.CONNECTOR else Origin
    return kind(source.connector, source.name, source.db, source.schema, source.table)


def reading_of(raw_value: bytes) -> Reading | None:
    """Reads the label of an event or a run that a pass or a fetch has sent."""
    if b'"reading"' not in raw_value:
        return None
    try:
        outer = _decode_label(raw_value)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return None
    return outer.reading or (outer.payload or outer).reading


def peek_event(raw_value: bytes) -> RawEvent:
    """Reads as much as it can of an event that may be malformed, and never raises."""
    try:
        if changes.CONNECTOR.encode() in raw_value and (document := changes.event_of(raw_value)):
            return RawEvent(document.op, source=_collection(document.source))
        outer = _decode_raw_event(raw_value)
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError):
        return RawEvent()
    event = outer.payload or outer
    return RawEvent(event.op, source=event.source) if len(raw_value) > MAX_EVENT_BYTES else event


def _document_record(entry: int, raw_key: bytes, raw_value: bytes, event: changes.Event) -> Record:
    if event.op == "t":
        return Record(entry, "t", _collection(event.source), None, None, None)
    key, before, after, change = changes.read(event, None if is_null(raw_key) else raw_key)
    record = DocumentRecord(
        entry, event.op or "", _collection(event.source), key, before, after, change=change
    )
    record.reading = reading_of(raw_value)
    if after is None and before is None:
        record.before = dict(key)
        record.has_unsent = record.key_only = True
    return record


def _collection(source: changes.MongoSource) -> CollectionOrigin:
    return CollectionOrigin(source.connector, source.name, source.db, table=source.collection)


def _is_notice(raw_value: bytes) -> bool:
    value: Any = msgspec.json.decode(raw_value)
    value = value.get("payload", value)
    if value is None:
        return True
    return value.keys() == {"ts_ms"} or "ddl" in value or value.get("status") in ("BEGIN", "END")


def sent_values(before: Row) -> Row:
    """Drops the nulls of a partial old row: a replica identity has no nulls, so these values are unsent."""
    return {name: value for name, value in before.items() if value is not None}


def mark_key_only(record: Record) -> None:
    key, before = record.key or {}, record.before or {}
    origin = record.origin
    if origin.full_identity is None:
        made_up = origin.connector == "postgresql" and is_key_only(before, key)
        partial, sent = made_up or before.keys() <= key.keys(), key
    else:
        partial, sent = not origin.full_identity, sent_values(before) | key
    if key and partial:
        record.before = dict.fromkeys(before, UNAVAILABLE) | sent
        record.has_unsent = record.key_only = True
    elif not before:
        raise RecordError("the delete has neither a key nor a before")
