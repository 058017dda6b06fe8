"""JMESPath expressions."""

from typing import Any

from rdi.transform.expressions.base import Expression, Failure, Row
from rdi.transform.expressions.jmes_analysis import check_calls, fields_read, is_volatile, selected_path
from rdi.transform.expressions.jmes_codegen import generate
from rdi.transform.expressions.jmes_syntax import parse


class JmespathExpression(Expression):
    def __init__(self, text: str) -> None:
        tree = parse(text)
        check_calls(tree)
        self.text = text
        self.reads = fields_read(tree)
        self.volatile = is_volatile(tree)
        self.is_field = selected_path(tree) is not None
        self._evaluate_all = generate(tree)

    def evaluate(self, rows: list[Row]) -> list[Any]:
        try:
            return self._evaluate_all(rows)
        except Exception:
            return [self._evaluate_one(row) for row in rows]

    def _evaluate_one(self, row: Row) -> Any:
        try:
            return self._evaluate_all([row])[0]
        except Exception as error:
            return Failure(str(error) or type(error).__name__)
