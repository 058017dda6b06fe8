"""Runs one row through a pipeline that need not be deployed. Nothing is written anywhere."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from rdi.authoring.catalog import Catalog
from rdi.authoring.check import refuse
from rdi.authoring.jobs.checks import job_mistakes
from rdi.authoring.server_checks import check_lookups, impatient_stages
from rdi.authoring.trial.subject import Subject
from rdi.collector import registry
from rdi.collector.tables.browsing import sample
from rdi.errors import ConfigurationError, RdiError
from rdi.pipeline.config import RedisConnection
from rdi.pipeline.files.draft import Draft
from rdi.pipeline.jobs import Lookup
from rdi.pipeline.load import validate
from rdi.pipeline.model import Pipeline
from rdi.pipeline.problems import Mistake, Place
from rdi.pipeline.secrets.implied import with_libpq_password, with_tls_secrets
from rdi.pipeline.secrets.marking import Variable
from rdi.pipeline.secrets.references import names_in, resolve
from rdi.store.stages import Deployment
from rdi.store.streams.keys import Keys
from rdi.transform.events import decoder
from rdi.transform.expressions.compiler import check_expression
from rdi.transform.preview import Preview, preview_entry, sample_entry
from rdi.transform.tables import identify, server_names
from rdi.transform.values import Row

# Stands for a setting of a server that the trial does not connect to. It passes as a name and as a port.
_UNUSED = "1"


class Trial:
    def __init__(
        self,
        draft: Draft,
        variables: Mapping[str, Variable],
        pipeline_name: str,
        subject: str,
        source: str | None,
        remark: Callable[[str], None],
    ) -> None:
        """`subject` names a table or a job. `remark` is given notes for the user."""
        self._variables = dict(variables)
        draft = with_libpq_password(draft, variables)
        self._draft = replace(draft, content=with_tls_secrets(draft.content, variables))
        self._remark = remark
        self._pipeline_name = pipeline_name
        self._pipeline = self._load()
        self._source = Subject(self._pipeline, subject, source).source_name
        self._pipeline = self._load(*self._deciding_places())
        self._subject = Subject(self._pipeline, subject, self._source)

    def _deciding_places(self) -> Iterator[Place]:
        """The source's settings that decide the job and the key. Their references must be set."""
        source = "sources", self._source
        yield *source, "tables"
        if any(job.source.db for job in self._pipeline.jobs):
            yield *source, "connection", "database"
            yield *source, "databases"
        if any(job.source.schema_ for job in self._pipeline.jobs):
            yield *source, "schemas"

    def _load(self, *used: Place) -> Pipeline:
        """Validates the draft. An unset reference in a server's setting is allowed unless it is `used`."""
        unused, needed = set[str](), set[str]()
        for place in resolve(self._draft, self._variables).unresolved:
            is_server = place[0] in ("sources", "targets")
            is_unused = is_server and not any(place[: len(each)] == each for each in used)
            (unused if is_unused else needed).update(names_in(self._draft.find(place)[1]))
        stand_ins = dict.fromkeys(unused - needed, _UNUSED)
        return validate(self._draft, stand_ins | self._variables, check_expression)

    def _check_jobs(self) -> None:
        """Refuses the mistakes that bear on the subject."""
        pipeline = self._pipeline
        mistakes = job_mistakes(pipeline, dict(self._catalogs())) if pipeline.jobs else []
        own_job = [("jobs", index) for index, job in enumerate(pipeline.jobs) if job is self._subject.job]

        def is_relevant(mistake: Mistake) -> bool:
            return mistake.place[:2] in own_job or any(
                self._is_subject(db, schema, table) for _, db, schema, table in mistake.tables
            )

        refuse(pipeline, list(filter(is_relevant, mistakes)))

    def _catalogs(self) -> Iterator[tuple[str, Catalog]]:
        """Surveys the sources, and skips those that fail: a given row needs no server."""
        unset = {place[:2] for place in resolve(self._draft, self._variables).unresolved}
        for name, source in self._pipeline.config.collected.items():
            if not (source.active and source.kind and source.kind.has_catalog):
                continue
            try:
                if ("sources", name) in unset:
                    raise ConfigurationError("its references are not all set")
                registry.module_for(name, source).check_settings(self._pipeline_name, name, source)
                catalog = Catalog.survey(self._pipeline_name, self._pipeline, name)
                if not catalog.is_read:
                    raise RdiError(catalog.findings[0].message)
                yield name, catalog
            except RdiError as error:
                self._remark(f"the jobs are not checked against the source {name}: {error.message}")

    def _is_subject(self, db: str | None, schema: str | None, table: str) -> bool:
        namespace, name = self._subject.name
        is_elsewhere = namespace and namespace.lower() != (schema or db or "").lower()
        return name.lower() == table.lower() and not is_elsewhere

    def of_source_row(self, where: Mapping[str, str]) -> Preview:
        source = self._load(("sources", self._source)).config.sources[self._source]
        if source.type == "external":
            raise ConfigurationError(f"the source {self._source} is external", "give a row with --row")
        with registry.module_for(self._source, source).browse(self._source, source) as browser:
            self._check_jobs()
            _, key, value = sample(browser, str(self._subject.name), where)
        record = decoder.decode(0, key, value)
        assert record
        return self._run(record.origin, [(key, value)])

    def of_given_row(self, before: Row | None, after: Row | None, key: list[str]) -> Preview:
        self._check_jobs()
        row = after or before or {}
        columns = key or self._subject.key()
        origin = self._subject.origin()
        if not columns:
            columns = ["id" if "id" in row else next(iter(row))]
            self._remark(f"taking {columns[0]} for the table's key; --key names another")
        if lacking := [column for column in columns if column not in row]:
            raise ConfigurationError(f"the row lacks its key column {lacking[0]}")
        changes: list[Row] = [{"before": before, "after": after}]
        if before and after and any(before.get(column, after[column]) != after[column] for column in columns):
            self._remark("the key changes, which a collector sends as a delete and an insert")
            changes = [{"before": after | before}, {"after": after}]
        return self._run(origin, [sample_entry(change, True, origin, columns) for change in changes])

    def _run(self, origin: decoder.Origin, entries: list[tuple[bytes, bytes]]) -> Preview:
        sources = self._pipeline.config.sources
        table = identify(origin, "", sources)
        job = self._pipeline.job_for(server_names(table, sources), table.db, table.schema, table.name)
        if self._subject.job and job is not self._subject.job:
            raise ConfigurationError(
                f"{self._subject.job.file} does not select {table}", "correct the job's `source`"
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
                previews = [await preview_entry(pipeline, origin, *entry, stages.ask) for entry in entries]
            fault = next((each.fault for each in previews if each.fault), None)
            return Preview(previews[-1].row, [write for each in previews for write in each.writes], fault)

        return asyncio.run(run())
