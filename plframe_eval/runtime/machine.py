"""The cores and the memory that this process may use, which in a container are not the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import polars as pl
import psutil

_ROOT = Path("/")
# By a control group's controller, which version 2 leaves empty: its folder, its limits and its counts of memory in use.
# Shared memory, such as files in /dev/shm, is among the cached files there but cannot be given back.
_MEMORY_GROUPS = {
    "": ("sys/fs/cgroup", ["memory.max", "memory.high"], ("anon", "shmem")),
    "memory": ("sys/fs/cgroup/memory", ["memory.limit_in_bytes"], ("total_rss", "total_shmem")),
}


def usable_cores() -> int:
    """The cores that CPU affinity, a container's quota and `POLARS_MAX_THREADS` allow."""
    # Polars sizes its pool by all three, nested control groups included, but affinity may have changed since.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(pl.thread_pool_size(), allowed)


def resident_memory() -> int:
    """The bytes that this process holds."""
    return psutil.Process().memory_info().rss


def free_memory() -> int:
    """The bytes still available, on the host and under the limit of every control group around this process."""
    return max(min([psutil.virtual_memory().available, *_room_in_groups()]), 0)


def _room_in_groups() -> Iterator[int]:
    # psutil reports only the host, and Dask's answer misses a nested group.
    for path, in_use in _limit_files(_ROOT, _text(f"{_ROOT}/proc/self/cgroup")):
        # Without a limit, version 2 has "max" here and version 1 a number near 2^63.
        if (limit := _text(path).strip()).isdigit() and int(limit) < 2**62:
            counts = dict(count.split() for count in _text(f"{path.parent}/memory.stat").splitlines())
            yield int(limit) - max(sum(int(counts.get(name, 0)) for name in in_use), resident_memory())


@lru_cache(1)
def _limit_files(root: Path, groups: str) -> list[tuple[Path, tuple[str, str]]]:
    """The files that may limit a process in these groups, each with the names of its counts of memory in use."""
    files = []
    for line in groups.splitlines():
        _, controllers, path = line.split(":", 2)
        for mount, limits, in_use in (_MEMORY_GROUPS[key] for key in controllers.split(",") if key in _MEMORY_GROUPS):
            group = Path(path.lstrip("/"))
            files += [(root / mount / level / name, in_use) for level in [group, *group.parents] for name in limits]
    return files


def _text(path: str | Path) -> str:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.fsdecode(file.read())
    return ""
