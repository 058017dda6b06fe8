"""The commands that store and remove a row, for each Redis data type."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

from rdi.redis.resp import pack_command
from rdi.transform.events.decoder import Record
from rdi.transform.expected import Fields, Value
from rdi.transform.expressions.base import Path
from rdi.transform.outputs import scripts
from rdi.transform.outputs.fields import Packers, command, word
from rdi.transform.outputs.json_limits import may_be_refused
from rdi.transform.outputs.merges import Merge
from rdi.transform.paths import set_path, wrap
from rdi.transform.values import (
    UNAVAILABLE,
    UNAVAILABLE_REASON,
    RecordError,
    Row,
    holds_unsent,
    to_json,
    to_json_around_unsent,
    to_text,
    without_unsent,
)

_HSET, _HDEL, _XADD, _ANY_ID = map(word, ("HSET", "HDEL", "XADD", "*"))
_SCRATCH_KEY = "__rdi:trial"
_NO_MEMBER = "\0__rdi:none"


class DataType(ABC):
    redis_type: ClassVar[str]
    fills_key: ClassVar[bool] = True  # a row is the whole key, not one member of it
    keeps_unnamed_fields: ClassVar[bool] = False

    @abstractmethod
    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]: ...

    @abstractmethod
    def value(self, row: Row, record: Record) -> Value:
        """What `write` stores for a row that has no unsent values."""

    def delete(self, key: str, member: str) -> bytes:
        return pack_command(("DEL", key))

    def needs_unsent(self, row: Row) -> bool:
        """Whether what is stored for the row includes one of its unsent values."""
        return holds_unsent(row)

    def key_precheck(self, key: str) -> list[bytes]:
        """Returns commands that change nothing, need no more rights, and fail if the key has another type."""
        return []


class Hash(DataType):
    redis_type = "hash"
    keeps_unnamed_fields = True

    def __init__(self) -> None:
        self._packers = Packers()

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        key = word(key)
        store, nulls = self._packers.of(row)(row, _HSET + key, 2)
        commands = [store] if store else []
        if not nulls:
            return commands
        remove = command([_HDEL, key, *nulls])
        # An update removes last: its key must never be empty, or it would lose its TTL.
        # A new row removes first: its key is mostly missing, and then HDEL has nothing to search.
        return [*commands, remove] if record.op == "u" else [remove, *commands]

    def value(self, row: Row, record: Record) -> Fields:
        return _as_fields(row)

    def key_precheck(self, key: str) -> list[bytes]:
        return [pack_command(("HDEL", key, _NO_MEMBER))]


class Stream(DataType):
    redis_type = "stream"
    fills_key = False

    def __init__(self) -> None:
        self._packers = Packers()

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        fields = self._fields(without_unsent(row) if record.has_unsent else row, record)
        append, _ = self._packers.of(fields)(fields, _XADD + word(key) + _ANY_ID, 3)
        return [append] if append else []

    def value(self, row: Row, record: Record) -> Fields:
        return _as_fields(self._fields(row, record))

    @staticmethod
    def _fields(row: Row, record: Record) -> Row:
        return row | {"op_code": record.op}


class String(DataType):
    redis_type = "string"

    def __init__(self, column: str) -> None:
        self._column = column

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        if row.get(self._column) is UNAVAILABLE:
            return []
        # Without GET, SET would overwrite a key of any type.
        command = ("SET", key, self.value(row, record), "GET")
        # An expire expression that lacks its input leaves the TTL as it is.
        return [pack_command((*command, "KEEPTTL") if record.has_unsent else command)]

    def value(self, row: Row, record: Record) -> bytes:
        return column_text(row, self._column, "value").encode()

    def needs_unsent(self, row: Row) -> bool:
        return row.get(self._column) is UNAVAILABLE

    def key_precheck(self, key: str) -> list[bytes]:
        return [pack_command(("GET", key))]


class Members(DataType):
    """A data type in which a row is one member of a key."""

    fills_key = False
    remove_command: ClassVar[str]

    def delete(self, key: str, member: str) -> bytes:
        return pack_command((self.remove_command, key, member))

    def needs_unsent(self, row: Row) -> bool:
        return False

    def key_precheck(self, key: str) -> list[bytes]:
        return [self.delete(key, _NO_MEMBER)]


class Set(Members):
    redis_type = "set"
    remove_command = "SREM"

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return [pack_command(("SADD", key, member))]

    def value(self, row: Row, record: Record) -> None:
        return None


class SortedSet(Members):
    redis_type = "zset"
    remove_command = "ZREM"

    def __init__(self, score: str) -> None:
        self._score = score

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return [pack_command(("ZADD", key, self.value(row, record), member))]

    def value(self, row: Row, record: Record) -> float:
        text = column_text(row, self._score, "score")
        try:
            score = float(text)
        except ValueError:
            score = math.nan
        if math.isnan(score):
            raise RecordError(f"the score column {self._score} is not a number")
        return score


class Json(DataType):
    redis_type = "ReJSON-RL"

    def value(self, row: Row, record: Record) -> bytes:
        return to_json(row)

    def key_precheck(self, key: str) -> list[bytes]:
        return [pack_command(("JSON.TYPE", key, "$"))]

    def value_precheck(self, member: str, row: Row, record: Record) -> list[bytes]:
        """Returns commands that change nothing, and fail if the target refuses the row. Mostly none."""
        text = to_json(wrap(self._path_of(member), without_unsent(row) if record.has_unsent else row))
        if not may_be_refused(text):
            return []
        # A module may take a document whole that it refuses in parts, and the other way round.
        whole = pack_command(("JSON.SET", _SCRATCH_KEY, "$", text))
        return [whole, *self.write(_SCRATCH_KEY, member, row, record), pack_command(("DEL", _SCRATCH_KEY))]

    def _path_of(self, member: str) -> Path:
        return ()


class JsonReplace(Json):
    def __init__(self, children: list[Path]) -> None:
        self._children = children

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        # The script also keeps a TTL whose expression lacks its input.
        if not self._children and not record.has_unsent:
            return [pack_command(("JSON.SET", key, "$", to_json(row)))]
        row = dict(row)
        for path in self._children:
            set_path(row, path, UNAVAILABLE)
        return [scripts.REPLACE_KEEPING.call((key,), *to_json_around_unsent(row))]


class JsonMerge(Json):
    keeps_unnamed_fields = True

    def __init__(self, merge: Merge) -> None:
        self._merge = merge

    def write(self, key: str, member: str, row: Row, record: Record) -> list[bytes]:
        return self._merge(key, self._path_of(member), without_unsent(row) if record.has_unsent else row)


class JsonChild(JsonMerge):
    fills_key = False

    def __init__(self, merge: Merge, path: Path) -> None:
        super().__init__(merge)
        self._path = path

    def key_precheck(self, key: str) -> list[bytes]:
        return []  # beside a key of another type, a child waits for its parent

    def _path_of(self, member: str) -> Path:
        return (*self._path, member)


def _as_fields(row: Row) -> Fields:
    return {
        name: each.encode() if type(each) is str else b"%d" % each if type(each) is int
        else None if each is None else to_text(each).encode()
        for name, each in row.items()
    }  # fmt: skip


def json_path_of(path: Path) -> str:
    return "$" + "".join(f"[{to_json(name).decode()}]" for name in path)


def column_text(row: Row, column: str, role: str) -> str:
    value = row.get(column)
    if value is None:
        raise RecordError(f"the {role} column {column} is {'null' if column in row else 'missing'}")
    if value is UNAVAILABLE:
        raise RecordError(f"the {role} column {column} {UNAVAILABLE_REASON}")
    return to_text(value)
