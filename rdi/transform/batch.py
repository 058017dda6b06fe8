"""What the stages hand to each other. All of it is plain data, so it can cross processes."""

from bisect import bisect_right
from itertools import accumulate
from typing import Literal

from msgspec import Struct, field

from rdi.transform.claims import Claims, Wanted
from rdi.transform.events.entry_keys import RUN_PREFIX, rows_in
from rdi.transform.events.passes import MARK_KEY, MarkKind, MarkSource, Pass, Reading
from rdi.transform.expected import Expectation

# A row's outcome is its opcode or one of these.
IGNORED, FILTERED, DUPLICATE = "", "f", "x"
_MAX_REASON = 2000


class Batch(Struct):
    """Consecutive entries of one stream. Each row has an index, and so has an entry with no rows."""

    stream: str
    consumer: str  # holds exactly these entries as pending
    last_id: str
    keys: list[bytes]
    values: list[bytes]
    counts: list[int] = []  # each entry's rows
    starts: list[int] = []  # each entry's first index, and then the number of indexes

    def __post_init__(self) -> None:
        if self.starts:
            return
        if MARK_KEY in self.keys or RUN_PREFIX in b"".join(self.keys):
            self.counts = list(map(rows_in, self.keys, self.values))
            self.starts = list(accumulate([count or 1 for count in self.counts], initial=0))
        else:
            self.counts, self.starts = [1] * len(self.keys), list(range(len(self.keys) + 1))

    @property
    def rows(self) -> int:
        return sum(self.counts)

    def entry_of(self, index: int) -> int:
        return bisect_right(self.starts, index) - 1


class Fault(Struct):
    """Why a row is rejected to the DLQ."""

    job: str
    step: str
    reason: str

    def __post_init__(self) -> None:
        # The reason may quote a value that a job has made, which need not be valid text.
        self.reason = self.reason[:_MAX_REASON].encode(errors="replace").decode()


class KeyShape(Struct, frozen=True):
    """The form of a table's default keys."""

    owner: str  # source.schema.table
    table: str
    columns: tuple[str, ...]
    numeric: tuple[bool, ...]


class Subject(Struct, frozen=True):
    """The table that an action is for. The index of records stores it."""

    table: str  # source.schema.table
    parts: tuple[str, str | None, str | None, str]  # those of a transform.tables.Table
    stream: str
    origin: MarkSource
    recipes: tuple[str, ...]  # of its outputs
    can_fetch: bool


class Writes(Struct, tag=True):
    """Commands for one target. Those of one entry are applied together or not at all."""

    connection: str
    job: str
    subject: Subject
    entries: list[int]
    commands: list[list[bytes]]  # packed
    default_keys: KeyShape | None = None
    prechecks: dict[int, list[bytes]] = {}  # by entry; see store/target/prechecks.py
    claims: list[Claims] = []
    if_missing: dict[int, Wanted] = {}  # by entry: what to fetch if its write is undone for a missing key
    reading: Reading | None = None
    unsure: tuple[str, ...] = ()  # the recipes that could not work out the key of a snapshot's row
    # Where the rows are only described, each output has writes of its own, with these:
    expectation: Expectation | None = None
    rows: int = 0  # that were read; the first output's writes tell
    rejected: list[tuple[str, Fault]] = []  # the same for the rows that the job rejects, with their keys


class Truncation(Struct):
    """How release 0.1.0 found an output's keys: by the default shape or, given a path, nested in `table`."""

    connection: str
    owner: str
    table: str
    redis_type: str
    has_known_shape: bool = True
    parent_key: str | None = None
    path: str | None = None
    children: bytes | None = None  # a parent's rule for lua/set_aside.lua


class Upkeep(Struct, tag=True):
    """A mark or a TRUNCATE, for the table's records in its targets."""

    kind: Literal[MarkKind, "truncate"]
    subject: Subject
    job: str
    entry: int
    connections: list[str]
    of: Pass | None = None
    runs: int = 0
    keeps_history: bool = False  # an output has what no pass can give again
    truncations: list[Truncation] = []
    left_out: dict[str, str] = {}  # by recipe: why a verification does not compare the output
    connection_of: dict[str, str] = {}  # by recipe, for a verification


class Prepared(Struct):
    """A transformed batch: each row's outcome, what to do in the targets, and the rejected rows."""

    batch: Batch
    outcomes: list[str]
    actions: list[Writes | Upkeep] = field(default_factory=list)
    faults: dict[int, Fault] = field(default_factory=dict)
    fetches: list[Wanted] = field(default_factory=list)
    markers: dict[str, str] = {}  # to store before this batch, and those written with it, are acknowledged
    is_preview: bool = False  # its writes are described, and never sent
