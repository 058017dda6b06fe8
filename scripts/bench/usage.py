"""What a process and its descendants have used, from Linux's /proc."""

import contextlib
import os
import re
from pathlib import Path

_PROC = Path("/proc")
# Places in /proc/<pid>/stat, counted from after the program's name.
_PARENT, _CPU_TICKS = 1, slice(11, 15)


def cpu_seconds(pid):
    ticks = sum(int(count) for stat in _tree(pid).values() for count in stat[_CPU_TICKS])
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_rss_bytes(pid):
    """The peak of each living process. Their sum counts shared pages again, so it errs high."""
    statuses = (_read(member, "status") for member in _tree(pid))
    return [int(size) * 1024 for status in statuses for size in re.findall(r"VmHWM:\s*(\d+)", status)]


def _tree(root):
    pids = (int(folder.name) for folder in _PROC.glob("[0-9]*"))
    stats = {pid: text.rpartition(")")[2].split() for pid in pids if (text := _read(pid, "stat"))}
    members = [root] if root in stats else []
    for member in members:
        members.extend(pid for pid, stat in stats.items() if int(stat[_PARENT]) == member)
    return {pid: stats[pid] for pid in members}


def _read(pid, name):
    """Empty for a process that has just ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return (_PROC / str(pid) / name).read_text()
    return ""
