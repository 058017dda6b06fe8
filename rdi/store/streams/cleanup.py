"""Removes a pipeline's or a source's keys from the RDI database."""

from collections.abc import Callable, Collection

import msgspec

from rdi.redis.client import Client
from rdi.store.streams.keys import HASH_TAGS, Keys, glob_escape
from rdi.transform.batch import KeyShape


def remove_pipeline(client: Client, keys: Keys, for_good: bool = False) -> None:
    """Unless `for_good`, keeps what is known of the targets, and the gaps that the user has yet to see."""
    client.unlink(keys.due)  # first, or the streams' removal would look like a loss
    prefixes = [keys.own_prefix, keys.stream_prefix, keys.dlq(keys.stream_prefix)]  # positions before backlog
    spared = [keys.meta, keys.tables, keys.inherited, keys.markers, keys.conditions]
    _remove(client, prefixes, () if for_good else spared)
    _remove_conditions(client, keys, "", for_good)
    for name, tag in client.hgetall(HASH_TAGS).items():
        if for_good and tag == keys.tag:
            client.hdel(HASH_TAGS, name)


def remove_source(client: Client, keys: Keys, source: str, for_good: bool = False) -> None:
    tables, streams = f"{source}.", f"{keys.stream_prefix}{source}."
    # `due` goes first, or the streams' removal would look like a loss.
    by_stream = [keys.due, keys.surplus, keys.losses, keys.rejected_rows]
    for key in (*by_stream, *([keys.inherited] if for_good else [])):
        _remove_fields(client, key, lambda stream, _: stream.startswith(streams))
    _remove(client, [streams, keys.dlq(streams), keys.counters(streams), keys.of_source(source).own_prefix])
    _remove_conditions(client, keys, tables, for_good)
    _remove_fields(
        client,
        keys.key_shapes,
        lambda _, shape: msgspec.json.decode(shape, type=KeyShape).owner.startswith(tables),
    )
    if for_good:
        _remove_fields(client, keys.tables, lambda table, _: table.startswith(tables))


def forget_counts(client: Client, keys: Keys, source: str | None) -> None:
    """Empties the DLQs and the counters. The processes may be running."""
    streams = keys.stream_prefix + (f"{source}." if source else "")
    _remove(client, [keys.dlq(streams), keys.counters(streams)])


def _remove_conditions(client: Client, keys: Keys, tables: str, with_gaps: bool) -> None:
    def goes(field: str, _: str) -> bool:
        kind, _, table = field.partition(":")
        return table.startswith(tables) and (with_gaps or kind != "gap")

    _remove_fields(client, keys.conditions, goes)


def _remove_fields(client: Client, key: str, goes: Callable[[str, str], bool]) -> None:
    if fields := [field for field, value in client.hgetall(key).items() if goes(field, value)]:
        client.hdel(key, *fields)


def _remove(client: Client, prefixes: list[str], spared: Collection[str] = ()) -> None:
    for prefix in prefixes:
        if found := set(client.find_keys(glob_escape(prefix) + "*")).difference(spared):
            client.unlink(*found)
