"""What a verification has found in each table. The writer keeps it in the hash `keys.tallies`."""

from typing import Literal

import msgspec

from rdi.errors import Trouble
from rdi.store.streams.conditions import Command
from rdi.store.streams.keys import Keys

CURRENT = "verification"  # the field with the id of the one that is under way; the others are tables
ESTIMATE = "rows of "  # starts the field with a source's estimate of the rows to compare

# unrecorded: it looks like the table's, but no record has it, so it may be another program's.
Kind = Literal["missing", "different", "extra", "rejected", "unrecorded"]
Unit = Literal["keys", "members", "children", "rows"]
UNITS: dict[str, Unit] = {"key": "keys", "member": "members", "child": "children"}

_EXAMPLES_A_KIND = 10
_MOST_CHARACTERS = 200


class FieldExample(msgspec.Struct):
    """A side that has no such field is None."""

    field: str
    expected: str | None
    stored: str | None


class Example(msgspec.Struct, omit_defaults=True):
    kind: Kind
    key: str  # or a rejected row's own
    target: str = ""
    member: str | None = None
    fields: list[FieldExample] = []
    note: str = ""


class Tally(msgspec.Struct, omit_defaults=True):
    verification: str
    pass_id: str = ""
    # ending: the extra keys are counted, and any removal of them is left.
    phase: Literal["waiting", "comparing", "ending", "done", "abandoned"] = "waiting"
    trouble: Trouble | None = None  # why it was abandoned, or why extra keys stay
    lacks_rows: str = ""  # as in its pass
    recipes: tuple[str, ...] = ()  # of the table's outputs, when it began
    runs: int = 0
    rows: int = 0
    found: dict[Kind, dict[Unit, int]] = {}
    repaired: int = 0
    left_out: dict[str, int] = {}  # how many for each reason; 0 where all are
    examples: list[Example] = []

    @property
    def is_over(self) -> bool:
        return self.phase in ("done", "abandoned")

    @property
    def differences(self) -> int:
        return sum(self.count(kind) for kind in self.found if kind != "unrecorded")

    def count(self, kind: Kind) -> int:
        return sum(self.found.get(kind, {}).values())

    def add(self, kind: Kind, unit: Unit, count: int = 1) -> None:
        if count:
            counts = self.found.setdefault(kind, {})
            counts[unit] = counts.get(unit, 0) + count

    def wants_example(self, kind: Kind) -> bool:
        return sum(each.kind == kind for each in self.examples) < _EXAMPLES_A_KIND

    def leave_out(self, reason: str, count: int = 0) -> None:
        self.left_out[reason] = self.left_out.get(reason, 0) + count


def shortened(text: str | bytes) -> str:
    start = text[: 4 * _MOST_CHARACTERS + 1]
    start = start.decode(errors="backslashreplace") if isinstance(start, bytes) else start
    return start if len(start) <= _MOST_CHARACTERS else f"{start[:_MOST_CHARACTERS]}..."


def decode(text: str | bytes | None, verification: str) -> Tally:
    """A writer may store a tally late, after another verification has begun."""
    tally = msgspec.json.decode(text, type=Tally) if text else None
    return tally if tally and tally.verification == verification else Tally(verification)


def storing(keys: Keys, table: str, tally: Tally) -> Command:
    return "HSET", keys.tallies, table, msgspec.json.encode(tally).decode()
