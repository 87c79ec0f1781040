"""The engine's steps as Dask tasks. Dask schedules them, moves their results, and redoes what a lost worker held."""

import operator
import pickle
import threading
import uuid
from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, TypeVar

import polars as pl

from plframe_eval.engine.checksums import checksum, unsteady
from plframe_eval.engine.sorting.portions import Chunk, Portions
from plframe_eval.engine.sorting.runs import Run, piece
from plframe_eval.engine.totals import Totals
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.interface import Finish, Held, MergeTask, Overflow, Runs, merge_totals
from plframe_eval.engine.workers.query_parts import SplitQuery
from plframe_eval.inputs.queries.file_lists import require_unchanged, stamps_of
from plframe_eval.runtime.dask_messages import answer, pickled, release
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.runtime.progress import progress_bar

T = TypeVar("T")
Future = Any
RowRange = tuple[int, int, int]
"""A scan's number, and the offset and length of some of its rows."""
Summary = tuple[list[pl.DataFrame], dict[RowRange, int]]
"""The totals of some ranges of rows, and each range's checksum unless the query is steady."""
_MERGED_AT_ONCE = 8


class DaskWorkers:
    """Runs the steps on a client's workers. The budget is that of one task; Dask holds or spills their results."""

    def __init__(self, client: Any, query: SplitQuery, schema: pl.Schema, budget: Budget) -> None:
        self.client = client
        self._query = query = replace(query, stamps=stamps_of(query.files))
        self.budget = budget
        (heights,) = self.results([client.submit(answer, query.heights, key=_key("count"), pure=False)], "counting")
        threads = max(sum(client.nthreads().values()), 1)
        rows = max(min(budget.run_bytes // row_bytes(schema), -(-sum(heights) // (2 * threads)), 2**24), 1)
        self._parts = [
            (scan, offset, rows) for scan, height in enumerate(heights) for offset in range(0, max(height, 1), rows)
        ]
        self._checksums: dict[RowRange, int] = {}
        # A range costs a task for each run, so ranges are as large as the budget allows.
        self.budget = replace(budget, most_block_rows=min(rows, 2**22))
        if query.is_numbered:
            counting = self.map("count", self.shared(partial(answer, query.count_numbered)), self._parts)
            before = accumulate(self.results(counting, "counting"), initial=0)
            self._query = replace(query, rows_before={part[:2]: next(before) for part in self._parts})

    def summarise(self, totals: Sequence[Totals], ride: Callable[[Overflow], None] | None = None) -> list[pl.DataFrame]:
        futures = self.map("totals", self.shared(partial(_summary, self._query, totals)), self._parts)
        merging = self.shared(partial(_merge, totals))
        while len(futures) > 1:
            groups = [futures[start : start + _MERGED_AT_ONCE] for start in range(0, len(futures), _MERGED_AT_ONCE)]
            futures = self.map("merge-totals", merging, groups)
            del groups  # An error's traceback would keep their results on the workers.
        futures = self.client.map(pickle.dumps, futures, key=_key("answer"), pure=False)
        del merging
        ((result, self._checksums),) = self.results(futures, "reading")
        return list(result)

    def held_rows(self) -> None:
        return None

    def runs(self, columns: Sequence[str], step: Callable[[pl.DataFrame], Chunk], finish: Finish[Chunk]) -> Held:
        read = partial(_read_again, self._query, self._checksums, columns)
        return self.holding(self.map("sort", self.shared(partial(_as_run, [read, step], finish)), self._parts))

    @contextmanager
    def holding(self, futures: list[Future]) -> Iterator[Runs]:
        try:
            yield _DaskRuns(self, futures)
        finally:
            release(futures)

    def results(self, futures: list[Future], description: str) -> Iterator[Any]:
        """The pickled results, in order. It empties `futures`, so that Dask can forget each one once it is taken."""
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

    def shared(self, step: Callable[..., T]) -> Future:
        """A step that many tasks use, sent once. Unlike scattered data, it survives the loss of a worker."""
        return self.client.submit(pickle.loads, pickled(step), key=_key("step"), pure=False)

    def map(self, name: str, shared: Future, arguments: Sequence[Any]) -> list[Future]:
        """A task for each argument, of a step from `shared`."""
        return list(self.client.map(operator.call, [shared] * len(arguments), arguments, key=_key(name), pure=False))


@dataclass(frozen=True, eq=False)
class _DaskRuns:
    workers: DaskWorkers
    futures: list[Future]

    def __len__(self) -> int:
        return len(self.futures)

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        answers = self.workers.map("index", self.workers.shared(partial(answer, question)), self.futures)
        return self.workers.results(answers, "sorting")

    def merge(self, tasks: Sequence[MergeTask[T]], at_once: int | None = None) -> Iterator[T]:
        answering = [MergeTask(task.starts, task.stops, partial(answer, task.step)) for task in tasks]
        return self.workers.results(self._submit(answering), "merging")

    def remake(self, tasks: Sequence[MergeTask[Run]], finish: Finish[Run]) -> Held:
        finished = [replace(task, step=partial(_as_run, [task.step], finish)) for task in tasks]
        return self.workers.holding(self._submit(finished))

    def _submit(self, tasks: Sequence[MergeTask[T]]) -> list[Future]:
        client = self.workers.client
        wanted: list[list[tuple[int, tuple[int, int]]]] = [[] for _ in self.futures]
        for position, task in enumerate(tasks):
            for run, start, stop in task.spans():
                wanted[run].append((position, (start, stop)))
        # Run by run and ahead of the merges, so that a run that Dask has spilled is read back once.
        pieces: list[list[Future]] = [[] for _ in tasks]
        for number, (run, spans) in enumerate(zip(self.futures, wanted, strict=True)):
            options = {"key": _key("cut"), "pure": False, "priority": len(wanted) - number}
            cut = client.map(_cut, [run] * len(spans), [span for _, span in spans], **options) if spans else []
            for (position, _), future in zip(spans, cut, strict=True):
                pieces[position].append(future)
        return [
            client.submit(_call_pickled, pickled(task.step), own, key=_key("merge"), pure=False)
            for task, own in zip(tasks, pieces, strict=True)
        ]


def _key(name: str) -> str:
    return f"plframe-{name}-{uuid.uuid4().hex}"


def _awaited(future: Future) -> Any:
    # `result(timeout=)` can cancel a transfer that is under way, and the client's next transfer then fails with it.
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    stop_if_abandoned()
    while not (future.done() or done.wait(0.5)):
        stop_if_abandoned()
    return future.result()


def _call_pickled(step: bytes, argument: Any) -> Any:
    return pickle.loads(step)(argument)


def _summary(query: SplitQuery, totals: Sequence[Totals], rows: RowRange) -> Summary:
    batch = query.collect(query.part(*rows))
    return [one.of(batch) for one in totals], {} if query.is_steady else {rows: checksum(batch)}


def _merge(totals: Sequence[Totals], summaries: Sequence[Summary]) -> Summary:
    results, checksums = zip(*summaries, strict=True)
    return merge_totals(totals, results), dict(ChainMap(*checksums))


def _read_again(query: SplitQuery, seen: dict[RowRange, int], columns: Sequence[str], rows: RowRange) -> pl.DataFrame:
    batch = query.collect(query.part(*rows).select(columns if query.is_steady else pl.all()))
    if not query.is_steady and checksum(batch) != seen[rows]:
        raise unsteady()
    return batch.select(columns)


def _as_run(steps: Sequence[Callable[[Any], Any]], finish: Finish[Chunk], value: Any) -> Run:
    for step in steps:
        value = step(value)
    return finish(Portions([value], room=0, threads=1, is_whole=False))


def _cut(run: Run, span: tuple[int, int]) -> Run:
    return {name: column.copy() for name, column in piece(run, *span).items()}
