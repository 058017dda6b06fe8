"""What an output stores for a row, as data. `verify` and `explain` compare it, and `try` shows it."""

from msgspec import Struct

from rdi.transform.claims import Placement
from rdi.transform.expressions.base import Path

PERSISTS = -1  # in place of a TTL, as Redis has it

Fields = dict[str, bytes | None]  # of a hash or a stream's entry; None for one that is not stored
# Bytes are a string's text, or a document as JSON. A number is a score, and a set's member has no value.
Value = Fields | bytes | float | None


class Expected(Struct, array_like=True, gc=False):
    entry: int
    key: str
    member: str
    value: Value
    ttl: int | None = None  # in seconds, if the write sets or removes one
    owner: bytes = b""  # where rows can share the key or member
    whole: tuple[Path, ...] = ()  # the objects that a merge replaces, as they are JSON columns
    is_removed: bool = False


class Expectation(Struct):
    """One output's part of some rows."""

    connection: str
    output: str  # its place in the job
    placement: Placement
    rows: list[Expected] = []
    left_out: str = ""  # why none of it has one right value
    unsure: dict[str, str] = {}  # the same for single fields, by name
    unsure_value: str = ""  # and for all but the presence of a key or member
    has_sure_ttl: bool = True
