"""The engine's passes as Dask tasks. Dask schedules them, moves their results, and redoes what a lost worker held.

A `SplitQuery` can run on any *part* of its files' rows, and each part is one task. The first pass takes `Totals`,
which are aggregates that are computed on each part and then merged. A later pass makes each part into a *run*: rows
as a dict of NumPy arrays, which stay on the workers. Unless the query is *steady*, that is, known to give the same
rows every time, each part's checksum must be the same in every pass.

Functions and results travel pickled, because Polars must never be called on Dask's event loop.
"""

import math
import operator
import pickle
import threading
import uuid
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from typing import Any, TypeVar

import polars as pl

from plframe_eval.engine.checksums import checksum, unsteady
from plframe_eval.engine.sorting.run_batches import Batch, RunBatches
from plframe_eval.engine.sorting.runs import Run
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.interface import Finish, Held, MergeTask, Runs, merge_totals
from plframe_eval.engine.workers.query_parts import RowRange, SplitQuery
from plframe_eval.inputs.queries.file_lists import require_unchanged, stamps_of
from plframe_eval.runtime.display import progress_bar
from plframe_eval.runtime.interruption import answer, pickled, release, stop_if_abandoned

T = TypeVar("T")
Future = Any
Summary = tuple[list[pl.DataFrame], list[int]]
"""The totals of some consecutive parts, and each part's checksum."""

_MERGED_AT_ONCE = 8
# The most rows for one task, however much memory there is.
_MOST_ROWS_READ = 2**24
_MOST_ROWS_MERGED = 2**22


class DaskWorkers:
    """Runs the passes on a client's workers. The budget is that of one task; Dask holds or spills their results."""

    def __init__(self, client: Any, query: SplitQuery, schema: pl.Schema, budget: Budget) -> None:
        self.client = client
        self._query = query = replace(query, stamps=stamps_of(query.files))
        (heights,) = self.answers("count", lambda _: query.heights(), [None], "counting")
        # Each thread gets two parts, if those fit in memory.
        n_parts = 2 * max(sum(client.nthreads().values()), 1)
        fitting = budget.run_bytes // row_bytes(schema)
        part_rows = max(min(fitting, math.ceil(sum(heights) / n_parts), _MOST_ROWS_READ), 1)
        self._parts = [
            (scan, offset, part_rows)
            for scan, height in enumerate(heights)
            for offset in range(0, height or 1, part_rows)
        ]
        # A merge costs a task for each run, so each takes as many rows as the budget allows.
        self.budget = replace(budget, most_block_rows=min(part_rows, _MOST_ROWS_MERGED))
        if query.is_numbered:
            before = accumulate(self.answers("count", query.count_numbered, self._parts, "counting"), initial=0)
            self._query = replace(query, rows_before={part: next(before) for part in self._parts})

    def summarise(self, totals: Sequence[Totals], on_overflow: object = None) -> list[pl.DataFrame]:
        """Each of the totals, over all rows. No rows come to this process, so `on_overflow` is never called."""
        query = self._query  # The functions that are sent must not hold `self`, and with it the client.

        def summary(part: RowRange) -> Summary:
            """On a worker: the totals and the checksum of one part."""
            batch = query.collect(query.part(part))
            return [wanted.of(batch) for wanted in totals], [0 if query.is_steady else checksum(batch)]

        def merged(summaries: Sequence[Summary]) -> Summary:
            """On a worker: one summary from those of consecutive parts."""
            results, checksums = zip(*summaries, strict=True)
            return merge_totals(totals, results), list(chain(*checksums))

        futures = self.map("totals", summary, self._parts)
        while len(futures) > 1:
            # The groups get no name, or an error's traceback would keep their results on the workers.
            starts = range(0, len(futures), _MERGED_AT_ONCE)
            futures = self.map("merge-totals", merged, [futures[start : start + _MERGED_AT_ONCE] for start in starts])
        futures = self.client.map(pickle.dumps, futures, key=_key("answer"), pure=False)
        ((result, self._checksums),) = self.results(futures, "reading")
        return list(result)

    def held_rows(self) -> None:
        """None, as the rows are never in this process."""

    def runs(self, columns: Sequence[str], step: Callable[[pl.DataFrame], Batch], finish: Finish[Batch]) -> Held:
        """A run for each part, which `finish` makes from what `step` gives for these columns of it."""
        query = self._query
        checksums = dict(zip(self._parts, self._checksums, strict=True))

        def read(part: RowRange) -> pl.DataFrame:
            """On a worker: the columns of one part, unless its rows differ from those of the first pass."""
            batch = query.collect(query.part(part).select(columns if query.is_steady else pl.all()))
            if not query.is_steady and checksum(batch) != checksums[part]:
                raise unsteady()
            return batch.select(columns)

        return self.holding(self.map("sort", lambda part: _as_run(finish, step(read(part))), self._parts))

    @contextmanager
    def holding(self, futures: list[Future]) -> Iterator[Runs]:
        """The runs that these futures give. The workers let them go when the `with` block ends."""
        try:
            yield _DaskRuns(self, futures)
        finally:
            release(futures)

    def map(self, name: str, step: Callable[[Any], object], arguments: Sequence[Any]) -> list[Future]:
        """A task `step(argument)` for each argument. `name` shows in Dask's dashboard."""
        # The step is sent once, as a task of its own. Unlike scattered data, it survives the loss of a worker.
        shared = self.client.submit(pickle.loads, pickled(step), key=_key("step"), pure=False)
        return list(self.client.map(operator.call, [shared] * len(arguments), arguments, key=_key(name), pure=False))

    def answers(self, name: str, step: Callable[[Any], T], arguments: Sequence[Any], description: str) -> Iterator[T]:
        """As `map`, but with the results brought here, in order. `description` labels the progress bar."""
        return self.results(self.map(name, partial(answer, step), arguments), description)

    def results(self, futures: list[Future], description: str) -> Iterator[Any]:
        """The futures' results, unpickled. It empties `futures`, so that Dask can forget each one once it is taken."""
        waiting = deque(futures)
        futures.clear()
        try:
            with progress_bar(description, total=len(waiting), unit="parts") as bar:
                while waiting:
                    result = _awaited(waiting[0])
                    waiting.popleft().release()
                    if not waiting:
                        require_unchanged(self._query.stamps)
                    bar.update()
                    yield pickle.loads(result)
        finally:
            release(waiting)


@dataclass(frozen=True, eq=False)
class _DaskRuns:
    """Runs on the workers, a future for each."""

    workers: DaskWorkers
    futures: list[Future]

    def __len__(self) -> int:
        return len(self.futures)

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        """A small answer from each run, in order."""
        return self.workers.answers("index", question, self.futures, "sorting")

    def merge(self, tasks: Sequence[MergeTask[T]], at_once: int | None = None) -> Iterator[T]:
        """Each task's step applied to its pieces of the runs, in order. Dask decides how many run at once."""
        return self.workers.results(self._submit(tasks, pickled), "merging")

    def remake(self, tasks: Sequence[MergeTask[Run]], finish: Finish[Run]) -> Held:
        """New runs from the rows that the tasks give, which stay on the workers."""
        return self.workers.holding(self._submit(tasks, partial(_as_run, finish)))

    def _submit(self, tasks: Sequence[MergeTask[T]], then: Callable[[T], object]) -> list[Future]:
        """For each task, the future of `then(step(pieces))`. Each piece is cut where its run is, so no run moves."""
        client = self.workers.client
        spans_by_run = defaultdict(list)
        for position, task in enumerate(tasks):
            for run, start, stop in task.spans():
                spans_by_run[run].append((position, start, stop))
        # Pieces are cut run by run and ahead of the merges, so that a run that Dask has spilled is read back once.
        pieces = defaultdict(list)
        for run, spans in sorted(spans_by_run.items()):
            positions, *bounds = zip(*spans, strict=True)
            sources = [self.futures[run]] * len(spans)
            cuts = client.map(_cut, sources, *bounds, key=_key("cut"), pure=False, priority=len(self) - run)
            for position, cut in zip(positions, cuts, strict=True):
                pieces[position].append(cut)
        return [
            client.submit(_merge, pickled((task.step, then)), pieces[position], key=_key("merge"), pure=False)
            for position, task in enumerate(tasks)
        ]


def _key(name: str) -> str:
    """A name for a task that no other has."""
    return f"plframe-{name}-{uuid.uuid4().hex}"


def _awaited(future: Future) -> Any:
    """The future's result. The wait ends early if the query that wants it is interrupted."""
    # `result(timeout=)` can cancel a transfer that is under way, and the client's next transfer then fails with it.
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    while True:
        stop_if_abandoned()
        if future.done() or done.wait(timeout=0.5):
            return future.result()


def _as_run(finish: Finish[Batch], batch: Batch) -> Run:
    """The run that `finish` makes of one batch, which is only some of the rows."""
    return finish(RunBatches([batch], room=0, threads=1, is_whole=False))


def _cut(run: Run, start: int, stop: int) -> Run:
    """A copy of some of the run's rows, which does not keep the rest in memory."""
    return {name: column[start:stop].copy() for name, column in run.items()}


def _merge(steps: bytes, pieces: list[Run]) -> Any:
    """On a worker: the two pickled functions, one after the other, applied to the pieces."""
    step, then = pickle.loads(steps)
    return then(step(pieces))
