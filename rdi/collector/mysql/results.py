"""Streams a table's rows as the server's own packets. PyMySQL's parsing of each value is too slow."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pymysql import DataError
from pymysql.constants import ER, FLAG

from rdi.collector.mysql.binlog import table_map as kinds
from rdi.collector.mysql.binlog.table_map import Column, Reader
from rdi.collector.mysql.catalog import Table
from rdi.collector.mysql.connection import Connection, query
from rdi.collector.mysql.settings import quote
from rdi.collector.mysql.types.codecs import Codec

Chunks = Generator[list[bytes], None, None]

_CHUNK_BYTES = 2**17
_NULL = 0xFB
_END = 0xFE  # also starts a row whose first value takes 16 MB, but the end's packet is short
_AS_IN_THE_LOG = {
    kinds.OLD_TIME: kinds.TIME,
    kinds.OLD_DATETIME: kinds.DATETIME,
    kinds.OLD_TIMESTAMP: kinds.TIMESTAMP,
    **dict.fromkeys((kinds.NULL, kinds.ENUM, kinds.SET, *range(249, 255)), kinds.VARCHAR),
}
_READ_VALUE = """
    size = data[at]
    if size < 251:
        start = at + 1
        at = start + size
        value{n} = convert{n}(data[start:at])
    elif size == 251:
        at += 1
        value{n} = None
    else:
        start = at + (3, 4, 9)[size - 252]
        at = start + int.from_bytes(data[at + 1 : start], "little")
        value{n} = convert{n}(data[start:at])"""


class Query:
    """Selects a table's captured columns and key. In a transaction, making one locks the definition."""

    def __init__(self, connection: Connection, table: Table) -> None:
        self._connection = connection
        self._rows = f"({table.snapshot_sql}\n) AS snapshot" if table.snapshot_sql else table.sql_name
        listed = "*" if table.snapshot_sql else ", ".join(map(quote, table.columns))
        with self._unconverted():
            fields = connection.result_fields(f"SELECT {listed} FROM {self._rows} LIMIT 0")
        fields = [field for field in fields if table.uses(field.name)]
        self.columns = [_column(field) for field in fields]
        self._selected = list(map(_exactly, fields))

    def also_select(self, expression: str) -> int:
        """The index of an expression's value in each row. A new one comes after the columns."""
        if expression not in self._selected:
            self._selected.append(expression)
        return self._selected.index(expression)

    @property
    def _select(self) -> str:
        return f"SELECT {', '.join(self._selected)} FROM {self._rows}"

    def chunks(self, clauses: str = "") -> Chunks:
        """Leaving early closes the connection, as the server cannot be stopped."""
        return self._run(f"{self._select} {clauses}")

    def first(self, where: Mapping[str, str], limit: int = 1) -> Chunks:
        tests = [f"{quote(name)} = {self._connection.escape(value)}" for name, value in where.items()]
        statement = f"{self._select} WHERE {' AND '.join(tests) or 'TRUE'} LIMIT {limit}"
        # The server takes '1abc' for the number 1, and only warns.
        self._connection.query(statement)
        for _, code, message in query(self._connection, "SHOW WARNINGS"):
            if code == ER.TRUNCATED_WRONG_VALUE and any(f"'{value}'" in message for value in where.values()):
                raise DataError(code, message)
        return self._run(statement)

    @contextmanager
    def _unconverted(self) -> Iterator[None]:
        """Makes the server send text in its column's character set, as it does in the log."""
        self._connection.query("SET character_set_results = NULL")
        try:
            yield
        finally:
            if self._connection.open:
                self._connection.query("SET character_set_results = utf8mb4")

    def _run(self, statement: str) -> Chunks:
        chunk: list[bytes] = []
        size = 0
        with self._unconverted(), self._connection.row_packets(statement) as read:
            while (row := read().get_all_data())[0] != _END or len(row) > 8:
                chunk.append(row)
                size += len(row) + 64  # so that tiny rows are bounded too
                if size >= _CHUNK_BYTES:
                    yield chunk
                    chunk, size = [], 0
        if chunk:
            yield chunk


def values_of(row: bytes) -> list[bytes]:
    """A row's values as the server spelled them, with nothing for NULL."""
    reader, values = Reader(row), []
    for _ in reader.until_end():
        values.append(reader.read(1)[:0] if row[reader.tell()] == _NULL else reader.string())
    return values


def reader_of(codecs: Sequence[Codec]) -> Callable[[bytes], tuple[Any, ...]]:
    """From a row's packet to its values, compiled so that no loop runs over the columns."""
    numbers = range(len(codecs))
    steps = "".join(_READ_VALUE.format(n=n) for n in numbers)
    values = "".join(f"value{n}, " for n in numbers)
    scope: dict[str, Any] = {f"convert{n}": codec.of_text for n, codec in enumerate(codecs)}
    exec(f"def read(data):\n    at = 0{steps}\n    return {values}", scope)
    read: Callable[[bytes], tuple[Any, ...]] = scope["read"]
    return read


def _column(field: Any) -> Column:
    code, unsigned = _AS_IN_THE_LOG.get(field.type_code, field.type_code), bool(field.flags & FLAG.UNSIGNED)
    return Column(field.name, code, field.length, field.scale, unsigned, field.charsetnr)


def _exactly(field: Any) -> str:
    name = quote(field.name)
    if field.type_code in (kinds.FLOAT, kinds.DOUBLE):  # a FLOAT's own text has only six digits
        return f"{name} + 0e0"
    if field.type_code == kinds.YEAR and field.length == 2:
        return f"YEAR({name})"
    if field.type_code == kinds.BIT or (field.type_code == kinds.DECIMAL and field.flags & FLAG.ZEROFILL):
        return f"{name} + 0"
    return name
