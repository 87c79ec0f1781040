"""Log-likelihoods, and the criteria that charge a model for its parameters.

The log-likelihoods return a recipe, a reader of the columns with a formula of their `Rows`, which `declare` turns into
the expression that users get. The criteria are plain expressions of numbers that are already there.
"""

from __future__ import annotations

import math
from typing import Unpack

import polars as pl

from plframe_eval.errors import public
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.readers import Errors, Probabilities
from plframe_eval.inputs.values import as_column
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.probability import log_probability
from plframe_eval.metrics.formulas.regression import mean_squared_error
from plframe_eval.metrics.parameters import ScoreOptions, WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe


@declare(takes="probability", higher_is_better=True, bounds=(None, 0), title="Bernoulli log-likelihood")
def bernoulli_log_likelihood(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The sum of ln(the probability given to the true class), clipped as in `log_loss`.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 0. Higher is better.

    See Also
    --------
    log_loss : Minus its mean per row.
    aic, bic : Charge it for the model's parameters.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.5, 0.5]}).select(pe.bernoulli_log_likelihood("y", "p")).item()
    -1.38629...
    """
    reader = Probabilities(y_true, y_score, **options)
    return FromSums(reader, lambda rows: pl.when(rows.total > 0).then(rows.sum(log_probability(rows))))


@declare(takes="number", higher_is_better=True, bounds=(None, None), title="Gaussian log-likelihood")
def gaussian_log_likelihood(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """The log-likelihood of normal errors whose variance is their mean square; null for a perfect fit.

    That variance is estimated, so count it in `n_params`.

    Returns
    -------
    pl.Expr
        One Float64 for each group. Higher is better.

    See Also
    --------
    aic, bic : Charge it for the model's parameters.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 3], "p": [2, 2]}).select(pe.gaussian_log_likelihood("y", "p")).item()
    -2.83787...
    """

    def formula(rows: Rows) -> pl.Expr:
        variance = mean_squared_error(rows)
        return pl.when(variance > 0).then(-rows.total / 2 * (variance.log() + math.log(2 * math.pi) + 1))

    return FromSums(Errors(y_true, y_pred, **options), formula)


@public
def aic(log_likelihood: Column | float, n_params: Column | float) -> pl.Expr:
    """Akaike's information criterion, -2 logL + 2k. Lower is better, among models of the same rows.

    Parameters
    ----------
    log_likelihood
        Of the rows that the model was fitted to: a column, an expression or a number.
    n_params
        How many parameters were estimated, counting the intercept and any variance.

    Returns
    -------
    pl.Expr
        A Float64 for each log-likelihood. Lower is better.

    See Also
    --------
    aicc : For small samples.
    bic : Charges more for a parameter as the rows grow.

    Examples
    --------
    >>> line = pl.DataFrame({"y": [1, 3, 2, 5, 4], "fitted": [1.4, 2.2, 3.0, 3.8, 4.6]})
    >>> line.select(pe.aic(pe.gaussian_log_likelihood("y", "fitted"), 3)).item()
    18.5468...
    """
    k = _quantity("n_params", n_params, least=0)
    return (-2 * _quantity("log_likelihood", log_likelihood) + 2 * k).alias("aic")


@public
def aicc(log_likelihood: Column | float, n_params: Column | float, *, n: Column | float) -> pl.Expr:
    """AIC corrected for a small sample, -2 logL + 2kn / (n - k - 1); null unless n > k + 1.

    Parameters
    ----------
    log_likelihood, n_params
        As for `aic`.
    n
        How many rows the model was fitted to, such as `pl.len()`; with weights, their sum.

    Returns
    -------
    pl.Expr
        A Float64 for each log-likelihood. Lower is better.

    See Also
    --------
    aic : Without the correction.

    Examples
    --------
    >>> pl.select(pe.aicc(-10, 2, n=7)).item()
    27.0
    """
    k = _quantity("n_params", n_params, least=0)
    rows = _quantity("n", n, least=0)
    value = -2 * _quantity("log_likelihood", log_likelihood) + 2 * k * rows / (rows - k - 1)
    return pl.when(rows > k + 1).then(value).alias("aicc")


@public
def bic(log_likelihood: Column | float, n_params: Column | float, *, n: Column | float) -> pl.Expr:
    """The Bayesian information criterion, -2 logL + k ln n; null without rows. Lower is better.

    Parameters
    ----------
    log_likelihood, n_params
        As for `aic`.
    n
        How many rows the model was fitted to, such as `pl.len()`; with weights, their sum.

    Returns
    -------
    pl.Expr
        A Float64 for each log-likelihood. Lower is better.

    See Also
    --------
    aic : Charges 2 for each parameter.

    Examples
    --------
    >>> pl.select(pe.bic(-10, 2, n=100)).item()
    29.2103...
    """
    k = _quantity("n_params", n_params, least=0)
    rows = _quantity("n", n, least=0)
    return pl.when(rows > 0).then(-2 * _quantity("log_likelihood", log_likelihood) + k * rows.log()).alias("bic")


def _quantity(argument: str, value: Column | float, least: float = -math.inf) -> pl.Expr:
    """An argument that is a column or a number, as a Float64 expression that is null for NaN."""
    return as_expr(as_column(argument, value, least=least)).cast(pl.Float64).fill_nan(None)
