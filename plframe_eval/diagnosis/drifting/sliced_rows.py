"""One frame of `drift` after its first pass: its slices, its levels' weights, and any numeric column in order.

The first pass serves all the columns. If it could keep the rows, no further query reads them. Otherwise each numeric
column is read again on its own, and the engine sorts it if even that is too much to hold.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeVar

import numpy as np
import polars as pl

from plframe_eval.diagnosis.drifting.distributions import SortedNumbers
from plframe_eval.diagnosis.drifting.watched_columns import watched
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.readers import AsGiven

T = TypeVar("T")

# What one row of one column takes at the peak of its sort and its distance, with weights and slices.
_BYTES_PER_SORTED_ROW = 128


class SlicedRows:
    """A request's rows, which must be steady. Its `by` columns number the slices.

    `levels` has, for each column of levels, the expression by which the weights are summed. The rows may take one of
    `n_sharing` equal parts of the memory.
    """

    def __init__(self, request: Request, levels: Mapping[str, pl.Expr], n_sharing: int) -> None:
        self.request = request = replace(request)  # For a survey of its own.
        self.columns = watched(request)
        self._n_sharing = n_sharing
        rows = _weighted_rows(request)
        sums = {"weight": rows.total, "squares": rows.total, "rows": rows.total}
        if rows.weight is not None:
            sums |= {"squares": rows.sum(rows.weight), "rows": rows.reduce.count(rows.weight > 0)}
        request.survey.want(*sums.values())
        positions = {name: request.survey.want_table({"bin": key}, *sums.values()) for name, key in levels.items()}
        self._findings = findings = self._run(request)
        self.keys = findings.slices.keys
        self.budget = findings.workers.budget
        totals = findings.values(n=findings.size, **sums)
        self.n: Array = totals["n"].to_numpy()
        self.weights: Array = totals["weight"].to_numpy().astype(float)
        self.sizes = effective_rows(self.weights, totals["squares"].to_numpy())
        self.n_with_weight: Array = totals["rows"].to_numpy()
        self.levels = {
            name: findings.tables[position].select(SLICE, "bin", **sums).filter(pl.col("rows") > 0)
            for name, position in positions.items()
        }
        """For each column of levels: `slice, bin, weight, squares, rows`, where `squares` are those of the weights."""
        self._held = self._holding(request, findings)

    def __len__(self) -> int:
        return len(self.n)

    @property
    def most_at_once(self) -> int:
        """How many columns may be sorted at a time."""
        if self._held is None:
            return 1
        return self.budget.working // (_BYTES_PER_SORTED_ROW * max(self._findings.height, 1))

    def read(
        self, column: pl.Expr, step: Callable[[SortedNumbers], T], *, squared: bool = False
    ) -> tuple[Array, Iterator[T]]:
        """Each slice's weight of missing values in a numeric column, and `step` of each part of the others in order.

        `column` is a working column, or an expression of one under its name. With `squared`, the weights are squared.
        The step may go to a Dask worker.
        """
        held = self._held
        if held is None:
            request = replace(self.request, carried={"columns": [name_of(column)]})
            rows = _weighted_rows(request)
            if squared and rows.weight is not None:
                rows = replace(rows, weight=rows.weight**2)
            has_value = column.is_not_nan().fill_null(False)
            lacking = rows.count(~has_value)
            request.survey.want(lacking)
            # The rows with a value all count as positives, which the column scores.
            ranking = Ranking(request.survey, replace(rows, truth=has_value, prediction=column, complete=has_value))
            findings = self._run(request)
            if (held := self._holding(request, findings)) is None:
                missing = findings.values(missing=lacking)["missing"].to_numpy()
                return missing, ranking.read(findings, partial(_of_steps, step))
        missing, numbers = held.sorted(column, squared=squared)
        return missing, iter([step(numbers)])

    def _run(self, request: Request) -> Findings:
        """The first pass, in this frame's part of the memory."""
        workers = request.start()
        if request.resources.client is None:
            workers.budget = replace(workers.budget, working=workers.budget.working // self._n_sharing)
        return request.survey.run(workers)

    @staticmethod
    def _holding(request: Request, findings: Findings) -> "_HeldRows | None":
        """The rows, if the first pass kept them and a column of them can be sorted at once."""
        rows = findings.workers.held_rows()
        if rows is None or rows.height * _BYTES_PER_SORTED_ROW > findings.workers.budget.working:
            return None
        slices = findings.slices.numbered(rows)[SLICE].to_numpy() if request.by else None
        weights = (
            None if request.weight is None else rows.select(request.weight.cast(pl.Float64)).to_series().to_numpy()
        )
        return _HeldRows(rows, slices, len(findings.slices), weights)


class _HeldRows:
    """Rows in memory. They are put in the order of their slices once, so a column is only sorted within those."""

    def __init__(self, rows: pl.DataFrame, slices: Array | None, n_slices: int, weights: Array | None) -> None:
        self._rows = rows
        self._order = None if weights is None or weights.all() else np.flatnonzero(weights)
        self._sizes = np.array([rows.height if self._order is None else len(self._order)])
        if slices is not None:
            slices = self._ordered(slices)
            # NumPy sorts narrow integers in linear time.
            by_slice = slices.astype(np.min_scalar_type(n_slices)).argsort(kind="stable")
            self._order = by_slice if self._order is None else self._order[by_slice]
            self._sizes = np.bincount(slices, minlength=n_slices)
        self._weights = None if weights is None else self._ordered(weights)

    def sorted(self, column: pl.Expr, *, squared: bool) -> tuple[Array, SortedNumbers]:
        """Each slice's weight of missing values in the column, and its numbers."""
        series = self._rows.get_column(name_of(column))
        if not column.meta.is_column():
            series = series.to_frame().select(column).to_series()
        values = self._ordered(series.to_numpy(writable=self._order is None))
        weights = None if self._weights is None else self._weights ** (2 if squared else 1)
        for start, stop in self._bounds:
            if weights is None:
                values[start:stop].sort()
            else:
                order = values[start:stop].argsort()
                values[start:stop] = values[start:stop][order]
                weights[start:stop] = weights[start:stop][order]

        n_slices = len(self._sizes)
        sizes = self._sizes
        missing: Array = np.zeros(n_slices)
        if (is_missing := np.isnan(values)).any():
            slices = self._sizes.cumsum().searchsorted(np.flatnonzero(is_missing), "right")
            missing = np.bincount(slices, None if weights is None else weights[is_missing], n_slices)
            sizes = sizes - np.bincount(slices, minlength=n_slices)
            values = values[~is_missing]
            weights = None if weights is None else weights[~is_missing]
        return missing, SortedNumbers.of(np.arange(n_slices), sizes, values, weights)

    @cached_property
    def _bounds(self) -> list[tuple[int, int]]:
        """Where each slice starts and stops."""
        return list(pairwise([0, *self._sizes.cumsum().tolist()]))

    def _ordered(self, column: Array) -> Array:
        """The values of the rows that have weight, slice by slice."""
        return column if self._order is None else column[self._order]


def effective_rows(weights: Array, squares: Array) -> Array:
    """Kish's number of equally weighted rows that would tell as much, from the sums of weights and of their squares."""
    rows: Array = np.divide(weights, squares, out=np.zeros(len(weights)), where=squares > 0) * weights
    return rows


def _weighted_rows(request: Request) -> Rows:
    """All the rows, for sums of their weights. The request's survey will check those."""
    # The readers hold the rules for weights. Nothing looks at the two other columns that a reader has.
    return request.survey.read(AsGiven(pl.lit(True), pl.lit(True), request.weight))


def _of_steps(step: Callable[[SortedNumbers], T], steps: pl.LazyFrame) -> T:
    """`step` of a part of the engine's sort, which has a row for each distinct score, the highest first."""
    at_or_above = pl.col("tp")
    columns = steps.select(
        pl.col(SLICE).cast(pl.Int64),
        "score",
        weight=at_or_above - pl.col("tp_above"),
        below=pl.col("positives") - at_or_above,
        total="positives",
    )
    slices, values, weights, below, totals = (column.to_numpy() for column in columns.reverse().collect())
    numbers = SortedNumbers.of_rows(slices, values, weights)
    starts = numbers.offsets[:-1]
    return step(replace(numbers, below=below[starts], totals=totals[starts]))
