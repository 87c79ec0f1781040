"""The columns that a split reads: their rules, and the step from a function of whole columns to an expression."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.errors import InputError, concerning, counted, opening, show
from plframe_eval.inputs.columns import Columns, as_expr, as_list, name_of
from plframe_eval.inputs.queries.steadiness import steady_map
from plframe_eval.splits.codes import Codes
from plframe_eval.splits.row_order import order_checked
from plframe_eval.splits.seeded.fingerprints import is_key_type

Keys: TypeAlias = list[pl.Series]
"""The checked values of an argument such as `group=`: a Series for each column, named for messages."""
Compute: TypeAlias = Callable[..., Codes | pl.Series]
"""Takes the number of rows and then, by keyword, each argument's `Keys`. Gives a value for each row."""

# Row numbers are packed into 32 bits, and the balance of groups is worked out in 64-bit sums of squares.
MAX_ROWS = 10**9
# The name of each input that holds strata, by which it can be found in a finished expression.
STRATA = "plframe_eval strata"
# Floats with no more distinct values than this are classes, however few the rows.
_FEW_CLASSES = 20


def from_columns(
    compute: Compute,
    dtype: pl.DataType | pl.DataTypeExpr,
    *,
    elementwise: bool = False,
    by_position: bool = False,
    **arguments: Columns | None,
) -> pl.Expr:
    """An expression of this type, whose values `compute` gives from the columns of the `arguments`.

    Unless it is elementwise, Polars runs it once on all rows and moves no later filter or slice ahead of it.
    `by_position` says that the result depends on the order of the rows.
    """
    inputs = []
    if not elementwise:
        # This tells the number of rows even where no column is read.
        per_row = pl.repeat(False, pl.len())
        inputs.append(order_checked(opening(), per_row) if by_position else per_row)
    labels = []
    for argument, columns in arguments.items():
        for column in as_list(columns):
            expr = as_expr(column)
            if not isinstance(column, str) and expr.meta.has_multiple_outputs():
                raise InputError(f"{argument}= got an expression for several columns. Pass a list of columns.")
            inputs.append(expr.alias(STRATA) if argument == "stratify" else expr)
            labels.append((argument, name_of(column)))
    # A partial, unlike a closure, pickles, and so does a model that holds the expression.
    run = partial(_run, opening(), compute, dtype if isinstance(dtype, pl.DataType) else None, list(arguments), labels)
    return steady_map(inputs, run, dtype, elementwise=elementwise)


def named(values: pl.Series, name: str) -> pl.Series:
    """The column under its name in quotes, ready for messages. A Series named like `^x$` fails in most methods."""
    return values.alias(show(name))


def names(columns: Keys) -> str:
    """The columns' names, for a message."""
    return ", ".join(column.name for column in columns)


def key_columns(argument: str, values: pl.Series) -> Keys:
    """A column of keys or times once it is checked, or the fields of a struct. `argument` is for messages."""
    require_complete(argument, values)
    if values.dtype == pl.Struct:
        return [key for field in values.struct.unnest() for key in key_columns(argument, named(field, field.name))]
    if is_key_type(values.dtype):
        return [values]
    if values.is_empty():
        return [pl.Series(values.name, dtype=pl.Int64)]
    raise InputError(
        f"{argument} column {values.name} is {values.dtype}, which cannot be a key. Use numbers, text, dates or times."
    )


def require_complete(argument: str, values: pl.Series) -> None:
    """Refuse null and NaN, which would otherwise become one large group or the earliest time."""
    if missing := (values.fill_nan(None) if values.dtype.is_float() else values).null_count():
        raise InputError(
            f"{argument} column {values.name} has {counted(missing, 'null or NaN value')}. "
            "Drop those rows or fill them in first."
        )


def _run(
    function: str,
    compute: Compute,
    dtype: pl.DataType | None,
    arguments: list[str],
    labels: list[tuple[str, str]],
    inputs: Sequence[pl.Series],
) -> pl.Series:
    """What Polars calls for an expression of `from_columns`: check the `inputs`, and hand them to `compute`.

    `function` is the public one that made the expression. `labels` has the argument and the name of each of the last
    inputs. Stored expressions call this by its name and with these parameters, so neither may change.
    """
    with concerning(function):
        height = len(inputs[0])
        if height > MAX_ROWS:
            raise InputError(f"{height:,} rows at once are more than the limit of {MAX_ROWS:,}. Stream hash_fold.")
        keys: dict[str, Keys] = {argument: [] for argument in arguments}
        for (argument, name), values in zip(labels, inputs[len(inputs) - len(labels) :], strict=True):
            if len(values) != height:
                raise InputError(f"{argument}= must give one value per row; got {len(values):,} for {height:,} rows.")
            keys[argument] += key_columns(argument, named(values, name))
        # Measurements are no strata: with a stratum per row, the split would silently be a plain one.
        for column in keys.get("stratify", []):
            if column.dtype.is_float() and (distinct := column.n_unique()) > max(_FEW_CLASSES, height // 2):
                raise InputError(
                    f"stratify column {column.name} has {distinct:,} different values in {height:,} rows. "
                    f"Pass stratify=pe.quantile_bins({column.name}, 10)."
                )
        result = pl.Series(compute(height, **keys))
        return result.cast(dtype or result.dtype)
