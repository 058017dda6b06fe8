"""A child process's side: how it takes its order, reports, and ends."""

import ctypes
import gc
import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable
from typing import Any, Protocol

import anyio
import msgspec

from rdi import logs
from rdi.errors import RdiError, first_error
from rdi.report import Report, Trouble

log = logging.getLogger(__name__)
# Else glibc maps, faults in and unmaps fresh memory for each copy of each batch.
REUSE_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**24), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
_PR_SET_PDEATHSIG = 1
_REPORT_SECONDS = {"starting": 0.05, "standby": 0.1, "running": 0.5}


class Work(Protocol):
    async def run(self) -> None: ...

    def stop(self) -> None:
        """Makes run() return soon."""

    def report(self) -> Report: ...


def die_with_parent(ending: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ending)


def collect_garbage_rarely() -> None:
    """A batch allocates many objects and frees them all, so frequent collections would find nothing."""
    gc.freeze()
    gc.set_threshold(100_000)


def child_main(make_work: Callable[[Any], Work]) -> None:
    die_with_parent(signal.SIGTERM)
    parent, log_settings, order = pickle.load(sys.stdin.buffer)
    if os.getppid() != parent:
        return
    logs.set_up(log_settings)
    collect_garbage_rarely()
    status = 0
    try:
        anyio.run(_work_until_signalled, make_work, order, backend_options={"use_uvloop": True})
    except* RdiError as group:
        error = first_error(group)
        log.error("%s", error)
        _send(msgspec.json.encode(Report(failure=Trouble(error.message, error.remedy))))
        status = error.exit_status
    sys.exit(status)  # inside except*, Python before 3.11.4 would wrap it in a group


async def _work_until_signalled(make_work: Callable[[Any], Work], order: object) -> None:
    work = make_work(order)

    async def stop_on_signal() -> None:
        with anyio.open_signal_receiver(signal.SIGTERM) as signals:
            async for _ in signals:
                work.stop()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_on_signal)
        tasks.start_soon(_keep_reporting, work)
        await work.run()
        tasks.cancel_scope.cancel()


async def _keep_reporting(work: Work) -> None:
    sent = b""
    while True:
        report = work.report()
        if (line := msgspec.json.encode(report)) != sent:
            # In a thread, so that a supervisor that has stopped reading does not stop the data.
            await anyio.to_thread.run_sync(_send, line, abandon_on_cancel=True)
            sent = line
        await anyio.sleep(_REPORT_SECONDS[report.phase])


def _send(line: bytes) -> None:
    try:
        os.write(sys.stdout.fileno(), line + b"\n")
    except BrokenPipeError:
        log.debug("the supervisor is gone")
