"""The engine's steps on this machine's threads, with runs in memory where they fit and on disk where they don't."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

import polars as pl

from plframe_eval.engine.checksums import checksum, unsteady
from plframe_eval.engine.sorting.portions import Chunk, Portions
from plframe_eval.engine.sorting.runs import Run, size_of
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.interface import Finish, Held, MergeTask, Overflow, Runs
from plframe_eval.engine.workers.running_totals import RunningTotals
from plframe_eval.engine.workers.spill import SpilledRun, SpillFile, opened, read_piece
from plframe_eval.errors import parameter, warn, worded
from plframe_eval.inputs.frames import FEW_ROWS, batches, collected
from plframe_eval.inputs.queries.damaged_files import files_read, naming_damaged_files
from plframe_eval.inputs.queries.file_lists import Stamp, require_unchanged, stamps_of
from plframe_eval.inputs.queries.steadiness import is_steady
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.runtime.machine import resident_memory
from plframe_eval.runtime.progress import progress_bar

T = TypeVar("T")
U = TypeVar("U")


class LocalWorkers:
    def __init__(
        self, query: pl.LazyFrame, budget: Budget, spill_dir: str | os.PathLike[str] | None, height: int | None = None
    ) -> None:
        """`height` is given for a query over an eager frame."""
        self.budget = budget
        self._query = query
        self._spill_dir = spill_dir
        self._held: list[pl.DataFrame] | None = None
        self._height, self._is_in_memory = height, height is not None
        self._checksum: int | None = None
        self._stamps: dict[str, Stamp] = {}
        self._ceiling = resident_memory() + budget.limit if budget.given else None

    def summarise(self, totals: Sequence[Totals], ride: Callable[[Overflow], None] | None = None) -> list[pl.DataFrame]:
        running = RunningTotals(totals, self.budget)
        if self._held is not None or self._checksum is not None:
            _exhaust(map(running.add, self._held or self._read_again(self._query.collect_schema().names())))
        elif batches := self._hold(map(running.add, self._read(self._query, "reading")), rides=ride is not None):
            if ride is not None:
                ride(Overflow(batches, running.merged, self.store))
            _exhaust(batches)
        self._height = running.height
        return running.merged()

    def held_rows(self) -> pl.DataFrame | None:
        return None if self._held is None else pl.concat(self._held)

    def runs(self, columns: Sequence[str], step: Callable[[pl.DataFrame], Chunk], finish: Finish[Chunk]) -> Held:
        return self.store(map(step, self._held or self._read_again(columns)), finish)

    @contextmanager
    def store(self, chunks: Iterable[Chunk], finish: Finish[Chunk]) -> Iterator[Runs]:
        """One run in memory if the chunks are few enough; otherwise several on disk."""
        with closing(SpillFile(self._spill_dir)) as file:
            portions = Portions(chunks, self.budget.run_bytes, self.budget.threads)
            runs = _made(portions, finish, file)
            # A range takes a piece of every run, and each piece has a fixed cost.
            self.budget = replace(self.budget, most_block_rows=max(self.budget.most_block_rows, len(runs) * 2**14))
            yield _LocalRuns(self, runs)

    def in_order(self, step: Callable[[T], U], items: Sequence[T], description: str, threads: int) -> Iterator[U]:
        """`map` on threads, never more than one item per thread ahead of its reader."""
        if len(items) == 1:
            self._checkpoint()
            yield step(items[0])
            return
        bar = progress_bar(description, total=len(items), unit="parts")
        with bar, ThreadPoolExecutor(threads) as pool:
            running: deque[Future[U]] = deque(pool.submit(step, item) for item in items[:threads])
            for position in range(threads, threads + len(items)):
                result = running.popleft().result()
                self._checkpoint()
                running.extend(pool.submit(step, item) for item in items[position : position + 1])
                bar.update()
                yield result

    @cached_property
    def _is_steady(self) -> bool:
        return is_steady(self._query, ordered=False)

    def _hold(self, batches: Iterator[pl.DataFrame], *, rides: bool) -> Iterator[pl.DataFrame] | None:
        """Keep the batches for later passes. If they are too many, return them all instead."""
        held: deque[pl.DataFrame] = deque()
        size = 0
        for batch in batches:
            held.append(batch)
            size += size_of(batch)
            # A ride fills its first run before these are gone. It leaves room, where a second reading is harmless.
            if size > self.budget.holding or (rides and size > self.budget.holding // 2 and self._is_steady):
                return self._checksummed(chain((held.popleft() for _ in range(len(held))), batches))
        self._held, self.budget = list(held), self.budget.less(size)
        return None

    def _checksummed(self, batches: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        self._checksum = 0
        self._stamps = stamps_of(path for _, path in files_read(self._query))
        for batch in batches:
            self._checksum += 0 if self._is_steady else checksum(batch)
            yield batch

    def _read_again(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """These columns of the query, read again. It is refused if its rows differ from those of the first pass."""
        if self._is_steady:
            yield from self._read(self._query.select(columns), "sorting")
            require_unchanged(self._stamps)
            return
        total = 0
        for batch in self._read(self._query, "sorting"):
            total += checksum(batch)
            yield batch.select(columns)
        if total != self._checksum:
            raise unsteady()

    def _read(self, query: pl.LazyFrame, description: str) -> Iterator[pl.DataFrame]:
        """The query's batches: at least one, so that every step gives its result's types."""
        schema, empty = query.collect_schema(), True
        batch_rows = self.budget.batch_rows(row_bytes(schema))
        if self._is_in_memory and self._height is not None and self._height <= min(batch_rows, FEW_ROWS):
            yield collected(query, self._height)
            return
        bar = progress_bar(description, total=self._height, unit="rows")
        with bar, naming_damaged_files(query):
            for batch in batches(query, batch_rows):
                self._checkpoint()
                bar.update(batch.height)
                empty = False
                yield batch
        if empty:
            yield schema.to_frame()

    def _checkpoint(self) -> None:
        """Stop if the caller has gone, and warn once if the process has outgrown the limit."""
        stop_if_abandoned()
        if self._ceiling is not None and resident_memory() > self._ceiling:
            self._ceiling = None
            warn(
                f"the process has grown by more than {parameter('memory_limit')}; the result is not affected. "
                + worded(
                    "Polars needs that much to run the query itself, as it does for a sort, a join or very large "
                    "Parquet row groups. Write the query's result with sink_parquet and scan that, or raise the limit.",
                    command="Very large Parquet row groups can need that much.",
                )
            )


def _made(portions: Portions[Chunk], finish: Finish[Chunk], file: SpillFile) -> Sequence[Run | SpilledRun]:
    """A run of each portion. If there are several, each is written while the next is made."""
    run = finish(portions)
    if portions.is_single:
        return [run]
    spilled: list[SpilledRun] = []
    with ThreadPoolExecutor(1) as writer:
        while portions.remain:
            writing = writer.submit(file.write, run)
            del run
            run = finish(portions)
            spilled.append(writing.result())
    return [*spilled, file.write(run)]


def _exhaust(batches: Iterator[pl.DataFrame]) -> None:
    deque(batches, maxlen=0)


@dataclass(frozen=True, eq=False)
class _LocalRuns:
    workers: LocalWorkers
    runs: Sequence[Run | SpilledRun]

    def __len__(self) -> int:
        return len(self.runs)

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        # A question may touch all of a run, and only a few runs fit in memory.
        threads = min(self.workers.budget.threads, 4)
        return self.workers.in_order(lambda run: question(opened(run)), self.runs, "indexing", threads)

    def merge(self, tasks: Sequence[MergeTask[T]], at_once: int | None = None) -> Iterator[T]:
        def perform(task: MergeTask[T]) -> T:
            return task.step([read_piece(self.runs[run], start, stop) for run, start, stop in task.spans()])

        threads = self.workers.budget.threads
        return self.workers.in_order(perform, tasks, "merging", min(threads, at_once or threads))

    def remake(self, tasks: Sequence[MergeTask[Run]], finish: Finish[Run]) -> Held:
        return self.workers.store(self.merge(tasks), finish)
