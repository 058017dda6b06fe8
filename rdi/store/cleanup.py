"""Removes a pipeline's or a source's keys from the RDI database."""

from typing import Any

import msgspec

from rdi.store.keys import Keys, glob_escape
from rdi.transform.batch import KeyShape


def remove_pipeline(client: Any, keys: Keys) -> None:
    """`meta` stays: its id names the fence in the targets, and its epoch must keep rising."""
    _remove(client, [keys.stream_prefix, keys.dlq(keys.stream_prefix), keys.own_prefix], spared=keys.meta)


def remove_source(client: Any, keys: Keys, source: str) -> None:
    streams = f"{keys.stream_prefix}{source}."
    _remove(client, [streams, keys.dlq(streams), keys.counters(streams), keys.of_source(source).own_prefix])
    for field, shape in client.hgetall(keys.key_shapes).items():
        if msgspec.json.decode(shape, type=KeyShape).owner.startswith(f"{source}."):
            client.hdel(keys.key_shapes, field)


def _remove(client: Any, prefixes: list[str], spared: str = "") -> None:
    for prefix in prefixes:
        if found := set(client.scan_iter(glob_escape(prefix) + "*", count=1000)) - {spared}:
            client.unlink(*found)
