"""Checks a pipeline against its servers before a deploy. Each is tried once, and nothing is changed."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import redis

from rdi.collector.sink.writer import SinkSettings
from rdi.errors import ConfigurationError, Outage, Trouble
from rdi.pipeline.jobs import Job, Lookup
from rdi.pipeline.problems import InvalidPipeline
from rdi.redis.client import Client
from rdi.redis.link import Link
from rdi.store.checks import check_targets
from rdi.store.lookups import lookup_problems
from rdi.store.retry import Result, Retrier
from rdi.store.stages import Deployment, Stages
from rdi.store.target.router import evicting_policy
from rdi.store.target.transactions import require_wait

_TIMEOUT_SECONDS = 10


class _SingleTry(Retrier):
    async def __call__(
        self, link: Link, attempt: Callable[[], Awaitable[Result]], longest_pause: float = 0
    ) -> Result:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await attempt()
        except (Outage, TimeoutError) as error:
            raise ConfigurationError(
                f"{link.name}: {str(error).rstrip('.') or 'no reply in time'}",
                "check that it is up, and its connection settings and secrets",
            ) from None


@contextlib.contextmanager
def impatient_stages(deployment: Deployment) -> Iterator[Stages]:
    """Stages for which an outage is a ConfigurationError. Enter it inside an event loop."""
    with contextlib.closing(Stages(deployment)) as stages:
        stages.retry = _SingleTry(stages.settings)
        yield stages


async def check_lookups(stages: Stages, job: Job) -> None:
    """Checks the lookups of a job on trial, which must change nothing even in a deployed pipeline."""
    if any(
        isinstance(each, Lookup) and each.connection not in stages.lookup_routers for each in job.transform
    ):
        raise ConfigurationError("a lookup needs a deployed pipeline's target", "name one with ?pipeline=")
    if problems := await lookup_problems(stages, job):
        raise InvalidPipeline(problem for problem, _ in problems)


def target_troubles(deployment: Deployment) -> list[Trouble]:
    return asyncio.run(_target_troubles(deployment))


async def _target_troubles(deployment: Deployment) -> list[Trouble]:
    async def ping(link: Link) -> list[Trouble]:
        try:
            await stages.retry(link, lambda: link.call("PING"))
        except ConfigurationError as error:
            # NOPERM comes only after a login, and the processor itself needs no PING.
            return [] if "NOPERM" in error.message else [error.trouble]
        return []

    try:
        with impatient_stages(deployment) as stages:
            found = await asyncio.gather(*(ping(router.link) for router in stages.lookup_routers.values()))
            if not any(found):
                await check_targets(stages)
                await _check_collectors_wait(stages)
            return [trouble for troubles in found for trouble in troubles]
    except InvalidPipeline:
        raise  # each of its problems has a place
    except ConfigurationError as error:
        return [error.trouble]


async def _check_collectors_wait(stages: Stages) -> None:
    link = stages.database_link()
    for name, source in stages.deployment.pipeline.config.collected.items():
        if SinkSettings.of(name, source).wait_ms:
            setting = f"sources.{name}.advanced.sink.redis.wait.enabled"
            await stages.retry(link, partial(require_wait, link, setting))


def database_troubles(client: Client) -> list[Trouble]:
    try:
        memories = client.on_each_primary("INFO", "memory")
    except redis.ResponseError:  # INFO is forbidden or renamed
        return []
    for memory in memories:
        if policy := evicting_policy(memory):
            message = f"the RDI database evicts keys ({policy}), so it could lose changes unnoticed"
            return [Trouble(message, "set its maxmemory-policy to noeviction")]
    return []
