"""Runs on disk, for sorts that do not fit in memory. A *run* is some rows as a dict of NumPy arrays of one length."""

import io
import os
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from plframe_eval.engine.sorting.runs import Run, piece
from plframe_eval.errors import keyword, opened

# Each column starts at a multiple of this, so that its values are aligned when it is mapped into memory.
_ALIGNMENT = 8


class SpillFile:
    """A file in `folder` that only its owner can read. It has no name, so even a killed process leaves nothing.

    It is made by the first write, so work that fits in memory never touches the disk.
    """

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = os.fspath(tempfile.gettempdir() if folder is None else folder)
        self._file: io.BufferedRandom | None = None
        self._lock = threading.Lock()

    def write(self, run: Run) -> "SpilledRun":
        """Add the run's columns to the end of the file, one after another."""
        layout = {}
        try:
            file = self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            for name, column in run.items():
                layout[name] = (column.dtype, file.tell(), len(column))
                file.writelines([column.view(np.uint8).data, bytes(-column.nbytes % _ALIGNMENT)])
            file.flush()
        except OSError as error:
            advice = f"Free some space, or pass another {keyword('spill_dir')}"
            raise OSError(
                error.errno, opened(f"cannot spill to disk: {error.strerror}. {advice}"), self._folder
            ) from None
        return SpilledRun(file, self._lock, layout)

    def close(self) -> None:
        """Give the disk space back."""
        if self._file:
            with suppress(OSError):  # After a full disk, closing tries the failed write again.
                self._file.close()


@dataclass(frozen=True, eq=False)
class SpilledRun:
    """Where a run is on disk."""

    file: io.BufferedRandom
    lock: threading.Lock
    """Guards the file's position."""
    layout: dict[str, tuple[np.dtype, int, int]]
    """Each column's type, offset in bytes, and number of rows."""


def mapped(run: Run | SpilledRun) -> Run:
    """The run. One on disk is mapped into memory, and what is read of it is resident only while the result lives."""
    if not isinstance(run, SpilledRun):
        return run
    return {
        name: np.asarray(np.memmap(run.file, dtype, "r", offset, length)) if length else np.empty(0, dtype)
        for name, (dtype, offset, length) in run.layout.items()
    }


def read_piece(run: Run | SpilledRun, start: int, stop: int) -> Run:
    """Some of the run's rows. From disk they are read outright, as mapping each of very many pieces costs more."""
    if not isinstance(run, SpilledRun):
        return piece(run, start, stop)
    rows = {}
    with run.lock:
        for name, (dtype, offset, _) in run.layout.items():
            rows[name] = column = np.empty(stop - start, dtype)
            run.file.seek(offset + start * dtype.itemsize)
            if run.file.readinto(column.view(np.uint8).data) < column.nbytes:
                raise EOFError("a spilled run is cut off")
    return rows
