"""Scores of predicted quantiles, and of the ranges between two bounds.

Each function returns a recipe, which `declare` turns into the expression that users get: a reader that checks the
columns, and a formula of their `Rows`, whose aggregates apply the weights. Several predictions are a mapping of
columns, or a `ClassArray`, a mapping whose columns lie in one Array. `error` is the truth less the prediction.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import ClassArray, Prediction
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Errors
from plframe_eval.inputs.values import FINITE, Limits, Values, require_number
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import error, mean_size, varies
from plframe_eval.metrics.order.ranks import FromRanks, Mean, RankInputs
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe

_SIDES = ("lower", "upper")
_OUTWARDS = "Only the other bound can be infinite that way."


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="pinball loss")
def pinball(
    y_true: Column, y_pred: Prediction, *, quantile: float | None = None, **options: Unpack[WeightOptions]
) -> Recipe:
    """The quantile loss of a predicted quantile q: each unit too low costs q, and each unit too high costs 1 - q.

    Parameters
    ----------
    y_pred
        One quantile's predictions. For the mean over several, a mapping such as `{0.1: "q10", 0.9: "q90"}`, or a struct
        whose fields are named for their quantiles.
    quantile
        Which quantile one column predicts; by default the median.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    d2_pinball : On a scale from the best constant to a perfect model.
    interval_score : For a pair of quantiles as a range.

    Examples
    --------
    >>> forecast = pl.DataFrame({"y": [1, 2], "low": [0, 1], "high": [0, 3]})
    >>> forecast.select(pe.pinball("y", "high", quantile=0.75)).item()
    0.5
    >>> forecast.select(pe.pinball("y", {0.25: "low", 0.75: "high"})).item()
    0.375
    """
    if not isinstance(y_pred, Mapping):
        level = require_number("quantile", 0.5 if quantile is None else quantile, least=0, most=1)
        reader = Errors(y_true, y_pred, **options)
        return FromSums(reader, lambda rows: mean_size(rows, _loss(error(rows), level)), is_mean=True)
    if quantile is not None:
        raise InputError("the predictions name their quantiles, so quantile= cannot. Leave it out.")
    levels = _named_quantiles(y_pred)

    def formula(rows: Rows) -> pl.Expr:
        # These are Arrays, with an element for each quantile.
        over = rows.prediction - rows.truth
        quantiles = pl.lit(pl.Series([levels], dtype=pl.Array(pl.Float64, len(levels)))).first()
        losses = over.arr.eval(pl.element().clip(0)) - over * quantiles
        return mean_size(rows, losses.arr.sum()) / len(levels)

    return FromSums(_QuantileArrays(y_true, y_pred, **options), formula, is_mean=True)


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="pinball D²")
def d2_pinball(y_true: Column, y_pred: Column, *, quantile: float = 0.5, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - `pinball` / the pinball loss of always predicting the target's own quantile.

    It is null if the target is constant, or if the quantile is 0 or 1.

    Parameters
    ----------
    quantile
        Which quantile was predicted.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    pinball : The loss itself.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 3, 3]}).select(pe.d2_pinball("y", "p", quantile=0.75)).item()
    0.6666...
    """
    return _skill(Errors(y_true, y_pred, **options), require_number("quantile", quantile, least=0, most=1))


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="absolute error D²")
def d2_absolute_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - `mae` / the mean absolute error of always predicting the median target. It is null for a constant target.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    r2 : The same for squared errors.
    d2_pinball : For any quantile.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 3, 3]}).select(pe.d2_absolute_error("y", "p")).item()
    0.5
    """
    return _skill(Errors(y_true, y_pred, **options), 0.5)


@declare(takes="interval", higher_is_better=None, bounds=(0, 1))
def interval_coverage(y_true: Column, y_range: Prediction, **options: Unpack[WeightOptions]) -> Recipe:
    """The share of the targets that lie within their range, its ends included.

    Its best value is the level that the ranges claim, so it cannot choose a model: `interval_score` can.

    Parameters
    ----------
    y_range
        `{"lower": ..., "upper": ...}`, or a struct with those fields. A side without a bound is infinite. If you pass
        quantiles, as for `pinball`, the outermost two are the range. A lower bound above the upper one is an error.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Neither end is the best.

    See Also
    --------
    interval_width : How wide the ranges are.
    interval_score : Both in one number.

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_coverage("y", {"lower": "low", "upper": "high"})).item()
    0.5
    """

    def formula(rows: Rows) -> pl.Expr:
        return ratio(rows.count(rows.truth.is_between(*_ends(rows))), rows.total).clip(0, 1)

    return FromSums(_ranges(y_true, y_range, options), formula, is_mean=True, is_share=True)


@declare(takes="interval", higher_is_better=None, bounds=(0, None))
def interval_width(y_true: Column, y_range: Prediction, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of upper - lower; null if a range is unbounded.

    Narrower is better only at equal coverage, so it cannot choose a model: `interval_score` can.

    Parameters
    ----------
    y_range
        As for `interval_coverage`.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Neither end is the best.

    See Also
    --------
    interval_coverage : How often the ranges hold the target.
    interval_score : Both in one number.

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_width("y", {"lower": "low", "upper": "high"})).item()
    3.0
    """
    return FromSums(_ranges(y_true, y_range, options), _mean_width)


@declare(takes="interval", higher_is_better=False, bounds=(0, None))
def interval_score(y_true: Column, y_range: Prediction, *, level: float, **options: Unpack[WeightOptions]) -> Recipe:
    """Winkler's score: the mean width, plus 2 / (1 - level) for each unit by which a target lies outside its range.

    The true central range of that level scores lowest. It is null if a range is unbounded.

    Parameters
    ----------
    y_range
        As for `interval_coverage`.
    level
        The share of targets that the ranges claim to hold, such as 0.9.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    interval_coverage, interval_width : Its two parts.
    pinball : For single quantiles.

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_score("y", {"lower": "low", "upper": "high"}, level=0.5)).item()
    9.0
    """
    if not 0 < require_number("level", level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.9; got {level}.")

    def formula(rows: Rows) -> pl.Expr:
        lower, upper = _ends(rows)
        outside = (lower - rows.truth).clip(0) + (rows.truth - upper).clip(0)
        return _mean_width(rows, penalty=2 / (1 - float(level)) * outside)

    return FromSums(_ranges(y_true, y_range, options), formula)


class _QuantileArrays(Errors):
    """The prediction is an Array of finite Float64s."""

    def validate_prediction(self) -> None:
        """It is a mapping, whose keys `_named_quantiles` has checked."""

    def interpret(self, truth: Values, *predictions: Values) -> Rows:
        for values in (truth, *predictions):
            values.check_finite()
        if isinstance(self.y_pred, ClassArray):
            return Rows(truth.number(), predictions[0].expr.cast(pl.Array(pl.Float64, len(self.y_pred))))
        return Rows(truth.number(), pl.concat_arr(map(Values.number, predictions)))


class _Ranges(Errors):
    """The prediction is a struct `lower, upper` of Float64s in that order, each of which may be infinite outwards."""

    def validate_prediction(self) -> None:
        if isinstance(self.y_pred, Mapping) and tuple(self.y_pred) != _SIDES:
            raise InputError(f"a range needs {listing(_SIDES)}; got {listing(self.y_pred) or 'neither'}.")

    def interpret(self, truth: Values, *ends: Values) -> Rows:
        if len(ends) == 1:
            raise InputError(
                f"{show(ends[0].name)} is one column, and a range has two. Pass a struct of "
                '"lower" and "upper", or {"lower": ..., "upper": ...}; to evaluate, pass that under a model\'s name.'
            )
        lower, upper = ends

        def message(count: int) -> str:
            return (
                f"{show(lower.name)} is above {show(upper.name)} in {counted(count, 'row')}. "
                "If quantiles have crossed, put them in order with pl.min_horizontal and pl.max_horizontal."
            )

        crossed = truth.reduce.count(lower.number() > upper.number())
        target = truth.within(FINITE)
        truth.check(crossed > 0, message, count=crossed)
        start = lower.within(Limits("numbers or -inf", _OUTWARDS, low=-math.inf))
        end = upper.within(Limits("numbers or inf", _OUTWARDS, high=math.inf))
        return Rows(target, pl.struct(lower=start, upper=end))


def _named_quantiles(predictions: Mapping[Any, Column]) -> list[float]:
    """The quantiles that the keys name, in the order in which `_QuantileArrays` reads their columns."""
    keys = list(predictions)
    if isinstance(predictions, ClassArray):
        # Many columns arrive packed into one, in an order of their own.
        keys.sort(key=predictions.positions.__getitem__)
    levels = list(_by_level(keys))
    if not levels or len(levels) < len(predictions):
        raise InputError(
            "several predictions must be named for different quantiles between 0 and 1, as in "
            f'{{0.1: "q10", 0.9: "q90"}}; got {listing(predictions) or "none"}.'
        )
    return levels


def _by_level(keys: Iterable[Any]) -> dict[float, Any]:
    """Those of the keys that name a quantile, by its level."""
    by_level = {}
    for key in keys:
        with contextlib.suppress(TypeError, ValueError):
            by_level[float(key)] = key
    # Without 0 and 1, the positions of an Array cannot pass for quantiles.
    return {level: key for level, key in by_level.items() if 0 < level < 1}


def _loss(error: pl.Expr, quantile: float) -> pl.Expr:
    """Each row's pinball loss."""
    return error.abs() * pl.when(error > 0).then(quantile).otherwise(1 - quantile)


def _skill(reader: Errors, quantile: float) -> Recipe:
    """The recipe of the share of the best constant's pinball loss that the predictions save."""

    def inputs(rows: Rows) -> RankInputs:
        """When the value is defined, and the columns and the target's own quantile that `saved` reads."""
        return RankInputs(
            varies(rows, rows.truth) & (0 < quantile < 1),
            columns={"target": rows.truth, "error": error(rows)},
            quantiles={"best": (rows.truth, quantile)},
        )

    def saved(at: Bound, mean: Mean) -> pl.Expr:
        least = mean(_loss(at["target"] - at["best"], quantile)).replace(math.inf, math.nan)
        return 1 - mean(_loss(at["error"], quantile)) / least

    return FromRanks(reader, inputs, saved)


def _ranges(y_true: Column, y_range: Prediction, options: WeightOptions) -> _Ranges:
    """The reader of the two sides. A struct may have them in any order and hold more, such as the point forecast."""
    if isinstance(y_range, Mapping) and tuple(y_range) != _SIDES and set(y_range).issuperset(_SIDES):
        y_range = {side: y_range[side] for side in _SIDES}
    elif isinstance(y_range, Mapping) and len(by_level := _by_level(y_range)) == len(y_range) > 1:
        y_range = {"lower": y_range[by_level[min(by_level)]], "upper": y_range[by_level[max(by_level)]]}
    return _Ranges(y_true, y_range, **options)


def _ends(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    return rows.prediction.struct["lower"], rows.prediction.struct["upper"]


def _mean_width(rows: Rows, penalty: pl.Expr | None = None) -> pl.Expr:
    """The mean of the ranges' width plus any penalty; null if one of them is unbounded."""
    lower, upper = _ends(rows)
    size = upper - lower if penalty is None else upper - lower + penalty
    bounded = lower.is_finite() & upper.is_finite()
    return pl.when(rows.count(~bounded) == 0).then(mean_size(rows, pl.when(bounded).then(size)))
