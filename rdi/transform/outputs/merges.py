"""The two ways to merge a row into a JSON document. They differ only in what a null field does.

Both replace a JSON column whole, with the nulls inside it, since the source always sends all of it.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache

import msgspec

from rdi.redis.resp import pack_command
from rdi.transform.expressions.base import Path
from rdi.transform.outputs import scripts
from rdi.transform.paths import wrap
from rdi.transform.values import JsonText, Row, to_json

# Takes a key, a path in its document and a row, and gives the commands that merge the row there.
Merge = Callable[[str, Path, Row], list[bytes]]

_MAY_HOLD_COLUMNS = frozenset({JsonText, dict})
_is_plain_name = re.compile(r"[\w.:@-]+").fullmatch  # every JSON module takes these in a path
_NULL_MEMBER = b":null"  # may also be inside a string or an array
_NULL = msgspec.Raw(b"null")
_STAND_IN = msgspec.Raw(b"\t0")  # compact JSON has no tab, so merge.lua can tell it from a value
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


def native_merge(key: str, path: Path, row: Row) -> list[bytes]:
    """Merges by JSON.MERGE: a null removes its member."""
    patch, columns = _patch_and_columns(key, path, row)
    merge = pack_command(("JSON.MERGE", key, "$", patch))
    if b"null" not in patch:
        return [merge, *columns]
    # On a missing key JSON.MERGE stores the nulls, which a replay would then remove.
    return [pack_command(("JSON.SET", key, "$", "{}", "NX")), merge, *columns]


def lua_merge(key: str, path: Path, row: Row) -> list[bytes]:
    """Merges by a script that needs no JSON.MERGE: a null is stored."""
    patch, columns = _patch_and_columns(key, path, row)
    return [scripts.MERGE.call((key,), *arguments(patch)), *columns]


def _patch_and_columns(key: str, path: Path, row: Row) -> tuple[bytes, list[bytes]]:
    """Returns the patch, with 0 for each JSON column, and the commands that then set those columns."""
    commands: list[bytes] = []
    rest = _without_columns(key, path, row, commands)
    return to_json(wrap(path, rest) if path else rest), commands


def _without_columns(key: str, path: Path, row: Row, commands: list[bytes]) -> Row:
    if _MAY_HOLD_COLUMNS.isdisjoint(map(type, row.values())):
        return row
    rest = dict(row)
    for name, value in row.items():
        if type(value) is dict:
            rest[name] = _without_columns(key, (*path, name), value, commands)
        elif type(value) is JsonText:
            rest[name] = 0
            commands.append(_put(key, (*path, name), value))
    return rest


def json_columns(row: Row) -> Iterator[Path]:
    """The paths of the values that a merge replaces whole, though they may be objects."""
    for name, value in row.items():
        if type(value) is dict:
            yield from ((name, *path) for path in json_columns(value))
        elif type(value) is JsonText:
            yield (name,)


def _put(key: str, path: Path, column: JsonText) -> bytes:
    if json_path := _json_path(path):
        return pack_command(("JSON.SET", key, json_path, to_json(column)))
    return scripts.MERGE.call((key,), *arguments(to_json(wrap(path, column))))


@lru_cache(maxsize=256)
def _json_path(path: Path) -> str | None:
    return "$" + "".join([f'["{name}"]' for name in path]) if all(map(_is_plain_name, path)) else None


def arguments(patch: bytes) -> list[bytes]:
    """The script's ARGV for a patch, which is an object in compact JSON."""
    paths: list[bytes] = []
    return [_without_nulls(patch, b"$", paths), *paths]


def _without_nulls(text: bytes, path: bytes, paths: list[bytes]) -> bytes:
    """Puts a stand-in for each null member, and adds one path for all those of an object."""
    if not (at_most := text.count(_NULL_MEMBER)):
        return text
    members = _members(text)
    if nulls := [name for name, value in members.items() if value == _NULL]:
        paths.append(path + _encode(nulls))
        members.update(dict.fromkeys(nulls, _STAND_IN))
    if len(nulls) < at_most:
        for name, value in members.items():
            if (inner := bytes(value)).startswith(b"{"):
                members[name] = msgspec.Raw(_without_nulls(inner, path + _encode([name]), paths))
    return _encode(members)
