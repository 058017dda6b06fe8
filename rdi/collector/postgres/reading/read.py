"""One short transaction on a table, as `driver.Read` describes."""

from collections.abc import Iterator, Sequence
from functools import partial

import psycopg
from psycopg import sql

from rdi.collector.passes.driver import Cursor, NeedsPass, Piece, Unreadable, View
from rdi.collector.postgres import catalog
from rdi.collector.postgres.catalog import Table
from rdi.collector.postgres.connection import Connection
from rdi.collector.postgres.events import Encoders
from rdi.collector.postgres.reading import queries
from rdi.collector.postgres.reading.description import Attribute, Index, describe
from rdi.collector.postgres.replication.pgoutput import Column
from rdi.collector.postgres.replication.wire import Copy
from rdi.collector.postgres.types import copy_text
from rdi.collector.postgres.types.codecs import Types
from rdi.collector.tables.checks import listing

_PIECE_BYTES = 2**17
_SMALL_TABLE_BYTES = 8 * 2**20
_SIZE = "SELECT coalesce(sum(pg_relation_size(oid)), 0) FROM unnest(%s::oid[]) AS oid"
_SEARCH_ALSO = "SELECT set_config('search_path', concat_ws(',', %s::text, nullif(%s, '\"\"')), true)"


class TableChanged(Exception):
    """The table is no longer as it was surveyed."""


def server_texts(types: Types, columns: list[Attribute], values: Sequence[Sequence[str]]) -> list[list[str]]:
    """Turns values that are spelled as in a key into PostgreSQL's text. May raise NeedsPass."""
    codecs = [types.codec(column.type_oid, column.modifier) for column in columns]
    literals = [codec.literal for codec in codecs if codec.literal]
    try:
        return [[literal(text) for literal, text in zip(literals, row, strict=True)] for row in values]
    except ValueError:
        names = listing(column.name for column in columns)
        raise NeedsPass(f"the values of {names} cannot be spelled in SQL") from None


class TableRead:
    """The connection's transaction has locked the table, and taken its snapshot."""

    def __init__(self, connection: Connection, encoders: Encoders, table: Table, view: View) -> None:
        self._connection = connection
        self._encoders = encoders
        self._table = table
        self.view = view
        self.cursor: Cursor | None = None
        self._description = found = describe(connection, table)
        if not found.is_current or not {column.name for column in found.columns}.issuperset(table.key):
            raise TableChanged
        self._columns = [column for column in found.columns if table.reads(column.name)]
        self._order = None if table.snapshot_sql else found.order(table.key)
        if found.has_row_security:
            queries.allow_policies(connection)

    @property
    def is_ordered(self) -> bool:
        return self._order is not None

    def chunk(self, after: Cursor | None, limit: int) -> Iterator[Piece]:
        if self._table.snapshot_sql:
            yield from self._pieces(*queries.readable(self._connection, self._table))
        elif not self._order:
            yield from self._pieces(*self._select(self._columns))
        else:
            yield from self._ordered(self._order, after, limit)

    def _ordered(self, index: Index, after: Cursor | None, limit: int) -> Iterator[Piece]:
        order = self._description.columns_of(index)
        # A cursor names its order, as one of another index says nothing of where to go on.
        name = " ".join(f"{self._table.oid}.{each.number}.{each.type_oid}.{each.collation}" for each in order)
        selected = self._columns + [column for column in order if column not in self._columns]
        columns, query = self._select(selected)
        query += queries.in_order(order, after[1:] if after and after[0] == name else None, limit)
        self._use(index)
        count = 0
        for piece in self._pieces(columns, query):
            count += piece.count
            if count == limit:
                cells = copy_text.last_row(piece.data)
                self.cursor = name, *(cells[selected.index(column)] for column in order)
            yield piece

    def fetch(self, columns: Sequence[str], values: Sequence[Sequence[str]]) -> Iterator[Piece]:
        usable = {column.name: column for column in self._description.columns if column.is_usable}
        if not usable.keys() >= set(columns):
            raise NeedsPass(f"{self._table} has no readable {listing(columns)}")
        if index := self._description.finder(columns):
            self._use(index)
        elif not self._is_small():
            raise NeedsPass(f"no index of {self._table} leads with {listing(columns)}")
        given = [usable[name] for name in columns]
        selected, query = self._select(self._columns)
        try:
            if values:
                texts = server_texts(self._encoders.types, given, values)
                yield from self._pieces(selected, query + queries.having(given, texts))
        except (psycopg.DataError, psycopg.errors.UndefinedFunction):
            raise NeedsPass(f"the server cannot look up these values of {listing(columns)}") from None

    def _is_small(self) -> bool:
        [(size,)] = self._connection.execute(_SIZE, [[self._table.oid, *self._table.partitions]])
        return bool(size <= _SMALL_TABLE_BYTES)

    def _select(self, selected: list[Attribute]) -> tuple[list[Column], sql.Composable]:
        columns = [Column(each.name, each.type_oid, each.modifier) for each in selected]
        return columns, queries.select([each.name for each in selected], queries.own_rows(self._table))

    def _use(self, index: Index) -> None:
        """Whatever the statistics say. Unless it is found, citext's > would give way to that of text."""
        connection = self._connection
        connection.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
        if schemas := [sql.Identifier(name) for name in index.schemas if name != "pg_catalog"]:
            [(path,)] = connection.execute("SHOW search_path")
            connection.execute(_SEARCH_ALSO, [sql.SQL(",").join(schemas).as_string(connection), path or None])

    def _pieces(self, columns: list[Column], query: sql.Composable) -> Iterator[Piece]:
        encoder = self._encoders.of_query(self._table, columns)
        decode = partial(encoder.copied, lsn=self.view.place.lsn)
        guarded = catalog.locked_tables(self._connection) if self._description.has_row_security else []
        self._require_all_rows(guarded)
        copy = Copy(self._connection, queries.copy_of(query))
        rows: list[memoryview] = []
        size = 0
        while not copy.is_over:
            arrived = list(copy.received())
            rows += arrived
            size += sum(map(len, arrived))
            if rows and (size >= _PIECE_BYTES or copy.is_over):
                yield Piece(b"".join(rows), len(rows), decode)
                rows, size = [], 0
            elif not copy.is_over:
                copy.wait(1)
        self._connection.execute("COMMIT")
        # Our roles can change at any time, and so could the policies of a table that was locked late.
        self._require_all_rows(guarded)

    def _require_all_rows(self, guarded: list[int]) -> None:
        if guarded and (hiding := catalog.hiding_tables(self._connection, guarded, self._table)):
            raise Unreadable(
                f"row security on {listing(hiding)} may hide rows from the copy of {self._table}",
                "give the user BYPASSRLS, or a policy FOR SELECT USING (true)",
            )
