"""Errors of a predicted number."""

import math
import sys
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import AbsoluteErrors, Errors
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.order.positives import Positives
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromOrder, FromSums, Recipe


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MSE")
def mse(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Mean squared error.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.mse("y", "p")).item()
    2.5
    """
    reader = Errors(y_true, y_pred, **options)
    return FromSums(reader, mean_squared_error, is_mean=True, of_squares=lambda errors, weight, _: errors / weight)


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="RMSE")
def rmse(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The root of the mean squared error, in the target's units.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 9]}).select(pe.rmse("y", "p")).item()
    5.0
    """
    return FromSums(
        Errors(y_true, y_pred, **options),
        lambda rows: mean_squared_error(rows).sqrt(),
        of_squares=lambda errors, weight, _: math.sqrt(errors / weight),
    )


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MAE")
def mae(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Mean absolute error, in the target's units.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.mae("y", "p")).item()
    1.5
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: mean_size(rows, error(rows).abs()), is_mean=True)


@declare(takes="number", higher_is_better=False, bounds=(0, None))
def median_absolute_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The middle absolute error; the mean of the two middle ones where the rows, or their weight, split evenly.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [2, 4, 100]}).select(pe.median_absolute_error("y", "p")).item()
    2.0
    """
    return _Median(AbsoluteErrors(y_true, y_pred, **options), _middle_score)


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="largest error")
def max_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The largest absolute error. Weights matter only in that a row of weight zero is left out.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.max_error("y", "p")).item()
    2.0
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: rows.max(error(rows).abs()))


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MAPE")
def mape(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of |error| / |target|, as a share and not in percent; null if any target is zero.

    Examples
    --------
    >>> pl.DataFrame({"y": [10, 20], "p": [15, 20]}).select(pe.mape("y", "p")).item()
    0.25
    """

    def formula(rows: Rows) -> pl.Expr:
        return pl.when(rows.min(rows.truth.abs()) > 0).then(mean_size(rows, (error(rows) / rows.truth).abs()))

    return FromSums(Errors(y_true, y_pred, **options), formula)


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="R²")
def r2(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The share of the target's variance that the predictions explain; null for a constant target.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 2, 4]}).select(pe.r2("y", "p")).item()
    0.5
    """
    return FromSums(
        Errors(y_true, y_pred, **options),
        r_squared,
        of_squares=lambda errors, _, spread: 1 - errors / spread if spread > 0 else None,
    )


@declare(takes="number", higher_is_better=True, bounds=(None, 1))
def explained_variance(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - the errors' variance / the target's; null for a constant target. Unlike `r2`, it forgives a constant offset.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [11, 12, 13]}).select(pe.explained_variance("y", "p")).item()
    1.0
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: _explained(rows, rows.spread(error(rows))))


def r_squared(rows: Rows) -> pl.Expr:
    return _explained(rows, rows.sum(error(rows) ** 2))


def _explained(rows: Rows, left: pl.Expr) -> pl.Expr:
    """The share of the target's spread that is gone when `left` remains."""
    spread = rows.spread(rows.truth)
    spread = pl.when(spread.is_between(sys.float_info.min, sys.float_info.max)).then(spread).otherwise(math.nan)
    return pl.when(varies(rows, rows.truth)).then(1 - left / spread)


def varies(rows: Rows, column: pl.Expr) -> pl.Expr:
    """Whether the column has two different values. Its variance cannot tell, as rounding can leave a constant one."""
    return rows.min(column) < rows.max(column)


def mean_squared_error(rows: Rows) -> pl.Expr:
    return _mean(rows, error(rows) ** 2, positive=rows.truth != rows.prediction)


def mean_size(rows: Rows, size: pl.Expr) -> pl.Expr:
    """The mean of a term that is not negative; NaN where tiny weights make its sum vanish."""
    return rows.mean(size) if rows.weight is None else _mean(rows, size, positive=size > 0)


def _mean(rows: Rows, loss: pl.Expr, *, positive: pl.Expr) -> pl.Expr:
    """The mean of a loss that is not negative; NaN where it is `positive` in some row and yet its sum vanishes."""
    least = rows.max(positive).cast(pl.Float64) * sys.float_info.min
    return ratio(rows.sum(loss).clip(least).replace(sys.float_info.min, math.nan), rows.total)


def error(rows: Rows) -> pl.Expr:
    """The truth less the prediction."""
    return rows.truth - rows.prediction


class _Median(FromOrder):
    def value(self, rows: Rows) -> pl.Expr:
        # Without weights, Polars selects the middle and need not sort.
        return rows.kept(rows.prediction).median() if rows.weight is None else super().value(rows)


def _middle_score(at: Positives) -> pl.Expr:
    # Weights such as 0.1 split evenly only up to rounding.
    half, slack = at.positives / 2, at.positives * 1e-12
    upper = at.max(pl.when(at.tp >= half - slack).then(at.score))
    lower = at.min(pl.when(at.tp_above <= half + slack).then(at.score))
    return lower / 2 + upper / 2
