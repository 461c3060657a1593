"""Finds the cores and memory that this process may use under the limits of its cgroups."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
MEMBERSHIP = Path("/proc/self/cgroup")

# For cgroup v2 and v1: the limit, the use, and the prefix of the totals in memory.stat.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)
_CPU_FILES = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))


def cores() -> int:
    counts = [len(os.sched_getaffinity(0))]
    for folder in _cgroups("cpu"):
        for names in _CPU_FILES:
            with suppress(OSError, ValueError):  # Without a limit, v2 says "max" and v1 says -1.
                quota, period = (int(x) for y in names for x in (folder / y).read_text().split())
                if quota > 0:
                    counts.append(math.ceil(quota / period))
    return min(counts)


def spare_bytes() -> Iterator[int]:
    """Yields the memory that is left under each limit."""
    for folder in _cgroups("memory"):
        for limit, use, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                stat = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                # The use includes cached files, which the kernel drops when it needs the room.
                cached = (stat.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield room + sum(map(int, cached))


def _cgroups(controller: str) -> Iterator[Path]:
    """Lists this process's cgroups and those above them, since a limit on any of them applies."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root, own = CGROUPS / controller if controllers else CGROUPS, Path(path.lstrip("/"))
                yield from (root / each for each in [own, *own.parents])
