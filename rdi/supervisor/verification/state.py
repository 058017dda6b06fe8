"""A pipeline's latest verification, and each table's last result, in the hash `keys.verification`."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from rdi.redis.client import Client
from rdi.store.streams import tallies
from rdi.store.streams.keys import Keys
from rdi.store.streams.tallies import Tally

LATEST, LAST, SCHEDULED, TABLE = "latest", "last", "scheduled_ms", "table:"

Status = Literal["running", "equal", "repaired", "differs", "incomplete", "cancelled"]
_WORST_FIRST: tuple[Status, ...] = "differs", "incomplete", "repaired", "equal"


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    sources: tuple[str, ...]
    tables: tuple[str, ...] | None = None  # None for all of theirs
    repairs: bool = False
    removes_unrecorded: bool = False
    rate: int | None = None
    is_scheduled: bool = False


class Run(msgspec.Struct, omit_defaults=True):
    id: str
    options: Options
    started_ms: int
    # waiting: for the changes and copies that are under way. listing: the keys that are in no record.
    phase: Literal["waiting", "comparing", "listing", "done", "cancelled"] = "waiting"
    tables: tuple[str, ...] = ()
    ended_ms: int = 0

    @property
    def is_over(self) -> bool:
        return self.phase in ("done", "cancelled")


class Result(msgspec.Struct, frozen=True):
    """Of one table, or of all that a verification compared."""

    status: Status
    ended_ms: int
    rows: int
    differences: int
    repaired: int
    unrecorded: int
    tables: int = 1


def status_of(tally: Tally) -> Status:
    if not tally.is_over:
        return "running"
    if tally.differences > tally.repaired:
        return "differs"
    return "incomplete" if tally.phase == "abandoned" else "repaired" if tally.differences else "equal"


def result_of(counted: list[Tally], ended_ms: int) -> Result:
    statuses = set(map(status_of, counted))
    return Result(
        next((each for each in _WORST_FIRST if each in statuses), "equal"),
        ended_ms,
        sum(each.rows for each in counted),
        sum(each.differences for each in counted),
        sum(each.repaired for each in counted),
        sum(each.count("unrecorded") for each in counted),
        len(counted),
    )


def latest(client: Client, keys: Keys) -> Run | None:
    text = client.hget(keys.verification, LATEST)
    return msgspec.json.decode(text, type=Run) if text else None


def tallies_of(run: Run, stored: Mapping[str, str]) -> dict[str, Tally]:
    """`stored` is the hash `keys.tallies`."""
    return {name: tallies.decode(stored.get(name), run.id) for name in run.tables}


class Results(msgspec.Struct, frozen=True):
    latest: Run | None
    last: Result | None  # of the last one that came to its end
    tables: dict[str, Result]


def results(client: Client, keys: Keys) -> Results:
    stored, decode = client.hgetall(keys.verification), msgspec.json.Decoder(Result).decode
    return Results(
        msgspec.json.decode(stored[LATEST], type=Run) if LATEST in stored else None,
        decode(stored[LAST]) if LAST in stored else None,
        {name.removeprefix(TABLE): decode(text) for name, text in stored.items() if name.startswith(TABLE)},
    )
