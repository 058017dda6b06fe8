"""Why a table is not in step. Each stage keeps what it knows in one hash, from which the status is made.

A field is `<kind>:<table>`, with the table named as its stream is: source.schema.table.
"""

from typing import Literal

import msgspec

from rdi.errors import Trouble
from rdi.store.streams.keys import Keys

# waiting: the collector cannot follow the table; it clears this itself.
# stale: keys may be wrong until the next pass, whose beginning clears this.
# gap: a stream or an archive has missed changes; only the user clears this.
# differs: a verification has found differences; the next one clears this, and so does a pass.
Kind = Literal["waiting", "stale", "gap", "differs"]
PASS, SWEPT = "pass", "swept"
RESET_TABLE = "run `redis-di reset <pipeline> --table <table>`"  # the status fills in the names
ANY_EXTERNAL = "external"  # the field of `keys.losses` for all external tables; others name a stream

Command = tuple[str, ...]


class Progress(msgspec.Struct, frozen=True):
    """A table's latest pass, as its collector last told. It is over once `swept` holds its id."""

    pass_id: str
    reason: str
    rows: int = 0
    expected_rows: int = 0
    started_ms: int = 0  # 0 while it waits for its turn
    rows_a_second: float = 0
    waits_for: str = ""  # what holds it up, if anything but its rate
    is_read: bool = False  # its `end` mark is sent, so only the removal of old keys is left
    is_forced: bool = False  # kept for an external table, whose `end` mark a command appends


def setting(keys: Keys, kind: Kind, table: str, trouble: Trouble) -> Command:
    return "HSET", keys.conditions, f"{kind}:{table}", msgspec.json.encode(trouble).decode()


def clearing(keys: Keys, kind: Kind, table: str) -> Command:
    return "HDEL", keys.conditions, f"{kind}:{table}"


def progressing(keys: Keys, table: str, progress: Progress) -> Command:
    return "HSET", keys.conditions, f"{PASS}:{table}", msgspec.json.encode(progress).decode()


def sweeping_done(keys: Keys, table: str, pass_id: str) -> Command:
    return "HSET", keys.conditions, f"{SWEPT}:{table}", pass_id
