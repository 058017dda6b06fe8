"""Rewords remedies for `redis-di run`. They name commands that talk to a service, and `run` has none."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from rdi.errors import Trouble
from rdi.store.streams.keys import Keys

_COMMAND = re.compile(r"""`redis-di (\S+) ((?:'[^']*'|"'")+|\S+) ([^`]+)`""")  # the name may be quoted


@dataclass(frozen=True)
class RunRemedies:
    _keys: Keys
    _url_file: Path | None  # that of a private RDI database

    def reword(self, trouble: Trouble) -> Trouble:
        return Trouble(trouble.message, trouble.remedy and _COMMAND.sub(self._in_place_of, trouble.remedy))

    def _in_place_of(self, found: re.Match[str]) -> str:
        command, name, flags = found.groups()
        if command == "reset":
            return f"`redis-di run` anew with `--reset {flags}`"
        if command == "start":
            return "`redis-di run` anew with that source's `active: true`"
        if command == "replay-dlq":
            return f"`redis-di run` anew with `--reset --table {name}`"
        if command == "list-dlq-records":
            queue = self._keys.dlq(self._keys.stream_prefix + shlex.split(name)[0])
            return f"the stream `{queue}` of the RDI database"
        if command == "acknowledge" and self._url_file:
            variable = f"RDI_REDIS_URL=$(cat {shlex.quote(str(self._url_file.absolute()))})"
            return f"`{variable} {found[0].strip('`')}` while `redis-di run` is running"
        if command == "acknowledge":
            return f"{found[0]} with the RDI database's URL in RDI_REDIS_URL"
        return found[0]
