"""Counts and removes what a pipeline has written to a target, for callers that have no event loop."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

from msgspec.structs import replace

from rdi.collector.tables.checks import TableChecks
from rdi.errors import ConfigurationError, RdiError
from rdi.redis.link import Link
from rdi.store.repairs.watch import written_targets
from rdi.store.retry import Retrier
from rdi.store.stages import Deployment, Stages
from rdi.store.streams.lease import Ownership
from rdi.store.target import record_index
from rdi.store.target.purge import Purge, PurgedTable
from rdi.store.target.record.table_record import TableRecord
from rdi.store.target.router import TargetRouter
from rdi.supervisor import targets
from rdi.transform.recipes import recipes_of
from rdi.transform.tables import Table

log = logging.getLogger(__name__)


class _RetryOnce(Retrier):
    """An outage that lasts ends the attempt, so that the status shows it and the user can give up."""

    def report(self, link: Link, problem: str, attempts: int) -> None:
        if attempts > 1:
            raise RdiError(f"{link.name}: {problem.rstrip('.')}", "mend that, and it goes on")


def count(deployment: Deployment, target: str) -> Counter[str]:
    """The claims that a purge would give up: by their kind, and once more under `archived`."""
    counts = Counter[str]()

    async def read(tables: list[PurgedTable], router: TargetRouter) -> None:
        for table in tables:
            key = record_index.record_key(deployment.record_id, table.subject.table)
            for edition in table.doomed(await TableRecord(key, router.ask).load()).values():
                if edition.placement.is_counted:
                    counts[edition.placement.kind] += edition.count
                    counts["archived"] += edition.count * edition.placement.is_archive

    if tables := _recorded_tables(deployment, target):
        targets.on_target(deployment.pipeline, target, partial(read, tables))
    return counts


def purge(deployment: Deployment, target: str, on_removal: Callable[[], None]) -> None:
    """Tries once. The pipeline's processor must have stopped."""
    if tables := _recorded_tables(deployment, target):
        removed = asyncio.run(_as_owner(deployment, target, tables, on_removal))
        log.info("%s: purged %d keys, members or children from %r", deployment.name, removed, target)


def _recorded_tables(deployment: Deployment, target: str) -> list[PurgedTable]:
    """Also those that the config no longer has."""
    pipeline, tables, jobs = deployment.pipeline, [], TableChecks(deployment.pipeline)
    is_written = target in written_targets(pipeline)
    read = partial(record_index.tables_in, record_id=deployment.record_id)
    try:
        subjects = targets.on_target(pipeline, target, read, only_reads=not is_written)
    except RdiError:
        if is_written:
            raise
        # One for lookups may have been written to once, but its user may not read our keys.
        targets.reach(pipeline, target, only_reads=True)
        return []
    for name, subject in sorted(subjects.items()):
        expiring = frozenset[str]()
        with suppress(ConfigurationError):  # two jobs select the table
            subject = replace(subject, recipes=tuple(recipes_of(pipeline, Table(*subject.parts))))
            outputs = jobs.plan(Table(*subject.parts)).outputs
            expiring = frozenset(
                each.placement.recipe for each in outputs if each.spec.expire and not each.expire
            )
        tables.append(PurgedTable(subject, deployment.kept_of(name), expiring))
    return tables


async def _as_owner(
    deployment: Deployment, target: str, tables: list[PurgedTable], on_removal: Callable[[], None]
) -> int:
    """Holds the processor's lease, so its fence keeps out a former owner that wakes."""

    async def remove(ownership: Ownership) -> int:
        return await Purge(stages.records(ownership)[target], tables, on_removal).run()

    retry = _RetryOnce(deployment.pipeline.config.processors.effective())
    with closing(Stages(deployment, retry)) as stages:
        lease = stages.lease()
        removing = asyncio.create_task(remove(await lease.acquire()))
        keeping = asyncio.create_task(lease.keep())
        try:
            await asyncio.wait([removing, keeping], return_when=asyncio.FIRST_COMPLETED)
            if keeping.done():
                keeping.result()
            return removing.result()
        finally:
            removing.cancel()
            keeping.cancel()
            await asyncio.gather(removing, keeping, return_exceptions=True)
            await lease.release()
