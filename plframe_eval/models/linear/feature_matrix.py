"""The features as numbers: every column that some fit on a table could need.

Each fit's own design (its levels, its imputed means, its scales) is a linear map of these columns, so sums over them,
taken once, serve all the fits, and no fit learns anything from another's rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.labels import is_text
from plframe_eval.models.data.table import BATCH_ROWS, Positions, Table
from plframe_eval.models.data.task import Floats, Task, is_number

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_TERMS = 2000


@dataclass(frozen=True)
class RowBlock:
    """Some rows in a layout's columns: a row of `dense` per dense column, then a column of `levels` per level."""

    dense: Floats
    levels: "csr_array | None"
    weights: Floats | None
    codes: NDArray[np.integer] | None

    def __len__(self) -> int:
        return int(self.dense.shape[1])

    def take(self, rows: Positions) -> "RowBlock":
        return RowBlock(
            self.dense[:, rows] if isinstance(rows, slice) else self.dense.take(rows, axis=1),
            None if self.levels is None else self.levels[rows],
            None if self.weights is None else self.weights[rows],
            None if self.codes is None else self.codes[rows],
        )

    def matrix(self) -> Floats:
        """The block as one dense matrix, with a row for each of its rows."""
        return self.dense.T if self.levels is None else np.hstack([self.dense.T, self.levels.toarray()])

    def times(self, coefficients: Floats) -> Floats:
        """Each row of `coefficients` applied to the rows."""
        width = len(self.dense)
        values = coefficients[:, :width] @ self.dense
        if self.levels is not None:
            values += (self.levels @ coefficients[:, width:].T).T
        return values

    def totals(self, values: Floats) -> Floats:
        """The columns' sums, weighted by each row of `values`."""
        totals = values @ self.dense.T
        return totals if self.levels is None else np.hstack([totals, values @ self.levels])

    def gram(self, weights: Floats | None) -> Floats:
        """The sums of products of the columns. `weights` are not negative."""
        dense, levels = self.dense, self.levels
        if weights is not None:
            roots = np.sqrt(weights)
            dense = dense * roots
            levels = None if levels is None else levels.multiply(roots[:, None]).tocsr()
        if levels is None:
            return dense @ dense.T
        across = dense @ levels
        return np.block([[dense @ dense.T, across], [across.T, (levels.T @ levels).toarray()]])


@dataclass(frozen=True)
class MatrixLayout:
    """The columns: ones; `numbers` less `origin`; the target; a flag for each number that can be absent; `levels`.

    An absent number is 0, and so is its flag. A null text is the level None.
    """

    task: Task
    numbers: tuple[str, ...]
    origin: Floats
    levels: dict[str, tuple[str | None, ...]]
    missing: dict[str, int]

    @property
    def target(self) -> int:
        return 1 + len(self.numbers)

    @cached_property
    def anchors(self) -> NDArray[np.intp]:
        """For each number and the target, the column that is 1 where it is present."""
        flagged = np.array([name in self.missing for name in self.numbers] + [False])
        return np.where(flagged, self.target + flagged.cumsum(), 0)

    @cached_property
    def dense_width(self) -> int:
        return max(self.target, int(self.anchors.max())) + 1

    @cached_property
    def width(self) -> int:
        return self.dense_width + sum(map(len, self.levels.values()))

    def block(self, frame: pl.DataFrame) -> RowBlock:
        dense = np.empty((self.dense_width, frame.height))
        dense[0] = 1
        for at, name in enumerate(self.numbers):
            values = np.subtract(_floats(frame.get_column(name)), self.origin[at], out=dense[at + 1])
            if name in self.missing:
                absent = np.isnan(values)
                values[absent], dense[self.anchors[at]] = 0, ~absent
        dense[self.target] = self.task.numbers(frame)
        codes = self.task.codes(frame) if self.task.classes else None
        return RowBlock(dense, self._indicators(frame) if self.levels else None, self.task.weights(frame), codes)

    def blocks(self, table: Table, rows: int = BATCH_ROWS) -> Iterator[tuple[Positions, RowBlock]]:
        columns = [*self.task.features, *self.task.outcome]
        return ((positions, self.block(batch)) for positions, batch in table.batches(columns, rows))

    def _indicators(self, frame: pl.DataFrame) -> "csr_array":
        from scipy.sparse import csr_array

        columns, first = np.empty((frame.height, len(self.levels)), np.int32), 0
        for at, (name, levels) in enumerate(self.levels.items()):
            known = pl.Enum([level for level in levels if level is not None])
            codes = frame.get_column(name).cast(pl.String).cast(known).to_physical().cast(pl.Int32)
            columns[:, at] = codes.fill_null(len(levels) - 1).to_numpy() + first
            first += len(levels)
        starts = np.arange(0, columns.size + 1, len(self.levels))
        return csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(frame.height, first))


def layout_of(table: Table) -> MatrixLayout:
    """The table's layout, from one pass that also checks the features."""
    return table.cached("layout", lambda: _survey(table))


def _survey(table: Table) -> MatrixLayout:
    task, schema = table.task, table.source.collect_schema()
    for name in task.features:
        if not (is_number(schema[name]) or is_text(schema[name])):
            raise InputError(
                f"the feature {show(name)} is {schema[name]}, and the linear models take numbers, Booleans and text. "
                "Derive a number from it first."
            )
    numbers = tuple(name for name in task.features if is_number(schema[name]))
    found = {name: pl.Series(dtype=schema[name]) for name in task.features if is_text(schema[name])}
    origin, missing = np.full(len(numbers), np.nan), dict.fromkeys(task.features, 0)
    _require_few_terms(len(numbers), found)
    for _, batch in table.batches(task.features) if task.features else ():
        for at, name in enumerate(numbers):
            column = batch.get_column(name)
            if column.has_nulls() or (column.dtype.is_float() and not math.isfinite(column.sum())):
                column = column.cast(pl.Float64).fill_nan(None).drop_nulls()
                missing[name] += batch.height - len(column)
                if column.is_infinite().any():
                    raise InputError(f"the feature {show(name)} holds infinite values. Drop or replace them.")
            if np.isnan(origin[at]) and len(column):
                # Any typical value will do: it only keeps a large offset from costing digits.
                sample = np.sort(_floats(column.head(101)))
                origin[at] = sample[len(sample) // 2]
        for name in found:
            missing[name] += batch.get_column(name).null_count()
            found[name] = pl.concat([found[name], batch.get_column(name).unique()]).unique()
        _require_few_terms(len(numbers), found)
    levels = {name: tuple(values.sort(nulls_last=True)) for name, values in found.items()}
    layout = MatrixLayout(task, numbers, np.nan_to_num(origin), levels, missing)
    return replace(layout, missing={name: count for name, count in missing.items() if count})


def _require_few_terms(numbers: int, levels: dict[str, pl.Series]) -> None:
    if numbers + sum(map(len, levels.values())) > MOST_TERMS:
        widest = max(levels, key=lambda name: len(levels[name]), default=None)
        cause = "" if widest is None else f" ({show(widest)} has at least {len(levels[widest]):,} levels)"
        raise InputError(
            f"the features make more than {MOST_TERMS:,} terms{cause}, the most that the linear models take. "
            "Merge rare levels, use Baseline(by=...) for ids, or use a scikit-learn estimator."
        )


def _floats(column: pl.Series) -> Floats:
    return (column if column.dtype == pl.Float64 else column.cast(pl.Float64)).to_numpy()
