"""Packs a Redis command. hiredis's own type hint allows only one word."""

from collections.abc import Callable, Iterable
from typing import cast

import hiredis

Command = tuple[str | bytes, ...]
pack_command = cast(Callable[[tuple[str | bytes | int | float, ...]], bytes], hiredis.pack_command)


def pack_each(commands: list[Command], tail: Command) -> Iterable[bytes]:
    """Packs commands that all go on with the same words."""
    if not tail:
        return map(pack_command, commands)
    ending = pack_command(tail).partition(b"\n")[2]
    return [
        b"*%d\r\n%b%b" % (len(each) + len(tail), pack_command(each).partition(b"\n")[2], ending)
        for each in commands
    ]
