"""Numerical derivatives, or *slopes*, of formulas that are Polars expressions of a table's columns.

They are central differences, so a metric's formula needs no derivative written beside it. Arrays "by side" have a row
for a step down and one for a step up.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.frames import collected
from plframe_eval.uncertainty.variance.margins import SIDES
from plframe_eval.uncertainty.variance.variability import finite_or_zero, floats

STEP = 2.0**-12
"""The usual relative step. A central difference errs by its square, 6e-8, and rounding adds only 1e-12."""
# For a formula that subtracts large totals, and so bends within the usual step.
_FINER_STEPS = (2.0**-20, 2.0**-28)
# A relative step cannot move 0.
_STEP_AT_ZERO = 2.0**-30
# A formula counts as smooth where its one-sided slopes are within this share of the central one.
_AGREEMENT = 0.001
# The most numbers in the copies of a table that are evaluated at once.
_MOST_NUMBERS = 2**20
# Up to so many rows, a repeated term is computed again sooner than Polars' optimiser finds it.
_FEW_ROWS = 256


def slopes_of(formula: pl.Expr, table: pl.DataFrame, names: Sequence[str]) -> dict[str, Array]:
    """The derivative of an elementwise formula in each of the named columns, at each row of the table."""
    table = table.select(*{*names, *formula.meta.root_names()}).cast(dict.fromkeys(names, pl.Float64))
    value = evaluated([formula], table)[0]
    slopes: dict[str, Array] = {}
    unsettled = dict.fromkeys(names, np.isfinite(value))
    for step in (STEP, *_FINER_STEPS):
        moved = {name: either_side(table[name].to_numpy(), step) for name in unsettled}
        for name, values in with_each_moved([formula], table, moved):
            slope, is_smooth = slope_between(moved[name] - table[name].to_numpy(), values[0] - value)
            # Where no step finds the formula smooth, the slope of the first step stands.
            slopes[name] = np.where(unsettled[name] & is_smooth, slope, slopes.get(name, slope))
            unsettled[name] = unsettled[name] & ~is_smooth
        unsettled = {name: rows for name, rows in unsettled.items() if rows.any()}
    return slopes


def either_side(totals: Array, step: float = STEP) -> Array:
    """By side, the totals made smaller and larger by one factor, so that a slope is exact for both x and 1 / x."""
    moved: Array = np.exp(SIDES * step) * totals + SIDES * (totals == 0) * _STEP_AT_ZERO
    return moved


def slope_between(steps: Array, changes: Array) -> tuple[Array, Array]:
    """From the steps and the changes that they cause, both by side: the slope, and where the formula is smooth.

    Where it is not, as beside a clip, the slope is that of the steeper side.
    """
    left, right = finite_or_zero(changes / steps)
    central = (changes[1] - changes[0]) / (steps[1] - steps[0])
    steeper = np.where(np.abs(left) > np.abs(right), left, right)
    is_smooth = np.abs(central - steeper) <= _AGREEMENT * np.abs(steeper)
    return np.where(is_smooth, central, steeper), is_smooth


def evaluated(formulas: Sequence[pl.Expr], table: pl.DataFrame, **derived: pl.Expr) -> Array:
    """Elementwise formulas of a table and its `derived` columns, by formula and row; NaN for null."""
    if not derived and all(formula.meta.is_column() for formula in formulas):
        # Bare columns need no query, which on a small table is most of the cost.
        return np.stack(floats(table, *(formula.meta.output_name() for formula in formulas)))
    named = {f"formula {position}": formula.cast(pl.Float64) for position, formula in enumerate(formulas)}
    query = table.lazy().with_columns(**derived).with_columns(**named).select(*named)
    results = query.collect(engine="in-memory") if table.height > _FEW_ROWS else collected(query, table.height)
    return np.stack([column.to_numpy() for column in results])


def with_each_moved(
    formulas: Sequence[pl.Expr], table: pl.DataFrame, moved: Mapping[str, Array], **derived: pl.Expr
) -> Iterator[tuple[str, Array]]:
    """Each name in `moved`, and the formulas' values by formula, side and row when that column alone is so moved."""
    names = list(moved)
    at_once = max(_MOST_NUMBERS // max(2 * table.height * table.width, 1), 1)
    for start in range(0, len(names), at_once):
        # One query serves several columns, on a copy of the table for each column and side.
        batch = names[start : start + at_once]
        copies = [
            table.clone().replace_column(table.get_column_index(name), pl.Series(name, side, nan_to_null=True))
            for name in batch
            for side in moved[name]
        ]
        values = evaluated(formulas, pl.concat(copies, rechunk=True), **derived)
        yield from zip(batch, values.reshape(len(formulas), len(batch), 2, -1).swapaxes(0, 1), strict=True)
