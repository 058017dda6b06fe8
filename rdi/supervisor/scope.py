"""Chooses the sources and tables of a command that needs a native collector's passes."""

from collections.abc import Iterable
from typing import NamedTuple

from rdi.collector.passes.state import TABLE_PREFIX
from rdi.collector.registry import is_native
from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.store.streams.keys import Keys
from rdi.supervisor.repairs import pick_tables
from rdi.supervisor.table_states import source_of


class Scope(NamedTuple):
    sources: tuple[str, ...]
    tables: tuple[str, ...] | None  # None for all of theirs


def captured_tables(client: Client, keys: Keys, sources: Iterable[str]) -> list[str]:
    return sorted(
        f"{source}.{field.removeprefix(TABLE_PREFIX)}"
        for source in sources
        for field in client.hkeys(keys.of_source(source).state)
        if field.startswith(TABLE_PREFIX)
    )


def scope_of(
    client: Client, keys: Keys, pipeline: Pipeline, command: str, source: str | None, tables: Iterable[str]
) -> Scope:
    configured = pipeline.config.sources
    if source is not None and source not in configured:
        raise ConfigurationError(f"the pipeline has no source {source}", f"it has: {', '.join(configured)}")
    sources = [source] if source else sorted(configured)
    native = [name for name in sources if is_native(configured[name])]
    picked = None
    if tables and native:
        picked = tuple(pick_tables(tables, captured_tables(client, keys, native)))
        sources = sorted(set(map(source_of, picked)))
    for name in sources:
        if name not in native:
            how = "is external" if configured[name].type == "external" else "is read by Debezium"
            raise ConfigurationError(
                f"the source {name} {how}, and `{command}` needs OpenRDI's own collector",
                f"name another with --source: {', '.join(native)}"
                if native
                else "it works for PostgreSQL, MySQL and MariaDB",
            )
    return Scope(tuple(sources), picked)
