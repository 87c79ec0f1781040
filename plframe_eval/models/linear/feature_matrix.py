"""The features as a matrix of numbers, with every column that some fit on a table could need.

A `Table` holds the columns that a call loaded, and its `task` names the features, the target and the weights. Each
fit has its own text levels, imputed means and scales, but those are all a linear map of the columns here. So sums over
these columns, taken once, serve all the fits, and yet no fit learns anything from another's rows.
"""

from collections.abc import Iterator, Mapping, Sized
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
from plframe_eval.models.data.table import BATCH_ROWS, Positions, Table, is_clean
from plframe_eval.models.data.task import Floats, Task
from plframe_eval.splits.codes import Codes, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The work grows with the cube of the number of terms.
MOST_TERMS = 2000
# The widest text feature is absorbed if it has this many levels. For fewer, that costs more than it saves.
_LEAST_ABSORBED = 48
# A feature's origin is the median of this many values. It only keeps a large offset from costing digits.
_VALUES_FOR_ORIGIN = 101


@dataclass(frozen=True)
class RowBlock:
    """Some rows of the matrix, with their weights and the `codes` of their classes.

    `dense` is transposed: it has a row for each dense column. `absorbed` has a sparse column for each level of the
    absorbed text feature, and `levels` one for each level of the others.
    """

    dense: Floats
    levels: "csr_array | None" = None
    absorbed: "csr_array | None" = None
    weights: Floats | None = None
    codes: Codes | None = None

    def __len__(self) -> int:
        return len(self.dense.T)

    def take(self, rows: Ints) -> "RowBlock":
        """The block of these of its rows."""
        parts = (self.levels, self.absorbed, self.weights, self.codes)
        others = (None if part is None else part[rows] for part in parts)
        return RowBlock(self.dense.take(rows, axis=1), *others)  # type: ignore[arg-type]

    def times(self, coefficients: Floats) -> Floats:
        """For each row of `coefficients`, its product with every row of the block."""
        width = len(self.dense)
        values = coefficients[:, :width] @ self.dense
        if self.levels is not None:
            values += (self.levels @ coefficients[:, width : width + self.levels.shape[1]].T).T
        if self.absorbed is not None:
            values += coefficients[:, -self.absorbed.shape[1] :].take(self.absorbed.indices, axis=1)
        return values

    def totals(self, weights: Floats) -> Floats:
        """For each row of `weights`, the weighted sum of every column."""
        totals = weights @ self.dense.T
        of_texts = [weights @ text for text in (self.levels, self.absorbed) if text is not None]
        return np.hstack([totals, *of_texts]) if of_texts else totals

    def gram(self, weights: Floats | None) -> Floats:
        """The weighted sums of each column's products with each column that is not absorbed. No weight is negative."""
        dense = self.dense
        levels = self.levels
        absorbed = self.absorbed
        if weights is not None:
            roots = np.sqrt(weights)
            dense = dense * roots
            levels = None if levels is None else _scaled(levels, roots)
            absorbed = None if absorbed is None else _scaled(absorbed, roots)
        gram = dense @ dense.T
        if levels is not None:
            across = dense @ levels
            gram = np.block([[gram, across], [across.T, (levels.T @ levels).toarray()]])
        if absorbed is None:
            return gram
        with_levels = [] if levels is None else [(absorbed.T @ levels).toarray()]
        return np.block([[gram], [absorbed.T @ dense.T, *with_levels]])

    def grams(self, weights: Floats) -> Floats:
        """The `gram` for each row of `weights`."""
        width = len(self.dense)
        if self.levels is not None or self.absorbed is not None or len(weights) < width / 2:
            return np.array([self.gram(row) for row in weights])
        # With so many weights, it is quicker to multiply the columns by each other just once.
        grams = np.empty((len(weights), width, width))
        for at, column in enumerate(self.dense):
            grams[:, at, at:] = grams[:, at:, at] = weights @ (self.dense[at:] * column).T
        return grams


@dataclass(frozen=True)
class MatrixLayout:
    """Which column of the matrix holds what. In order:

    1. a column of ones;
    2. each of the numeric features in `numbers`, less its `origin`, and 0 where it is missing;
    3. the target;
    4. for each of those features that is ever missing, a flag that is 1 where it is present;
    5. for each text feature, an indicator of each of its `levels`. A null is the level None.

    If a text feature has many levels, the widest comes last and is *absorbed*: matrices have no columns for it.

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

    @cached_property
    def absorbed(self) -> str | None:
        """The name of the absorbed feature."""
        return _absorbed(self.levels)

    @cached_property
    def factor_width(self) -> int:
        """The number of columns before the absorbed levels."""
        return self.width - (0 if self.absorbed is None else len(self.levels[self.absorbed]))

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
        levels = self._indicators(frame, [name for name in self.levels if name != self.absorbed])
        absorbed = self._indicators(frame, [name for name in self.levels if name == self.absorbed])
        weights = self.task.weights(frame)
        # A fitted model may read the block later, when a NumPy array behind the user's frame may have changed.
        return RowBlock(dense, levels, absorbed, None if weights is None else weights.copy(), codes)

    def blocks(self, table: Table, rows: int) -> Iterator[tuple[Positions, RowBlock]]:
        """The table's matrix, `rows` at a time, each block with the numbers of its rows."""
        for positions, batch in table.batches(self.task.features + self.task.outcome, rows):
            yield positions, self.block(batch)

    @cached_property
    def _enums(self) -> dict[str, pl.Enum]:
        return {name: pl.Enum([level for level in levels if level is not None]) for name, levels in self.levels.items()}

    def _indicators(self, frame: pl.DataFrame, names: list[str]) -> "csr_array | None":
        """The sparse columns of the levels of these text features. Each row has a single 1 for each feature."""
        if not names:
            return None
        from scipy.sparse import csr_array

        columns = np.empty((frame.height, len(names)), np.int32)
        width = 0
        for at, name in enumerate(names):
            n_levels = len(self.levels[name])
            codes = frame[name].cast(pl.String).cast(self._enums[name]).to_physical().cast(pl.Int32)
            columns[:, at] = codes.fill_null(n_levels - 1).to_numpy() + width
            width += n_levels
        starts = np.arange(0, columns.size + 1, len(names))
        return csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(frame.height, width))


def layout_of(table: Table) -> MatrixLayout:
    """The table's layout. The first request reads the features once, and refuses any that a linear model cannot use."""
    return table.cached("layout", lambda: _read_layout(table))


def _scaled(indicators: "csr_array", factors: Floats) -> "csr_array":
    """Columns of levels, with each row multiplied by its factor."""
    values = factors.repeat(indicators.nnz // len(factors))
    return type(indicators)((values, indicators.indices, indicators.indptr), shape=indicators.shape)


def _absorbed(levels: Mapping[str, Sized]) -> str | None:
    """The text feature to absorb, if any has enough levels."""
    widest = max(sorted(levels), key=lambda name: len(levels[name]), default=None)
    return widest if widest is not None and len(levels[widest]) >= _LEAST_ABSORBED else None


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
                origins[name] = median_high(column.slice(0, _VALUES_FOR_ORIGIN).to_list())
        if len(numbers) + sum(map(len, levels.values())) > MOST_TERMS:
            widest = max(levels, key=lambda name: len(levels[name]), default=None)
            cause = "" if widest is None else f" ({show(widest)} has at least {len(levels[widest]):,} levels)"
            raise InputError(
                f"the features make more than {MOST_TERMS:,} terms{cause}, the most that the linear models take. "
                "Merge rare levels, use Baseline(by=...) for ids, or use a scikit-learn estimator."
            )
    if (absorbed := _absorbed(levels)) is not None:
        levels[absorbed] = levels.pop(absorbed)
    return MatrixLayout(
        table.task,
        numbers,
        np.array([origins.get(name, 0) for name in numbers], float),
        {name: tuple(values.sort(nulls_last=True)) for name, values in levels.items()},
        {name: count for name, count in missing.items() if count},
    )
