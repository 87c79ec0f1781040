"""Scores of predicted quantiles, and of the ranges between two bounds."""

import contextlib
import math
import sys
from collections.abc import Mapping
from typing import Any, Unpack

import polars as pl

from plframe_eval.errors import InputError, counted, listing, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import ClassArray, score_columns
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Errors, Prediction, Reading
from plframe_eval.inputs.values import Values, require_number
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.regression import error, mean_size, varies
from plframe_eval.metrics.order.ranks import FromRanks, Mean, RankInputs
from plframe_eval.metrics.parameters import WeightOptions
from plframe_eval.metrics.recipes import FromSums, Recipe

_SIDES = ("lower", "upper")


@declare(takes="number", higher_is_better=False, bounds=(0, None), title="pinball loss")
def pinball(
    y_true: Column, y_pred: Prediction, *, quantile: float | None = None, **options: Unpack[WeightOptions]
) -> Recipe:
    """The mean loss of a predicted quantile q: a unit too low costs q, and a unit too high 1 - q.

    Parameters
    ----------
    y_pred
        One quantile's predictions. For the mean over several, a mapping such as `{0.1: "q10", 0.9: "q90"}`, or a struct
        whose fields are named for their quantiles.
    quantile
        Which quantile one column predicts; by default the median.

    Examples
    --------
    >>> forecast = pl.DataFrame({"y": [1, 2], "low": [0, 1], "high": [0, 3]})
    >>> forecast.select(pe.pinball("y", "high", quantile=0.75)).item()
    0.5
    >>> forecast.select(pe.pinball("y", {0.25: "low", 0.75: "high"})).item()
    0.375
    """
    if not isinstance(y_pred, Mapping):
        level = _quantile(0.5 if quantile is None else quantile)
        reader = Errors(y_true, y_pred, **options)
        return FromSums(reader, lambda rows: mean_size(rows, _loss(error(rows), level)), is_mean=True)
    if quantile is not None:
        raise InputError("the predictions name their quantiles, so quantile= cannot. Leave it out.")
    levels = _named_quantiles(y_pred)

    def formula(rows: Rows) -> pl.Expr:
        excess = rows.prediction - rows.truth
        quantiles = pl.lit(pl.Series([levels], dtype=pl.Array(pl.Float64, len(levels)))).first()
        losses = excess.arr.eval(pl.element().clip(0)) - excess * quantiles
        return mean_size(rows, losses.arr.sum()) / len(levels)

    return FromSums(_Quantiles(y_true, y_pred, **options), formula, is_mean=True)


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="pinball D²")
def d2_pinball(y_true: Column, y_pred: Column, *, quantile: float = 0.5, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - the pinball loss / that of predicting the target's own quantile; null where that is 0.

    Parameters
    ----------
    quantile
        Which quantile was predicted.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 2, 3], "p": [1, 3, 3]}).select(pe.d2_pinball("y", "p", quantile=0.75)).item()
    0.6666...
    """
    return _skill(Errors(y_true, y_pred, **options), _quantile(quantile))


@declare(takes="number", higher_is_better=True, bounds=(None, 1), title="absolute error D²")
def d2_absolute_error(y_true: Column, y_pred: Column, **options: Unpack[WeightOptions]) -> Recipe:
    """1 - the mean absolute error / that of predicting the median target; null for a constant target.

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
        `{"lower": ..., "upper": ...}`, or a struct with those fields. A side without a bound is infinite.

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_coverage("y", {"lower": "low", "upper": "high"})).item()
    0.5
    """

    def formula(rows: Rows) -> pl.Expr:
        return ratio(rows.count(rows.truth.is_between(*_ends(rows))), rows.total).clip(0, 1)

    return _ShareOfRows(_ranges(y_true, y_range, options), formula, is_mean=True)


@declare(takes="interval", higher_is_better=None, bounds=(0, None))
def interval_width(y_true: Column, y_range: Prediction, **options: Unpack[WeightOptions]) -> Recipe:
    """The mean of upper - lower; null if a range is unbounded.

    Narrower is better only at equal coverage, so it cannot choose a model: `interval_score` can.

    Parameters
    ----------
    y_range
        As for `interval_coverage`.

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_width("y", {"lower": "low", "upper": "high"})).item()
    3.0
    """
    return FromSums(_ranges(y_true, y_range, options), lambda rows: _mean_if_bounded(rows, _width(rows)))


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

    Examples
    --------
    >>> ranges = pl.DataFrame({"y": [1, 9], "low": [0, 2], "high": [2, 6]})
    >>> ranges.select(pe.interval_score("y", {"lower": "low", "upper": "high"}, level=0.5)).item()
    9.0
    """
    require_number("level", level)
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.9; got {level}.")

    def formula(rows: Rows) -> pl.Expr:
        lower, upper = _ends(rows)
        outside = (lower - rows.truth).clip(0) + (rows.truth - upper).clip(0)
        return _mean_if_bounded(rows, _width(rows) + 2 / (1 - float(level)) * outside)

    return FromSums(_ranges(y_true, y_range, options), formula)


class _Quantiles(Errors):
    """The prediction is an Array of finite Float64s."""

    @property
    def predictions(self) -> list[Column]:
        return score_columns(self.y_pred)

    def validate_prediction(self) -> None:
        pass

    def interpret(self, truth: Values, *predictions: Values) -> Reading:
        if isinstance(self.y_pred, ClassArray):
            quantiles = predictions[0].expr.cast(pl.Array(pl.Float64, len(self.y_pred)))
        else:
            quantiles = pl.concat_arr([one.number() for one in predictions])
        return truth.number(), quantiles, [one.check_finite() for one in (truth, *predictions)]


class _Ranges(Errors):
    """The prediction is a struct `lower, upper` of Float64s in that order, each of which may be infinite outwards."""

    def validate_prediction(self) -> None:
        if isinstance(self.y_pred, Mapping) and tuple(self.y_pred) != _SIDES:
            raise InputError(f"a range needs {listing(_SIDES)}; got {listing(self.y_pred) or 'neither'}.")

    def interpret(self, truth: Values, *ends: Values) -> Reading:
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
        advice = "Only the other bound can be infinite that way."
        checks = [
            truth.check_finite(),
            Check(crossed > 0, message, {"count": crossed}),
            lower.check_range(-math.inf, sys.float_info.max, "numbers or -inf", advice),
            upper.check_range(-sys.float_info.max, math.inf, "numbers or inf", advice),
        ]
        return truth.number(), pl.struct(lower=lower.number(), upper=upper.number()), checks


class _ShareOfRows(FromSums):
    def trials(self, rows: Rows) -> pl.Expr:
        return rows.n


def _quantile(quantile: float) -> float:
    require_number("quantile", quantile, least=0, most=1)
    return float(quantile)


def _named_quantiles(predictions: Mapping[Any, Column]) -> list[float]:
    """The quantiles that the keys name, in the order in which `_Quantiles` reads their columns."""
    # Many columns arrive packed into one, in an order of their own.
    keys = (
        sorted(predictions, key=predictions.positions.__getitem__)
        if isinstance(predictions, ClassArray)
        else predictions
    )
    levels = []
    for key in keys:
        with contextlib.suppress(TypeError, ValueError):
            levels.append(float(key))
    # Without 0 and 1, the positions of an Array cannot pass for quantiles.
    if not levels or len({level for level in levels if 0 < level < 1}) < len(predictions):
        raise InputError(
            "several predictions must be named for different quantiles between 0 and 1, as in "
            f'{{0.1: "q10", 0.9: "q90"}}; got {listing(predictions) or "none"}.'
        )
    return levels


def _loss(error: pl.Expr, quantile: float) -> pl.Expr:
    return error.abs() * pl.when(error > 0).then(quantile).otherwise(1 - quantile)


def _skill(reader: Errors, quantile: float) -> Recipe:
    """The recipe of the share of the best constant's pinball loss that the predictions save."""

    def inputs(rows: Rows) -> RankInputs:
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
    # A struct may hold more, such as the point forecast.
    if isinstance(y_range, Mapping) and all(side in y_range for side in _SIDES):
        y_range = {side: y_range[side] for side in _SIDES}
    return _Ranges(y_true, y_range, **options)


def _ends(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    return rows.prediction.struct["lower"], rows.prediction.struct["upper"]


def _width(rows: Rows) -> pl.Expr:
    lower, upper = _ends(rows)
    return upper - lower


def _mean_if_bounded(rows: Rows, size: pl.Expr) -> pl.Expr:
    lower, upper = _ends(rows)
    bounded = lower.is_finite() & upper.is_finite()
    return pl.when(rows.count(~bounded) == 0).then(mean_size(rows, pl.when(bounded).then(size)))
