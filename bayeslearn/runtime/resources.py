"""The cores and the memory that this process may use, which may be less than the machine has."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def usable_cores() -> int:
    """Those that the process is pinned to, or fewer under a container's or a scheduler's quota."""
    pinned = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [
        *_settings("cpu", "cpu.max"),
        *_settings("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    return min([pinned or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def usable_bytes() -> float:
    """Infinite on a system that does not tell."""
    groups = [*_settings("memory", "memory.max"), *_settings("memory", "memory.limit_in_bytes")]
    limits = [math.inf, *(limit for (limit,) in groups)]
    with suppress(ImportError):  # as on Windows
        import resource

        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min(limit for limit in limits if limit > 0)


def _settings(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each Linux control group that holds this process."""
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        # Version 2 names no controllers, and version 1 has a folder for each.
        if controllers and controller not in controllers.split(","):
            continue
        root, own = _GROUPS / controller if controllers else _GROUPS, Path(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):  # no such setting, or it is "max"
                text = " ".join((root / group / name).read_text() for name in files)
                yield [int(word) for word in text.split()]
