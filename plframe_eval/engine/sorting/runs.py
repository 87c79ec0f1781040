"""Runs: rows as NumPy arrays, one for each column."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.engine.sorting.sort_keys import WORD
from plframe_eval.engine.sorting.strips import WORTH_THREADS, in_strips, on_threads

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = dict[str, Array]
"""Columns of one length. Those up to `word` are the key; the rest travel with it."""


def concatenate(parts: Sequence[Run], threads: int = 1) -> Run:
    """A new run of the parts' rows."""
    return copy_into(room_for(parts[0], sum(len(part[WORD]) for part in parts)), parts, threads)


def room_for(like: Run, n_rows: int) -> Run:
    """An unwritten run with these columns. It takes memory only as it is written."""
    return {name: np.empty(n_rows, column.dtype) for name, column in like.items()}


def copy_into(rows: Run, parts: Sequence[Run], threads: int) -> Run:
    """The `rows`, with the parts' written over the first ones."""
    starts = list(accumulate((len(part[WORD]) for part in parts), initial=0))

    def copy(number: int) -> None:
        for name, column in parts[number].items():
            np.copyto(rows[name][starts[number] : starts[number + 1]], column, casting="no")

    on_threads(copy, range(len(parts)), threads if starts[-1] >= WORTH_THREADS else 1)
    return rows


def piece(run: Run, start: int, stop: int | None = None) -> Run:
    return {name: column[start:stop] for name, column in run.items()}


def upper_keys(rows: Run) -> list[str]:
    """The key columns before `word`."""
    names = list(rows)
    return names[: names.index(WORD)]


def key_changes(rows: Run) -> Array:
    """For sorted rows, whether a new score or slice starts at each row; then True for the end."""
    earlier, later = rows[WORD][:-1].view(np.uint64), rows[WORD][1:].view(np.uint64)
    changes = np.ones(len(rows[WORD]) + 1, bool)
    in_strips(lambda at: np.greater(earlier[at] ^ later[at], 1, out=changes[1:-1][at]), len(later), 1)
    for name in upper_keys(rows):
        changes[1:-1] |= rows[name][1:] != rows[name][:-1]
    return changes


def as_frame(columns: Run) -> pl.DataFrame:
    # Given a mapping of arrays, Polars would start a pool of threads.
    return pl.DataFrame([pl.Series(name, column) for name, column in columns.items()])


def as_frame_of_copies(columns: Run) -> pl.DataFrame:
    """A frame that outlives the run, which may be mapped from a file."""
    return as_frame({name: column.copy() for name, column in columns.items()})


def as_run(frame: pl.DataFrame) -> Run:
    return {column.name: column.to_numpy() for column in frame}


def as_runs(frame: pl.DataFrame) -> list[Run]:
    """The frame's rows. Many come chunk by chunk, which NumPy can read where they are."""
    lengths = max((column.chunk_lengths() for column in frame), key=len)
    chunks = map(frame.slice, accumulate(lengths, initial=0), lengths) if len(frame) >= WORTH_THREADS else [frame]
    return list(map(as_run, chunks))


def size_of(*chunks: Run | pl.DataFrame) -> int:
    """The bytes that the chunks take in memory."""
    frames = [chunk for chunk in chunks if isinstance(chunk, pl.DataFrame)]
    # Polars counts the bytes of text, but not the 16 of each view of it.
    in_frames = sum(int(one.estimated_size()) + 16 * len(one) * one.dtypes.count(pl.String()) for one in frames)
    return in_frames + sum(column.nbytes for run in chunks if isinstance(run, dict) for column in run.values())
