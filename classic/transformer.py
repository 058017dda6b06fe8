"""The classic processor's transform stage: dedup, then the engine, here or in snapshot processes."""

import asyncio
import multiprocessing
import os
from collections.abc import Awaitable, Collection
from concurrent.futures import ProcessPoolExecutor

from classic.dedup import Dedup
from classic.merge import lua_merge
from rdi.process import die_with_parent
from rdi.store.stages import Deployment, Stages
from rdi.transform.batch import Batch, Prepared
from rdi.transform.engine import Engine
from rdi.transform.events import envelope_of

# Handing a batch to another process costs about as much as a plain transform, so it pays only
# for large batches, and with cores to spare beside ours and Redis's.
_SMALLEST_SHARED_BATCH = 500
_RESERVED_CORES = 2


def _engine(stages: Stages, lua_targets: Collection[str]) -> Engine:
    return Engine(stages.deployment.pipeline, dict.fromkeys(lua_targets, lua_merge), stages.ask)


def spare_cores() -> int:
    return (os.cpu_count() or 1) - _RESERVED_CORES


class Transformer:
    def __init__(self, stages: Stages, lua_targets: Collection[str]) -> None:
        settings = stages.settings
        self.engine = _engine(stages, lua_targets)
        self._dedup = Dedup(settings.dedup_max_size) if settings.dedup else None
        self._pool = None
        self.processes = min(settings.initial_sync_processes, spare_cores())
        # Lookups stay here, where an outage shows in the status and a stop can end the wait.
        if stages.deployment.pipeline.has_lookups:
            self.processes = 1
        if self.processes > 1:  # they start with the first snapshot batch
            context = multiprocessing.get_context("spawn")
            self._pool = ProcessPoolExecutor(
                self.processes, context, _start, (os.getpid(), stages.deployment, lua_targets)
            )

    async def begin(self, batch: Batch) -> Awaitable[Prepared]:
        """Results are awaited in the order of the calls, so even snapshot rows keep their order."""
        duplicates = self._dedup.duplicates(batch) if self._dedup else set()
        if (
            self._pool
            and len(batch.values) >= _SMALLEST_SHARED_BATCH
            and envelope_of(batch.values[0]).op == "r"
        ):
            return asyncio.wrap_future(self._pool.submit(_prepare, batch, duplicates))
        result: asyncio.Future[Prepared] = asyncio.Future()
        result.set_result(await self.engine.prepare(batch, duplicates))
        return result

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)


_in_process: tuple[asyncio.Runner, Engine]


def _start(parent: int, deployment: Deployment, lua_targets: Collection[str]) -> None:
    global _in_process
    die_with_parent()
    if os.getppid() != parent:
        os._exit(1)
    _in_process = asyncio.Runner(), _engine(Stages(deployment), lua_targets)


def _prepare(batch: Batch, duplicates: set[int]) -> Prepared:
    runner, engine = _in_process
    return runner.run(engine.prepare(batch, duplicates))
