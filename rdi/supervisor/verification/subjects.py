"""Tells for each table what a verification can compare of it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rdi.collector.passes.state import TableState, read_tables
from rdi.collector.registry import module_for
from rdi.collector.settings import NativeSettings
from rdi.errors import ConfigurationError
from rdi.pipeline.model import Pipeline
from rdi.redis.client import Client
from rdi.store.streams import known_tables
from rdi.store.streams.keys import Keys
from rdi.store.target.verification.unrecorded import Pattern
from rdi.transform.blocks.lookup import no_lookup
from rdi.transform.compiler import Compiler

_NAME = r"""(?:[\w$]+|"[^"]+"|`[^`]+`|\*)(?:\.(?:[\w$]+|"[^"]+"|`[^`]+`|\*))*"""
_ONLY_CHOOSES = re.compile(
    rf"\s*select\s+{_NAME}(?:\s*,\s*{_NAME})*\s+from\s+{_NAME}(?:\s+(?:as\s+)?\w+)?(?:\s+where\b.*|\s*;?\s*)",
    re.IGNORECASE | re.DOTALL,
)


class Subject(NamedTuple):
    left_out: list[str]  # why none of it is compared; empty if some is
    patterns: list[Pattern]


def subjects_of(
    client: Client, keys: Keys, name: str, pipeline: Pipeline, sources: Iterable[str]
) -> dict[str, Subject]:
    """For all tables that these sources' collectors know."""
    compiler, known, subjects = Compiler(pipeline, {}, no_lookup), known_tables.read(client, keys), {}
    for source in sources:
        config = pipeline.config.sources[source]
        settings = module_for(source, config).check_settings(name, source, config)
        assert isinstance(settings, NativeSettings)
        for short, state in read_tables(client.hgetall(keys.of_source(source).state)).items():
            table = f"{source}.{short}"
            subject = subjects[table] = Subject(_obstacles(settings, state), [])
            try:
                plan = compiler.plan(known[table].table) if table in known else None
            except ConfigurationError as error:
                subject.left_out.append(f"all of it, as {error.message}")
                continue
            if plan and len(plan.left_out) == len(plan.outputs):
                subject.left_out.extend(plan.left_out.values())
            # Where a pass removes nothing, a key with no row may be meant to stay.
            is_exact = not (subject.left_out or _keeps_keys(settings, state))
            for output in plan.outputs if plan else ():
                placement = output.effects(state.key).placement
                is_listed = is_exact and plan is not None and placement.recipe not in plan.left_out
                subject.patterns.append(Pattern(table, output.spec.connection, placement, is_listed))
    return subjects


def _obstacles(settings: NativeSettings, table: TableState) -> list[str]:
    if settings.skipped_operations & {"c", "u"}:
        return ["all of it, as skipped.operations leaves out inserts or updates"]
    query = settings.selection.query_of(table.namespace, table.name)
    if query and not _ONLY_CHOOSES.fullmatch(query):
        return ["all of it, as its snapshot_sql may give other values than its changes do"]
    return []


def _keeps_keys(settings: NativeSettings, table: TableState) -> bool:
    has_query = settings.selection.query_of(table.namespace, table.name)
    return bool(settings.skipped_operations or settings.snapshot_mode == "no_data" or has_query)
