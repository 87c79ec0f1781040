"""The features as a matrix of numbers, with every column that some fit on a table could need.

A `Table` holds the columns that a call loaded, and its `task` names the features, the target and the weights. Each
fit has its own text levels, imputed means and scales, but those are all a linear map of the columns here. So sums over
these columns, taken once, serve all the fits, and yet no fit learns anything from another's rows.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from statistics import median_high
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.table import BATCH_ROWS, Positions, Table
from plframe_eval.models.data.task import Floats, Task
from plframe_eval.splits.codes import Codes, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The work grows with the cube of the number of terms.
MOST_TERMS = 2000
# A feature's origin is the median of this many values. It only keeps a large offset from costing digits.
_VALUES_FOR_ORIGIN = 101


@dataclass(frozen=True)
class RowBlock:
    """Some rows of the matrix, with their weights and the `codes` of their classes.

    `dense` is transposed: it has a row for each dense column. `levels` has a sparse column for each level of a text.
    """

    dense: Floats
    levels: "csr_array | None"
    weights: Floats | None
    codes: Codes | None

    def __len__(self) -> int:
        return len(self.dense.T)

    def take(self, rows: Ints) -> "RowBlock":
        """The block of these of its rows."""
        others = (None if part is None else part[rows] for part in (self.levels, self.weights, self.codes))
        return RowBlock(self.dense.take(rows, axis=1), *others)  # type: ignore[arg-type]

    def times(self, coefficients: Floats) -> Floats:
        """For each row of `coefficients`, its product with every row of the block."""
        width = len(self.dense)
        values = coefficients[:, :width] @ self.dense
        if self.levels is not None:
            values += (self.levels @ coefficients[:, width:].T).T
        return values

    def totals(self, weights: Floats) -> Floats:
        """For each row of `weights`, the weighted sum of every column."""
        totals = weights @ self.dense.T
        return totals if self.levels is None else np.hstack([totals, weights @ self.levels])

    def gram(self, weights: Floats | None) -> Floats:
        """The weighted sums of products of every two columns. No weight may be negative."""
        dense = self.dense
        levels = self.levels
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
    """Which column of the matrix holds what. In order:

    1. a column of ones;
    2. each of the numeric features in `numbers`, less its `origin`, and 0 where it is missing;
    3. the target;
    4. for each of those features that is ever missing, a flag that is 1 where it is present;
    5. for each text feature, an indicator of each of its `levels`. A null is the level None.

    `missing` counts the missing values of the features that have any.
    """

    task: Task
    numbers: tuple[str, ...]
    origin: Floats
    levels: dict[str, tuple[str | None, ...]]
    missing: dict[str, int]

    @property
    def target(self) -> int:
        """The position of the target's column."""
        return 1 + len(self.numbers)

    @cached_property
    def anchors(self) -> Ints:
        """For each number and then the target, the column that is 1 where it is present: its flag, or the ones."""
        has_flag = np.array([name in self.missing for name in self.numbers] + [False])
        return np.where(has_flag, self.target + has_flag.cumsum(), 0)

    @cached_property
    def dense_width(self) -> int:
        """The number of columns before the levels."""
        return max(self.target, int(self.anchors.max())) + 1

    @cached_property
    def width(self) -> int:
        return self.dense_width + sum(map(len, self.levels.values()))

    def block(self, frame: pl.DataFrame) -> RowBlock:
        """The matrix of a frame that has the features, the target and any weights."""
        dense = np.empty((self.dense_width, frame.height))
        dense[0] = 1
        for at, name in enumerate(self.numbers):
            values = np.subtract(frame[name].cast(pl.Float64).to_numpy(), self.origin[at], out=dense[at + 1])
            if name in self.missing:
                is_absent = np.isnan(values)
                values[is_absent] = 0
                dense[self.anchors[at]] = ~is_absent
        dense[self.target] = self.task.numbers(frame)
        codes = self.task.codes(frame) if self.task.classes else None
        return RowBlock(dense, self._indicators(frame) if self.levels else None, self.task.weights(frame), codes)

    def blocks(self, table: Table, rows: int) -> Iterator[tuple[Positions, RowBlock]]:
        """The table's matrix, `rows` at a time, each block with the numbers of its rows."""
        for positions, batch in table.batches(self.task.features + self.task.outcome, rows):
            yield positions, self.block(batch)

    def _indicators(self, frame: pl.DataFrame) -> "csr_array":
        """The sparse columns of the levels. Each row has a single 1 for each text feature."""
        from scipy.sparse import csr_array

        columns = np.empty((frame.height, len(self.levels)), np.int32)
        width = 0
        for at, (name, levels) in enumerate(self.levels.items()):
            known = pl.Enum([level for level in levels if level is not None])
            codes = frame[name].cast(pl.String).cast(known).to_physical().cast(pl.Int32)
            columns[:, at] = codes.fill_null(len(levels) - 1).to_numpy() + width
            width += len(levels)
        starts = np.arange(0, columns.size + 1, len(self.levels))
        return csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(frame.height, width))


def layout_of(table: Table) -> MatrixLayout:
    """The table's layout. The first request reads the features once, and refuses any that a linear model cannot use."""
    return table.cached("layout", lambda: _read_layout(table))


def is_clean(column: pl.Series) -> bool:
    """A quick proof that the column has no null, NaN or infinity. A sum that overflows also gives False."""
    return not column.has_nulls() and (not column.dtype.is_float() or math.isfinite(column.sum()))


def _read_layout(table: Table) -> MatrixLayout:
    features = table.task.features
    schema = table.source.collect_schema()
    levels = {name: pl.Series(dtype=schema[name]) for name in features if is_text(schema[name])}
    numbers = tuple(name for name in features if name not in levels)
    for name in numbers:
        if not is_number(schema[name]):
            raise InputError(
                f"the feature {show(name)} is {schema[name]}, and the linear models take numbers, Booleans and text. "
                "Derive a number from it first."
            )
    origins: dict[str, float] = {}
    missing = dict.fromkeys(features, 0)
    batches = table.batches(features) if features else iter(())
    is_masked_in_memory = table.mask is not None and not table.is_streamed
    if is_masked_in_memory and numbers and not levels and all(is_clean(table.frame[name]) for name in numbers):
        # Only the origins are left to find, which needs no copy of all the rows that take part.
        batches = islice(table.batches(features, BATCH_ROWS), 1)
    for _, batch in batches:
        for name in features:
            # Some of Polars' methods would take a name such as `^x$` for a pattern.
            column = batch[name].alias("")
            if name in levels:
                levels[name] = pl.concat([levels[name], column.unique()]).unique()
            elif not is_clean(column):
                column = column.cast(pl.Float64).fill_nan(None).drop_nulls()
                if column.is_infinite().any():
                    raise InputError(f"the feature {show(name)} holds infinite values. Drop or replace them.")
            missing[name] += batch.height - column.count()
            if name not in levels and name not in origins and column.count():
                origins[name] = median_high(column.head(_VALUES_FOR_ORIGIN))
        if len(numbers) + sum(map(len, levels.values())) > MOST_TERMS:
            widest = max(levels, key=lambda name: len(levels[name]), default=None)
            cause = "" if widest is None else f" ({show(widest)} has at least {len(levels[widest]):,} levels)"
            raise InputError(
                f"the features make more than {MOST_TERMS:,} terms{cause}, the most that the linear models take. "
                "Merge rare levels, use Baseline(by=...) for ids, or use a scikit-learn estimator."
            )
    return MatrixLayout(
        table.task,
        numbers,
        np.array([origins.get(name, 0) for name in numbers], float),
        {name: tuple(values.sort(nulls_last=True)) for name, values in levels.items()},
        {name: count for name, count in missing.items() if count},
    )
