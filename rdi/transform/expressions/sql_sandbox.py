"""A SQLite connection on which a statement can only compute."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from rdi.transform.expressions.sql_functions import supply_missing_functions

MAX_STEPS = 10_000_000
BASE_VALUE_BYTES = 65_536

_STEPS_PER_TICK = 10_000
_TABLE_FUNCTIONS = ("json_each", "json_tree")
_FORBIDDEN_FUNCTIONS = ("load_extension", "fts3_tokenizer")


class Sandbox:
    def __init__(self) -> None:
        self._connection = connection = sqlite3.connect(
            ":memory:", check_same_thread=False, cached_statements=16
        )
        supply_missing_functions(connection)
        connection.execute("PRAGMA temp_store = MEMORY")
        for name in _TABLE_FUNCTIONS:  # Their first use declares a table, which the authorizer would deny.
            connection.execute(f"SELECT * FROM {name}('[]')")
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
        connection.set_authorizer(_authorize)
        self._budget = _StepBudget()
        connection.set_progress_handler(self._budget.is_spent, _STEPS_PER_TICK)
        self.max_variables = connection.getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER)

    def __del__(self) -> None:
        self._connection.close()

    def run(
        self, statement: str, values: Sequence[Any], max_value_bytes: int = BASE_VALUE_BYTES
    ) -> list[Any]:
        self._budget.steps = 0
        self._connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, min(max_value_bytes, 2**31 - 1))
        return self._connection.execute(statement, values).fetchall()

    def objection(self, statement: str) -> str:
        """SQLite's reason for not compiling a statement, or "". The statement does not run."""
        try:
            self._connection.execute(f"EXPLAIN {statement}").close()
        except sqlite3.Error as error:
            return str(error)
        return ""


class _StepBudget:
    steps = 0

    def is_spent(self) -> bool:
        self.steps += _STEPS_PER_TICK
        return self.steps > MAX_STEPS


def _authorize(action: int, table: str | None, name: str | None, *_: str | None) -> int:
    allowed = (
        action == sqlite3.SQLITE_SELECT
        or (action == sqlite3.SQLITE_FUNCTION and name not in _FORBIDDEN_FUNCTIONS)
        or (action == sqlite3.SQLITE_READ and str(table).lower() in _TABLE_FUNCTIONS)
    )
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY
