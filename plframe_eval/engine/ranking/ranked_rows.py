"""One sort of a binary problem's rows by slice and score, read range by range."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias, TypeVar, cast

import numpy as np
import polars as pl

from plframe_eval.engine.checksums import unsteady
from plframe_eval.engine.ranking.pooled_scores import PooledScores, entry_totals
from plframe_eval.engine.ranking.ranges import WEIGHT, Opening, Range, cut_into_ranges
from plframe_eval.engine.ranking.steps import merged, opening_step, steps_of
from plframe_eval.engine.slices import Slices
from plframe_eval.engine.sorting.integer_sorts import sort_portion
from plframe_eval.engine.sorting.runs import Run
from plframe_eval.engine.sorting.sort_keys import SLICE, Encoding
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.totals import columns_read
from plframe_eval.engine.workers.interface import Finish, MergeTask, Runs
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import collected
from plframe_eval.metrics.order.sorted_classes import order_key, score_of_key

T = TypeVar("T")
_Keying: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
_SAMPLE = 2**14
_FIRST_SLICE = pl.lit(0, pl.get_index_type())


class Ranking:
    """The rows in the order of their scores. Creating it asks the survey for the totals that the sort will need.

    Where the prediction is a List of scores by class, each of those is an entry of its own.
    """

    def __init__(self, survey: Survey, rows: Rows) -> None:
        self.rows, self.dtype = rows, survey.dtype(rows.prediction)
        self.pooled: PooledScores | None = None
        least = most = rows.prediction
        if isinstance(self.dtype, pl.List):
            self.pooled, self.dtype = PooledScores.of(rows), cast(pl.DataType, self.dtype.inner)
            positives, negatives = entry_totals(rows)
            self._size = survey.recorder.sum(rows.prediction.list.len().cast(pl.Int64))
            least, most = least.list.min(), most.list.max()
        else:
            positives, self._size = rows.count(rows.truth), survey.size
            negatives = rows.n - positives if rows.weight is None else rows.count(~rows.truth)
        self.class_totals = {"positives": positives, "negatives": negatives}
        self._extremes = [rows.min(least.to_physical()), rows.max(most.to_physical())]
        self._distinct = survey.recorder.max(most.head(_SAMPLE).to_physical().approx_n_unique())
        survey.want(*self.class_totals.values())
        survey.want_overall(*self._extremes, self._distinct, self._size)

    def encoding(self, found: Findings) -> Encoding:
        return Encoding.of(self.dtype, *map(found.overall, self._extremes))

    def totals(self, found: Findings) -> pl.DataFrame:
        """`positives` and `negatives`, one row per slice."""
        return found.values(**self.class_totals)

    def read(
        self,
        found: Findings,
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
        totals = self.totals(found) if totals is None else totals
        score = self.encoding(found).decode() if with_scores else None
        with self.sort(found, exact=with_scores) as runs:
            tasks = []
            for one, part in self.ranges(found, runs, totals):
                merge = partial(
                    merge_range,
                    one.opening,
                    totals.slice(part.start, part.stop - part.start),
                    score,
                    step,
                    positives_only=positives_only,
                )
                tasks.append(MergeTask(one.starts, one.stops, merge))
            yield from runs.merge(tasks)

    def sort(
        self, found: Findings, carried: Mapping[str, pl.Expr] | None = None, *, exact: bool
    ) -> AbstractContextManager[Runs]:
        """The sorted runs of the rows that count, each row with its weight and the `carried` columns.

        `exact` is as in `sort_rows`.
        """
        if not carried and self in found.sorted_early:
            return found.sorted_early.pop(self)
        finish = partial(sort_portion, found.overall(self._size), exact=exact)
        return found.workers.runs(*self._keying(found, carried or {}), finish)

    def early_steps(self, found: Findings) -> tuple[_Keying, Finish[pl.DataFrame]]:
        return self._keying(found, {})[1], partial(sort_portion, sys.maxsize, exact=True)

    def ranges(self, found: Findings, runs: Runs, totals: pl.DataFrame) -> list[tuple[Range, slice]]:
        """The runs' ranges, each with the numbers of the slices that it may hold. The runs must match the `totals`."""
        ranges, counts = cut_into_ranges(runs, found.workers.budget, found.overall(self._size))
        tolerance = 0 if self.rows.weight is None else 1e-9
        expected = np.array([column.sum() for column in totals])
        if not (abs(counts - expected) <= tolerance * expected).all():
            raise unsteady()
        firsts = [one.opening.slice for one in ranges] + [len(found.slices)]
        return [(one, slice(firsts[index], firsts[index + 1] + 1)) for index, one in enumerate(ranges)]

    def _keying(self, found: Findings, carried: Mapping[str, pl.Expr]) -> tuple[list[str], _Keying]:
        """The columns that the sort reads, and what turns a batch of them into keys."""
        rows, entries = self.rows, self.rows if self.pooled is None else self.pooled.entries
        beside = {**({} if rows.weight is None else {WEIGHT: rows.weight}), **carried}
        columns = {SLICE: pl.col(SLICE)} if len(found.slices) > 1 else {}
        columns |= self.encoding(found).encode(entries.prediction, entries.truth) | beside
        used = [rows.prediction, rows.truth, *beside.values()] + ([] if rows.counted is None else [rows.counted])
        names = [name for name in dict.fromkeys([*found.slices.keys.columns, *columns_read(used)]) if name != SLICE]
        if self.pooled is not None:
            return names, partial(_encode_entries, found.slices, self.pooled, columns, list(beside))
        # With few distinct scores, counting the rows of each is quicker than sorting. A wrong guess only costs time.
        distinct = found.overall(self._distinct)
        few = distinct < _SAMPLE / 3 and 64 * distinct * len(found.slices) < found.overall(found.size)
        return names, partial(_encode, found.slices, rows.counted, columns, few and not carried)


def as_score(prediction: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """The prediction as the Float64 that a ranking's steps hold."""
    return prediction.cast(pl.Float64) if dtype.is_float() else score_of_key(order_key(prediction, dtype), dtype)


def merge_range(
    opening: Opening,
    totals: pl.DataFrame,
    score: pl.Expr | None,
    step: Callable[[pl.LazyFrame], T],
    pieces: Sequence[Run],
    *,
    positives_only: bool,
) -> T:
    """`step` applied to the steps of one range. `totals` has a row for each slice from the opening's on."""
    steps = steps_of(merged(pieces), opening, positives_only=positives_only)
    if not positives_only or opening.tied[0] > 0:
        steps = pl.concat([opening_step(opening), steps])
    if SLICE in steps.columns and not steps.is_empty():
        steps, added = steps.hstack(totals.select(pl.all().gather(steps[SLICE] - opening.slice))), {}
    else:
        added = {SLICE: _FIRST_SLICE} | {column.name: pl.lit(column.first(), column.dtype) for column in totals}
    return step(steps.lazy().with_columns(**added, **({} if score is None else {"score": score})))


def _encode(
    slices: Slices, counted: pl.Expr | None, columns: Mapping[str, pl.Expr], tally: bool, batch: pl.DataFrame
) -> pl.DataFrame:
    rows = (slices.numbered(batch) if SLICE in columns else batch).lazy()
    rows = (rows if counted is None else rows.filter(counted)).select(**columns)
    if tally:
        weight = pl.col(WEIGHT).sum() if WEIGHT in columns else pl.len().cast(pl.Int64)
        rows = rows.group_by(name for name in columns if name != WEIGHT).agg(weight.alias(WEIGHT))
    return collected(rows, batch.height)


def _encode_entries(
    slices: Slices, pooled: PooledScores, columns: Mapping[str, pl.Expr], beside: Sequence[str], batch: pl.DataFrame
) -> pl.DataFrame:
    carried = {name: column for name, column in columns.items() if name in (SLICE, *beside)}
    parts = pooled.spread(slices.numbered(batch), [column.alias(name) for name, column in carried.items()])
    read = {**columns, **{name: pl.col(name) for name in carried}}
    return pl.concat(part.select(**read) for part in parts)
