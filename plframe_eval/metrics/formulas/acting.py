"""Metrics of acting on predicted labels: how many rows are flagged, what a flag tells, and what it costs."""

from dataclasses import replace
from typing import Unpack

import polars as pl

from plframe_eval.errors import InputError, keyword, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import Check, finite
from plframe_eval.inputs.readers import Labels, Prediction, Reader, Refusal
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.averaging import labels_of, of_counts, of_labels
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.confusion import unit_near
from plframe_eval.metrics.keyed_sums import KEY, SHARE, ByRank, FromKeyedSums, Total
from plframe_eval.metrics.parameters import ClassOptions, LabelOptions
from plframe_eval.metrics.recipes import CostOfOrder, Counts, FromCosts, FromCounts, FromOrder, FromSums, Recipe, Share


@declare(takes="label", higher_is_better=None, bounds=(0, 1))
def flag_rate(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of rows that are predicted positive, rightly or not: the work that the predictions cause.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.flag_rate("y", "p")).item()
    0.4
    """
    return of_labels(
        y_true, y_pred, Share(lambda c: c.tp + c.fp, among=lambda c: (c.tp + c.fp) + (c.fn + c.tn)), options
    )


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="NPV")
def npv(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Negative predictive value: the share of predicted negatives that are negative; null if there are none.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.npv("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tn, among=lambda c: c.tn + c.fn), options)


@declare(takes="label", higher_is_better=True, bounds=(0, None))
def positive_likelihood_ratio(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Recall / false positive rate: what a flag multiplies the odds by; null without positives or false positives.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.positive_likelihood_ratio("y", "p")).item()
    1.5
    """
    return of_labels(y_true, y_pred, lambda c: _likelihood_ratio(c.tp, c.fp, c), options)


@declare(takes="label", higher_is_better=False, bounds=(0, None))
def negative_likelihood_ratio(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Miss rate / specificity: what no flag multiplies the odds by; null without positives or true negatives.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.negative_likelihood_ratio("y", "p")).item()
    0.75
    """
    return of_labels(y_true, y_pred, lambda c: _likelihood_ratio(c.fn, c.tn, c), options)


@declare(takes="label", higher_is_better=True, bounds=(None, 1))
def net_benefit(
    y_true: Column, y_pred: Column, *, risk: float | None = None, **options: Unpack[LabelOptions]
) -> Recipe:
    """True positives per row, less false positives per row at the odds `risk / (1 - risk)`. Flagging nothing gives 0.

    Parameters
    ----------
    risk
        The probability at which acting and not acting are equally good, from 0 to below 1. By default it is the
        `threshold`, as on a decision curve.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 0], "p": [0.9, 0.3, 0.4, 0.1]})
    >>> scored.select(pe.net_benefit("y", "p", threshold=0.2)).item()
    0.4375
    """
    labels, top = labels_of(y_true, y_pred, options)
    option, given = ("threshold", labels.threshold) if risk is None else ("risk", risk)
    if given is None:
        reason = f"pass {keyword('threshold')} or risk=, the probability at which acting starts to pay."
        return FromSums(Refusal(y_true, y_pred, reason=reason), lambda rows: rows.total)
    require_number(option, given, least=0, most=1)
    if given == 1:
        raise InputError(f"{option} must be below 1, where the odds are infinite; got {show(given)}.")
    odds = float(given) / (1 - float(given))

    def formula(c: Counts) -> pl.Expr:
        return ratio(c.tp - odds * c.fp, c.total)

    if risk is None:
        # Not as a formula of the counts alone, which could be applied to other thresholds at these odds.
        return FromSums(labels, lambda rows: formula(FromCounts.counts(rows)), is_mean=True)
    return of_counts(labels, top, formula)


@declare(takes="label", higher_is_better=False, bounds=(None, None))
def expected_cost(
    y_true: Column,
    y_pred: Column,
    *,
    cost_fp: Column | float = 1,
    cost_fn: Column | float = 1,
    cost_tp: Column | float = 0,
    cost_tn: Column | float = 0,
    **options: Unpack[LabelOptions],
) -> Recipe:
    """The mean cost per row of acting on the predictions.

    Parameters
    ----------
    cost_fp, cost_fn, cost_tp, cost_tn
        The cost of one row of each kind: a number, or a column with each row's own. A gain is a negative cost. The
        defaults give the error rate.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0], "p": [1, 0, 1, 0], "amount": [50, 30, 20, 10]})
    >>> called.select(pe.expected_cost("y", "p", cost_fp=9)).item()
    2.5
    >>> called.select(pe.expected_cost("y", "p", cost_fn="amount")).item()
    7.75
    """
    labels, top = labels_of(y_true, y_pred, options)
    costs = {"cost_tp": cost_tp, "cost_fp": cost_fp, "cost_fn": cost_fn, "cost_tn": cost_tn}
    numbers = {option: cost for option, cost in costs.items() if not isinstance(cost, Column)}
    if len(numbers) < len(costs):
        labels = replace(labels, extras=costs)
        if top is None:
            return FromCosts(_SummedCosts(**vars(labels)), _mean_cost, _row_costs, is_mean=True)
        return _cost_of_top(labels.as_scores(), top)
    for option, cost in numbers.items():
        require_number(option, cost)
    unit = unit_near(max(abs(float(cost)) for cost in numbers.values()))
    tp, fp, fn, tn = (float(cost) / unit for cost in numbers.values())
    recipe = of_counts(labels, top, lambda c: ratio(tp * c.tp + fp * c.fp + fn * c.fn + tn * c.tn, c.total) * unit)
    if not isinstance(recipe, FromOrder):
        return recipe
    extras = {option: pl.lit(float(cost)) for option, cost in numbers.items()}
    return CostOfOrder(recipe.reader, recipe.formula, lambda rows: _row_costs(replace(rows, extras=extras)))


class _SummedCosts(Labels):
    """Labels beside costs whose sum must stay within a Float64."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        message = "the sum of the costs is too large for Float64 arithmetic. Rescale them or the weights."
        return [finite(value, message)]


def _likelihood_ratio(positives: pl.Expr, negatives: pl.Expr, c: Counts) -> pl.Expr:
    return ratio(ratio(positives, c.tp + c.fn), ratio(negatives, c.fp + c.tn))


def _row_costs(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    cost, positive = rows.extras, pl.when(rows.truth)
    return positive.then(cost["cost_tp"]).otherwise(cost["cost_fp"]), positive.then(cost["cost_fn"]).otherwise(
        cost["cost_tn"]
    )


def _mean_cost(rows: Rows) -> pl.Expr:
    flagged, passed = _row_costs(rows)
    return rows.mean(pl.when(rows.prediction).then(flagged).otherwise(passed))


def _cost_of_top(scores: Reader, top: float) -> Recipe:
    """The mean of the rows' own costs, when the share `top` of them is called positive.

    The key is positive for rows that are called so, 0 for the tie at the cut, and negative for the rest. It is ±1 as
    near to the cut as that moves between samples, and intervals take the cost at the cut from all of those rows.
    """

    def side(ahead: pl.Expr, through: pl.Expr, n: pl.Expr) -> pl.Expr:
        # The odd factor keeps the reach off round shares, where rounding would decide a row's key.
        reach = (min(top, 1 - top) / n).sqrt() * 1.0003183
        inside = (through <= top).cast(pl.Int8) + (through <= top - reach).cast(pl.Int8)
        return inside - (ahead >= top).cast(pl.Int8) - (ahead >= top + reach).cast(pl.Int8)

    def mean_cost(at: Bound, total: Total) -> pl.Expr:
        def among(rows: pl.Expr, name: str) -> pl.Expr:
            return total(pl.when(rows).then(at[name]).otherwise(0.0))

        inside, tied, outside = at[KEY] > 0, at[KEY] == 0, at[KEY] < 0
        part = ratio(top - among(inside, SHARE), among(tied, SHARE)).clip(0, 1).fill_null(0.0)
        at_cut = part * among(tied, "flagged") + (1 - part) * among(tied, "passed")
        return among(inside, "flagged") + at_cut + among(outside, "passed")

    return FromKeyedSums(
        scores,
        ByRank(lambda rows: rows.prediction, side),
        lambda rows: dict(zip(["flagged", "passed"], _row_costs(rows), strict=True)),
        mean_cost,
        blurred=lambda key: key * (key.abs() > 1),
        costs=_row_costs,
    )
