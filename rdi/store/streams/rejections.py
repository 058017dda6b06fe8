"""A table's rejections that no reset, copy or replay has made up for. A table is named as its stream is.

The counters tell how many there are. Their records are the newest of the DLQ, as far as it has them, so a
queue that is purged or trimmed hides nothing.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from rdi.redis.client import Client
from rdi.store.streams import scripts
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys


class _Counters(msgspec.Struct):
    rejected: int = 0
    rejected_before_reset: int = 0
    dlq_dropped: int = 0
    last_ignored: int = 0  # `rejected`, when `error_handling: ignore` last passed a record over
    last_displaced: int = 0  # `rejected`, when the DLQ last dropped a record and kept an older one
    rows: int = 0  # this and the rest are those of lua/count_rows.lua
    rows_records: int = 0
    rows_since: int = 0


class Rejections(NamedTuple):
    records: int
    rows: int  # distinct
    is_exact: bool  # else there may be more rows
    why_unqueued: str  # empty if the DLQ has every record
    queued: int  # the DLQ's length, with the records that are made up for
    ever: int  # all that the table has had rejected


def read(client: Client, keys: Keys, tables: Collection[str]) -> dict[str, Rejections]:
    """Takes one round trip, and reads no record."""
    requests = client.pipeline()
    for stream in (keys.stream_prefix + table for table in tables):
        requests.hgetall(keys.counters(stream)).xlen(keys.dlq(stream))
    replies = requests.execute()
    return dict(zip(tables, map(_rejections, replies[::2], replies[1::2]), strict=True))


def with_last_id(client: Client, keys: Keys, table: str) -> tuple[Rejections, str]:
    """Also gives the id of the DLQ's newest record at that very moment, or "" if it has none."""
    stream = keys.stream_prefix + table
    words, queued, last_id = client.eval(scripts.DLQ_END.source, 2, keys.counters(stream), keys.dlq(stream))
    return _rejections(dict(zip(words[::2], words[1::2], strict=True)), queued), last_id


def settling(keys: Keys, stream: str, ever: int) -> Command:
    """The command that marks a stream's first rejections as made up for."""
    return "HSET", keys.counters(stream), "rejected_before_reset", str(ever)


def _rejections(stored: Mapping[str, str], queued: int) -> Rejections:
    counters = msgspec.convert(stored, _Counters, strict=False)
    settled = counters.rejected_before_reset
    records = max(0, counters.rejected - settled)
    rows, counted = (counters.rows, counters.rows_records) if counters.rows_since == settled else (0, 0)
    why_unqueued = ""
    if counters.last_ignored > settled:
        why_unqueued = "`error_handling: ignore` keeps no records"
    elif counters.last_displaced > settled:
        why_unqueued = "the dead-letter queue has overflowed"
    elif queued < records:
        why_unqueued = f"the dead-letter queue {'has overflowed or ' * bool(counters.dlq_dropped)}was purged"
    rows = min(records, max(1, rows))
    return Rejections(records, rows, counted == records, why_unqueued, queued, counters.rejected)
