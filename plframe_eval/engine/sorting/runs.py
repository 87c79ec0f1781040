"""Runs: rows as NumPy arrays, one for each column. The engine sorts, stores and merges rows in this form.

In a run that is to be sorted, the columns up to `word` are the key, most significant first. The last bit of `word` says
whether the row is positive, and takes no part in ties. Long arrays are worked on a *chunk* at a time and on threads: a
chunk stays in the processor's cache from one operation to the next.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, chain
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.engine.sorting.sort_keys import WORD

Array: TypeAlias = NDArray[Any]
Run: TypeAlias = dict[str, Array]
"""Columns of one length. Those after the key travel with it."""
_VIEW_BYTES = 16
"""What Polars holds for each text beside its bytes, and leaves out of `estimated_size`."""
T = TypeVar("T")
U = TypeVar("U")

CHUNK = 2**17
"""So many Int64s take a MiB."""
WORTH_THREADS = 2**18
"""With fewer rows, starting a thread costs more than it saves."""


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
    """A view of some consecutive rows."""
    return {name: column[start:stop] for name, column in run.items()}


def upper_keys(rows: Run) -> list[str]:
    """The key columns before `word`."""
    names = list(rows)
    return names[: names.index(WORD)]


def key_changes(rows: Run) -> Array:
    """For sorted rows, whether a new score or slice starts at each row; then True for the end."""
    words = rows[WORD].view(np.uint64)
    changes = np.ones(len(words) + 1, bool)
    between = changes[1:-1]
    in_chunks(lambda chunk: np.greater(words[:-1][chunk] ^ words[1:][chunk], 1, out=between[chunk]), len(between), 1)
    for name in upper_keys(rows):
        between |= rows[name][1:] != rows[name][:-1]
    return changes


def as_frame(columns: Run) -> pl.DataFrame:
    """A frame that shares the run's memory."""
    # Given a mapping of arrays, Polars would start a pool of threads.
    return pl.DataFrame([pl.Series(name, column) for name, column in columns.items()])


def as_frame_of_copies(columns: Run) -> pl.DataFrame:
    """A frame that outlives the run, which may be mapped from a file."""
    return as_frame({name: column.copy() for name, column in columns.items()})


def as_run(frame: pl.DataFrame) -> Run:
    return {column.name: column.to_numpy() for column in frame}


def as_runs(frame: pl.DataFrame) -> list[Run]:
    """The frame's rows. Many come as a run for each of its chunks, which NumPy can read where they are."""
    lengths = max((column.chunk_lengths() for column in frame), key=len)
    chunks = map(frame.slice, accumulate(lengths, initial=0), lengths) if len(frame) >= WORTH_THREADS else [frame]
    return list(map(as_run, chunks))


def size_of(*tables: Run | pl.DataFrame) -> int:
    """The bytes that the runs and frames take in memory."""
    return sum(
        int(table.estimated_size()) + _VIEW_BYTES * len(table) * sum(type(dtype) is pl.String for dtype in table.dtypes)
        if isinstance(table, pl.DataFrame)
        else sum(column.nbytes for column in table.values())
        for table in tables
    )


def in_chunks(step: Callable[[slice], T], length: int, threads: int) -> list[T]:
    """`step` of each chunk of the positions up to `length`, in order."""
    chunks = [slice(start, min(start + CHUNK, length)) for start in range(0, length, CHUNK)]
    return on_threads(step, chunks, threads if length >= WORTH_THREADS else 1)


def on_threads(step: Callable[[T], U], items: Sequence[T], threads: int) -> list[U]:
    """`step` of each item, in order. Each thread takes a block of them, and the caller's is one of the threads."""
    threads = min(threads, len(items))
    if threads < 2:
        return list(map(step, items))

    def of_block(number: int) -> list[U]:
        return list(map(step, items[len(items) * number // threads : len(items) * (number + 1) // threads]))

    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(of_block, range(1, threads))
        return list(chain(of_block(0), *others))
