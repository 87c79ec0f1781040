"""Runs on disk."""

import io
import os
import tempfile
import threading
from dataclasses import dataclass

import numpy as np

from plframe_eval.engine.sorting.runs import Run, piece
from plframe_eval.errors import keyword


@dataclass(frozen=True, eq=False)
class SpilledRun:
    file: io.FileIO
    lock: threading.Lock
    """Guards the file's position."""
    layout: dict[str, tuple[np.dtype, int, int]]
    """Each column's type, offset and length."""


def opened(run: Run | SpilledRun) -> Run:
    """The run. One on disk is mapped into memory, and what is read of it is resident only while the result lives."""
    if not isinstance(run, SpilledRun):
        return run
    return {
        name: np.asarray(np.memmap(run.file, dtype, "r", offset, (length,))) if length else np.empty(0, dtype)
        for name, (dtype, offset, length) in run.layout.items()
    }


def read_piece(run: Run | SpilledRun, start: int, stop: int) -> Run:
    """Some of the run's rows. From disk they are read outright, as mapping each of very many pieces costs more."""
    if not isinstance(run, SpilledRun):
        return piece(run, start, stop)
    rows = {name: np.empty(stop - start, dtype) for name, (dtype, _, _) in run.layout.items()}
    with run.lock:
        for name, (dtype, offset, _) in run.layout.items():
            run.file.seek(offset + start * dtype.itemsize)
            unread = rows[name].view(np.uint8).data
            while unread:
                if not (count := run.file.readinto(unread)):
                    raise EOFError("a spilled run is cut off")
                unread = unread[count:]
    return rows


class SpillFile:
    """A file in `folder` that only its owner can read. It has no name, so even a killed process leaves nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self._folder = tempfile.gettempdir() if folder is None else os.fspath(folder)
        self._file: io.FileIO | None = None
        self._lock = threading.Lock()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def write(self, run: Run) -> SpilledRun:
        layout = {}
        try:
            # Unbuffered, so that a full disk is reported here and not when the file is closed.
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            for name, column in run.items():
                layout[name] = (column.dtype, self._file.tell(), len(column))
                unwritten = column.view(np.uint8).data
                while unwritten:
                    unwritten = unwritten[self._file.write(unwritten) :]
                self._file.write(bytes(-column.nbytes % 8))
        except OSError as error:
            advice = f"Free some space, or pass another {keyword('spill_dir')}"
            raise OSError(error.errno, f"cannot spill to disk: {error.strerror}. {advice}", self._folder) from None
        return SpilledRun(self._file, self._lock, layout)
