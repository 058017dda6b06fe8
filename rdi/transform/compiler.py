"""Compiles a pipeline's jobs, and fits them to each table."""

from collections.abc import Iterator, Mapping, Sequence

from rdi.errors import ConfigurationError
from rdi.pipeline import jobs
from rdi.pipeline.model import Pipeline
from rdi.transform import blocks, data_types
from rdi.transform.data_types import DataType, Merge
from rdi.transform.lookup import Ask, Lookup
from rdi.transform.output import Output
from rdi.transform.places import Places
from rdi.transform.plan import Plan
from rdi.transform.tables import Table, server_names


class Compiler:
    def __init__(self, pipeline: Pipeline, merges: Mapping[str, Merge], ask: Ask) -> None:
        """`merges` names the connections that do not use JSON.MERGE."""
        self._pipeline = pipeline
        self._settings = pipeline.config.processors.effective()
        self._merges = merges
        self._blocks = {id(job): list(_compile_blocks(job, ask)) for job in pipeline.jobs}

    def plan(self, table: Table) -> Plan:
        names = server_names(table, self._pipeline.config.sources)
        job = self._pipeline.job_for(names, table.db, table.schema, table.name)
        full_rows = job is not None and job.source.row_format == "full"
        outputs = [
            Output(
                f"output[{index}] redis.write", spec, self._data_type(spec, table),
                Places(spec, table.name, full_rows), str(table),
            )
            for index, spec in enumerate(job.output if job else [jobs.Write()])
        ]  # fmt: skip
        return Plan(table, job.label if job else "", full_rows, self._blocks[id(job)] if job else [], outputs)

    def _data_type(self, spec: jobs.Write, table: Table) -> DataType:
        merge = self._merges.get(spec.connection, data_types.native_merge)
        if spec.nest:
            return data_types.JsonChild(merge, spec.nest.segments)
        children = [nest.segments for nest in self._nests_in(table, spec)]
        match spec.data_type or ("json" if children else self._settings.target_data_type):
            case "hash":
                return data_types.Hash()
            case "stream":
                return data_types.Stream()
            case "set":
                return data_types.Set()
            case "sorted_set":
                return data_types.SortedSet(spec.args.score or "")
            case "string":
                return data_types.String(spec.args.value or "")
        strategy = spec.on_update or ("merge" if children else self._settings.json_update_strategy)
        if strategy == "merge" or () in children:
            return data_types.JsonMerge(merge)
        return data_types.JsonReplace(children)

    def _nests_in(self, table: Table, spec: jobs.Write) -> Iterator[jobs.Nest]:
        for job in self._pipeline.jobs:
            for child in job.output:
                nest = child.nest
                if not nest or child.connection != spec.connection:
                    continue
                parent = nest.parent
                wanted: list[tuple[str | None, Sequence[str | None]]] = [
                    (parent.schema_, [table.schema or table.db]),
                    (parent.db, [table.db]),
                    (parent.server_name, server_names(table, self._pipeline.config.sources)),
                ]
                if not all(_is_among(name, actual) for name, actual in wanted):
                    continue
                if nest.parent.table == table.name:
                    yield nest
                elif nest.parent.table.casefold() == table.name.casefold() and not spec.key:
                    raise ConfigurationError(
                        f"job {job.label} nests into {nest.parent.table}, but the table's keys start with "
                        f"{table.name}; spell nest.parent.table as the source does"
                    )


def _is_among(wanted: str | None, names: Sequence[str | None]) -> bool:
    return wanted is None or wanted.casefold() in (name.casefold() for name in names if name)


def _compile_blocks(job: jobs.Job, ask: Ask) -> Iterator[blocks.Block]:
    full_rows = job.source.row_format == "full"
    for index, spec in enumerate(job.transform):
        step = f"transform[{index}] {spec.uses}"
        match spec:
            case jobs.AddField():
                yield from (blocks.AddField(step, field) for field in spec.fields)
            case jobs.RemoveField():
                yield from (blocks.RemoveField(step, field) for field in spec.fields)
            case jobs.RenameField():
                yield from (blocks.RenameField(step, field) for field in spec.fields)
            case jobs.Filter():
                yield blocks.Filter(step, spec, full_rows)
            case jobs.Map():
                yield blocks.Map(step, spec, full_rows)
            case jobs.Lookup():
                yield Lookup(step, spec, ask)
