"""Naming the file that a read failed on, which Polars' own error does not."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.evaluation.engine.plans import paths_in, scans_in, serialized
from plframe_eval.inputs.frames import batches

_READ_ERRORS = (pl.exceptions.ComputeError, pl.exceptions.PanicException, OSError)


@contextmanager
def naming_damaged_files(caller: str, query: pl.LazyFrame) -> Iterator[None]:
    try:
        yield
    except _READ_ERRORS as error:
        for path in _parquet_files(query):
            if fault := _fault(path):
                raise InputError(
                    f"{caller}: the Parquet file {show(path)} is damaged or cut off ({fault}). Write or copy it again."
                ) from error
        raise


def _parquet_files(query: pl.LazyFrame) -> list[str]:
    try:
        scans = [scan for scan in scans_in(serialized(query)) if "Parquet" in scan["Scan"]["scan_type"]]
    except pl.exceptions.PolarsError:
        return []
    sources = [path["inner"] for scan in scans for path in paths_in(scan)]
    patterns = [os.path.join(glob.escape(path), "**", "*.parquet") if os.path.isdir(path) else path for path in sources]
    matches = ([path] if os.path.isfile(path) else sorted(glob.glob(path, recursive=True)) for path in patterns)
    return [path for paths in matches for path in paths if os.path.isfile(path)]


def _fault(path: str) -> str | None:
    try:
        for _ in batches(pl.scan_parquet(path, glob=False), 2**16):
            pass
    except _READ_ERRORS as error:
        return str(error).splitlines()[0].removeprefix("parquet: ")
    return None
