"""Runs a row through its table's compiled plan, and notes what each of the job's blocks does to it."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rdi.authoring.server_checks import check_lookups
from rdi.collector.passes.nests import job_of
from rdi.collector.tables.checks import KeyedTable
from rdi.errors import RdiError
from rdi.pipeline.jobs import Job
from rdi.service.explain.reply import Step
from rdi.service.explain.sources import Found
from rdi.store.stages import Stages
from rdi.transform.batch import IGNORED, Batch, Fault, Prepared, Writes
from rdi.transform.blocks.standard import Block, Filter
from rdi.transform.claims import Destination, Placement
from rdi.transform.compiler import Compiler
from rdi.transform.events import decoder
from rdi.transform.events.batches import BatchDecoder
from rdi.transform.expected import Expectation
from rdi.transform.paths import ABSENT
from rdi.transform.plan import Plan
from rdi.transform.tables import Table
from rdi.transform.values import Row


class Place(NamedTuple):
    """Where an output puts a row."""

    target: str
    placement: Placement
    destination: Destination


@dataclass
class Trace:
    """What becomes of one row."""

    found: Found
    job: str
    key: Row = field(default_factory=dict)
    values: Row = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    fault: Fault | None = None
    filter: Filter | None = None  # that has kept the row out
    expectations: list[Expectation] = field(default_factory=list)
    places: list[Place] = field(default_factory=list)  # of a row that is not written: where it would be

    @property
    def is_written(self) -> bool:
        return not (self.fault or self.filter)


class Tracer:
    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._pipeline = stages.deployment.pipeline
        self._compiler = Compiler(self._pipeline, {}, stages.ask)
        self._plans: dict[Table, Plan] = {}
        self.current: Trace

    def job_of(self, table: KeyedTable) -> Job | None:
        return job_of(self._pipeline, table.name)

    async def plan(self, table: KeyedTable) -> Plan:
        if table.name not in self._plans:
            if job := self.job_of(table):
                await check_lookups(self._stages, job)
            plan = self._plans[table.name] = self._compiler.plan(table.name)
            # The plan does not know a wrapped filter as one. So it treats a filtered row as it does a
            # rejected one, and still works out the keys that the row would have.
            plan.blocks = [_Traced(block, self) for block in plan.blocks]
        return self._plans[table.name]

    async def trace(self, found: Found) -> Trace:
        plan, (key, value, unreadable) = await self.plan(found.table), found.row
        trace = self.current = Trace(found, plan.job)
        prepared = Prepared(Batch("", "", "", [key], [value]), [IGNORED], is_preview=True)
        try:
            record = decoder.decode(0, key, value)
            assert record
            trace.key, trace.values = deepcopy((record.key or {}, record.after or {}))
            record.failure = ("decode", unreadable) if unreadable else None
            await plan.apply([record], prepared, BatchDecoder(prepared.batch, {}).fresh)
            trace.fault = prepared.faults.get(0)
        except RdiError:  # a lookup's target is down, which is not the row's fault
            raise
        except Exception as error:  # as in the engine, a row can make a job raise anything
            trace.fault = Fault(plan.job, "transform", str(error))
        if fault := trace.fault:
            trace.steps.append(Step(name=fault.step, outcome="rejected", reason=fault.reason))
        writes = [each for each in prepared.actions if isinstance(each, Writes)]
        if trace.is_written:
            trace.expectations = [each.expectation for each in writes if each.expectation]
            trace.places = [
                Place(each.connection, each.placement, (row.key, row.member))
                for each in trace.expectations
                for row in each.rows
            ]
        else:
            trace.places = [
                Place(each.connection, claims.placement, destination)
                for each in writes
                for claims in each.claims[:1]
                for destination in claims.destinations
            ]
        return trace


class _Traced(Block):
    def __init__(self, block: Block, tracer: Tracer) -> None:
        super().__init__(block.step)
        self._block = block
        self._tracer = tracer

    async def run(self, records: list[decoder.Record]) -> list[decoder.Record]:
        if not records:
            return records
        block, trace, (record,) = self._block, self._tracer.current, records
        before = deepcopy(record.data)
        passed = await block.run(records)
        if record.failure:
            return passed
        if isinstance(block, Filter):
            expression = block.evaluators[0].expression.text.strip()
            trace.steps.append(
                Step(name=self.step, outcome="passed" if passed else "filtered", expression=expression)
            )
            trace.filter = None if passed else block
        else:
            changes = dict(_changes(before, record.data))
            sets = {name: value for name, value in changes.items() if value is not ABSENT}
            removes = [name for name in changes if name not in sets]
            trace.steps.append(
                Step(name=self.step, outcome="changed" if changes else "passed", sets=sets, removes=removes)
            )
        return passed


def _changes(before: Row, after: Row, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each field that has changed, by its dotted path, with its new value or ABSENT."""
    for name in after | before:
        old, new = before.get(name, ABSENT), after.get(name, ABSENT)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from _changes(old, new, f"{prefix}{name}.")
        elif old != new or isinstance(old, bool) != isinstance(new, bool):
            yield f"{prefix}{name}", new
