"""A verification as the API reports it."""

from datetime import UTC, datetime
from typing import Literal

import msgspec
from pydantic import BaseModel, Field

from rdi.errors import Trouble
from rdi.redis.client import Client
from rdi.service.tables import Message, Problem
from rdi.store.meter import now_ms
from rdi.store.streams import tallies
from rdi.store.streams.tallies import Kind, Tally, Unit
from rdi.supervisor.status import View
from rdi.supervisor.verification import state
from rdi.supervisor.verification.state import Result, Run, Status

Counts = dict[Unit, int]


class FieldExample(BaseModel):
    field: str
    expected: str | None = Field(
        description="As text, cut if it is long; null if there should be no such field"
    )
    stored: str | None


class Example(BaseModel):
    kind: Kind
    key: str = Field(description="For a rejected row, its own key")
    target: str = ""
    member: str | None = None
    fields: list[FieldExample] = []
    note: Message = ""


class LeftOut(BaseModel):
    what: str
    count: int | None = Field(description="Null where it holds for all rows")


class TableReport(BaseModel):
    status: Status
    rows: int
    missing: Counts = {}
    different: Counts = {}
    extra: Counts = {}
    rejected: Counts = {}
    unrecorded: Counts = Field({}, description="They look like the table's, and count as no difference")
    repaired: int
    left_out: list[LeftOut]
    examples: list[Example]
    problem: Problem | None


class Report(BaseModel):
    id: str
    status: Status
    phase: Literal["waiting", "comparing", "listing", "done", "cancelled"]
    waits_for: Message | None
    repair: bool
    scheduled: bool
    started_at: datetime
    ended_at: datetime | None
    rows: int
    expected_rows: int = Field(description="The sources' estimate")
    differences: int
    repaired: int
    unrecorded: int
    tables: dict[str, TableReport]


class Last(BaseModel):
    status: Status
    ended_at: datetime
    age_seconds: float
    tables: int
    rows: int
    differences: int
    repaired: int
    unrecorded: int


def _time(ms: int) -> datetime:
    return datetime.fromtimestamp(ms / 1000, UTC)


def last_of(result: Result) -> Last:
    age = max(0, now_ms() - result.ended_ms) / 1000
    return Last(**msgspec.structs.asdict(result), ended_at=_time(result.ended_ms), age_seconds=age)


def report_of(client: Client, view: View, run: Run, failure: str | None) -> Report:
    stored = client.hgetall(view.keys.tallies)
    found = state.tallies_of(run, stored)
    result = state.result_of(list(found.values()), run.ended_ms)
    estimates = (int(rows) for name, rows in stored.items() if name.startswith(tallies.ESTIMATE))
    return Report(
        id=run.id,
        status=result.status if run.phase == "done" else "cancelled" if run.is_over else "running",
        phase=run.phase,
        waits_for=None if run.is_over else _waits_for(view, run, failure),
        repair=run.options.repairs,
        scheduled=run.options.is_scheduled,
        started_at=_time(run.started_ms),
        ended_at=_time(run.ended_ms) if run.is_over else None,
        rows=result.rows,
        expected_rows=max(result.rows, sum(estimates)),
        differences=result.differences,
        repaired=result.repaired,
        unrecorded=result.unrecorded,
        tables={name: _table(view, run, name, each) for name, each in found.items()},
    )


def _waits_for(view: View, run: Run, failure: str | None) -> str | None:
    if view.errors:
        return f"the pipeline, which is in error: {view.errors[0][1].message}"
    if view.status != "started":
        return f"the pipeline, which is {view.status}"
    if stopped := [
        each.source
        for each in view.components
        if each.source in run.options.sources and each.status == "stopped"
    ]:
        return f"the source {stopped[0]}, which is not active"
    return failure or ("the changes and copies that are under way" if run.phase == "waiting" else None)


def _table(view: View, run: Run, name: str, tally: Tally) -> TableReport:
    trouble: Trouble | None = tally.trouble and tally.trouble.naming(view.name, name)
    return TableReport(
        status="cancelled" if run.is_over and not tally.is_over else state.status_of(tally),
        rows=tally.rows,
        repaired=tally.repaired,
        left_out=[LeftOut(what=what, count=count or None) for what, count in tally.left_out.items()],
        examples=msgspec.to_builtins(tally.examples),
        problem=trouble and Problem(message=trouble.message, remediation=trouble.remedy),
        **{str(kind): counts for kind, counts in tally.found.items()},
    )
