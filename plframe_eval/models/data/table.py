"""The columns that one call has loaded for its fits, held in memory or streamed from a query.

Every fit of the call, at any depth of nesting, reads the same table, so what one fit computes from it can be cached
for the others. The table's `Task` names the features, the target and the weights.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import polars as pl

from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.frames import batches
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.task import Task
from plframe_eval.splits.codes import Ints, Mask

# Row numbers in a table.
Positions: TypeAlias = slice | Ints
T = TypeVar("T")

BATCH_ROWS = 2**16
# One lock serves all tables, because a table travels to other processes and a lock cannot.
_CACHE_LOCK = threading.RLock()


@dataclass(frozen=True, eq=False)
class Table:
    """A call's columns. A copy made with `replace` starts with an empty cache."""

    # What the fits read: the input's columns with the derived ones added. It is lazy only if it is streamed.
    source: pl.DataFrame | pl.LazyFrame
    height: int
    task: Task
    # The input's own columns, in the same order of rows. Folds are made of these.
    input: pl.LazyFrame
    # The columns and expressions of `input` that the call carries into its results.
    keep: Sequence[Column]
    # The expressions that `source` has been given.
    derived: Sequence[pl.Expr]
    # Rows where this is false take no part in any fit or score, but keep their numbers.
    mask: Mask | None = None
    # The frame's other columns, which were not read. A message may offer one in the place of a misspelt name.
    unread: tuple[str, ...] = ()
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def frame(self) -> pl.DataFrame:
        """The `source`, for a model that does not stream."""
        assert isinstance(self.source, pl.DataFrame)
        return self.source

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.source, pl.LazyFrame)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once for all the fits on this table."""
        with _CACHE_LOCK:
            if key not in self._cache:
                self._cache[key] = compute()
            return cast("T", self._cache[key])

    def batches(self, columns: Sequence[str], rows: int | None = None) -> Iterator[tuple[Positions, pl.DataFrame]]:
        """These columns of the rows that take part, `rows` at a time, with their row numbers.

        By default a table in memory is one batch. Without any columns, the target stands in to give the rows.
        """
        columns = list(dict.fromkeys(columns)) or [self.task.target]
        if isinstance(self.source, pl.LazyFrame):
            all_batches = batches(self.source.select(map(as_expr, columns)), rows or BATCH_ROWS)
        else:
            all_batches = pick(self.source, columns).iter_slices(rows or max(self.height, 1))
        start = 0
        with naming_damaged_files(self.input):
            for batch in all_batches:
                positions = slice(start, start + batch.height)
                if self.mask is None:
                    yield positions, batch
                elif (takes_part := self.mask[positions]).any():
                    yield start + np.flatnonzero(takes_part), batch.filter(takes_part)
                start = positions.stop

    def restricted(self, mask: Mask) -> "Table":
        """The table in which the rows where `mask` is false take no part either."""
        if self.mask is None:
            return self if mask.all() else replace(self, mask=mask)
        return self if (mask >= self.mask).all() else replace(self, mask=mask & self.mask)


def pick(frame: pl.DataFrame, columns: Iterable[str]) -> pl.DataFrame:
    """These columns, taken literally and once each, without running a query."""
    names = list(dict.fromkeys(columns))
    if not names:
        return pl.DataFrame(height=frame.height)
    # Indexing by a list takes several times as long as either of these.
    if len(names) == 1:
        return frame.get_column(names[0]).to_frame()
    # Without the slice, Polars first tries to read the names as row numbers.
    return frame.clone() if names == frame.columns else frame[:, names]


def is_clean(column: pl.Series) -> bool:
    """A quick proof that the column has no null, NaN or infinity. A sum that overflows also gives False."""
    return not column.has_nulls() and (not column.dtype.is_float() or math.isfinite(column.sum()))


def side_by_side(columns: Iterable[pl.Series], height: int | None = None) -> pl.DataFrame:
    """A frame of these columns. Of several with one name, the last takes the place of the first."""
    by_name = {column.name: column for column in columns}
    if height is not None or not by_name:
        # From a list, Polars would rename a column called "".
        return pl.DataFrame(by_name or None, height=height)
    # This takes a third of the constructor's time.
    first, *others = by_name.values()
    return first.to_frame().hstack(others)
