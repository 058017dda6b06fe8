"""Reads and empties a pipeline's dead-letter queues. A queue is named as its table."""

from collections.abc import Iterator, Mapping
from itertools import islice

from rdi.redis.client import UNDECODED, Client
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys, glob_escape

ENTRY_ID = "__dlq_stream_entry_id"
# A record's fields: RDI's, then our own.
FIELDS = (
    *(ENTRY_ID, "db", "opcode", "reason_rejected", "removed_fields", "schema", "server_name", "source"),
    *("source_type", "table", "timestamp", "job", "step", "key", "before", "after", "value"),
)
DROPPED = "dlq_dropped"  # among a stream's counters
_PAGE = 100


def counts(client: Client, keys: Keys) -> dict[str, int]:
    return _numbers(client, keys.dlq(keys.stream_prefix), "stream", "XLEN")


def dropped(client: Client, keys: Keys) -> dict[str, int]:
    """Counts the records that each queue has dropped to stay within its limits."""
    return _numbers(client, keys.counters(keys.stream_prefix), "hash", "HGET", DROPPED)


def _numbers(client: Client, prefix: str, redis_type: str, command: str, *arguments: str) -> dict[str, int]:
    """Runs a command on each key with the prefix, and gives the replies by table. Omits zeros."""
    names, requests = client.find_keys(glob_escape(prefix) + "*", redis_type), client.pipeline()
    for name in names:
        requests.execute_command(command, name, *arguments)
    numbers = zip(names, requests.execute(), strict=True)
    return {name.removeprefix(prefix): int(number) for name, number in numbers if number}


def count(client: Client, keys: Keys, table: str) -> int | None:
    """Returns a queue's length, or None for a table that the pipeline has not seen."""
    stream = keys.stream_prefix + table
    return client.xlen(keys.dlq(stream)) if client.exists(stream, keys.dlq(stream)) else None


def records(
    client: Client, keys: Keys, table: str, offset: int, limit: int, newest_first: bool
) -> Iterator[dict[str, str]]:
    entries = _entries(client, keys.dlq(keys.stream_prefix + table), newest_first)
    for entry_id, fields in islice(entries, offset, offset + limit):
        record = {name.decode(): value.decode(errors="replace") for name, value in fields.items()}
        yield {ENTRY_ID: entry_id.decode()} | record


def back_from(client: Client, keys: Keys, table: str, last_id: str) -> Iterator[dict[bytes, bytes]]:
    """The records up to an id as they are stored, the newest first."""
    entries = _entries(client, keys.dlq(keys.stream_prefix + table), True, last_id.encode())
    return (fields for _, fields in entries)


def removing(keys: Keys, table: str, last_id: str) -> Command:
    """The command that removes the records up to an id. lua/bound_dlqs.lua notices, and measures anew."""
    time, sequence = last_id.split("-")
    return "XTRIM", keys.dlq(keys.stream_prefix + table), "MINID", f"{time}-{int(sequence) + 1}"


def purge(client: Client, keys: Keys, last_ids: Mapping[str, str]) -> dict[str, int]:
    """Removes each table's records up to an id, and tells how many. Their rejections still count."""
    requests = client.pipeline()
    for table, last_id in last_ids.items():
        requests.execute_command(*removing(keys, table, last_id))
    return dict(zip(last_ids, requests.execute(), strict=True))


def _entries(
    client: Client, queue: str, newest_first: bool, newest: bytes = b"+"
) -> Iterator[tuple[bytes, dict[bytes, bytes]]]:
    command, start, end = ("XREVRANGE", newest, b"-") if newest_first else ("XRANGE", b"-", newest)
    # As bytes, since an event may have been rejected for not being text.
    while page := client.execute_command(command, queue, start, end, "COUNT", _PAGE, **UNDECODED):
        yield from page
        start = b"(" + page[-1][0]
