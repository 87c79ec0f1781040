"""Means of what the user gives: of a column of results, or of row-wise functions of the truth and the prediction.

Each is a formula of sums, so it streams and has the delta method's interval.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Unpack, cast

import polars as pl

from plframe_eval.errors import InputError, public, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.readers import Reader, or_no_truth
from plframe_eval.inputs.values import FINITE, Values
from plframe_eval.metrics.catalogue import function_name, metric
from plframe_eval.metrics.declaration import Bounds, Metric, Takes, declare
from plframe_eval.metrics.own import RowWiseSums
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe
from plframe_eval.runtime.introspection import parameters_of


@declare(takes="number", higher_is_better=True, bounds=(None, None), may_be_reversed=True)
def mean(y_true: Column | None, y_pred: Column | None = None, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of results that are already scored, such as right and wrong answers, ratings or latencies.

    Higher is taken to be better, unless you ask for `pe.metric("mean", higher_is_better=False)`. A column that holds
    only 0s and 1s, in all slices, is treated as a share. Its interval from `evaluate` stays within 0 and 1, and exists
    even if every answer is right. Other numbers get no interval if they are all equal, since nothing shows how much
    they can vary.

    Parameters
    ----------
    y_true
        None. It may be left out, as in `pe.mean("correct")`. With a truth, the result is the mean prediction.
    y_pred
        The results: Booleans or finite numbers.

    Returns
    -------
    pl.Expr
        One Float64 for each group; null without rows.

    See Also
    --------
    mean_of : The mean of a function of the truth and the prediction.
    pass_at_k : For several samples of each problem.

    Examples
    --------
    >>> results = pl.DataFrame({"correct": [True, True, False, True]})
    >>> results.select(pe.mean("correct")).item()
    0.75
    """
    results = cast(Column, y_pred)
    overflow = f"the sum of {show(name_of(results))} is too large for Float64 arithmetic. Rescale it to be nearer to 1."
    reader = _Results(or_no_truth(y_true), results, **options, needs_truth=False, overflow=overflow)
    return FromSums(reader, _mean_result, is_mean=True, own_terms=[lambda rows: rows.prediction])


@public
def mean_of(
    fn: Callable[..., pl.Expr],
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    takes: Takes | None = None,
    bounds: Bounds | None = None,
    **options: Any,
) -> Metric:
    """Your own metric, as the mean of a value for each row.

    It works on data larger than memory, and its interval needs no bootstrap. Weights are applied for you. Values that
    are all Booleans, or 0s and 1s, are treated as a share, as in `mean`.

    Parameters
    ----------
    fn
        `fn(y_true, y_pred)` maps two expressions to one, with a number or a Boolean for each row. It may not look at
        other rows. A null, NaN or infinite value is an error. If it ignores `y_true`, that may be None. Integer columns
        arrive as signed integers of at least 64 bits.
    higher_is_better
        Which way is better. Without it the metric can be evaluated and compared, but cannot choose a model.
    name, takes, bounds, **options
        As for `metric`.

    Returns
    -------
    Metric
        It can be passed as `metrics=` or `metric=`, and it pickles if its function does.

    See Also
    --------
    ratio_of : One sum over another.
    metric : Takes any aggregate, but needs each slice in memory, and the bootstrap.

    Examples
    --------
    >>> near = pe.mean_of(lambda y, p: (p - y).abs() <= 1, name="near", higher_is_better=True)
    >>> scored = pl.DataFrame({"y": [10, 20, 30, 40], "p": [11, 25, 30, 39]})
    >>> pe.evaluate(scored, "y", "p", metrics=near)["value"].item()
    0.75
    """
    sums = _checked(RowWiseSums(fn))
    return metric(
        Metric(function_name(fn), sums, None, higher_is_better), name=name, takes=takes, bounds=bounds, **options
    )


@public
def ratio_of(
    numerator: Callable[..., pl.Expr],
    denominator: Callable[..., pl.Expr],
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
    takes: Takes | None = None,
    bounds: Bounds | None = None,
    **options: Any,
) -> Metric:
    """Your own metric, as one sum over the rows divided by another.

    It works on data larger than memory, and its interval needs no bootstrap. Weights are applied to both sums. The
    value is null where the denominator's sum is 0.

    Parameters
    ----------
    numerator, denominator
        Row-wise functions, each as for `mean_of`. Each gets the options that it has parameters for.
    name
        What to call it in results. By default it joins the functions' names, as in "errors_per_words".
    higher_is_better, takes, bounds, **options
        As for `mean_of`.

    Returns
    -------
    Metric
        It can be passed as `metrics=` or `metric=`, and it pickles if its functions do.

    See Also
    --------
    mean_of : A sum over the number of rows.

    Examples
    --------
    >>> unmet = pe.ratio_of(lambda y, p: (y - p).clip(0), lambda y, p: y, name="unmet", higher_is_better=False)
    >>> scored = pl.DataFrame({"demand": [10, 20, 30, 40], "stock": [15, 15, 30, 35]})
    >>> pe.evaluate(scored, "demand", "stock", metrics=unmet)["value"].item()
    0.1
    """
    if denominator is None:
        raise InputError("the denominator must be a function; got None. For a mean, use pe.mean_of.")
    sums = _checked(RowWiseSums(numerator, denominator))
    default_name = f"{function_name(numerator)}_per_{function_name(denominator)}"
    return metric(Metric(default_name, sums, None, higher_is_better), name=name, takes=takes, bounds=bounds, **options)


class _Results(Reader):
    """The prediction is a Boolean or a finite Float64. Any truth is ignored."""

    @property
    def reads_elements(self) -> bool:
        return False

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        results = prediction.expr if prediction.dtype == pl.Boolean else prediction.within(FINITE)
        return Rows(results, results, given_as=prediction.dtype, has_truth=False)


def _mean_result(rows: Rows) -> pl.Expr:
    # Booleans are counted as bits, many times as fast as they are added as numbers.
    return ratio(rows.count(rows.prediction), rows.total) if rows.given_as == pl.Boolean else rows.mean(rows.prediction)


def _checked(sums: RowWiseSums) -> RowWiseSums:
    """The same, having refused what is no function, or would apply the weights a second time."""
    for function in sums.functions:
        if not callable(function):
            raise InputError(
                f"expected a function of the truth and the prediction; got {type(function).__name__}. "
                "Pass one such as lambda y_true, y_pred: (y_pred - y_true).abs()."
            )
        if "sample_weight" in parameters_of(function):
            raise InputError("weights are applied for you, so the function takes no sample_weight. Remove it.")
    return sums
