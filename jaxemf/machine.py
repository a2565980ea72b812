"""What this process may use of the machine, under `ulimit` and a container's limits."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroups v2 and v1: the limit, the usage, and the part of it that the kernel can take back.
_MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def available_memory() -> int:
    """Bytes that this process can still take."""
    return max(min(psutil.virtual_memory().available, *_ulimit_room(), *_cgroup_room(), 2**62), 0)


def core_count() -> int:
    """Cores that this process may keep busy."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()]
    for group in _groups("cpu"):
        for files in _QUOTA_FILES:
            with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                quota, period = map(int, " ".join((group / f).read_text() for f in files).split())
                counts.append(math.ceil(quota / period))
    return min((count for count in counts if count and count > 0), default=1)


def _ulimit_room() -> Iterator[int]:
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken


def _cgroup_room() -> Iterator[int]:
    for group in _groups("memory"):
        for limit, usage, cache in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                room = int((group / limit).read_text()) - int((group / usage).read_text())
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                yield room + int(stats.get(cache, 0))


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of its parents, whose limits bind too."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / folder for folder in (own, *own.parents))
