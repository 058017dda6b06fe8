"""What a processor, the supervisor or a command asks of a collector. Requests wait in a stream of its own.

A table is named as its stream is: source.schema.table.
"""

from typing import Literal

import msgspec

from rdi.store.streams.keys import Keys

FIELD = "request"


class Recopy(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Asks for passes."""

    cause: Literal["reset", "deploy", "repair"]
    reason: str  # for the status, as in "the target was flushed"
    tables: tuple[str, ...] | None = None  # None for all of the source's
    recipes: tuple[str, ...] | None = None  # of the outputs to write; None for all
    is_forced: bool = False
    is_urgent: bool = False  # the target is empty, so the source is not spared
    has_gap: bool = False  # changes were lost, which streams and archives cannot make up for
    only_unknown: bool = False  # it leaves out the tables that the collector follows


class Fetch(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Asks for the rows that have given values. Each value is spelled as it would be in a key."""

    table: str
    columns: tuple[str, ...]
    values: tuple[tuple[str, ...], ...]
    with_children: bool = False  # the rows nested in these are sent, and written, first
    reason: str = ""  # if given, the status shows it, and the request stays until its rows are written


class Loss(msgspec.Struct, frozen=True, tag=True):
    """Says that the RDI database has lost data, so the stored position may be older than the source's.

    It counts as a gap even if the log is read again, as an unacknowledged gap may be among what was lost.
    """

    reason: str


class Barrier(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Asks to be served only once the streams have the earlier fetches, and the passes that are due."""

    id: str  # names the key by which the collector tells that it has served it
    tables: tuple[str, ...] | None = None  # None for all of the source's
    follows_log: bool = True  # and all that the source had committed
    seconds: float = 3600  # after which the collector drops it unserved, counted from when it reads it

    def covers(self, table: str) -> bool:
        return self.tables is None or table in self.tables


class Verify(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Asks for the passes of a verification, in place of any earlier one's."""

    id: str
    tables: tuple[str, ...] = ()
    repairs: bool = False
    rate: int | None = None  # in rows a second
    is_urgent: bool = False  # someone waits for it, so the source is not spared


Request = Recopy | Fetch | Loss | Barrier | Verify

decode_request = msgspec.json.Decoder(Request).decode


def posting(keys: Keys, source: str, request: Request) -> tuple[str, ...]:
    """The command that hands a request to a source's collector."""
    return "XADD", keys.of_source(source).requests, "*", FIELD, msgspec.json.encode(request).decode()
