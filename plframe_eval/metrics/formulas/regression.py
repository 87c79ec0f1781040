"""Errors of a predicted number.

Each function returns a recipe, which `declare` turns into the expression that users get: a reader that checks the
columns, and a formula of their `Rows`, whose aggregates apply the weights. The reader `Errors` refuses a value that is
infinite or NaN, so a formula gives NaN where its sums overflow or vanish. `of_squares` is the same metric from three
sums, which lets the linear models score a fit without its rows.
"""

from __future__ import annotations

import math
import sys
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Errors
from plframe_eval.inputs.reducer import LARGEST_FLOAT
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.order.score_counts import OfQuantile, Positives
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromOrder, FromSums, Recipe

# Below this, a Float64 loses digits.
_SMALLEST_FLOAT = sys.float_info.min
# Weights such as 0.1 split evenly only up to this share of their total.
_ROUNDING = 1e-12


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MSE")
def mse(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Mean squared error.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    rmse : In the target's units.
    r2 : As a share of the target's variance.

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

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    mae : Less moved by a few large errors.
    rmsse : Scaled by a naive forecast's error.

    References
    ----------
    "Measuring accuracy of point forecasts", https://openforecast.org/adam/errorMeasures.html, on choosing between RMSE
    and MAE.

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

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    rmse : More moved by a few large errors.
    median_absolute_error : Not moved by them at all.
    mase : Scaled by a naive forecast's error.

    References
    ----------
    "Measuring accuracy of point forecasts", https://openforecast.org/adam/errorMeasures.html, on choosing between RMSE
    and MAE.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.mae("y", "p")).item()
    1.5
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: mean_size(rows, error(rows).abs()), is_mean=True)


@declare(takes="number", higher_is_better=False, bounds=(0, None))
def median_absolute_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The middle absolute error; the mean of the two middle ones where the rows, or their weight, split evenly.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    mae : The mean of the same errors.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [2, 4, 100]}).select(pe.median_absolute_error("y", "p")).item()
    2.0
    """
    return FromOrder(_AbsoluteErrors(y_true, y_pred, **options), OfQuantile(_middle_score, pl.Expr.median))


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="largest error")
def max_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The largest absolute error. Weights matter only in that a row of weight zero is left out.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2], "p": [2, 4]}).select(pe.max_error("y", "p")).item()
    2.0
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: rows.max(error(rows).abs()))


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MAPE")
def mape(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """Mean absolute percentage error: the mean of |error| / |target|.

    It is a share, so 0.1 means 10%. It is null if any target is zero.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    wape : Allows targets of zero.
    smape : Divides by the prediction too.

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

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    explained_variance : Forgives a constant offset.
    d2_absolute_error, d2_tweedie : The same for other losses.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 2, 4]}).select(pe.r2("y", "p")).item()
    0.5
    """
    return FromSums(
        Errors(y_true, y_pred, **options),
        r_squared,
        of_squares=lambda errors, _, squares: 1 - errors / squares if squares > 0 else None,
    )


@declare(takes="number", higher_is_better=True, bounds=(None, 1))
def explained_variance(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - the errors' variance / the target's; null for a constant target. Unlike `r2`, it forgives a constant offset.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    r2 : Counts a constant offset as an error.
    bias : That offset.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [11, 12, 13]}).select(pe.explained_variance("y", "p")).item()
    1.0
    """
    return FromSums(Errors(y_true, y_pred, **options), lambda rows: _explained(rows, rows.squares(error(rows))))


def error(rows: Rows) -> pl.Expr:
    """The truth less the prediction."""
    return rows.truth - rows.prediction


def varies(rows: Rows, column: pl.Expr) -> pl.Expr:
    """Whether the column has two different values. Its variance cannot tell, as rounding can leave a constant one."""
    return rows.min(column) < rows.max(column)


def r_squared(rows: Rows) -> pl.Expr:
    return _explained(rows, rows.sum(error(rows) ** 2))


def mean_squared_error(rows: Rows) -> pl.Expr:
    return _mean_loss(rows, error(rows) ** 2, positive=rows.truth != rows.prediction)


def mean_size(rows: Rows, size: pl.Expr) -> pl.Expr:
    """The mean of a term that is not negative; NaN where tiny weights make its sum vanish."""
    return rows.mean(size) if rows.weight is None else _mean_loss(rows, size, positive=size > 0)


def _mean_loss(rows: Rows, loss: pl.Expr, *, positive: pl.Expr) -> pl.Expr:
    """The mean of a loss that is not negative; NaN where it is `positive` in some row and yet its sum vanishes."""
    total_loss = rows.sum(loss)
    has_vanished = (total_loss <= _SMALLEST_FLOAT) & rows.any(positive)
    return ratio(pl.when(has_vanished).then(math.nan).otherwise(total_loss), rows.total)


def _explained(rows: Rows, unexplained: pl.Expr) -> pl.Expr:
    """1 - a sum of squares / the target's own around its mean; NaN where that overflows or vanishes."""
    squares = rows.squares(rows.truth)
    squares = pl.when(squares.is_between(_SMALLEST_FLOAT, LARGEST_FLOAT)).then(squares).otherwise(math.nan)
    return pl.when(varies(rows, rows.truth)).then(1 - unexplained / squares)


class _AbsoluteErrors(Errors):
    """Every row is positive and its score is the absolute error, so that a formula of the order finds their median."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        size = error(super().interpret(truth, prediction)).abs()
        return Rows(size.is_not_null(), size)

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        # The largest error bounds the value, and needs no second sort.
        return super().check_result(rows, rows.max(rows.prediction))


def _middle_score(at: Positives) -> pl.Expr:
    """The weighted median. `at.tp` is the weight at or above each score, and `at.tp_above` that above it."""
    half = at.positives / 2
    slack = at.positives * _ROUNDING
    upper = at.max(pl.when(at.tp >= half - slack).then(at.score))
    lower = at.min(pl.when(at.tp_above <= half + slack).then(at.score))
    return lower / 2 + upper / 2
