"""Browses a PostgreSQL database, as `browsing.Browser` describes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import psycopg
from psycopg import sql

from rdi.collector.passes.driver import NeedsPass
from rdi.collector.postgres import catalog
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.checks.server import read_server, replication_troubles, version_trouble
from rdi.collector.postgres.checks.tables import access_troubles
from rdi.collector.postgres.connection import Connection
from rdi.collector.postgres.events import Encoders
from rdi.collector.postgres.failures import explain
from rdi.collector.postgres.publication.upkeep import LOCK_TIMEOUT
from rdi.collector.postgres.reading.description import describe
from rdi.collector.postgres.reading.queries import allow_policies, copy_of, having, readable
from rdi.collector.postgres.reading.read import server_texts
from rdi.collector.postgres.resolve import Candidate, resolve
from rdi.collector.postgres.settings import Settings
from rdi.collector.tables.browsing import ColumnInfo, Search, SourceRow, TableInfo, Unsearchable, bounded
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import Trouble
from rdi.pipeline.sources import Source
from rdi.transform import tables as event_tables

_TYPES = """
SELECT attrelid, attname, typname, coalesce(
    information_schema._pg_char_max_length(atttypid, atttypmod),
    information_schema._pg_numeric_precision(atttypid, atttypmod))
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ANY(%s::oid[]) AND attnum > 0
"""
_OF_THE_QUERY = (
    psycopg.DataError,
    psycopg.ProgrammingError,
    psycopg.NotSupportedError,
    psycopg.errors.QueryCanceled,
    psycopg.errors.LockNotAvailable,
)


@contextmanager
def browse(source_name: str, source: Source) -> Iterator["Browser"]:
    settings = Settings.of("browse", source_name, source)
    try:
        with settings.connect() as connection:
            connection.execute("SET default_transaction_read_only = on")
            yield Browser(connection, settings)
    except psycopg.Error as error:
        raise explain(source_name, error) from None


class Browser:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings

    def server_troubles(self) -> list[Trouble]:
        if too_old := version_trouble(self._connection.info.server_version):
            return [too_old]
        return list(replication_troubles(read_server(self._connection, self._settings)))

    def schemas(self) -> list[str]:
        names = catalog.schemas(self._connection)
        return sorted(name for name in names if name != "information_schema" and not name.startswith("pg_"))

    def tables(self, schemas: list[str]) -> list[TableInfo]:
        if not schemas:
            return []
        everything = replace(self._settings, selection=self._settings.selection.all_of(schemas))
        candidates = resolve(self._connection, everything)[0]
        types: defaultdict[int, dict[str, tuple[str, int | None]]] = defaultdict(dict)
        oids = [each.table.oid for each in candidates]
        for oid, column, name, size in self._connection.execute(_TYPES, [oids]):
            types[oid][column] = name, size
        server = read_server(self._connection, self._settings)
        is_logical = server.wal_level == "logical"
        return [_described(each, types[each.table.oid], is_logical) for each in candidates]

    @cached_property
    def _captured(self) -> dict[str, Table]:
        return {str(each.table): each.table for each in resolve(self._connection, self._settings)[0]}

    @cached_property
    def _encoders(self) -> Encoders:
        return Encoders(self._connection, self._settings)

    def captured(self) -> dict[str, KeyedTable]:
        return {
            name: each.keyed_as(
                event_tables.Table(self._settings.source, each.database, each.schema, each.name)
            )
            for name, each in self._captured.items()
        }

    def rows(self, search: Search) -> tuple[list[SourceRow], bool]:
        table = self._captured[search.table]
        try:
            with self._connection.transaction():
                return self._read(
                    table if search.uses_snapshot_sql else replace(table, snapshot_sql=None), search
                )
        except NeedsPass as error:
            raise Unsearchable(str(error)) from None
        except _OF_THE_QUERY as error:
            if search.is_spelled_as_key and search.where and isinstance(error, psycopg.DataError):
                return [], True  # no value of the column is spelled so
            raise Unsearchable(f"cannot read {table}: {error.diag.message_primary or error}") from None

    def _read(self, table: Table, search: Search) -> tuple[list[SourceRow], bool]:
        connection = self._connection
        connection.execute(LOCK_TIMEOUT)
        connection.execute(sql.SQL("SET LOCAL statement_timeout = {}").format(search.seconds * 1000))
        if table.has_row_security:
            allow_policies(connection)
        columns, query = readable(connection, table)
        encoder = self._encoders.of_query(table, columns)
        query += self._where(table, search) + sql.SQL(" LIMIT {}").format(search.limit + 1)
        with connection.cursor().copy(copy_of(query)) as copy:
            return bounded(map(bytes, copy), search.limit, lambda lines: encoder.copied(b"".join(lines), 0))

    def _where(self, table: Table, search: Search) -> sql.Composed:
        where = search.where
        if not (where and search.is_spelled_as_key):
            tests = [sql.SQL("{} = {}").format(sql.Identifier(name), text) for name, text in where.items()]
            return sql.SQL(" AND ").join([sql.SQL(" WHERE true"), *tests])
        described = {each.name: each for each in describe(self._connection, table).columns}
        if lacking := where.keys() - described.keys():
            raise Unsearchable(f"{table} has no column {min(lacking)}")
        columns = [described[name] for name in where]
        return having(columns, server_texts(self._encoders.types, columns, [list(where.values())]))


def _described(
    candidate: Candidate, types: Mapping[str, tuple[str, int | None]], is_logical: bool
) -> TableInfo:
    table, indexes = candidate.table, candidate.relation.unique_indexes
    unique = {name for index in indexes for name in index.columns}
    primary = {name for index in indexes if index.is_primary for name in index.columns}
    columns = [
        ColumnInfo(each.name, *types[each.name], each.name in primary, each.name in unique, not each.not_null)
        for each in candidate.relation.columns
        if each.name in types
    ]
    is_logged = is_logical and all(store.is_logged and store.has_identity for store in candidate.stores)
    is_ready = is_logged and not any(access_troubles(candidate, ""))
    return TableInfo(table.schema, table.name, columns, table.key, is_ready)
