"""Entry point of the processor's process, which the supervisor starts."""

import signal

import anyio

from classic.processor import Processor
from rdi.process import child_main
from rdi.store.stages import Deployment


async def _run_until_signalled(deployment: Deployment) -> None:
    processor = Processor(deployment)

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            async for _ in signals:
                processor.stop()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_on_signal)
        await processor.run()
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    child_main(
        lambda deployment: anyio.run(_run_until_signalled, deployment, backend_options={"use_uvloop": True})
    )
