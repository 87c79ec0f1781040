"""A stream of batches of rows, dealt out so many at a time as fit in one run.

A `Run` is rows as NumPy columns, and the form in which workers store them. A batch is a run or a Polars frame.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import polars as pl

from plframe_eval.engine.sorting.runs import Run, as_runs, copy_into, piece, room_for, size_of
from plframe_eval.engine.sorting.sort_keys import WORD

Batch = TypeVar("Batch", Run, pl.DataFrame)


class RunBatches(Generic[Batch]):
    """Gives the next batches that fit in `room` bytes, and at least one. Batches are made only as they are taken."""

    def __init__(self, batches: Iterable[Batch], room: int, threads: int, *, is_whole: bool = True) -> None:
        """`is_whole` says whether the batches are all of the rows."""
        self.threads = threads
        self._room = room
        self._is_whole = is_whole
        self._batches: Iterator[Batch] = iter(batches)
        self._next: Batch | None = next(self._batches)
        self._times_taken = 0

    @property
    def remain(self) -> bool:
        """Whether there are batches left to take."""
        return self._next is not None

    @property
    def is_single(self) -> bool:
        """Whether all the rows were taken at once, so that their run is the only one."""
        return self._is_whole and self._times_taken == 1 and not self.remain

    def take(self) -> list[Batch]:
        """The next batches."""
        return list(self._up_to(self._room, size_of))

    def as_run(self, n_rows: int) -> Run:
        """The next batches of sort keys, of `n_rows` in all, as one run.

        Each batch is copied and let go, so the rows are never held twice.
        """
        assert self._next is not None
        like = _pieces(self._next)[0]
        fitting = self._room // sum(column.itemsize for column in like.values())
        rows = room_for(like, max(min(fitting, n_rows), _height(self._next)))
        del like
        filled = 0
        for batch in self._up_to(len(rows[WORD]), _height):
            copy_into(piece(rows, filled), _pieces(batch), self.threads)
            filled += _height(batch)
        return piece(rows, 0, filled)

    def _up_to(self, limit: int, size: Callable[[Batch], int]) -> Iterator[Batch]:
        """One batch, and then those that keep the sum of their sizes within the limit."""
        self._times_taken += 1
        while self._next is not None:
            limit -= size(self._next)
            yield self._next
            self._next = next(self._batches, None)
            if self._next is not None and size(self._next) > limit:
                return


def _pieces(batch: Run | pl.DataFrame) -> list[Run]:
    return as_runs(batch) if isinstance(batch, pl.DataFrame) else [batch]


def _height(batch: Run | pl.DataFrame) -> int:
    return len(batch[WORD])
