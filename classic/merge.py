"""The Lua merge: like JSON.MERGE, except that it stores a null instead of removing the member."""

from pathlib import Path

from rdi.transform.scripts import JSON_TEXT, TargetScript

SCRIPT = TargetScript(JSON_TEXT, Path(__file__).with_suffix(".lua"))


def lua_merge(key: str, patch: bytes) -> list[bytes]:
    return [SCRIPT.call((key,), patch)]
