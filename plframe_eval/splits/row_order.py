"""Refusing ids that go by position, once a lazy query has given its rows in two orders.

A join, a group-by or `unique` keeps no order. Training and test rows that are collected apart come from two runs, and
would overlap. An expression cannot see the plan that it is in, so it compares a few columns from one run to the next.

Two kinds of run need no check: those of an eager frame, and those in which this library reads `folds=` from a query
that is *steady*, that is, known from its plan to give the same rows in the same order.
"""

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Self

import numpy as np
import polars as pl
import polars.selectors as cs

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.queries.steadiness import steady_map
from plframe_eval.splits.codes import side_by_side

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
    """An expression as long as `per_row`. It fails on a lazy run that has an earlier run's rows in another order.

    `function` is the public function that the error names.
    """
    return pl.pipe_with_dtype([per_row], _OrderCheck(function))


class _OrderCheck:
    """Called whenever Polars plans a query with the expression, on the thread that asked for the result."""

    def __init__(self, function: str) -> None:
        self._function = function
        # A struct needs a field even where the query has no column, as when it groups by its only one.
        row = pl.struct(pl.all(), pl.lit(None).alias(__name__))
        self._checked = with_dtypes(partial(_compared, function, {}), row)

    def __call__(self, typed: Sequence[tuple[pl.Expr, object]]) -> pl.Expr:
        """The expression to run in place of the one in `typed`: itself, or the check of order."""
        [(per_row, _)] = typed
        return per_row if _ORDER_IS_FIXED.get() or _is_eager_call() else self._checked

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        # A copy has seen no run, so that equal expressions pickle alike.
        return type(self), (self._function,)


def _is_eager_call() -> bool:
    """Whether a DataFrame's method runs the query. It holds its ids, so it may be split again in any order."""
    # Polars runs an eager call as a lazy query, and gives an expression no other way to tell the two apart.
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return any(module.startswith("polars.dataframe.") for module in modules)


def _compared(function: str, first_orders: dict[int, int], row: pl.Struct) -> pl.Expr:
    """The check of order, on the first and last few of the `row`'s columns that can tell rows apart."""
    fields = [field for field in row.fields if not field.dtype.is_nested() and field.dtype not in (pl.Object, pl.Null)]
    if len(fields) > 2 * _COMPARED_AT_EACH_END:
        # Flags and one-hot columns would crowd out those of many values.
        fields = [field for field in fields if field.dtype not in (pl.Boolean, pl.Int8, pl.UInt8)] or fields
    del fields[_COMPARED_AT_EACH_END:-_COMPARED_AT_EACH_END]
    if not fields:
        return pl.repeat(False, pl.len())
    columns = [as_expr(field.name) for field in fields]
    return steady_map(columns, partial(_require_same_order, function, first_orders), pl.Boolean(), elementwise=False)


def _require_same_order(function: str, first_orders: dict[int, int], columns: Sequence[pl.Series]) -> pl.Series:
    """Refuse rows that were met before in another order. The result is False for each row, and has no other use.

    `first_orders` has a checksum of the first order met, under a checksum of the rows that ignores their order.
    """
    # A sum's last digits vary from run to run, and Float32 drops them.
    rows = side_by_side(columns).cast({cs.float(): pl.Float32})
    # Row numbers may be ids that go with their rows, or may have been added once the order had changed. So the rows
    # are compared both with and without them.
    numbers = [column.name for column in rows if column.dtype.is_integer() and (column[1:] - column[:-1] == 1).all()]
    for compared in [rows, rows.drop(numbers)] if 0 < len(numbers) < rows.width else [rows]:
        hashes = compared.hash_rows()
        # Mixed once more, since a sum would not show which values of the columns go together.
        words = hashes.hash().to_numpy()
        order = words @ np.arange(len(words), dtype=np.uint64)
        if first_orders.setdefault(words.sum(), order) != order and hashes.n_unique() >= _LEAST_DISTINCT_ROWS:
            raise InputError(
                f"{function}: this lazy query gave the same rows in another order on an earlier run, as a join, a "
                "group-by or unique may. The ids go by position, so rows would change sides. Collect the query once "
                "and use that frame, sort it by a unique key before splitting, or pass such a key as group=. For "
                f"another query of the same rows, call {function} again."
            )
    return pl.repeat(False, rows.height, eager=True)
