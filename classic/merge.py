"""The Lua merge: like JSON.MERGE, except that it stores a null instead of removing the member."""

from pathlib import Path

import msgspec

from rdi.transform.scripts import JSON_TEXT, TargetScript

SCRIPT = TargetScript(JSON_TEXT, Path(__file__).with_suffix(".lua"))

_NULL_MEMBER = b":null"  # may also be inside a string or an array
_NULL, _STAND_IN = msgspec.Raw(b"null"), msgspec.Raw(b"0")
_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_encode = msgspec.json.encode


def lua_merge(key: str, patch: bytes) -> list[bytes]:
    return [SCRIPT.call((key,), *arguments(patch))]


def arguments(patch: bytes) -> list[bytes]:
    """The script's ARGV for a patch, which is an object in compact JSON."""
    paths: list[bytes] = []
    without_nulls = _without_nulls(patch, b"$", paths)
    return [patch, without_nulls, *paths] if paths else [patch]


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
