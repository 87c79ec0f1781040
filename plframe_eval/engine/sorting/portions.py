"""Chunks of rows, dealt out in portions that each make one run."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

import polars as pl

from plframe_eval.engine.sorting.runs import Run, as_runs, copy_into, piece, room_for, size_of
from plframe_eval.engine.sorting.sort_keys import WORD

Chunk = TypeVar("Chunk", Run, pl.DataFrame)


class Portions(Generic[Chunk]):
    """A portion is the next chunks that fit in `room` bytes, and at least one. Chunks are made as they are taken."""

    def __init__(self, chunks: Iterable[Chunk], room: int, threads: int, *, is_whole: bool = True) -> None:
        """`is_whole` says whether the chunks are all of the rows."""
        self.threads, self._room, self._is_whole = threads, room, is_whole
        self._chunks: Iterator[Chunk] = iter(chunks)
        self._next: Chunk | None = next(self._chunks)
        self._taken = 0

    @property
    def remain(self) -> bool:
        return self._next is not None

    @property
    def is_single(self) -> bool:
        """Whether the one portion taken so far held all the rows."""
        return self._is_whole and self._taken == 1 and not self.remain

    def take(self) -> list[Chunk]:
        """The next portion."""
        return list(self._up_to(self._room, size_of))

    def as_run(self, n_rows: int) -> Run:
        """The next portion of `n_rows` in all. Each chunk is copied and let go, so the rows are never held twice."""
        assert self._next is not None
        like = _parts(self._next)[0]
        fitting = self._room // sum(column.itemsize for column in like.values())
        rows, filled = room_for(like, max(min(fitting, n_rows), _height(self._next))), 0
        del like
        for chunk in self._up_to(len(rows[WORD]), _height):
            copy_into(piece(rows, filled), _parts(chunk), self.threads)
            filled += _height(chunk)
        return piece(rows, 0, filled)

    def _up_to(self, limit: int, size: Callable[[Chunk], int]) -> Iterator[Chunk]:
        self._taken += 1
        while self._next is not None:
            limit -= size(self._next)
            yield self._next
            self._next = next(self._chunks, None)
            if self._next is not None and size(self._next) > limit:
                return


def _parts(chunk: Run | pl.DataFrame) -> list[Run]:
    return as_runs(chunk) if isinstance(chunk, pl.DataFrame) else [chunk]


def _height(chunk: Run | pl.DataFrame) -> int:
    return len(chunk[WORD])
