"""SQL expressions: SQLite evaluates the user's text over many records in one statement."""

import math
import sqlite3
from functools import cached_property
from typing import Any

from rdi.transform.expressions.base import (
    Expression,
    Failure,
    Path,
    Row,
    check_text,
    json_type,
)
from rdi.transform.expressions.sql_sandbox import BASE_VALUE_BYTES, Sandbox
from rdi.transform.expressions.sql_syntax import SqlText

_MAX_ROWS_PER_STATEMENT = 128
_MAX_STATEMENT_CHARACTERS = 2**16
_ROW_STEP = 8
# A value may grow to this many bytes for each character that the record gives the expression.
_MAX_GROWTH = 16
_RECORD_FAULTS = (sqlite3.Error, OverflowError, UnicodeError, MemoryError)
_ALWAYS_JSON = frozenset({str, int, type(None)})


def compile_sql(text: str) -> Expression:
    check_text(text)
    sandbox = Sandbox()
    source = SqlText(text, sandbox)
    return SqlField(text, source.fields[0].path) if source.is_field else SqlExpression(text, source, sandbox)


class SqlField(Expression):
    """A bare column needs no SQLite, so it also passes on the values that SQLite cannot hold."""

    is_field = True

    def __init__(self, text: str, path: Path) -> None:
        self.text = text
        self.reads = frozenset({path})
        self._path = path

    def evaluate(self, rows: list[Row]) -> list[Any]:
        return [int(value) if type(value) is bool else value for value in _column(rows, self._path)]


class SqlExpression(Expression):
    def __init__(self, text: str, source: SqlText, sandbox: Sandbox) -> None:
        self.text = text
        self._paths = list(dict.fromkeys(field.path for field in source.fields))
        self.reads = frozenset(self._paths)
        self.volatile = source.is_volatile()
        self._sandbox = sandbox
        self._source = source
        self._statements: dict[int, str] = {}
        # SQLite may run a subquery once for all rows, and only a subquery can loop: such records go alone.
        fitting = min(
            sandbox.max_variables // max(1, len(self._paths)), _MAX_STATEMENT_CHARACTERS // len(text)
        )
        self._max_rows = 1 if source.has_subquery else max(1, min(_MAX_ROWS_PER_STATEMENT, fitting))

    def evaluate(self, rows: list[Row]) -> list[Any]:
        width = len(self._paths)
        values: list[Any] = [None] * (len(rows) * width)
        for position, path in enumerate(self._paths):
            values[position::width] = _column(rows, path)
        results: list[Any] = []
        while (done := len(results)) < len(rows):
            count = min(len(rows) - done, self._max_rows)
            chunk = values[done * width : (done + count) * width]
            results += self._run_together(count, chunk) or [
                self._run_alone(chunk[row * width : (row + 1) * width]) for row in range(count)
            ]
        if _ALWAYS_JSON.issuperset(map(type, results)):
            return results
        return [r if type(r) is float and math.isfinite(r) else _json_or_failure(r) for r in results]

    def _run_together(self, count: int, values: list[Any]) -> list[Any] | None:
        """None if the records have to run one by one, each under its own size limit."""
        if count == 1:
            return None
        try:
            # The last record fills the statement up, so that a few prepared ones serve every batch size.
            padding = min(-count % _ROW_STEP, self._max_rows - count)
            filler = values[len(values) - len(self._paths) :] * padding
            return list(self._sandbox.run(self._statement(count + padding), values + filler)[0][:count])
        except _RECORD_FAULTS:
            return None

    def _run_alone(self, values: list[Any]) -> Any:
        limit = BASE_VALUE_BYTES + _MAX_GROWTH * sum(map(_size, values))
        sandbox = self._sandbox if limit < 2 * BASE_VALUE_BYTES else self._sandbox_for_large_values
        try:
            return sandbox.run(self._statement(1), values, limit)[0][0]
        except _RECORD_FAULTS as error:
            return Failure(self._unusable(values) or f"SQL: {sandbox.reason(error)}")

    @cached_property
    def _sandbox_for_large_values(self) -> Sandbox:
        return Sandbox(for_large_values=True)

    def _statement(self, count: int) -> str:
        """One row with a column a record, which costs less than a row a record and has a certain order."""
        if count not in self._statements:
            self._statements[count] = "SELECT " + ", ".join(map(self._for_record, range(count)))
        return self._statements[count]

    def _for_record(self, number: int) -> str:
        first = number * len(self._paths) + 1
        places = {field: f"?{first + self._paths.index(field.path)}" for field in self._source.fields}
        return f'({self._source.replacing(places)}) AS ""'

    def _unusable(self, values: list[Any]) -> str | None:
        for path, value in zip(self._paths, values, strict=True):
            if isinstance(value, list | dict):
                return f"field {'.'.join(path)} is an {json_type(value)}, which SQL cannot use"
            if isinstance(value, int) and not -(2**63) <= value < 2**63:
                return f"field {'.'.join(path)} is an integer past 64 bits, which SQL cannot use"
        return None


def _column(rows: list[Row], path: Path) -> list[Any]:
    first = path[0]
    values = [row.get(first) for row in rows]
    for step in path[1:]:
        values = [value.get(step) if isinstance(value, dict) else None for value in values]
    return values


def _size(value: Any) -> int:
    return len(value) if isinstance(value, str) else 0


def _json_or_failure(result: Any) -> Any:
    if isinstance(result, bytes):
        return Failure("SQL: the result is a blob; wrap it in hex() or CAST it AS TEXT")
    if isinstance(result, float):
        return Failure("SQL: the result is not a finite number")
    return result
