"""A user's Polars aggregates under sample weights, so that a row of weight 3 counts as three rows.

An aggregate is *simple* if it is one call, such as `.mean()`, on an expression of each row's own values. Some simple
ones have a formula for any weights, and some are the same under all. Any other needs its rows repeated.
"""

from collections.abc import Callable
from itertools import permutations
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.values import is_number

# From the values and their weights, which are 0 where the value is null, to an aggregate.
Formula: TypeAlias = Callable[[pl.Expr, pl.Expr], pl.Expr]

# Repeating may make this many rows, or so many times the rows that there are, before it threatens the memory.
_MOST_REPEATED_ROWS = 2**24
_MOST_GROWTH = 4
# Sums of weights that differ by less than this share are taken as equal, so that 0.1 + 0.2 is half of 0.6.
_ROUNDING = 1e-12
_SAME_UNDER_ANY_WEIGHTS = ("min", "max", "first", "last", "n_unique", "any", "all")


def ignores_weights(aggregate: pl.Expr, schema: pl.Schema) -> bool:
    """Whether repeating a row cannot change it."""
    return any(_values_under(name, aggregate, schema) is not None for name in _SAME_UNDER_ANY_WEIGHTS)


def as_formula(aggregate: pl.Expr, schema: pl.Schema) -> tuple[pl.Expr, Formula] | None:
    """The numbers that it aggregates, and its formula for any weights. None if it has none."""
    if aggregate.meta.undo_aliases().meta.eq(pl.len()):
        return pl.repeat(1, pl.len()), _sum
    formulas = {"count": _sum, "sum": _sum, "mean": _mean, "median": _median, "var": _variance, "std": _deviation}
    for name, formula in formulas.items():
        if (values := _values_under(name, aggregate, schema)) is None:
            continue
        values = _dropped_as_null(values)
        if not values.meta.is_length_preserving(schema=schema):
            return None
        if name == "count":
            values = values.is_not_null()
        dtypes = pl.LazyFrame(schema=schema).select(values).collect_schema().dtypes()
        return (values, formula) if all(map(is_number, dtypes)) else None
    return None


def repeated(frame: pl.DataFrame, weights: pl.Series, aggregate: pl.Expr) -> pl.DataFrame:
    """Each row as often as its weight, for an aggregate without a formula. Where that cannot be done, it is refused."""
    counts = weights.cast(pl.Float64).to_numpy()
    are_whole = not (counts % 1).any()
    if are_whole and counts.sum() <= max(_MOST_REPEATED_ROWS, _MOST_GROWTH * len(counts)):
        return frame[np.arange(len(counts)).repeat(counts.astype(np.int64))]
    raise InputError(
        f"{aggregate} can be weighted only by repeating rows, and the weights are "
        f"{'too large' if are_whole else 'not whole numbers'}. Use a plain mean, sum, median, std, var, count or len "
        "of numbers, and compute from those in a later step. Or read the weights in it, and it is computed as written: "
        f'pl.col("x").filter(pl.col({show(weights.name)}) > 0).quantile(0.9) counts every row once.'
    )


def _values_under(method: str, aggregate: pl.Expr, schema: pl.Schema) -> pl.Expr | None:
    """What it aggregates, if it is simple and its one call is this method."""
    bare = aggregate.meta.undo_aliases()
    inputs = bare.meta.pop()
    if len(inputs) != 1 or not getattr(inputs[0], method)().meta.eq(bare):
        return None
    return inputs[0] if inputs[0].meta.is_row_separable(schema=schema) else None


def _dropped_as_null(values: pl.Expr) -> pl.Expr:
    """The values with a null for each row that they filter out, so that every value stays beside its weight."""
    inputs = values.meta.pop()
    for column, is_kept in permutations(inputs, 2):
        if column.filter(is_kept).meta.eq(values):
            return pl.when(is_kept).then(column)
    for column in inputs:
        if column.drop_nulls().meta.eq(values):
            return _dropped_as_null(column)
        if column.drop_nans().meta.eq(values):
            return _dropped_as_null(column).fill_nan(None)
    return values


def _sum(values: pl.Expr, weights: pl.Expr) -> pl.Expr:
    return (values * weights).sum()


def _mean(values: pl.Expr, weights: pl.Expr) -> pl.Expr:
    return pl.when(values.count() > 0).then(_sum(values, weights) / weights.sum())


def _variance(values: pl.Expr, weights: pl.Expr) -> pl.Expr:
    """The mean takes up one row of the weight. Where the weights average below 1, a row has the average weight."""
    one_row = (weights.sum() / values.count()).clip(upper_bound=1)
    remaining = weights.sum() - one_row
    return pl.when(values.count() > 0, remaining > 0).then(
        _sum((values - _mean(values, weights)) ** 2, weights) / remaining
    )


def _deviation(values: pl.Expr, weights: pl.Expr) -> pl.Expr:
    return _variance(values, weights).sqrt()


def _median(values: pl.Expr, weights: pl.Expr) -> pl.Expr:
    """The value at which half of the weight is reached; or where it is reached exactly, midway to the next."""
    ordered = values.sort(nulls_last=True)
    reached = weights.sort_by(values, nulls_last=True).cum_sum()
    half = weights.sum() / 2
    below = ordered.filter(reached >= half * (1 - _ROUNDING)).first()
    above = ordered.filter(reached > half * (1 + _ROUNDING)).first()
    return (below + above) / 2
