"""The engine's steps as Dask tasks. Dask schedules them, moves their results, and redoes what a lost worker held."""

import pickle
import uuid
from collections import ChainMap, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import polars as pl

from plframe_eval.engine.checksums import checksum, unsteady
from plframe_eval.engine.runs import Run
from plframe_eval.engine.workers.budget import Budget, row_bytes
from plframe_eval.engine.workers.interface import Chunk, Runs, Task, piece
from plframe_eval.engine.workers.query_parts import SplitQuery
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.inputs.queries.json_plans import query_of
from plframe_eval.runtime.dask_messages import answer, pickled, release
from plframe_eval.runtime.interruption import stop_if_abandoned
from plframe_eval.runtime.progress import progress_bar

T = TypeVar("T")
Future = Any
# A scan's number, and the offset and length of some of its rows.
Part = tuple[int, int, int]
Checksums = dict[Part, int]
_MERGED_AT_ONCE = 8


class DaskWorkers:
    """The budget is that of one task. What tasks leave behind is Dask's to hold or to spill."""

    def __init__(self, client: Any, query: SplitQuery, schema: pl.Schema, budget: Budget) -> None:
        self.client = client
        self._query = query
        heights = client.submit(partial(_heights, budget.caller, query), key=_key("count"), pure=False).result()
        threads = max(sum(client.nthreads().values()), 1)
        rows = max(min(budget.run_bytes // row_bytes(schema), -(-sum(heights) // (2 * threads)), 2**24), 1)
        self._parts = [
            (scan, offset, rows) for scan, height in enumerate(heights) for offset in range(0, max(height, 1), rows)
        ]
        self._checksums: Checksums = {}
        # A range costs a task for each run, so ranges are as large as the budget allows.
        self.budget = replace(budget, most_block_rows=min(rows, 2**22))

    def summarise(
        self, step: Callable[[pl.DataFrame], T], merge: Callable[[Sequence[T]], T], size: Callable[[T], float]
    ) -> T:
        futures = self._on_parts("totals", partial(_survey, self.budget.caller, self._query, step))
        merging = self.shared(partial(_merge, merge))
        while len(futures) > 1:
            groups = [futures[start : start + _MERGED_AT_ONCE] for start in range(0, len(futures), _MERGED_AT_ONCE)]
            futures = self.client.map(_call, [merging] * len(groups), groups, key=_key("merge-totals"), pure=False)
            del groups  # An error's traceback would keep their results on the workers.
        futures = self.client.map(pickle.dumps, futures, key=_key("answer"), pure=False)
        del merging
        ((result, self._checksums),) = self.results(futures, "reading")
        return result  # type: ignore[no-any-return]

    def held_rows(self) -> None:
        return None

    def runs(
        self,
        columns: Sequence[str],
        step: Callable[[pl.DataFrame], Chunk],
        finish: Callable[[Sequence[Chunk], int], Run],
    ) -> AbstractContextManager[Runs]:
        read = partial(_read_again, self.budget.caller, self._query, self._checksums, columns)
        return self.holding(self._on_parts("sort", partial(_as_run, partial(_after, read, step), finish)))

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
            with progress_bar(f"{self.budget.caller}: {description}", total=len(waiting), unit="parts") as bar:
                while waiting:
                    stop_if_abandoned()
                    try:
                        result = waiting[0].result(timeout=0.5 if not waiting[0].done() else None)
                    except TimeoutError:
                        if not waiting[0].done():
                            continue
                        result = waiting[0].result()
                    waiting.popleft().release()
                    bar.update()
                    yield pickle.loads(result)
        finally:
            release(waiting)

    def shared(self, step: Callable[..., T]) -> Future:
        """A step that many tasks use, sent once. Unlike scattered data, it survives the loss of a worker."""
        return self.client.submit(pickle.loads, pickled(step), key=_key("step"), pure=False)

    def _on_parts(self, name: str, step: Callable[[Part], T]) -> list[Future]:
        read = self.shared(step)
        return list(self.client.map(_call, [read] * len(self._parts), self._parts, key=_key(name), pure=False))


@dataclass(frozen=True, eq=False)
class _DaskRuns:
    workers: DaskWorkers
    futures: list[Future]

    def __len__(self) -> int:
        return len(self.futures)

    def ask(self, question: Callable[[Run], T]) -> Iterator[T]:
        steps = [self.workers.shared(partial(answer, question))] * len(self.futures)
        answers = self.workers.client.map(_call, steps, self.futures, key=_key("index"), pure=False)
        return self.workers.results(answers, "sorting")

    def merge(self, tasks: Sequence[Task[T]], at_once: int | None = None) -> Iterator[T]:
        answering = [Task(task.starts, task.stops, partial(answer, task.step)) for task in tasks]
        return self.workers.results(self._submit(answering), "merging")

    def remake(
        self, tasks: Sequence[Task[Run]], finish: Callable[[Sequence[Run], int], Run]
    ) -> AbstractContextManager[Runs]:
        finished = [replace(task, step=partial(_as_run, task.step, finish)) for task in tasks]
        return self.workers.holding(self._submit(finished))

    def _submit(self, tasks: Sequence[Task[T]]) -> list[Future]:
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


def _call_pickled(step: bytes, argument: Any) -> Any:
    return pickle.loads(step)(argument)


def _call(step: Callable[[Any], T], argument: Any) -> T:
    return step(argument)


def _heights(caller: str, query: SplitQuery) -> list[int]:
    with naming_damaged_files(caller, query_of(query.plan)):
        return query.heights()


def _survey(caller: str, query: SplitQuery, step: Callable[[pl.DataFrame], T], part: Part) -> tuple[T, Checksums]:
    batch = _read(caller, query, part, pl.all())
    return step(batch), {} if query.is_steady else {part: checksum(batch)}


def _merge(merge: Callable[[Sequence[T]], T], surveys: Sequence[tuple[T, Checksums]]) -> tuple[T, Checksums]:
    results, checksums = zip(*surveys, strict=True)
    return merge(results), dict(ChainMap(*checksums))


def _read_again(caller: str, query: SplitQuery, seen: Checksums, columns: Sequence[str], part: Part) -> pl.DataFrame:
    if query.is_steady:
        return _read(caller, query, part, columns)
    batch = _read(caller, query, part, pl.all())
    if checksum(batch) != seen[part]:
        raise unsteady(caller)
    return batch.select(columns)


def _read(caller: str, query: SplitQuery, part: Part, columns: Sequence[str] | pl.Expr) -> pl.DataFrame:
    with naming_damaged_files(caller, query_of(query.plan)):
        return query.part(*part).select(columns).collect()


def _after(first: Callable[[Any], Any], second: Callable[[Any], T], argument: Any) -> T:
    return second(first(argument))


def _as_run(step: Callable[[Any], Chunk], finish: Callable[[Sequence[Chunk], int], Run], argument: Any) -> Run:
    return finish([step(argument)], 1)


def _cut(run: Run, span: tuple[int, int]) -> Run:
    return {name: column.copy() for name, column in piece(run, *span).items()}
