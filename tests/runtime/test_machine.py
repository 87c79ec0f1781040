import os
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

from plframe_eval.runtime import machine

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        (None, {}, 9000),
        ("0::/", {f"{V2}/memory.max": "max"}, 9000),
        ("0::/", {f"{V2}/memory.max": "1000"}, 900),
        ("0::/", {f"{V2}/memory.max": "50"}, 0),
        ("0::/a/b", {f"{V2}/a/b/memory.max": "max", f"{V2}/a/memory.max": "1000"}, 900),
        ("0::/a/b", {f"{V2}/a/b/memory.high": "700", f"{V2}/a/memory.max": "1000"}, 600),
        ("0::/a", {f"{V2}/a/memory.max": "1000", f"{V2}/a/memory.stat": "anon 400\nfile 500"}, 600),
        ("4:memory:/a\n0::/", {f"{V1}/a/memory.limit_in_bytes": "1000", f"{V1}/a/memory.stat": "total_rss 300"}, 700),
        ("0::/", {f"{V2}/memory.max": "1000", f"{V2}/memory.stat": "anon 400\nfile 500\nshmem 300"}, 300),
        ("4:memory:/", {f"{V1}/memory.limit_in_bytes": "1000", f"{V1}/memory.stat": "total_shmem 300"}, 700),
        ("4:cpu,memory:/docker/unmounted", {f"{V1}/memory.limit_in_bytes": "1000"}, 900),
        ("4:memory:/", {f"{V1}/memory.limit_in_bytes": "9223372036854771712"}, 9000),
    ],
)
def test_free_memory_is_the_least_room_in_any_group(groups, files, expected, tmp_path, monkeypatch):
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=9000))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=100))
    assert machine.free_memory() == expected


@pytest.mark.parametrize(("quota", "affinity", "expected"), [(3, 64, 3), (64, 2, 2)])
def test_cores_keep_to_the_quota_and_the_affinity(quota, affinity, expected, monkeypatch):
    monkeypatch.setattr(pl, "thread_pool_size", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    assert machine.usable_cores() == expected
