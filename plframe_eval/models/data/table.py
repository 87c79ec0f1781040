"""The columns that one call learns from, held in memory or streamed from a query."""

import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, counted, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.frames import batches
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.queries.damaged_files import naming_damaged_files
from plframe_eval.models.data.task import MOST_CLASSES, Task, is_missing, is_number, ordered_classes
from plframe_eval.splits.codes import Mask

Positions: TypeAlias = slice | NDArray[np.intp]
T = TypeVar("T")

BATCH_ROWS = 2**16
# One lock for all tables, because a table travels to other processes and a lock cannot.
_FILLING = threading.RLock()


@dataclass(frozen=True, eq=False)
class Table:
    """The input's columns, with derived ones added and its rows in order. Rows where `mask` is false take no part."""

    source: pl.DataFrame | pl.LazyFrame
    height: int
    task: Task
    mask: Mask | None = None
    _statistics: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def frame(self) -> pl.DataFrame:
        assert isinstance(self.source, pl.DataFrame), "a model that does not stream gets a collected table"
        return self.source

    @property
    def is_streamed(self) -> bool:
        return isinstance(self.source, pl.LazyFrame)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once for all the fits on this table."""
        with _FILLING:
            if key not in self._statistics:
                self._statistics[key] = compute()
            result: T = self._statistics[key]
            return result

    def batches(self, columns: Sequence[str], rows: int | None = None) -> Iterator[tuple[Positions, pl.DataFrame]]:
        """The columns, `rows` at a time, with their row numbers. By default a frame in memory is one batch."""
        columns = list(dict.fromkeys(columns)) or [self.task.target]
        if isinstance(self.source, pl.LazyFrame):
            pieces = self._streamed(self.source.select(map(as_expr, columns)), rows or BATCH_ROWS)
        else:
            pieces = pick(self.source, columns).iter_slices(rows or max(self.height, 1))
        stop = 0
        for piece in pieces:
            start, stop = stop, stop + piece.height
            if self.mask is None:
                yield slice(start, stop), piece
            elif (kept := self.mask[start:stop]).any():
                yield start + np.flatnonzero(kept), piece.filter(pl.Series(kept))

    def _streamed(self, query: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
        with naming_damaged_files(query):
            yield from batches(query, rows)

    def restricted(self, mask: Mask) -> "Table":
        """The table without the rows where `mask` is false."""
        return self if mask.all() else replace(self, mask=mask if self.mask is None else mask & self.mask)

    def with_features(self, features: tuple[str, ...]) -> "Table":
        return replace(self, task=replace(self.task, features=features))

    def without_missing(self) -> "Table":
        """The table without the rows that lack a target or a weight."""
        schema = self.source.collect_schema()
        lacking = pl.any_horizontal(is_missing(name, schema[name]) for name in self.task.outcome)
        return self.restricted(~self.source.lazy().select(lacking).collect().to_series().to_numpy())

    def surveyed(self, *, wants_classes: bool, remedy: str) -> "Table":
        """Check the target and the weights, and find the classes. `remedy` is what to do about missing values."""
        task, schema = self.task, self.source.collect_schema()
        if not (is_number(schema[task.target]) or is_text(schema[task.target])):
            raise InputError(
                f"the target {show(task.target)} is {schema[task.target]}; it must hold numbers or labels."
            )
        if task.weight is not None and not is_number(schema[task.weight]):
            raise InputError(f"the weights {show(task.weight)} are {schema[task.weight]}, not numbers.")
        wants_classes |= task.pos_label is not None or not schema[task.target].is_numeric()

        faults = _faults(task, schema, remedy)
        counts, rows = np.zeros(len(faults), np.int64), 0
        found = pl.Series(task.target, dtype=schema[task.target])
        for _, batch in self.batches(task.outcome):
            counts += batch.select(fault.sum().alias(str(at)) for at, (_, _, fault) in enumerate(faults)).row(0)
            rows += batch.height
            if wants_classes and len(found) <= MOST_CLASSES:
                found = pl.concat([found, batch.get_column(task.target).unique()]).unique()
        for (name, message, _), count in zip(faults, counts, strict=True):
            if count:
                raise InputError(f"{show(name)} " + message.format(rows=counted(int(count), "row")))
        if rows == 0:
            raise InputError("the frame has no rows to learn from.")
        if not wants_classes:
            return self
        classes = ordered_classes(found, task.pos_label)
        return replace(self, task=replace(task, classes=tuple(classes), class_names=tuple(classes.cast(pl.String))))


def pick(frame: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """These columns, taken literally and once each, without running a query."""
    return side_by_side(map(frame.get_column, columns), frame.height)


def side_by_side(columns: Iterable[pl.Series], height: int | None = None) -> pl.DataFrame:
    # From a list, Polars would rename a column called "".
    return pl.DataFrame({column.name: column for column in columns} or None, height=height)


def _faults(task: Task, schema: pl.Schema, remedy: str) -> list[tuple[str, str, pl.Expr]]:
    faults = []
    for name in task.outcome:
        faults.append((name, "is null or NaN in {rows}. " + remedy, is_missing(name, schema[name])))
        if schema[name].is_float():
            faults.append((name, "is infinite in {rows}. Drop or replace those values.", as_expr(name).is_infinite()))
    if task.weight is not None:
        negative = as_expr(task.weight).cast(pl.Float64) < 0
        faults.append((task.weight, "is negative in {rows}; a weight is 0 or more.", negative))
    return faults
