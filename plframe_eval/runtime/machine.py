"""The cores and the memory that this process may use, which in a container are not the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

_ROOT = Path("/")
# By a control group's controller, which version 2 leaves empty: its folder, its limits and its count of memory in use.
_MEMORY_GROUPS = {
    "": ("sys/fs/cgroup", ["memory.max", "memory.high"], "anon"),
    "memory": ("sys/fs/cgroup/memory", ["memory.limit_in_bytes"], "total_rss"),
}


def usable_cores() -> int:
    """The cores that CPU affinity, a container's quota and `POLARS_MAX_THREADS` allow."""
    # Polars sizes its pool by all three, nested control groups included, but affinity may have changed since.
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(pl.thread_pool_size(), allowed)


def free_memory() -> int:
    """The bytes still available, on the host and under the limit of every control group around this process."""
    import psutil

    return max(min([psutil.virtual_memory().available, *_room_in_groups(psutil.Process().memory_info().rss)]), 0)


def _room_in_groups(own: int) -> Iterator[int]:
    # psutil reports only the host, and Dask's answer misses a nested group.
    for line in _text(_ROOT / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        for mount, limits, in_use in (_MEMORY_GROUPS[key] for key in controllers.split(",") if key in _MEMORY_GROUPS):
            group = Path(path.lstrip("/"))
            for folder in (_ROOT / mount / level for level in [group, *group.parents]):
                counts = dict(count.split() for count in _text(folder / "memory.stat").splitlines())
                used = max(int(counts.get(in_use, 0)), own)
                yield from (int(limit) - used for name in limits if (limit := _text(folder / name).strip()).isdigit())


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""
