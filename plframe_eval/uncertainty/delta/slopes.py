"""Numerical derivatives of a recipe's formulas."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.frames import collected

STEP = 2.0**-12
_FINER_STEPS = (2.0**-20, 2.0**-28)
_STEP_AT_ZERO = 2.0**-30
_MOST_CELLS = 2**20
# Up to so many rows, a repeated term is computed again sooner than it is found.
_FEW_ROWS = 256


def either_side(totals: Array, step: float = STEP) -> Array:
    """The totals made smaller and larger by one factor, so that a slope is exact for both x and 1 / x."""
    shifts = np.multiply.outer([-1.0, 1.0], totals == 0) * _STEP_AT_ZERO
    moved: Array = np.multiply.outer(np.exp([-step, step]), totals) + shifts
    return moved


def slope(totals: Array, value: Array, moved_totals: Array, moved_values: Array) -> tuple[Array, Array]:
    """The slope between the two sides, and where they agree. Elsewhere it is the steeper side's, as beside a clip."""
    left, right = np.nan_to_num((moved_values - value) / (moved_totals - totals), posinf=0, neginf=0)
    central = (moved_values[1] - moved_values[0]) / (moved_totals[1] - moved_totals[0])
    steeper = np.where(np.abs(left) > np.abs(right), left, right)
    agree = np.abs(central - steeper) <= 0.001 * np.abs(steeper)
    return np.where(agree, central, steeper), agree


def slopes_of(formula: pl.Expr, table: pl.DataFrame, names: Sequence[str]) -> dict[str, Array]:
    """The derivative of an elementwise formula in each of the named columns, at each row of the table."""
    table = table.select(*dict.fromkeys([*names, *formula.meta.root_names()])).cast(dict.fromkeys(names, pl.Float64))
    totals, value = {name: table[name].to_numpy() for name in names}, evaluated([formula], table)[0]
    slopes: dict[str, Array] = {}
    unsettled = dict.fromkeys(names, np.isfinite(value))
    # A formula that subtracts large totals bends within the usual step, and needs a finer one.
    for step in (STEP, *_FINER_STEPS):
        moved = {name: either_side(totals[name], step) for name in names if step == STEP or unsettled[name].any()}
        for name, values in on_moved([formula], table, moved).items():
            found, agree = slope(totals[name], value, moved[name], values[0])
            slopes[name] = np.where(unsettled[name] & agree, found, slopes.get(name, found))
            unsettled[name] = unsettled[name] & ~agree
    return slopes


def evaluated(formulas: Sequence[pl.Expr], table: pl.DataFrame, **derived: pl.Expr) -> Array:
    """Elementwise formulas of a table and its `derived` columns, by formula and row; NaN for null."""
    named = {f"formula {at}": formula.cast(pl.Float64) for at, formula in enumerate(formulas)}
    query = table.lazy().with_columns(**derived).with_columns(**named).select(*named)
    results = query.collect(engine="in-memory") if table.height > _FEW_ROWS else collected(query, table.height)
    return np.stack([column.to_numpy() for column in results])


def on_moved(
    formulas: Sequence[pl.Expr], table: pl.DataFrame, moved: Mapping[str, Array], **derived: pl.Expr
) -> dict[str, Array]:
    """For each column that is `moved` to two sides, alone: the formulas' values by formula, side and row."""
    results: dict[str, Array] = {}
    names = list(moved)
    at_once = max(_MOST_CELLS // max(2 * table.height * table.width, 1), 1)
    for start in range(0, len(names), at_once):
        batch = names[start : start + at_once]
        columns = {}
        for position, name in enumerate(batch):
            column = np.tile(table[name].to_numpy(), (len(batch), 2, 1))
            column[position] = moved[name]
            columns[name] = pl.Series(column.ravel(), nan_to_null=True)
        values = evaluated(
            formulas, pl.concat([table] * 2 * len(batch), rechunk=True).with_columns(**columns), **derived
        )
        results |= dict(zip(batch, values.reshape(len(formulas), len(batch), 2, -1).swapaxes(0, 1), strict=True))
    return results
