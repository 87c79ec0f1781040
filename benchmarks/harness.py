"""Timing, peak memory and the printed table, for every benchmark."""

import multiprocessing
import os
import platform
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

MIB = 2**20


def best_time(work, *, repeats=5, budget=8.0):
    """The least of up to `repeats` wall times, and the result. It stops repeating after `budget` seconds."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def memory_status(field):
    """`VmRSS` (resident now) or `VmHWM` (its peak) of this process, in bytes. Linux only."""
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def _measure(prepare, args):
    work = prepare(*args)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak of the preparation.
    before = memory_status("VmRSS")
    seconds, result = best_time(work, repeats=1)
    peak = memory_status("VmHWM")
    return {"seconds": seconds, "peak": peak, "added": peak - before, "result": result}


def in_fresh_process(prepare, *args):
    """Run `prepare(*args)()` in a new process: its `seconds`, `result`, `peak` resident bytes and those it `added`."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_measure, prepare, args).result()


def heading(title, *packages):
    versions = ", ".join(f"{name} {version(name)}" for name in ("polars", "numpy", *packages))
    print(f"\n## {title}\n\n{os.cpu_count()} cores, {platform.machine()}, {versions}\n")
    print("| Work | Ours | Compared with | Ratio | Target |\n|---|---|---|---|---|", flush=True)


def report(work, ours, peer, theirs, *, at_least=None, at_most=None):
    """One row. `at_least` is a target for their time over ours; `at_most`, for ours over theirs."""
    if at_most is None:
        ratio = f"{theirs / ours:.3g}x"
        target = "" if at_least is None else f"{at_least}x: {'met' if theirs / ours >= at_least else 'MISSED'}"
    else:
        ratio = f"{ours / theirs:.3g}x the time"
        target = f"within {at_most}x: {'met' if ours / theirs <= at_most else 'MISSED'}"
    print(f"| {work} | {ours:.3g} s | {peer}, {theirs:.3g} s | {ratio} | {target} |", flush=True)


def report_memory(work, used, beside, limit=None):
    """One row for a peak in bytes; `beside` says what to compare it with."""
    target = "" if limit is None else f"{limit / MIB:,.0f} MiB: {'met' if used <= limit else 'MISSED'}"
    print(f"| {work} | {used / MIB:,.0f} MiB | {beside} | | {target} |", flush=True)
