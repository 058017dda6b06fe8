"""What a process and its descendants have used."""

import os
import re

from tests.support.process_tree import family, read, stat

_CPU_TICKS = slice(11, 15)


def cpu_seconds(pid):
    ticks = sum(int(count) for member in family(pid) for count in stat(member)[_CPU_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_rss_bytes(pid):
    """The peak of each living process. Their sum counts shared pages again, so it errs high."""
    statuses = (read(member, "status") for member in family(pid))
    return [int(size) * 1024 for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status)]
