"""Which tables and columns a source captures, as the user wrote it."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from rdi.collector.postgres.advanced import Advanced
from rdi.pipeline import sources

Item = TypeVar("Item")
Patterns = tuple[re.Pattern[str], ...]

_PART = r'"(?:[^"]|"")+"|[^."]+'
_SQL_NAME = re.compile(rf"(?:({_PART})\.)?({_PART})")
_OVERRIDES = "snapshot.select.statement.overrides"


@dataclass(frozen=True)
class NameFilter:
    include: Patterns = ()
    exclude: Patterns = ()

    @classmethod
    def of(cls, advanced: Advanced, kind: str) -> "NameFilter":
        return cls(advanced.patterns(f"{kind}.include.list"), advanced.patterns(f"{kind}.exclude.list"))

    def allows(self, name: str) -> bool:
        if any(pattern.fullmatch(name) for pattern in self.exclude):
            return False
        return not self.include or any(pattern.fullmatch(name) for pattern in self.include)


@dataclass(frozen=True)
class Selection:
    schemas: tuple[str, ...] = ()
    tables: Mapping[str, sources.Table] = field(default_factory=dict)
    schema_filter: NameFilter = NameFilter()
    table_filter: NameFilter = NameFilter()
    column_filter: NameFilter = NameFilter()
    key_columns: tuple[tuple[Patterns, Patterns], ...] = ()
    snapshot_queries: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, source: sources.Source, advanced: Advanced) -> "Selection":
        schemas, tables, columns = (NameFilter.of(advanced, kind) for kind in ("schema", "table", "column"))
        if source.schemas and schemas.include:
            advanced.refuse("schema.include.list", "repeats `schemas`; keep one of them")
        if source.tables and tables.include:
            advanced.refuse("table.include.list", "repeats `tables`; keep one of them")
        return cls(
            tuple(source.schemas), source.tables, schemas, tables, columns,
            _key_columns(advanced), _snapshot_queries(advanced),
        )  # fmt: skip

    def spellings(self, schema: str, table: str) -> list[tuple[str | None, str]]:
        """The readings of an entry of `tables` that would mean this table."""
        is_implied = schema.lower() in map(str.lower, self.schemas or ("public",))
        return [(schema, table), (None, f"{schema}.{table}"), *([(None, table)] if is_implied else [])]


def readings(entry: str) -> list[tuple[str | None, str]]:
    """An entry is taken as it stands, and as SQL would read it, with quotes."""
    match = _SQL_NAME.fullmatch(entry)
    if not match:
        return [(None, entry)]
    return [(None, entry), (match[1] and _unquote(match[1]), _unquote(match[2]))]


def _unquote(part: str) -> str:
    return part[1:-1].replace('""', '"') if part.startswith('"') else part


def named(wanted: str, names: Iterable[str]) -> list[str]:
    return best_matches(list(names), lambda name, fold: fold(name) == fold(wanted))


def best_matches(items: list[Item], matches: Callable[[Item, Callable[[str], str]], bool]) -> list[Item]:
    """Names match in any case, as in Debezium, but the exact spelling wins."""
    return [item for item in items if matches(item, str)] or [
        item for item in items if matches(item, str.lower)
    ]


def _key_columns(advanced: Advanced) -> tuple[tuple[Patterns, Patterns], ...]:
    name = "message.key.columns"
    entries = [entry.rpartition(":") for entry in advanced.items(name, ";")]
    if not all(table and columns for table, _, columns in entries):
        advanced.refuse(name, "must be written as schema.table:column,column;schema.table:column")
    return tuple(
        (advanced.compile(name, table), advanced.compile(name, columns)) for table, _, columns in entries
    )


def _snapshot_queries(advanced: Advanced) -> dict[str, str]:
    queries = {}
    for table in advanced.items(_OVERRIDES):
        if query := advanced.take(f"{_OVERRIDES}.{table}"):
            queries[table] = query
        else:
            advanced.refuse(f"{_OVERRIDES}.{table}", "is missing; give it the table's query")
    return queries
