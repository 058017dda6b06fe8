"""Finds the tables and columns that a source's settings mean."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from rdi.collector.postgres import catalog
from rdi.collector.postgres.catalog import Entry, Relation, Table
from rdi.collector.postgres.settings import Connection, Settings
from rdi.collector.selection import Selection, best_matches, named
from rdi.collector.table_checks import Finding, Problem, listing
from rdi.pipeline import sources
from rdi.pipeline.problems import closest

_NOT_TABLES = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


class Wanted(NamedTuple):
    entry: Entry
    options: sources.Table
    listed: bool


class Candidate(NamedTuple):
    """A table to capture, if the checks let it."""

    table: Table
    relation: Relation
    leaves: list[Relation]
    problems: list[Problem]

    @property
    def stores(self) -> list[Relation]:
        """Where its rows are kept: each partition logs changes by its own replica identity."""
        return self.leaves or [self.relation]


def resolve(connection: Connection, settings: Settings) -> tuple[list[Candidate], list[Finding]]:
    chooser = _Chooser(settings.selection, catalog.entries(connection), catalog.schemas(connection))
    wanted = chooser.choose()
    relations = catalog.relations(connection, wanted)
    candidates = [
        _candidate(settings, each, relations, chooser.snapshot_queries.get(oid))
        for oid, each in wanted.items()
        if oid in relations
    ]
    return candidates, chooser.findings


class _Chooser:
    def __init__(self, selection: Selection, entries: list[Entry], schemas: list[str]) -> None:
        self.findings: list[Finding] = []
        self._selection = selection
        self._entries = entries
        self._by_name: defaultdict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            self._by_name[entry.name.lower()].append(entry)
            self._by_name[str(entry).lower()].append(entry)
        self._schemas = {found for name in selection.schemas for found in self._schema(name, schemas)}
        self.snapshot_queries = {
            entry.oid: query
            for name, query in selection.snapshot_queries.items()
            for entry in self._find(name)
        }

    def choose(self) -> dict[int, Wanted]:
        selection = self._selection
        chosen: dict[str, Wanted] = {}
        for wanted in self._listed() if selection.tables else self._unlisted():
            entry = wanted.entry
            if not (
                selection.schema_filter.allows(entry.schema) and selection.table_filter.allows(str(entry))
            ):
                continue
            if str(entry) in chosen:
                self._note(str(entry), f"the name {entry} is captured twice", "list only one under `tables`")
            chosen[str(entry)] = wanted
        for pattern in selection.table_filter.include:
            if not any(map(pattern.fullmatch, chosen)):
                message = f"{pattern.pattern} in table.include.list matches no captured table"
                self.findings.append(Finding(pattern.pattern, False, message, "correct it, or remove it"))
        return {wanted.entry.oid: wanted for wanted in chosen.values()}

    def _listed(self) -> Iterator[Wanted]:
        for name, options in self._selection.tables.items():
            for entry in self._find(name):
                if entry.kind in _NOT_TABLES:
                    message = f"{entry} is {_NOT_TABLES[entry.kind]}, whose changes PostgreSQL does not log"
                    self._note(str(entry), message, "list the tables behind it instead")
                elif entry.partition_of:
                    message = f"{entry} is a partition, whose rows appear under {entry.partition_of}"
                    self._note(str(entry), message, f"list {entry.partition_of} instead")
                else:
                    yield Wanted(entry, options, True)

    def _unlisted(self) -> Iterator[Wanted]:
        is_included = bool(self._selection.table_filter.include)
        for entry in self._entries:
            is_table = entry.kind not in _NOT_TABLES and not entry.partition_of
            is_in_schema = entry.schema in self._schemas or not self._selection.schemas
            if is_table and is_in_schema and (is_included or not entry.is_extensions):
                yield Wanted(entry, sources.Table(), is_included)

    def _schema(self, name: str, schemas: list[str]) -> list[str]:
        found = named(name, schemas) or named(self._selection.naming.readings(name)[-1][1], schemas)
        if not found:
            self._note(None, f"the schema {name} does not exist", _respell(name, schemas, "`schemas`"))
        return found

    def _find(self, name: str) -> list[Entry]:
        """The one table of that name, or none."""
        ways = self._selection.naming.readings(name)
        similar = list(dict.fromkeys(each for _, table in ways for each in self._by_name[table.lower()]))
        found = best_matches(
            similar,
            lambda entry, fold: any(
                (schema and fold(schema), fold(table)) == (its_schema and fold(its_schema), fold(its_name))
                for schema, table in ways
                for its_schema, its_name in self._selection.spellings(entry.schema, entry.name)
            ),
        )
        if not found:
            remedy = _respell(name, [str(entry) for entry in similar or self._entries], "config.yaml")
            self._note(name, f"the table {name} does not exist", remedy)
        elif len(found) > 1:
            options = " or ".join(f'"{entry.schema}"."{entry.name}"' for entry in found)
            self._note(name, f"{name} could be any of {len(found)} tables", f"write {options}")
            return []
        return found

    def _note(self, table: str | None, message: str, remedy: str) -> None:
        self.findings.append(Finding(table, True, message, remedy))


def _respell(name: str, names: list[str], place: str) -> str:
    near = closest(name, names)
    return f"did you mean {near}? If not, create it" if near else f"create it, or remove it from {place}"


def _candidate(
    settings: Settings, wanted: Wanted, relations: dict[int, Relation], snapshot_query: str | None
) -> Candidate:
    entry, options, listed = wanted
    relation = relations[entry.oid]
    leaves = [relations[oid] for oid in relation.leaves]
    names = [column.name for column in relation.columns]
    problems: list[Problem] = []

    def existing(columns: list[str], place: str) -> tuple[str, ...]:
        found = {column: named(column, names) for column in columns}
        problems.extend(
            Problem(f"{entry} has no column {column}, named in {place}", _respell(column, names, place))
            for column, matches in found.items()
            if len(matches) != 1
        )
        return tuple(dict.fromkeys(name for matches in found.values() for name in matches))

    key = existing(options.keys or [], "`keys`") or _key_by_pattern(settings.selection, entry, names)
    table = Table(
        oid=entry.oid,
        schema=entry.schema,
        name=entry.name,
        partitioned=entry.kind == "p",
        key=key or _natural_key(relation, problems, settings.streams),
        full_identity=all(each.identity == "f" for each in (relation, *leaves)),
        snapshot_sql=(options.snapshot_sql or snapshot_query or "").rstrip("; \t\r\n") or None,
        listed=listed,
        database=settings.database,
        all_columns=tuple(names),
        listed_columns=frozenset(existing(options.columns, "`columns`")) if options.columns else None,
        generated_columns=frozenset(column.name for column in relation.columns if column.generated),
        column_filter=settings.selection.column_filter,
        estimated_rows=sum(each.rows for each in leaves or [relation]),
        partitions=tuple(relation.leaves),
    )
    return Candidate(table, relation, leaves, problems)


def _key_by_pattern(selection: Selection, entry: Entry, names: list[str]) -> tuple[str, ...]:
    patterns = [
        column
        for tables, columns in selection.key_columns
        if any(table.fullmatch(str(entry)) for table in tables)
        for column in columns
    ]
    return tuple(dict.fromkeys(name for pattern in patterns for name in names if pattern.fullmatch(name)))


def _natural_key(relation: Relation, problems: list[Problem], streams: bool) -> tuple[str, ...]:
    required = {column.name for column in relation.columns if column.not_null}
    usable = [index for index in relation.unique_indexes if required.issuperset(index.columns)]
    if not usable:
        return ()
    index = min(usable, key=lambda each: (not each.is_primary, not each.is_identity, each.is_deferrable))
    if index.is_deferrable and streams:
        problems.append(
            Problem(
                f"the key of {relation.sql_name} ({listing(index.columns)}) is deferrable: "
                "when rows swap keys, one would vanish from the target",
                "make the constraint NOT DEFERRABLE or, if keys are never swapped, name it under `keys`",
            )
        )
    return index.columns
