"""The engine's passes on this machine's threads, with rows in memory where they fit and on disk where they don't.

The first pass takes `Totals`, which are aggregates that are computed on each batch and then merged. It also keeps the
batches if the `Budget` allows. Otherwise each later pass reads the query again, and refuses it if the rows differ,
unless it is *steady*: known from its plan to give the same rows every time.

A later pass makes *runs*: rows as a dict of NumPy arrays, as many as can be sorted in memory at once. A single run
stays in memory, and several are spilled to a file.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, islice
from typing import TypeVar

import polars as pl

from plframe_eval.engine.checksums import checksum, unsteady
from plframe_eval.engine.sorting.run_batches import Batch, RunBatches
from plframe_eval.engine.sorting.runs import Run, size_of
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import MIB, Budget, row_bytes
from plframe_eval.engine.workers.interface import Finish, Held, MergeTask, Overflow, Runs, merge_totals
from plframe_eval.engine.workers.spill import SpilledRun, SpillFile, mapped, read_piece
from plframe_eval.errors import in_this_call, parameter, warn, worded
from plframe_eval.inputs.frames import FEW_ROWS, batches, collected
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.file_lists import Stamps, local_files, require_unchanged, stamps_of
from plframe_eval.inputs.queries.steadiness import is_in_memory, is_steady
from plframe_eval.runtime.display import progress_bar
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.runtime.machine import resident_memory

T = TypeVar("T")
U = TypeVar("U")

# Larger batches would only add to the memory, and make a progress bar stall.
_MOST_READ_ROWS = 2**21
# A merge reads a piece of every run. Each piece has a fixed cost, so it should have about this many rows.
_ROWS_PER_PIECE = 2**14
# A question about a run may touch all of it, and only this many runs fit in memory.
_RUNS_ASKED_AT_ONCE = 4
# The totals of the batches are merged once they are this many, or have outgrown the last merge by these bytes.
_MOST_UNMERGED_BATCHES = 256
_MOST_UNMERGED_BYTES = 16 * MIB


class LocalWorkers:
    """Runs the passes over `query` in this process. `height` is given for a query over an eager frame."""

    def __init__(
        self, query: pl.LazyFrame, budget: Budget, spill_dir: str | os.PathLike[str] | None, height: int | None = None
    ) -> None:
        self.budget = budget
        self._query = query
        self._spill_dir = spill_dir
        self._height = height
        self._is_small = height is not None and height <= FEW_ROWS
        self._held: list[pl.DataFrame] = []
        # Each pass over rows that are not held adds its checksum. A second value means that the rows have changed.
        self._checksums: set[int] = set()
        # The files' sizes and times, noted once the rows prove too many to hold.
        self._stamps: Stamps = {}
        self._memory_ceiling = None if budget.is_default else resident_memory() + budget.limit

    def summarise(
        self, totals: Sequence[Totals], on_overflow: Callable[[Overflow], None] | None = None
    ) -> list[pl.DataFrame]:
        """Each of the totals, over all rows. If those cannot be held, `on_overflow` may take them as they are read."""
        is_first = not (self._held or self._checksums)
        if is_first and (rows := self._hold_at_once()) is not None:
            return [wanted.of_all(rows) for wanted in totals]
        running = _RunningTotals(totals, self.budget)
        source = self._read(self._query, "reading") if is_first else self._again(self._query.collect_schema().names())
        unread: Iterator[pl.DataFrame] = map(running.add, source)
        if is_first:
            unread = self._hold(unread, sorts_early=on_overflow is not None)
            if on_overflow and not self._held:
                on_overflow(Overflow(unread, running.merged, self.store))
        deque(unread, maxlen=0)  # Reads to the end, keeping nothing.
        self._height = running.height
        return running.merged()

    def held_rows(self) -> pl.DataFrame | None:
        """All the rows, if the first pass could keep them."""
        return pl.concat(self._held) if self._held else None

    def runs(self, columns: Sequence[str], step: Callable[[pl.DataFrame], Batch], finish: Finish[Batch]) -> Held:
        """Runs that `finish` makes from what `step` gives for each batch of these columns."""
        return self.store(map(step, self._again(columns)), finish)

    @contextmanager
    def store(self, source: Iterable[Batch], finish: Finish[Batch]) -> Iterator[Runs]:
        """The runs that `finish` makes of the batches: one in memory if they are few, and else several on disk."""
        with closing(SpillFile(self._spill_dir)) as file:
            runs = _runs_of(RunBatches(source, self.budget.run_bytes, self.budget.threads), finish, file)
            most_rows = max(self.budget.most_block_rows, len(runs) * _ROWS_PER_PIECE)
            self.budget = replace(self.budget, most_block_rows=most_rows)
            yield _LocalRuns(self, runs)

    def in_order(self, step: Callable[[T], U], items: Sequence[T], description: str, most: int | None) -> Iterator[U]:
        """`map` on at `most` that many threads, never more than one item per thread ahead of its reader."""
        if len(items) == 1:
            self._checkpoint()
            yield step(items[0])
            return
        threads = min(self.budget.threads, most or self.budget.threads)
        with progress_bar(description, total=len(items), unit="parts") as bar, ThreadPoolExecutor(threads) as pool:
            submitted = (pool.submit(step, item) for item in items)
            running = deque(islice(submitted, threads))
            while running:
                result = running.popleft().result()
                self._checkpoint()
                running += islice(submitted, 1)
                bar.update()
                yield result

    @cached_property
    def _is_in_memory(self) -> bool:
        return is_in_memory(self._query)

    @cached_property
    def _is_steady(self) -> bool:
        """Whether every run of the query is known to give the same rows, in any order."""
        return is_steady(self._query, ordered=False)

    def _hold_at_once(self) -> pl.DataFrame | None:
        """Keep and return all the rows, if they are few or in memory already and the limit lets them be one batch."""
        if not (self._is_small or self._is_in_memory):
            return None
        rows = collected(self._query, FEW_ROWS)
        size = size_of(rows)
        if rows.height > self.budget.batch_rows(row_bytes(rows.schema)) or size > self.budget.holding // 2:
            return None
        self._held += rows.iter_slices(_MOST_READ_ROWS) if rows.height > _MOST_READ_ROWS else [rows]
        self.budget = self.budget.less(size)
        return rows

    def _hold(self, unread: Iterator[pl.DataFrame], *, sorts_early: bool) -> Iterator[pl.DataFrame]:
        """Keep all the batches for later passes. If they prove too many, keep none and return them all instead."""
        taken: deque[pl.DataFrame] = deque()
        size = 0
        for batch in unread:
            taken.append(batch)
            size += size_of(batch)
            # A sort during this pass fills its first run while these batches are still in memory. So it gets half of
            # the room, unless the query is not steady: then holding its rows is worth more.
            is_crowded = sorts_early and size > self.budget.holding // 2 and self._is_steady
            if is_crowded or size > self.budget.holding:
                self._stamps = stamps_of(local_files(self._query))
                # Each batch is let go as it is handed on.
                return self._checksummed(chain((taken.popleft() for _ in range(len(taken))), unread))
        self._held += taken
        self.budget = self.budget.less(size)
        return unread

    def _again(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The batches of a later pass, with at least these columns: those that are held, or else read anew."""
        if self._held:
            yield from self._held
            return
        # A checksum covers all columns.
        query = self._query.select(columns) if self._is_steady else self._query
        for batch in self._checksummed(self._read(query, "sorting")):
            yield batch.select(columns)
        require_unchanged(self._stamps)

    def _checksummed(self, unread: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        """The batches of one pass. After the last, an error if they are not the rows of the earlier passes."""
        total = 0
        for batch in unread:
            total += 0 if self._is_steady else checksum(batch)
            yield batch
        self._checksums.add(total)
        if len(self._checksums) > 1:
            raise unsteady()

    def _read(self, query: pl.LazyFrame, description: str) -> Iterator[pl.DataFrame]:
        """The query's batches: at least one, so that every step gives its result's types."""
        schema = query.collect_schema()
        batch_rows = min(self.budget.batch_rows(row_bytes(schema)), _MOST_READ_ROWS)
        source = (
            collected(query, FEW_ROWS).iter_slices(batch_rows) if self._is_in_memory else batches(query, batch_rows)
        )
        batch = None
        with progress_bar(description, total=self._height, unit="rows") as bar, naming_damaged_files(query):
            for batch in source:
                self._checkpoint()
                bar.update(batch.height)
                yield batch
        if batch is None:
            yield schema.to_frame()

    def _checkpoint(self) -> None:
        """Stop if the caller has gone, and warn once if the process has outgrown the limit."""
        stop_if_abandoned()
        if self._memory_ceiling and resident_memory() > self._memory_ceiling:
            self._memory_ceiling = None
            warn(
                f"the process has grown by more than {parameter('memory_limit')}; the result is not affected. "
                + worded(
                    "Polars needs that much to run the query itself, as it does for a sort, a join or very large "
                    "Parquet row groups. Write the query's result with sink_parquet and scan that, or raise the limit.",
                    command="Very large Parquet row groups can need that much.",
                )
            )


@dataclass(eq=False)
class _RunningTotals:
    """The totals of the batches read so far, and their `height` in rows."""

    totals: Sequence[Totals]
    budget: Budget
    parts: list[list[pl.DataFrame]] = field(default_factory=list)
    height: int = 0
    unmerged_bytes: int = 0
    merged_bytes: int = 0

    def add(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Count the batch in, and hand it on."""
        self.height += batch.height
        results = [wanted.of(batch) for wanted in self.totals]
        self.parts.append(results)
        self.unmerged_bytes += size_of(*results)
        # Merging when the parts have doubled keeps both the time and the memory in proportion.
        slack = min(self.budget.holding // 8, _MOST_UNMERGED_BYTES)
        if self.unmerged_bytes > self.merged_bytes + slack or len(self.parts) > _MOST_UNMERGED_BATCHES:
            self.unmerged_bytes = 0
            self.merged_bytes = size_of(*self.merged())
            # A merge peaks at about five times the size of its result.
            self.budget.require(5 * self.merged_bytes, "for the totals of the slices found so far", ", or slice less")
        return batch

    def merged(self) -> list[pl.DataFrame]:
        """Each of the totals, over the batches so far."""
        self.parts = [merge_totals(self.totals, self.parts)]
        return self.parts[0]


def _runs_of(source: RunBatches[Batch], finish: Finish[Batch], file: SpillFile) -> Sequence[Run | SpilledRun]:
    """The runs that `finish` makes until no batch remains. If there are several, each is written during the next."""
    run = finish(source)
    if source.is_single:
        return [run]
    spilled: list[SpilledRun] = []
    with ThreadPoolExecutor(1) as writer:
        while source.remain:
            writing = writer.submit(in_this_call(file.write), run)
            del run  # Its memory is then free as soon as it is written.
            run = finish(source)
            spilled.append(writing.result())
    return [*spilled, file.write(run)]


@dataclass(frozen=True, eq=False)
class _LocalRuns:
    """Runs in this process's memory or on its disk."""

    workers: LocalWorkers
    runs: Sequence[Run | SpilledRun]

    def __len__(self) -> int:
        return len(self.runs)

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        """A small answer from each run, in order."""
        return self.workers.in_order(lambda run: question(mapped(run)), self.runs, "indexing", _RUNS_ASKED_AT_ONCE)

    def merge(self, tasks: Sequence[MergeTask[T]], at_once: int | None = None) -> Iterator[T]:
        """Each task's step applied to its pieces of the runs, in order, and at most `at_once` at a time."""

        def perform(task: MergeTask[T]) -> T:
            return task.step([read_piece(self.runs[run], start, stop) for run, start, stop in task.spans()])

        return self.workers.in_order(perform, tasks, "merging", at_once)

    def remake(self, tasks: Sequence[MergeTask[Run]], finish: Finish[Run]) -> Held:
        """New runs from the rows that the tasks give."""
        return self.workers.store(self.merge(tasks), finish)
