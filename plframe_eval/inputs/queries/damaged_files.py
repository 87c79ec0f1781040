"""Naming the file that a read failed on, which Polars' own error does not."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import batches
from plframe_eval.inputs.queries.json_plans import UnreadablePlanError, paths_in, plan_of, reading_plans, scans_in

_KINDS = {"Parquet": "Parquet", "Ipc": "Arrow IPC"}
_READ_ERRORS = (pl.exceptions.ComputeError, pl.exceptions.PanicException, OSError)


@contextmanager
def naming_damaged_files(query: pl.LazyFrame) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        for kind, path in files_read(query):
            if fault := _fault(kind, path):
                raise InputError(
                    f"the {kind} file {show(path)} is damaged or cut off ({fault}). Write or copy it again."
                ) from error
        raise


def files_read(query: pl.LazyFrame) -> list[tuple[str, str]]:
    """The format and path of each local Parquet or Arrow IPC file that the query scans, if its plan tells."""
    with suppress(UnreadablePlanError), reading_plans():
        return [
            (kind, path)
            for scan in scans_in(plan_of(query))
            for key, kind in _KINDS.items()
            if key in scan["Scan"]["scan_type"]
            for source in paths_in(scan)
            for path in _expand(source["inner"])
        ]
    return []


def _expand(source: str) -> list[str]:
    if os.path.isfile(source):
        return [source]
    if os.path.isdir(source):
        inside = glob.glob(os.path.join(glob.escape(source), "**"), recursive=True)
        # Polars passes over empty files in a folder, such as Spark's _SUCCESS.
        return [path for path in sorted(inside) if os.path.isfile(path) and os.path.getsize(path)]
    return [path for path in sorted(glob.glob(source, recursive=True)) if os.path.isfile(path)]


def _fault(kind: str, path: str) -> str | None:
    scan = pl.scan_parquet if kind == "Parquet" else pl.scan_ipc
    try:
        for _ in batches(scan(path, glob=False), 2**16):
            pass
    except _READ_ERRORS as error:
        return str(error).splitlines()[0].removeprefix("parquet: ")
    return None
