"""Works out where a row lives in the target: its key and, in a set or a nest, its member."""

from typing import Any

from rdi.pipeline import jobs
from rdi.transform.data_types import column_text
from rdi.transform.evaluation import Evaluator
from rdi.transform.events import Record
from rdi.transform.expressions import Failure, Path
from rdi.transform.values import RecordError, Row, to_text

BOOKKEEPING_PREFIX = "__rdi:"

Place = tuple[str, str]


class Places:
    def __init__(self, spec: jobs.Write, table: str, full_rows: bool) -> None:
        self._table = table
        self._nest = spec.nest
        self._key = Evaluator.of(spec.key) if spec.key else None
        self._member = spec.nest.nesting_key if spec.nest else spec.args.member
        self.uses_default_key = not spec.key and not spec.nest
        columns = [self._member, spec.nest.child_key if spec.nest else None]
        self.reads: set[Path] = {("after", name) if full_rows else (name,) for name in columns if name}
        if self._key:
            self.reads |= self._key.reads

    def __call__(self, records: list[Record]) -> list[Place | Failure]:
        computed = self._key.required(records) if self._key else records
        places: list[Place | Failure] = []
        for record, value in zip(records, computed, strict=True):
            try:
                if self._nest:
                    parent = column_text(record.row, self._nest.child_key, "child_key")
                    key = f"{self._nest.parent.table}:{self._nest.parent_key}:{parent}"
                else:
                    key = _custom_key(value) if self._key else _default_key(self._table, record.key)
                places.append((key, column_text(record.row, self._member, "member") if self._member else ""))
            except RecordError as error:
                places.append(Failure(str(error)))
        return places


def _default_key(key: str, columns: Row | None) -> str:
    if not columns:
        raise RecordError("the table has no key: give the job a key expression, or the table a key")
    for name, value in columns.items():
        kind = type(value)
        key = f"{key}:{name}:{value if kind is int or kind is str else column_text(columns, name, 'key')}"
    return key


def _custom_key(value: Any) -> str:
    if isinstance(value, Failure):
        raise RecordError(value.reason)
    if value is None or value == "" or isinstance(value, dict | list):
        found = "null" if value is None else "empty" if value == "" else "not text or a number"
        raise RecordError(f"the key expression's result is {found}")
    key = to_text(value)
    if key.startswith(BOOKKEEPING_PREFIX):
        raise RecordError(f"keys that start with {BOOKKEEPING_PREFIX} are reserved")
    return key
