"""Refusing ids that go by position, once a lazy query has given its rows in two orders.

A join, a group-by or `unique` keeps no order. Training and test rows that are collected apart come from two runs, and
would overlap. An expression cannot see the plan that it is in, so it compares a few columns from one run to the next.
"""

import inspect
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.queries.steadiness import steady_map

# How many of the first columns are compared, and of the last. Each must be read, even if the query has no use for it.
_COMPARED_AT_EACH_END = 4
# With fewer distinct rows than this, other data could well hold the same values equally often.
_LEAST_DISTINCT_ROWS = 10

_ORDER_IS_FIXED = ContextVar("order_is_fixed", default=False)


@contextmanager
def in_fixed_order() -> Iterator[None]:
    """Wraps queries that are known to be steady. Their folds need no check, and leave no record."""
    token = _ORDER_IS_FIXED.set(True)
    try:
        yield
    finally:
        _ORDER_IS_FIXED.reset(token)


def order_checked(function: str, per_row: pl.Expr) -> pl.Expr:
    """An expression as long as `per_row`. It fails on a lazy run that has an earlier run's rows in another order."""
    return pl.pipe_with_dtype([per_row], _OrderCheck(function))


class _OrderCheck:
    """Called whenever Polars plans a query with the expression, on the thread that asked for the result."""

    def __init__(self, function: str) -> None:
        self._function = function
        # A struct needs a field even where the query has no column, as when it groups by its only one.
        row = pl.struct(pl.all(), pl.lit(None).alias(__name__))
        self._checked = with_dtypes(partial(_compared, partial(_require_same_order, function, {})), row)

    def __call__(self, typed: Sequence[tuple[pl.Expr, pl.DataType]]) -> pl.Expr:
        [(per_row, _)] = typed
        return per_row if _ORDER_IS_FIXED.get() or _is_eager_call() else self._checked

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        # A copy has seen no run, so that equal expressions pickle alike.
        return type(self), (self._function,)


def _is_eager_call() -> bool:
    """Whether a DataFrame's method runs the query. It holds its ids, so it may be split again in any order."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return any(module.startswith("polars.dataframe.") for module in modules)


def _compared(check: "partial[pl.Series]", row: pl.DataType) -> pl.Expr:
    """`check` applied to the first and last few columns that can tell rows apart."""
    assert isinstance(row, pl.Struct)
    schema = row.to_schema()
    names = [name for name, dtype in schema.items() if not dtype.is_nested() and dtype not in (pl.Object, pl.Null)]
    if len(names) > 2 * _COMPARED_AT_EACH_END:
        # Flags and one-hot columns would crowd out those of many values.
        names = [name for name in names if schema[name] not in (pl.Boolean, pl.Int8, pl.UInt8)] or names
    del names[_COMPARED_AT_EACH_END:-_COMPARED_AT_EACH_END]
    if not names:
        return pl.repeat(False, pl.len())
    # A sum's last digits vary from run to run, and Float32 drops them.
    columns = [as_expr(name).cast(pl.Float32) if schema[name].is_float() else as_expr(name) for name in names]
    return steady_map(columns, check, pl.Boolean(), elementwise=False)


def _require_same_order(function: str, first_orders: dict[int, int], columns: Sequence[pl.Series]) -> pl.Series:
    """`first_orders` has a checksum of the first order met, under a checksum of the rows that ignores their order."""
    # Row numbers may be ids that go with their rows, or may have been added once the order had changed.
    others = [column for column in columns if not _counts_up(column)]
    for compared in [columns, others] if 0 < len(others) < len(columns) else [columns]:
        hashes = pl.DataFrame({str(at): column for at, column in enumerate(compared)}).hash_rows()
        # Mixed once more, since a sum would not show which values of the columns go together.
        words = hashes.hash().to_numpy()
        rows, order = int(words.sum()), int(words @ np.arange(len(words), dtype=np.uint64))
        if first_orders.setdefault(rows, order) != order and hashes.n_unique() >= _LEAST_DISTINCT_ROWS:
            raise InputError(
                f"{function}: this lazy query gave the same rows in another order on an earlier run, as a join, a "
                "group-by or unique may. The ids go by position, so rows would change sides. Collect the query once "
                "and use that frame, sort it by a unique key before splitting, or pass such a key as group=. For "
                f"another query of the same rows, call {function} again."
            )
    return pl.repeat(False, len(columns[0]), eager=True)


def _counts_up(column: pl.Series) -> bool:
    return column.dtype.is_integer() and bool((column[1:] - column[:-1] == 1).all())
