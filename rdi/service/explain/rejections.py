"""Finds a row's records in its table's dead-letter queue."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime

import msgspec

from rdi.redis.client import Client
from rdi.service.explain.reply import Rejection
from rdi.store.streams import dlq
from rdi.store.streams.keys import Keys
from rdi.transform.events import decoder
from rdi.transform.values import RecordError, to_text

_MOST_READ = 10_000
_MOST_OF_A_ROW = 5
_NO_ROW = b'{"op":"r","after":{}}'  # only the key is wanted, and the event may be what was at fault

_ByKey = dict[frozenset[tuple[str, str]], list[Rejection]]


class DlqIndex:
    """The records of dead-letter queues, by row. Each queue is read once."""

    def __init__(self, client: Client, keys: Keys) -> None:
        self._client = client
        self._keys = keys
        self._queues: dict[str, _ByKey] = {}

    def of(self, table: str, key: Mapping[str, object]) -> list[Rejection]:
        """The newest records of the row with these key columns."""
        if table not in self._queues:
            self._queues[table] = self._read(table)
        return self._queues[table].get(_name_of(key), [])[:_MOST_OF_A_ROW]

    def _read(self, table: str) -> _ByKey:
        found: _ByKey = defaultdict(list)
        for fields in dlq.records(self._client, self._keys, table, 0, _MOST_READ, newest_first=True):
            with suppress(msgspec.DecodeError, RecordError, ValueError, KeyError):
                record = decoder.decode(0, fields["key"].encode(), _NO_ROW)
                if record and record.key:
                    found[_name_of(record.key)].append(_rejection(table, fields))
        return found


def _name_of(key: Mapping[str, object]) -> frozenset[tuple[str, str]]:
    return frozenset((name, to_text(value)) for name, value in key.items())


def _rejection(table: str, fields: Mapping[str, str]) -> Rejection:
    return Rejection(
        table=table,
        id=fields[dlq.ENTRY_ID],
        time=datetime.fromtimestamp(int(fields["timestamp"]) // 1000, UTC),
        opcode=fields["opcode"],
        step=fields["step"],
        reason=fields["reason_rejected"],
    )
