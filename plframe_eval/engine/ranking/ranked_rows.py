"""One sort of a binary problem's rows by slice and score, within any memory limit.

Each row becomes an integer key (see `Encoding`). As many keys as fit are sorted into a *run*, which the workers keep in
memory, on disk or on a cluster. The runs are cut into *ranges* of keys, each of which knows the counts above it. A
range is merged on its own into *steps*: one row per distinct score, with the counts of both classes at and above it.

`Survey` is the first pass, which supplies the totals that the sort needs, and `Findings` are its results.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import takewhile
from typing import TypeVar, cast

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import unsteady
from plframe_eval.engine.ranking.ranges import WEIGHT, Opening, Range, cut_into_ranges
from plframe_eval.engine.ranking.steps import merged, opening_step, steps_of
from plframe_eval.engine.sorting.integer_sorts import sort_batches
from plframe_eval.engine.sorting.runs import Run, as_frame
from plframe_eval.engine.sorting.sort_keys import SLICE, Encoding
from plframe_eval.engine.survey import Findings, Formulas, Survey, detached
from plframe_eval.engine.workers.interface import Held, MergeTask, Overflow, Runs
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import collected
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.metrics.order.score_keys import order_key, score_of_key

T = TypeVar("T")
# The distinct scores are estimated from a sample of each batch. If the sample repeats itself, and a slice has many rows
# for each score, counting the rows of each is quicker than sorting them. A wrong guess only costs time.
_SAMPLE = 2**14
_SAMPLE_STRIDE = 2**6
"""The sample is a batch's first rows, and then every so many: sorted scores may start with a long tie."""
_MOST_DISTINCT = _SAMPLE / 3
_LEAST_ROWS_PER_SCORE = 64
_WEIGHT_TOLERANCE = 1e-9
"""How far, relatively, two sums of the same weights in different orders may differ."""
_ENTRIES_AT_ONCE = 2**18
"""A batch of rows has many times as many entries, so they are made about this many at a time."""
_SCORE = "pooled score"
_TRUTH = "pooled truth"
_POSITION = "pooled position"
_FIRST_SLICE = pl.lit(0, pl.get_index_type()).alias(SLICE)


class Ranking:
    """The rows in the order of their scores. Creating it asks the survey for the totals that the sort will need.

    Where the prediction is a List of scores by class, each of those is ranked as an entry of its own.
    """

    def __init__(self, survey: Survey, rows: Rows) -> None:
        self.rows = rows
        self.dtype = survey.dtype(rows.prediction)
        self.pooled = None
        if isinstance(self.dtype, pl.List):
            self.pooled = PooledScores(detached(rows))
            self.dtype = cast(pl.DataType, self.dtype.inner)
            n_scores = rows.prediction.list.len().cast(pl.Int64)
            self._size = survey.recorder.sum(n_scores)
            n_labels = (rows.truth.list.n_unique() if rows.has_sets else rows.truth.is_not_null()).cast(pl.Int64)
            positives = rows.sum(n_labels)
            negatives = rows.sum(n_scores - n_labels)
            least = rows.prediction.list.min()
            most = rows.prediction.list.max()
        else:
            self._size = survey.size
            positives = rows.count(rows.truth)
            negatives = rows.n - positives if rows.weight is None else rows.count(~rows.truth)
            least = most = rows.prediction
        self.class_totals = {"positives": positives, "negatives": negatives}
        self._extremes = [rows.min(least.to_physical()), rows.max(most.to_physical())]
        sample = most.head(_SAMPLE).append(most.gather_every(_SAMPLE_STRIDE))
        self._distinct = survey.recorder.max(sample.to_physical().approx_n_unique())
        # A plan may run many times, and building these would show in the time of each run on few rows.
        self._totals = Formulas(self.class_totals)
        ranked = rows if self.pooled is None else self.pooled.entries
        self._encoded = lru_cache(1)(partial(Encoding.encode, score=ranked.prediction, positive=ranked.truth))
        survey.want(positives, negatives)
        survey.want_overall(*self._extremes, self._distinct, self._size)

    def encoding(self, findings: Findings) -> Encoding:
        """How the scores become keys, which depends on their range."""
        return Encoding.of(self.dtype, *map(findings.overall, self._extremes))

    def totals(self, findings: Findings) -> pl.DataFrame:
        """`positives` and `negatives`, one row per slice."""
        return self._totals.of(findings.per_slice)

    def read(
        self,
        findings: Findings,
        step: Callable[[pl.LazyFrame], T],
        *,
        positives_only: bool = False,
        with_scores: bool = True,
        totals: pl.DataFrame | None = None,
    ) -> Iterator[T]:
        """`step` applied to consecutive frames of steps, in the order of slices and then of falling scores.

        The columns are `slice`, `score`, `tp`, `fp`, `tp_above`, `fp_above`, and the slice's `positives` and
        `negatives`. With `positives_only`, scores that no positive has may be left out. Without `with_scores` there is
        no `score`, and the sort is quicker. A caller who has the `totals` may pass them.
        """
        totals = self.totals(findings) if totals is None else totals
        score = {"score": self.encoding(findings).decode()} if with_scores else {}

        def of_range(opening: Opening, its_totals: pl.DataFrame, pieces: Sequence[Run]) -> T:
            steps = range_steps(pieces, opening, its_totals, positives_only=positives_only)
            return step(steps.with_columns(**score) if score else steps)

        with self.sort(findings, {}, exact=with_scores) as runs:
            ranges = self.ranges(findings, runs, totals)
            last_slices = [key_range.opening.slice for key_range in ranges[1:]] + [len(totals)]
            tasks = []
            for key_range, last in zip(ranges, last_slices, strict=True):
                merge = partial(of_range, key_range.opening, totals[key_range.opening.slice : last + 1])
                tasks.append(MergeTask(key_range.starts, key_range.stops, merge))
            yield from runs.merge(tasks)

    def sort(self, findings: Findings, carried: Mapping[str, pl.Expr], *, exact: bool) -> Held:
        """A context with the sorted runs of the rows that count, each row with its weight and the `carried` columns.

        Unless `exact`, the keys may no longer tell the scores.
        """
        if not carried and self in findings.sorted_early:
            return findings.sorted_early.pop(self)
        read = [self.rows.prediction, self.rows.truth, self.rows.weight, self.rows.counted, *carried.values()]
        names = {*findings.slices.keys.columns, *columns_read(expr for expr in read if expr is not None)}
        finish = partial(sort_batches, findings.overall(self._size), exact=exact)
        return findings.workers.runs(sorted(names - {SLICE}), self._encoder(findings, carried), finish)

    def sort_early(self, rows: Overflow, so_far: Callable[[], Findings | None]) -> None:
        """Sort rows that the first pass cannot hold as it reads them, and keep the runs for `sort`.

        `so_far` gives the findings of the rows read, or None if they fail a check. The runs are given up then, and
        also if a later batch widens the scores' range so that they need other keys.
        """
        if (first := so_far()) is None:
            return
        encoding = self.encoding(first)

        def keys_hold(_batch: object = None) -> bool:
            """Whether the rows read so far pass the checks, and have the encoding that the first ones had."""
            return (latest := so_far()) is not None and self.encoding(latest) == encoding

        keys = map(self._encoder(first, {}), takewhile(keys_hold, rows.batches))
        with ExitStack() as stack:
            runs = stack.enter_context(rows.store(keys, partial(sort_batches, sys.maxsize, exact=True)))
            if keys_hold():
                first.sorted_early[self] = _until_closed(runs, stack.pop_all())
                if len(runs) == 1:
                    # A single run stays in memory, beside any passes that come before its own.
                    first.workers.budget = first.workers.budget.less(first.workers.budget.run_bytes)

    def ranges(self, findings: Findings, runs: Runs, totals: pl.DataFrame) -> list[Range]:
        """The runs' ranges. If the runs do not match the first pass's `totals`, the query is refused."""
        ranges, counts = cut_into_ranges(runs, findings.workers.budget, findings.overall(self._size))
        tolerance = 0 if self.rows.weight is None else _WEIGHT_TOLERANCE
        expected = np.array([column.sum() for column in totals])
        if not (abs(counts - expected) <= tolerance * expected).all():
            raise unsteady()
        return ranges

    def _encoder(self, findings: Findings, carried: Mapping[str, pl.Expr]) -> Callable[[pl.DataFrame], pl.DataFrame]:
        """The function that turns a batch into keys. It may go to a Dask worker, so it holds only plain values."""
        slices = findings.slices
        pooled = self.pooled
        counted = self.rows.counted
        weight = {} if self.rows.weight is None else {WEIGHT: self.rows.weight}
        keys = {SLICE: pl.col(SLICE)} if len(slices) > 1 else {}
        keys |= self._encoded(self.encoding(findings))
        distinct = findings.overall(self._distinct)
        has_many_ties = _LEAST_ROWS_PER_SCORE * distinct * len(slices) < findings.height
        is_tallied = distinct < _MOST_DISTINCT and has_many_ties and not carried

        def encode(batch: pl.DataFrame) -> pl.DataFrame:
            if pooled is not None:
                parts = pooled.exploded(slices.numbered(batch), [pl.col(SLICE, *columns_read(weight.values()))])
                return pl.concat(entries.select(**keys, **weight) for entries in parts)
            rows = (slices.numbered(batch) if SLICE in keys else batch).lazy()
            rows = (rows if counted is None else rows.filter(counted)).select(**keys, **weight, **carried)
            if is_tallied:
                rows = rows.group_by(*keys).agg(pl.sum(WEIGHT) if weight else pl.len().cast(pl.Int64).alias(WEIGHT))
            return collected(rows, batch.height)

        return encode


@dataclass(frozen=True, eq=False)
class PooledScores:
    """Rows with scores by class as one binary problem with an *entry* for each row and class, for a micro average.

    The rows' prediction is a List of scores. Their truth is a class's position, or a List of positions if they
    `has_sets`. They must be detached from the survey, so that they can go to a Dask worker.
    """

    rows: Rows
    entries = Rows(pl.col(_TRUTH), pl.col(_SCORE))
    """The binary problem in the frames of `exploded`."""

    def exploded(self, batch: pl.DataFrame, carried: Sequence[pl.Expr]) -> Iterator[pl.DataFrame]:
        """The entries of the rows that count, beside their `carried` columns. There is one frame at least."""
        rows = self.rows
        counted = batch.lazy() if rows.counted is None else batch.lazy().filter(rows.counted)
        lists = counted.select(*carried, rows.prediction.alias(_SCORE), rows.truth.alias(_TRUTH)).collect()
        n_scores = pl.col(_SCORE).list.len()
        at_once = max(_ENTRIES_AT_ONCE // (lists.select(n_scores.max()).item() or 1), 1)
        holds = pl.col(_TRUTH).cast(pl.List(pl.Int64)).list.contains if rows.has_sets else pl.col(_TRUTH).eq
        for start in range(0, max(lists.height, 1), at_once):
            part = lists.slice(start, at_once).with_columns(pl.int_ranges(n_scores).alias(_POSITION))
            yield part.explode(_SCORE, _POSITION, empty_as_null=False).with_columns(holds(pl.col(_POSITION)))


def range_steps(pieces: Sequence[Run], opening: Opening, totals: pl.DataFrame, *, positives_only: bool) -> pl.LazyFrame:
    """The steps of one range, from its piece of each run. `totals` has a row for each slice from the opening's on."""
    steps = as_frame(steps_of(merged(pieces), opening, positives_only=positives_only))
    if not positives_only or opening.tied[0] > 0:
        steps = pl.concat([opening_step(opening), steps])
    if SLICE in steps.columns and not steps.is_empty():
        return steps.hstack(totals.select(pl.all().gather(steps[SLICE] - opening.slice))).lazy()
    constants = (pl.lit(column.first(), column.dtype).alias(column.name) for column in totals)
    return steps.lazy().with_columns(_FIRST_SLICE, *constants)


def as_score(prediction: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The prediction as the Float64 that a ranking's steps hold."""
    return prediction.cast(pl.Float64) if dtype.is_float() else score_of_key(order_key(prediction, dtype), dtype)


@contextmanager
def _until_closed(runs: Runs, stack: ExitStack) -> Iterator[Runs]:
    """A context that gives runs which exist already, and then closes the stack that holds them."""
    with stack:
        yield runs
