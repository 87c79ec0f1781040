"""The cores and the memory that this process may use, which in a container are not the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path

import polars as pl
import psutil

_ROOT = Path("/")
# Linux limits memory by control groups, of which there are two versions. By the name of the controller, which version 2
# leaves empty: the folder of the groups, the files that hold a limit, and the counts of memory in use.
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
    """The bytes left under each memory limit of this process's control groups, and of the groups above those."""
    # psutil reports only the host, and Dask's answer misses a nested group.
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for controller in _MEMORY_GROUPS.keys() & controllers.split(","):
            mount, limit_files, in_use = _MEMORY_GROUPS[controller]
            for level, name in product([group, *group.parents], limit_files):
                folder = _ROOT / mount / level
                # Without a limit, version 2 has "max" here and version 1 a number near 2^63.
                if (limit := _text(folder / name).strip()).isdigit() and int(limit) < 2**62:
                    counts = map(str.split, _text(folder / "memory.stat").splitlines())
                    used = sum(int(count) for kind, count in counts if kind in in_use)
                    yield int(limit) - max(used, resident_memory())


def _text(path: Path) -> str:
    """The file's text, or "" if it cannot be read."""
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""
