"""What a process and its descendants have used."""

import contextlib
import os
import re
import time
from pathlib import Path

from scripts.harness.process_tree import family, read, stat

_ENDED_CHILDREN_TICKS = slice(13, 15)


def cpu_seconds(pid):
    seconds = 0
    for member in family(pid):
        seconds += sum(map(int, stat(member)[_ENDED_CHILDREN_TICKS])) / os.sysconf("SC_CLK_TCK")
        with contextlib.suppress(OSError):  # it has just ended
            seconds += time.clock_gettime(_cpu_clock(member))
    return seconds


def _cpu_clock(pid):
    """What clock_getcpuclockid(3) gives on Linux. It counts nanoseconds, where /proc counts hundredths."""
    return ~pid << 3 | 2


def peak_rss_bytes(pid):
    """The peak of each living process. Their sum counts shared pages again, so it errs high."""
    statuses = (read(member, "status") for member in family(pid))
    return [int(size) * 1024 for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status)]


def forget_peaks(pid):
    for member in family(pid):
        with contextlib.suppress(OSError):  # it has just ended
            Path(f"/proc/{member}/clear_refs").write_text("5")
