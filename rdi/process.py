"""What our child processes have in common: how they start, report failure and end."""

import ctypes
import gc
import logging
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from rdi import logs
from rdi.errors import RdiError

log = logging.getLogger(__name__)
_PR_SET_PDEATHSIG = 1


def die_with_parent(ending: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ending)


def start_child(module: str, order: object) -> "subprocess.Popen[bytes]":
    """The order goes through a pipe, as it holds secrets."""
    # Ctrl-C is the parent's to handle: it would end a child that is still starting with a traceback.
    ignore_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_IGN)
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", module], stdin=subprocess.PIPE, preexec_fn=ignore_ctrl_c
    )
    assert child.stdin
    with child.stdin:
        pickle.dump((os.getpid(), logging.getLogger().level, order), child.stdin)
    return child


def child_main(work: Callable[[Any], object]) -> None:
    die_with_parent(signal.SIGTERM)
    parent, log_level, order = pickle.load(sys.stdin.buffer)
    if os.getppid() != parent:
        return
    logs.set_up(log_level)
    # A batch allocates many objects and frees them all, so frequent collections would find nothing.
    gc.freeze()
    gc.set_threshold(100_000)
    status = 0
    try:
        work(order)
    except* RdiError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        log.error("%s", error)
        status = getattr(error, "exit_status", 1)
    sys.exit(status)  # inside except*, Python before 3.11.4 would wrap it in a group
