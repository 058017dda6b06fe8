"""The worker: read, transform, write and acknowledge, each a task, joined by bounded queues."""

from collections.abc import Awaitable

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from classic.transformer import Transformer
from rdi.store.lease import Ownership
from rdi.store.stages import Stages
from rdi.transform.batch import Batch, Prepared

Read = list[Batch]
Transforming = list[Awaitable[Prepared]]
Receipts = list[bytes]


class Worker:
    def __init__(self, stages: Stages, transformer: Transformer, ownership: Ownership) -> None:
        self._settings = stages.settings
        self._reader = stages.reader(ownership)
        self._transformer = transformer
        self._writer = stages.writer(ownership)
        self._ledger = stages.ledger(ownership)
        self._reading = anyio.CancelScope()
        self._acknowledged = anyio.Semaphore(0)

    def stop_reading(self) -> None:
        """Makes run() return once the batches already read are acknowledged."""
        self._reading.cancel()

    async def run(self) -> None:
        depth = self._settings.batch_queue_size
        read, to_transform = anyio.create_memory_object_stream[Read](depth)
        transformed, to_write = anyio.create_memory_object_stream[Transforming](
            max(depth, self._transformer.processes)
        )
        written, to_acknowledge = anyio.create_memory_object_stream[Receipts](self._settings.ack_queue_size)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._read, read)
            tasks.start_soon(self._transform, to_transform, transformed)
            tasks.start_soon(self._write, to_write, written)
            tasks.start_soon(self._acknowledge, to_acknowledge)

    async def _read(self, out: MemoryObjectSendStream[Read]) -> None:
        with out, self._reading:
            while True:
                if batches := await self._reader.read():
                    await out.send(batches)
                    if not self._settings.enable_async_processing:
                        await self._acknowledged.acquire()

    async def _transform(
        self, inbox: MemoryObjectReceiveStream[Read], out: MemoryObjectSendStream[Transforming]
    ) -> None:
        with out:
            async for batches in inbox:
                await out.send([await self._transformer.begin(batch) for batch in batches])

    async def _write(
        self, inbox: MemoryObjectReceiveStream[Transforming], out: MemoryObjectSendStream[Receipts]
    ) -> None:
        with out:
            async for results in inbox:
                batches = [await result for result in results]
                await self._writer.write(batches)
                await out.send([self._ledger.receipt(batch) for batch in batches])

    async def _acknowledge(self, inbox: MemoryObjectReceiveStream[Receipts]) -> None:
        async for receipts in inbox:
            await self._ledger.acknowledge(receipts)
            self._acknowledged.release()
