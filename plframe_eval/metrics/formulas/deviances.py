"""Errors for counts and amounts, whose variance grows with their size: deviances, and errors of logarithms.

Each function returns a recipe, which `declare` turns into the expression that users get: a reader that checks the
columns, and a formula of their `Rows`, whose aggregates apply the weights. `Limits` are the numbers that a column may
hold, with the words of the error for any other.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Unpack

import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Errors
from plframe_eval.inputs.values import Limits, Values, require_number
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import error, mean_squared_error, r_squared, varies
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe

_OF_TARGETS = 'Correct those rows, or use a metric for any numbers, such as "mae".'
# A difference of two sums that is below this share of their size has too few digits left to divide by.
_LOST_IN_ROUNDING = 1e-11


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="MSLE")
def msle(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean squared error of ln(1 + value). Both columns must be above -1.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    rmsle : Its root.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 3], "p": [1, 3]}).select(pe.msle("y", "p")).item()
    0.24022...
    """
    return FromSums(_AboveMinusOne(y_true, y_pred, **options), _msle, is_mean=True)


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="RMSLE")
def rmsle(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The root of the mean squared error of ln(1 + value). Both columns must be above -1.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    msle : Its square.
    gamma_deviance : Another loss of relative errors.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 3], "p": [1, 7]}).select(pe.rmsle("y", "p")).item()
    0.69314...
    """
    return FromSums(_AboveMinusOne(y_true, y_pred, **options), lambda rows: _msle(rows).sqrt())


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="Tweedie deviance")
def tweedie_deviance(y_true: Column, y_pred: Column, *, power: float, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean deviance of a target whose variance grows as its mean to the `power`.

    Parameters
    ----------
    power
        0 is `mse`, 1 `poisson_deviance` and 2 `gamma_deviance`; between 1 and 2 suits amounts that are often zero.
        There is none between 0 and 1. Except at 0, predictions must be above zero. Targets must not be negative from
        1 on, and must be above zero from 2 on.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    d2_tweedie : On a scale from the best constant to a perfect model.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 4], "p": [1, 4]}).select(pe.tweedie_deviance("y", "p", power=1.5)).item()
    2.0
    """
    return _mean_deviance(_Amounts(y_true, y_pred, **options, power=_power(power)))


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="Poisson deviance")
def poisson_deviance(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of 2 (y ln(y / p) - y + p), for a count y and its prediction p.

    Targets must not be negative, and predictions must be above zero.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    tweedie_deviance : For other powers.
    d2_tweedie : On a scale up to 1.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 4], "p": [1, 4]}).select(pe.poisson_deviance("y", "p")).item()
    1.0
    """
    return _mean_deviance(_Amounts(y_true, y_pred, **options, power=1))


@declare(takes="number", higher_is_better=False, bounds=(0, None))
def gamma_deviance(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of 2 (ln(p / y) + y / p - 1), for an amount y and its prediction p.

    It depends only on relative errors. Both columns must be above zero.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    tweedie_deviance : For other powers.
    d2_tweedie : On a scale up to 1.

    Examples
    --------
    >>> pl.DataFrame({"y": [2, 4], "p": [1, 4]}).select(pe.gamma_deviance("y", "p")).item()
    0.30685...
    """
    return _mean_deviance(_Amounts(y_true, y_pred, **options, power=2))


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="Tweedie D²")
def d2_tweedie(y_true: Column, y_pred: Column, *, power: float, **options: Unpack[WeightOptions]) -> Recipe:
    """The share of deviance explained: 1 - the Tweedie deviance / the deviance of always predicting the mean target.

    It is null if the target is constant to about five digits, since rounding would then decide the divisor.

    Parameters
    ----------
    power
        As for `tweedie_deviance`. 0 gives `r2`. Below 0, the result is null unless the mean target is above zero.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    tweedie_deviance : The deviance itself.

    Examples
    --------
    >>> pl.DataFrame({"y": [0, 2], "p": [0.5, 2]}).select(pe.d2_tweedie("y", "p", power=1)).item()
    0.63932...
    """
    power = _power(power)

    def formula(rows: Rows) -> pl.Expr:
        # The mean's deviance is a difference of totals, so one pass gives it without knowing the mean beforehand.
        mean = rows.mean(rows.truth)
        curved = rows.mean(_convex(rows.truth, power))
        of_mean = 2 * (curved - _convex(mean, power))
        is_lost = (of_mean.abs() <= _LOST_IN_ROUNDING * (curved.abs() + mean ** (2 - power))) & of_mean.is_finite()
        share = 2 * rows.mean(_half_deviance(rows, power)) / of_mean.replace(math.inf, math.nan)
        return pl.when(varies(rows, rows.truth), mean > 0, ~is_lost).then(1 - share)

    return FromSums(_Amounts(y_true, y_pred, **options, power=power), r_squared if power == 0 else formula)


class _AboveMinusOne(Errors):
    """Numbers for which ln(1 + value) is defined."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        rows = super().interpret(truth, prediction)
        _check_above(truth, -1, _OF_TARGETS)
        _check_above(prediction, -1, "Clip the predictions at 0.")
        return rows


@dataclass(frozen=True, eq=False, kw_only=True)
class _Amounts(Errors):
    """Numbers for which the Tweedie deviance of this power is defined."""

    power: float

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        rows = super().interpret(truth, prediction)
        if self.power >= 2:
            _check_above(truth, 0, "For targets of 0, use a Tweedie power from 1 to below 2.")
        elif self.power >= 1:
            truth.check_limits(Limits("numbers that are not negative", _OF_TARGETS, low=0))
        if self.power != 0:
            _check_above(prediction, 0, "Use a model whose predictions are, or clip them.")
        return rows


def _check_above(values: Values, limit: int, advice: str) -> None:
    values.check_limits(Limits(f"numbers above {limit}", advice, low=math.nextafter(limit, math.inf)))


def _power(power: float) -> float:
    """The power as a float, unless no Tweedie distribution has it."""
    if 0 < require_number("power", power) < 1:
        raise InputError(f"no Tweedie distribution has a power between 0 and 1; got {power}.")
    return float(power)


def _msle(rows: Rows) -> pl.Expr:
    """The mean of (ln(1 + truth) - ln(1 + prediction))², as one logarithm so that no digits are lost."""
    lesser = pl.min_horizontal(rows.truth, rows.prediction)
    return rows.mean((error(rows).abs() / (1 + lesser)).log1p() ** 2)


def _mean_deviance(reader: _Amounts) -> Recipe:
    """The recipe of the mean Tweedie deviance, at the reader's power."""
    if reader.power == 0:
        return FromSums(reader, mean_squared_error, is_mean=True)
    return FromSums(
        reader, lambda rows: 2 * rows.mean(_half_deviance(rows, reader.power)), is_mean=True, of_amounts=True
    )


def _half_deviance(rows: Rows, power: float) -> pl.Expr:
    """Half of each row's deviance. In terms of target / prediction, an exact prediction gives exactly 0."""
    quotient = rows.truth / rows.prediction
    if power == 1:
        return (_convex(quotient, power) - (quotient - 1)).clip(0) * rows.prediction
    if power == 2:
        return (quotient - 1 - quotient.log()).clip(0)
    curved = (quotient.clip(0) ** (2 - power) - 1 - (2 - power) * (quotient - 1)) / ((1 - power) * (2 - power))
    return curved.clip(0) * rows.prediction ** (2 - power)


def _convex(value: pl.Expr, power: float) -> pl.Expr:
    """The function whose height above its tangent at the prediction is half the deviance."""
    if power == 1:
        return pl.when(value != 0).then(value * value.log()).otherwise(0.0)
    return -value.log() if power == 2 else value.clip(0) ** (2 - power) / ((1 - power) * (2 - power))
