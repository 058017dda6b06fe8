"""Browses a MySQL or MariaDB server, as `browsing.Browser` describes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain

import pymysql

from rdi.collector.mysql import catalog
from rdi.collector.mysql.catalog import Table
from rdi.collector.mysql.checks.retention import retention_trouble
from rdi.collector.mysql.checks.server import (
    Server,
    log_troubles,
    read_server,
    replication_troubles,
    version_trouble,
)
from rdi.collector.mysql.checks.tables import access_troubles, logging_troubles
from rdi.collector.mysql.connection import Connection, reading
from rdi.collector.mysql.events import LoggedAt, Selected
from rdi.collector.mysql.failures import explain, is_outage, reason
from rdi.collector.mysql.reading.literals import Inexact, literal
from rdi.collector.mysql.resolve import Candidate, resolve
from rdi.collector.mysql.settings import Settings, quote
from rdi.collector.tables.browsing import ColumnInfo, Search, SourceRow, TableInfo, Unsearchable, bounded
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import Trouble
from rdi.pipeline.sources import Source
from rdi.store.meter import now_ms
from rdi.transform import tables as event_tables


@contextmanager
def browse(source_name: str, source: Source) -> Iterator["Browser"]:
    settings = Settings.of("browse", source_name, source)
    try:
        with closing(settings.connect()) as connection:
            yield Browser(connection, settings)
    except pymysql.Error as error:
        raise explain(source_name, error) from None


class Browser:
    def __init__(self, connection: Connection, settings: Settings) -> None:
        self._connection = connection
        self._settings = settings

    def server_troubles(self) -> list[Trouble]:
        server = read_server(self._connection)
        if too_old := version_trouble(server):
            return [too_old]
        troubles = [*replication_troubles(server, self._settings), retention_trouble(self._connection)]
        return [each for each in troubles if each]

    def schemas(self) -> list[str]:
        return catalog.databases(self._connection)

    def tables(self, schemas: list[str]) -> list[TableInfo]:
        if not schemas:
            return []
        candidates = resolve(self._connection, self._settings.selection.all_of(schemas))[0]
        server = read_server(self._connection)
        return [self._described(each, server) for each in candidates]

    @cached_property
    def _captured(self) -> dict[str, Table]:
        return {
            str(each.table): each.table for each in resolve(self._connection, self._settings.selection)[0]
        }

    def captured(self) -> dict[str, KeyedTable]:
        return {
            name: each.keyed_as(event_tables.Table(self._settings.source, each.database, None, each.name))
            for name, each in self._captured.items()
        }

    def rows(self, search: Search) -> tuple[list[SourceRow], bool]:
        table = self._captured[search.table]
        try:
            with reading(self._connection, search.seconds):
                return self._read(
                    table if search.uses_snapshot_sql else replace(table, snapshot_sql=None), search
                )
        except pymysql.Error as error:
            if is_outage(error):
                raise
            raise Unsearchable(f"cannot read {table}: {reason(error)}") from None

    def _read(self, table: Table, search: Search) -> tuple[list[SourceRow], bool]:
        selected = Selected(self._connection, self._settings, table)
        if search.is_spelled_as_key:
            tests = " AND ".join(self._test(table, *each) for each in search.where.items())
            chunks = selected.query.chunks(f"WHERE {tests or 'TRUE'} LIMIT {search.limit + 1}")
        else:
            chunks = selected.query.first(search.where, search.limit + 1)
        decode = partial(selected.rows, at=LoggedAt("", 0, None, 0, now_ms()))
        return bounded(chain.from_iterable(chunks), search.limit, decode)

    def _test(self, table: Table, name: str, text: str) -> str:
        """`text` is spelled as in a key."""
        column = next((each for each in table.declared if each.name == name), None)
        if not column:
            raise Unsearchable(f"{table} has no column {name}")
        try:
            return f"{quote(name)} = {literal(column, text, self._settings)}"
        except Inexact:
            raise Unsearchable(f"the values of {name} cannot be spelled in SQL") from None
        except (ValueError, OverflowError):
            return "FALSE"  # no value of the column is spelled so

    def _described(self, candidate: Candidate, server: Server) -> TableInfo:
        table, indexes = candidate.table, candidate.relation.unique_indexes
        primary = indexes.get("PRIMARY", ())
        unique = {name for index in indexes.values() for name in index}
        columns = [
            ColumnInfo(name, kind, size, name in primary, name in unique, nullable)
            for name, kind, size, nullable, *_ in candidate.relation.columns
        ]
        obstacles = [
            *log_troubles(server),
            *access_troubles(candidate, server),
            *logging_troubles(candidate, server),
        ]
        return TableInfo(table.database, table.name, columns, table.key, not obstacles)
