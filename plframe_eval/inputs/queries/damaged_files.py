"""Naming the file that a read failed on, which Polars' own error does not."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.frames import batches
from plframe_eval.inputs.queries.file_lists import local_files

_READ_ERRORS = (pl.exceptions.ComputeError, pl.exceptions.PanicException, OSError)
# A file is tried in batches of this many rows, so that it need not fit in memory.
_BATCH_ROWS = 2**16


@contextmanager
def naming_damaged_files(query: pl.LazyFrame) -> Iterator[None]:
    """If the `with` block fails to read, try each Parquet or Arrow file of the query alone, and name one that fails.

    If all of them can be read, the error was another, and it passes through.
    """
    try:
        yield
    except _READ_ERRORS as error:
        for path, kind in local_files(query).items():
            scan = pl.scan_parquet if kind == "Parquet" else pl.scan_ipc
            try:
                for _ in batches(scan(path, glob=False), _BATCH_ROWS):
                    pass
            except _READ_ERRORS as fault:
                reason = str(fault).splitlines()[0].removeprefix("parquet: ")
                raise InputError(
                    f"the {kind.replace('Ipc', 'Arrow IPC')} file {show(path)} is damaged or cut off ({reason}). "
                    "Write or copy it again."
                ) from error
        raise
