"""Works out where a row lives in the target: its key and, in a set or a nest, its member."""

from itertools import repeat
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
        try:
            return self._places(records, computed)
        except RecordError:
            return [self._place(record, value) for record, value in zip(records, computed, strict=True)]

    def _place(self, record: Record, computed: Any) -> Place | Failure:
        try:
            return self._places([record], [computed])[0]
        except RecordError as error:
            return Failure(str(error))

    def _places(self, records: list[Record], computed: list[Any]) -> list[Place | Failure]:
        if nest := self._nest:
            prefix = f"{nest.parent.table}:{nest.parent_key}:"
            keys = [prefix + column_text(record.row, nest.child_key, "child_key") for record in records]
        elif self._key:
            keys = list(map(_custom_key, computed))
        else:
            keys = [_default_key(self._table, record.key) for record in records]
        if not self._member:
            return list(zip(keys, repeat("")))
        members = [column_text(record.row, self._member, "member") for record in records]
        return list(zip(keys, members, strict=True))


def _default_key(key: str, columns: Row | None) -> str:
    if not columns:
        raise RecordError("the table has no key: give the job a key expression, or the table a key")
    for name in columns:
        value = columns[name]
        kind = type(value)
        key = f"{key}:{name}:{value if kind is int or kind is str else column_text(columns, name, 'key')}"
    return key


def _custom_key(value: Any) -> str:
    key = value if type(value) is str and value else _spelled(value)
    if key.startswith(BOOKKEEPING_PREFIX):
        raise RecordError(f"keys that start with {BOOKKEEPING_PREFIX} are reserved")
    return key


def _spelled(value: Any) -> str:
    if isinstance(value, Failure):
        raise RecordError(value.reason)
    if value is None or value == "" or isinstance(value, dict | list):
        found = "null" if value is None else "empty" if value == "" else "not text or a number"
        raise RecordError(f"the key expression's result is {found}")
    return to_text(value)
