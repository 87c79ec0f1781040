"""What the engine asks of the place where it runs: this process (`LocalWorkers`) or a Dask cluster (`DaskWorkers`).

The engine makes passes over a query's rows. The first takes `Totals`, which are aggregates that can be computed on
batches and then merged. A later pass turns the batches into *runs*: some rows as a dict of NumPy arrays, usually
sorted, and few enough to fit in memory. The engine then merges matching pieces of all the runs.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import polars as pl

from plframe_eval.engine.sorting.run_batches import Batch, RunBatches
from plframe_eval.engine.sorting.runs import Array, Run
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import Budget

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Finish = Callable[[RunBatches[Batch]], Run]
"""Takes as many of the next batches as fit in one run, and makes that run, as by sorting them."""
Held = AbstractContextManager["Runs"]
"""Runs that exist until the `with` block ends."""


class Workers(Protocol):
    """Runs the passes over one query. `budget` says how much memory the work may take."""

    budget: Budget

    def summarise(
        self, totals: Sequence[Totals], on_overflow: Callable[["Overflow"], None] | None = None
    ) -> list[pl.DataFrame]:
        """The first pass: each of the totals, over all rows. `on_overflow` gets rows that this process cannot hold."""

    def held_rows(self) -> pl.DataFrame | None:
        """All the rows, if `summarise` could keep them in this process."""

    def runs(self, columns: Sequence[str], step: Callable[[pl.DataFrame], Batch], finish: Finish[Batch]) -> Held:
        """A later pass: runs made from what `step` gives for consecutive batches of these columns."""


@dataclass(frozen=True, eq=False)
class MergeTask(Generic[T_co]):
    """`step` applied to the pieces `starts[i]:stops[i]` of each run `i`. It gets at least one, if only an empty one."""

    starts: Array
    stops: Array
    step: Callable[[list[Run]], T_co]

    def spans(self) -> list[tuple[int, int, int]]:
        """The run, start and stop of each piece."""
        runs = (self.stops > self.starts).nonzero()[0].tolist()
        return [(run, int(self.starts[run]), int(self.stops[run])) for run in runs] or [(0, 0, 0)]


class Runs(Protocol):
    """Runs of rows that stay where they are: in memory, on disk or with a worker. There is always at least one."""

    def __len__(self) -> int: ...

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        """A small answer from each run, in order."""

    def merge(self, tasks: Sequence[MergeTask[T]], at_once: int | None = None) -> Iterator[T]:
        """The tasks' results, in order. `at_once` limits how many tasks share one budget."""

    def remake(self, tasks: Sequence[MergeTask[Run]], finish: Finish[Run]) -> Held:
        """New runs from the rows that the tasks give."""


@dataclass(frozen=True, eq=False)
class Overflow:
    """The rows of a first pass that cannot be held. To make runs of them now saves reading them again."""

    batches: Iterator[pl.DataFrame]
    """All the rows, read as they are taken. The pass reads those that are left."""
    totals: Callable[[], list[pl.DataFrame]]
    """Gives the totals of at least the batches taken."""
    store: Callable[[Iterable[pl.DataFrame], Finish[pl.DataFrame]], Held]
    """Makes runs of batches, and keeps them in memory or on disk."""


def merge_totals(totals: Sequence[Totals], parts: Sequence[Sequence[pl.DataFrame]]) -> list[pl.DataFrame]:
    """Each of the totals over all rows. `parts` has, for each part of the rows, the result of each of the totals."""
    return [wanted.merge(results) for wanted, *results in zip(totals, *parts, strict=True)]
