"""The commands that store and remove a row, for each Redis data type."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from rdi.resp import pack_command
from rdi.transform import scripts
from rdi.transform.events import Record
from rdi.transform.expressions import Path
from rdi.transform.fields import Packers, command, word
from rdi.transform.paths import set_path, wrap
from rdi.transform.values import (
    UNAVAILABLE,
    UNAVAILABLE_REASON,
    JsonText,
    RecordError,
    Row,
    has_gap,
    to_json,
    to_json_with_gaps,
    to_text,
    without_gaps,
)

# Takes a key and a JSON patch, and gives the commands that merge it.
Merge = Callable[[str, bytes], list[bytes]]

_HSET, _HDEL, _XADD, _ANY_ID = map(word, ("HSET", "HDEL", "XADD", "*"))


def native_merge(key: str, patch: bytes) -> list[bytes]:
    merge = pack_command(("JSON.MERGE", key, "$", patch))
    if b"null" not in patch:
        return [merge]
    # On a missing key JSON.MERGE stores the nulls, which a replay would then remove.
    return [pack_command(("JSON.SET", key, "$", "{}", "NX")), merge]


class DataType(ABC):
    redis_type: ClassVar[str]
    fills_key: ClassVar[bool] = True  # a row is the whole key, not one member of it
    keeps_unnamed_fields: ClassVar[bool] = False

    @abstractmethod
    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]: ...

    def delete(self, key: str, member: str) -> bytes:
        return pack_command(("DEL", key))


class Hash(DataType):
    redis_type = "hash"
    keeps_unnamed_fields = True

    def __init__(self) -> None:
        self._packers = Packers()

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        key = word(key)
        store, nulls = self._packers.of(row)(row, _HSET + key, 2)
        commands = [store] if store else []
        if nulls:
            # A new row's key is mostly missing, and then there is nothing to search. An update's key
            # must not be empty even for a moment, as it would lose its TTL.
            commands.insert(record.op == "u", command([_HDEL, key, *nulls]))
        return commands


class Stream(DataType):
    redis_type = "stream"
    fills_key = False

    def __init__(self) -> None:
        self._packers = Packers()

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        fields = (without_gaps(row) if record.has_gaps else row) | {"op_code": record.op}
        append, _ = self._packers.of(fields)(fields, _XADD + word(key) + _ANY_ID, 3)
        return [append] if append else []


class String(DataType):
    redis_type = "string"

    def __init__(self, column: str) -> None:
        self._column = column

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        if row.get(self._column) is UNAVAILABLE:
            return []
        # Without GET, SET would overwrite a key of any type.
        command = ("SET", key, column_text(row, self._column, "value"), "GET")
        # An expire expression that lacks its input leaves the TTL as it is.
        return [pack_command((*command, "KEEPTTL") if record.has_gaps else command)]


class Set(DataType):
    redis_type = "set"
    fills_key = False

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return [pack_command(("SADD", key, member))]

    def delete(self, key: str, member: str) -> bytes:
        return pack_command(("SREM", key, member))


class SortedSet(DataType):
    redis_type = "zset"
    fills_key = False

    def __init__(self, score: str) -> None:
        self._score = score

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return [pack_command(("ZADD", key, self.score(row), member))]

    def score(self, row: Row) -> float:
        text = column_text(row, self._score, "score")
        try:
            score = float(text)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise RecordError(f"the score column {self._score} is not a number")
        return score

    def delete(self, key: str, member: str) -> bytes:
        return pack_command(("ZREM", key, member))


class JsonReplace(DataType):
    redis_type = "ReJSON-RL"

    def __init__(self, children: list[Path]) -> None:
        self._children = children

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        if not self._children and not (record.has_gaps and has_gap(row)):
            return [pack_command(("JSON.SET", key, "$", to_json(row)))]
        row = dict(row)
        for path in self._children:
            set_path(row, path, UNAVAILABLE)
        return [scripts.REPLACE_KEEPING.call((key,), *to_json_with_gaps(row))]


class JsonMerge(DataType):
    redis_type = "ReJSON-RL"
    keeps_unnamed_fields = True

    def __init__(self, merge: Merge) -> None:
        self._merge = merge

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return self._merge_at(key, (), without_gaps(row) if record.has_gaps else row)

    def _merge_at(self, key: str, path: Path, row: Row) -> list[bytes]:
        commands = self._merge(key, to_json(wrap(path, row)))
        if JsonText not in map(type, row.values()):
            return commands
        # A JSON column arrives whole, so members that it has lost must not survive the merge.
        cleared = {name: None for name, value in row.items() if type(value) is JsonText}
        return self._merge(key, to_json(wrap(path, cleared))) + commands


class JsonChild(JsonMerge):
    fills_key = False

    def __init__(self, merge: Merge, path: Path) -> None:
        super().__init__(merge)
        self._path = path
        self.json_path = "$" + "".join(f"[{to_json(name).decode()}]" for name in path)

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return self._merge_at(key, (*self._path, member), without_gaps(row) if record.has_gaps else row)


def column_text(row: Row, column: str, role: str) -> str:
    value = row.get(column)
    if value is None:
        raise RecordError(f"the {role} column {column} is {'null' if column in row else 'missing'}")
    if value is UNAVAILABLE:
        raise RecordError(f"the {role} column {column} {UNAVAILABLE_REASON}")
    return to_text(value)
