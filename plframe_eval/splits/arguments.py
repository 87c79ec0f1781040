"""The columns that a split reads: their rules, and the step from whole columns to an expression."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl
from numpy.typing import NDArray

from plframe_eval.errors import InputError, concerning, counted, opening, show
from plframe_eval.inputs.columns import Columns, as_expr, as_list, name_of
from plframe_eval.inputs.queries.steadiness import steady_map
from plframe_eval.splits.row_order import order_checked
from plframe_eval.splits.seeded.fingerprints import is_key_type

# Row numbers are packed into 32 bits, and the balance of groups is worked out in 64-bit sums of squares.
MAX_ROWS = 10**9
# The name of each input that holds strata, by which it can be found in a finished expression.
STRATA = "plframe_eval strata"


def from_columns(
    compute: Callable[..., NDArray[Any] | pl.Series],
    dtype: pl.DataType | pl.DataTypeExpr,
    *,
    elementwise: bool = False,
    by_position: bool = False,
    **arguments: Columns | None,
) -> pl.Expr:
    """The expression `compute(height, argument=[its columns], ...)`, for columns that hold no null or NaN.

    Unless it is elementwise, Polars runs it once on all rows and moves no later filter or slice ahead of it.
    `by_position` says that the result depends on the order of the rows.
    """
    given = [(argument, column) for argument, columns in arguments.items() for column in as_list(columns)]
    for argument, column in given:
        if not isinstance(column, str) and as_expr(column).meta.has_multiple_outputs():
            raise InputError(f"{argument}= got an expression for several columns. Pass a list of columns.")

    inputs = [as_expr(column).alias(STRATA) if name == "stratify" else as_expr(column) for name, column in given]
    if not elementwise:
        per_row = pl.repeat(False, pl.len())
        inputs.insert(0, order_checked(opening(), per_row) if by_position else per_row)
    labels = [(argument, name_of(column)) for argument, column in given]
    # A partial, unlike a closure, pickles, and so does a model that holds the expression.
    run = partial(_run, opening(), compute, dtype if isinstance(dtype, pl.DataType) else None, list(arguments), labels)
    return steady_map(inputs, run, dtype, elementwise=elementwise)


def named(values: pl.Series, name: str) -> pl.Series:
    """The column under its name in quotes, ready for messages. A Series named like `^x$` fails in most methods."""
    return values.alias(show(name))


def key_columns(argument: str, values: pl.Series) -> list[pl.Series]:
    """A column of keys or times once it is checked, or the fields of a struct."""
    require_complete(argument, values)
    if values.dtype == pl.Struct:
        fields = [named(field, field.name) for field in values.struct.unnest()]
        return [column for field in fields for column in key_columns(argument, field)]
    if not is_key_type(values.dtype):
        if values.is_empty():
            return [values.clear().cast(pl.Int64, strict=False)]
        raise InputError(
            f"{argument} column {values.name} is {values.dtype}, which cannot be a key. "
            "Use numbers, text, dates or times."
        )
    return [values]


def require_complete(argument: str, values: pl.Series) -> None:
    """Refuse null and NaN, which would otherwise become one large group or the earliest time."""
    missing = values.null_count() + (int(values.is_nan().sum()) if values.dtype.is_float() else 0)
    if missing:
        raise InputError(
            f"{argument} column {values.name} has {counted(missing, 'null or NaN value')}. "
            "Drop those rows or fill them in first."
        )


def require_classes(stratify: Sequence[pl.Series]) -> None:
    """Refuse measurements as strata: with a stratum per row, the split would silently be a plain one."""
    for column in stratify:
        if column.dtype.is_float() and (distinct := column.n_unique()) > max(20, len(column) // 2):
            raise InputError(
                f"stratify column {column.name} has {distinct:,} different values in "
                f"{len(column):,} rows. Pass stratify=pe.quantile_bins({column.name}, 10)."
            )


def names(columns: Sequence[pl.Series]) -> str:
    """The columns' names, for a message."""
    return ", ".join(column.name for column in columns)


def _run(
    function: str,
    compute: Callable[..., NDArray[Any] | pl.Series],
    dtype: pl.DataType | None,
    arguments: list[str],
    labels: list[tuple[str, str]],
    inputs: Sequence[pl.Series],
) -> pl.Series:
    with concerning(function):
        height = len(inputs[0])
        if height > MAX_ROWS:
            raise InputError(f"{height:,} rows at once are more than the limit of {MAX_ROWS:,}. Stream hash_fold.")
        found: dict[str, list[pl.Series]] = {argument: [] for argument in arguments}
        for (argument, name), values in zip(labels, inputs[len(inputs) - len(labels) :], strict=True):
            if len(values) != height:
                raise InputError(f"{argument}= must give one value per row; got {len(values):,} for {height:,} rows.")
            found[argument] += key_columns(argument, named(values, name))
        result = pl.Series(compute(height, **found))
        return result if dtype is None else result.cast(dtype)
