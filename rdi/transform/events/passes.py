"""What a table's stream says about passes and fetches: the marks around them, and the label on their rows.

docs/internals/convergence.md explains both.
"""

from typing import Literal

import msgspec

MARK_KEY = b"mark"  # an entry's `key`; its `value` is a Mark

# copy: every output is written as by an insert. repair: nothing is appended, and no TTL begins anew.
# fetch: nothing is appended. verify: the rows are compared, and written as by a repair if they differ.
Mode = Literal["copy", "repair", "fetch", "verify"]
MarkKind = Literal["begin", "end", "sweep", "gap", "abandon"]


class Verification(msgspec.Struct, frozen=True, omit_defaults=True):
    """The run of `verify` that a pass belongs to."""

    id: str
    repairs: bool = False


class Pass(msgspec.Struct, frozen=True, omit_defaults=True):
    """One reading of a whole table."""

    id: str  # random
    mode: Mode = "copy"
    recipes: tuple[str, ...] | None = None  # of the outputs to write; None for all
    removes: bool = True  # False if a row that is not read may still be meant to stay
    doubt: str = ""  # why it removes nothing, for the status, if rows that it does not read may be gone
    is_requested: bool = False  # by a reset or a deploy, so it may remove most of a table's keys
    is_forced: bool = False  # it also removes the keys whose removal waits
    suspicion: str = ""  # why the read may be wrong, so that it removes keys only if it is forced
    identities: tuple[str, ...] = ()  # the source's, after those of the servers that it took over from
    gap: str = ""  # why changes were missed, which streams and archives cannot make up for
    verification: Verification | None = None
    lacks_rows: str = ""  # of a verification: why a row may rightly have no key


class Reading(msgspec.Struct, frozen=True, omit_defaults=True):
    """Labels rows that were read by a query, and not from the log."""

    mode: Mode
    recipes: tuple[str, ...] | None = None
    pass_id: str = ""  # empty for a fetch
    number: int = 0  # of this run in its pass, from 1; 0 where runs are not counted
    verification: Verification | None = None

    @property
    def keeps_ttls(self) -> bool:
        return self.mode in ("repair", "verify")


class MarkSource(msgspec.Struct, frozen=True, omit_defaults=True):
    """Names the table as an event's `source` does."""

    connector: str | None = None
    name: str | None = None
    db: str | None = None
    schema: str | None = None
    table: str | None = None
    ts_ms: int | None = None


class Mark(msgspec.Struct, frozen=True, omit_defaults=True):
    """An entry that holds no row. The writer acts on it once all entries before it are written."""

    # sweep: the writer's note to itself, to go on removing keys after the changes that wait.
    # gap: changes were missed, and no pass follows that could tell of it.
    # abandon: a verification will not reach its end, for the reason in its `doubt`.
    kind: MarkKind
    source: MarkSource
    of: Pass | None = None
    runs: int = 0  # at an end: how many counted runs the pass has sent


def entry_of(mark: Mark) -> tuple[bytes, bytes]:
    return MARK_KEY, msgspec.json.encode(mark)


decode_mark = msgspec.json.Decoder(Mark).decode
