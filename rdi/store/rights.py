"""Finds missing rights before a transaction, where Redis would apply the rest of it without them.

It refuses a transaction whole only for a queued command: not for WATCH, MULTI or a command in a script.
"""

from collections.abc import Iterable
from pathlib import Path

from rdi.store.link import Link
from rdi.transform.scripts import Script, TargetScript

_DENIED = Script(Path(__file__).with_name("lua") / "denied.lua")
_FRAME = {"WATCH", "MULTI"}


class Rights:
    """Asks once a connection. `key` is one that the user must be allowed to write."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._known: dict[Link, tuple[object, set[str]]] = {}

    async def check(self, link: Link, commands: Iterable[bytes]) -> None:
        session, denied = self._known.get(link, (None, set()))
        if session is None or session != link.session:
            asked = _FRAME.union(*(script.commands for script in TargetScript.loaded))
            (reply,) = await link.send(_DENIED.inline([], self._key, *asked))
            denied = set(map(bytes.decode, reply))
            self._known[link] = link.session, denied
        if denied:
            sent = b"".join(commands)
            used = (script for script in TargetScript.loaded if script.sha.encode() in sent)
            if missing := denied & _FRAME.union(*(_needs(script, denied) for script in used)):
                names = ", ".join(sorted(missing)).lower()
                raise link.outage(f"NOPERM this user has no permissions to run {names}")


def _needs(script: Script, denied: set[str]) -> set[str]:
    """Of a script that serves hashes too, a user who writes no JSON needs no JSON commands."""
    if "JSON.SET" in denied and any(command.startswith("H") for command in script.commands):
        return {command for command in script.commands if not command.startswith("JSON.")}
    return script.commands
