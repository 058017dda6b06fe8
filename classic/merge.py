"""The Lua merge: like JSON.MERGE, except that it stores a null instead of removing the member."""

from pathlib import Path

import msgspec

from rdi.transform.scripts import JSON_PATH, JSON_TEXT, TargetScript

_HERE = Path(__file__).parent
# Lua defines a script's functions anew at each call, so the usual case ends before most of them.
SCRIPT = TargetScript(JSON_PATH, _HERE / "merge_start.lua", JSON_TEXT, _HERE / "merge.lua")

_NULL_MEMBER = b":null"  # may also be inside a string or an array
_NULL = msgspec.Raw(b"null")
_STAND_IN = msgspec.Raw(b"\t0")  # compact JSON has no tab, so merge.lua can tell it from a value
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


def lua_merge(key: str, patch: bytes) -> list[bytes]:
    return [SCRIPT.call((key,), *arguments(patch))]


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
