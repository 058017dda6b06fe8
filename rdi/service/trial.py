"""Runs one row through a pipeline's folder, for `redis-di try`. Nothing is written anywhere."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rdi.collector import kinds
from rdi.collector.browsing import pick_table
from rdi.errors import ConfigurationError
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.draft import Draft, read_folder
from rdi.pipeline.jobs import Job, Lookup
from rdi.pipeline.load import validate
from rdi.pipeline.model import Pipeline
from rdi.pipeline.problems import Place
from rdi.pipeline.references import names_in, resolve
from rdi.pipeline.selectors import literals
from rdi.service.records import source_names
from rdi.service.secrets import SecretStore, with_tls_secrets
from rdi.service.validation import check_lookups, impatient_stages
from rdi.state import StateFolder
from rdi.store.keys import Keys
from rdi.store.stages import Deployment
from rdi.transform import events
from rdi.transform.expressions import check_expression
from rdi.transform.preview import Preview, preview_entry, sample_entry
from rdi.transform.tables import identify, server_names
from rdi.transform.values import Row

# Stands for a setting of a server that the trial does not connect to. It passes as a name and as a port.
_UNUSED = "1"
_USUAL_SCHEMAS = {"postgresql": "public", "sqlserver": "dbo"}


class Given(NamedTuple):
    before: Row | None
    after: Row | None
    key: list[str]


class Trial:
    def __init__(
        self,
        folder: Path,
        pipeline_name: str,
        state_folders: Iterable[Path],
        subject: str,
        source: str | None,
        remark: Callable[[str], None],
    ) -> None:
        draft = read_folder(folder)
        self._variables = _stored_secrets(state_folders, pipeline_name, draft) | dict(os.environ)
        self._draft = replace(draft, content=with_tls_secrets(draft.content, self._variables))
        self._remark = remark
        self._pipeline = self._load(connecting_to=None)
        self._job = next((job for job in self._pipeline.jobs if _is_called(job, subject)), None)
        self._table = _table_of(self._job) if self._job else subject
        first, _, rest = self._table.partition(".")
        if "." in rest and first in self._pipeline.config.sources:  # as a stream or a DLQ is named
            source, self._table = source or first, rest
        self._source = self._choose_source(source)

    def _load(self, connecting_to: Place | None) -> Pipeline:
        """Only the servers that we connect to need their references set."""
        unused, needed = set[str](), set[str]()
        for place in resolve(self._draft, self._variables)[1]:
            is_server = place[0] in ("sources", "targets")
            is_unused = is_server and place[: len(connecting_to or ())] != connecting_to
            (unused if is_unused else needed).update(names_in(self._draft.find(place)[1]))
        stand_ins = dict.fromkeys(unused - needed, _UNUSED)
        return validate(self._draft, stand_ins | self._variables, check_expression)

    def _choose_source(self, given: str | None) -> str:
        names = list(self._pipeline.config.sources)
        wanted = [given] if given else literals(self._job.source.server_name or []) if self._job else []
        chosen = [name for name in names if name in wanted] or ([] if given else names)
        listing = [name for name in chosen if self._listed_as(name)]
        if len(chosen := listing or chosen) != 1:
            choices = ", ".join(names) or "config.yaml has none"
            raise ConfigurationError(
                f"cannot tell which source has {self._table}", f"pass --source ({choices})"
            )
        return chosen[0]

    def _listed_as(self, source: str) -> str | None:
        tables = self._pipeline.config.sources[source].tables
        for spelling in (self._table, self._table.partition(".")[2]):
            try:
                return pick_table(spelling, tables)
            except ConfigurationError:
                continue
        return None

    def of_source_row(self, where: Mapping[str, str]) -> Preview:
        source = self._load(("sources", self._source)).config.sources[self._source]
        if source.type == "external":
            raise ConfigurationError(f"the source {self._source} is external", "give a row with --row")
        with kinds.module_for(self._source, source).browse(self._source, source) as browser:
            _, key, value = browser.sample(self._table, where)
        record = events.decode(0, key, value)
        assert record
        return self._run(record.origin, key, value)

    def of_given(self, given: Given) -> Preview:
        source = self._pipeline.config.sources[self._source]
        listed = self._listed_as(self._source)
        row = given.after or given.before or {}
        columns = given.key or (listed and source.tables[listed].keys) or []
        if not columns:
            columns = ["id" if "id" in row else next(iter(row))]
            self._remark(f"taking {columns[0]} for the table's key; --key names another")
        if lacking := [column for column in columns if column not in row]:
            raise ConfigurationError(f"the row lacks its key column {lacking[0]}")
        origin = self._origin(max(listed or "", self._table, key=lambda name: name.count(".")))
        return self._run(
            origin, *sample_entry({"before": given.before, "after": given.after}, True, origin, columns)
        )

    def _origin(self, table: str) -> events.Origin:
        source = self._pipeline.config.sources[self._source]
        kind = source.connection.type if source.connection else ""
        selected = self._job.source if self._job else None
        namespace, _, name = table.rpartition(".")
        named = literals(selected.db or []) if selected else []
        databases = [getattr(source.connection, "database", None), *named, *source.databases]
        db = next(filter(None, databases), None)
        if kind in ("mysql", "mariadb", "mongodb"):
            return events.Origin(name=self._source, db=namespace or db, table=name)
        schema = namespace or next(iter(source.schemas), _USUAL_SCHEMAS.get(kind))
        return events.Origin(name=self._source, db=db, schema=schema, table=name)

    def _run(self, origin: events.Origin, key: bytes, value: bytes) -> Preview:
        sources = self._pipeline.config.sources
        table = identify(origin, "", sources)
        job = self._pipeline.job_for(server_names(table, sources), table.db, table.schema, table.name)
        if self._job and job is not self._job:
            raise ConfigurationError(
                f"{self._job.file} does not select {table}", "correct the job's `source`"
            )
        self._remark(
            f"{table} goes through {job.file}" if job else f"{table} has no job, so the defaults apply"
        )
        looks_up = job and any(isinstance(block, Lookup) for block in job.transform)
        pipeline = self._load(("targets",)) if looks_up else self._pipeline

        async def run() -> Preview:
            no_database = RedisConnection(host=_UNUSED, port=1)
            with impatient_stages(Deployment("", Keys(""), no_database, pipeline)) as stages:
                if job:
                    await check_lookups(stages, job)
                return await preview_entry(pipeline, origin, key, value, stages.ask)

        return asyncio.run(run())


def _stored_secrets(folders: Iterable[Path], pipeline: str, draft: Draft) -> dict[str, str]:
    for folder in folders:
        if os.access(folder / "secrets", os.R_OK):
            return SecretStore(StateFolder(folder)).variables(pipeline, source_names(draft.content))
    return {}


def _is_called(job: Job, subject: str) -> bool:
    file = Path(job.file)
    return subject == job.name or Path(subject).name == file.name


def _table_of(job: Job) -> str:
    tables = [] if job.source.is_default else literals(job.source.table or [])
    if not tables:
        raise ConfigurationError(f"{job.file} names no one table", "name a table in its place")
    return ".".join([*literals(job.source.schema_ or [])[:1], tables[0]])
