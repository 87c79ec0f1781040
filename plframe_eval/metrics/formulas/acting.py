"""Metrics of acting on predicted labels: how many rows are flagged, what a flag tells, and what it costs.

Most are a formula of `Counts`: the expressions `tp, fp, fn, tn`, written `c`. `of_labels` and `of_counts` make it a
recipe, a reader of the columns with its formula, and `declare` turns that into the expression that users get. A
`Share` is the formula part / among. `ratio` is null where its divisor is 0. Costs that are columns reach a formula as
`rows.extras`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Unpack

import polars as pl

from plframe_eval.errors import InputError, keyword, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Labels, Refusal, Scores, or_no_truth
from plframe_eval.inputs.values import as_column, require_number
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.classes.averaging import of_counts, of_labels, top_share
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.confusion import unit_near
from plframe_eval.metrics.keyed_sums import KEY, SHARE, ByRank, FromKeyedSums, SumOverKeys
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.parameters import ClassOptions, LabelOptions
from plframe_eval.metrics.recipes import FromCounts, FromSums, Recipe, Share

_COSTS_OVERFLOW = "the sum of the costs is too large for Float64 arithmetic. Rescale them or the weights."
# A factor just above 1 that keeps a margin off round shares, where rounding would decide on which side a row is.
_OFF_ROUND = 1.0003183


@declare(takes="label", higher_is_better=None, bounds=(0, 1))
def flag_rate(y_true: Column | None, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of rows that are predicted positive, rightly or not. It is also called the selection or alert rate.

    It needs no truth, so `y_true` may be None, unless there are scores by class.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Neither end is the best. With "per_class", a struct for each class.

    See Also
    --------
    best_threshold : Takes a limit on it, as a budget of alerts.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.flag_rate("y", "p")).item()
    0.4
    """
    share = Share(lambda c: c.called, among=lambda c: c.called + c.not_called)
    return of_labels(or_no_truth(y_true), y_pred, share, options, reader=partial(Labels, needs_truth=False))


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="NPV")
def npv(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Negative predictive value: the share of predicted negatives that are negative; null if there are none.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    precision : The positive predictive value.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.npv("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tn, among=lambda c: c.not_called), options)


@declare(takes="label", higher_is_better=True, bounds=(0, None))
def positive_likelihood_ratio(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """LR+, which is recall / false positive rate.

    A positive prediction multiplies the odds that the row is positive by this much. It is null without positives, or
    without false positives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    negative_likelihood_ratio : The same for rows without a flag.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.positive_likelihood_ratio("y", "p")).item()
    1.5
    """
    return of_labels(y_true, y_pred, lambda c: _likelihood_ratio(c.tp, c.fp, c), options)


@declare(takes="label", higher_is_better=False, bounds=(0, None))
def negative_likelihood_ratio(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """LR-, which is (1 - recall) / specificity.

    A negative prediction multiplies the odds that the row is positive by this much. It is null without positives, or
    without true negatives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better. With "per_class", a struct for each class.

    See Also
    --------
    positive_likelihood_ratio : The same for flagged rows.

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
    """The true positives per row, less a charge of `risk / (1 - risk)` for each false positive.

    This is the measure of decision curve analysis. Calling no row positive gives 0.

    Parameters
    ----------
    risk
        The probability at which acting and not acting are equally good, from 0 to below 1. By default it is the
        `threshold`, as on a decision curve.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    expected_cost : With a cost for each kind of row.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 1, 0, 0], "p": [0.9, 0.3, 0.4, 0.1]})
    >>> scored.select(pe.net_benefit("y", "p", threshold=0.2)).item()
    0.4375
    """
    labels = Labels(y_true, y_pred, **options)
    option, value = ("threshold", labels.threshold) if risk is None else ("risk", risk)
    if value is None:
        reason = f"pass {keyword('threshold')} or risk=, the probability at which acting starts to pay."
        return FromSums(labels.read_as(Refusal, reason=reason), lambda rows: rows.total)
    probability = require_number(option, value, least=0, most=1)
    if probability == 1:
        raise InputError(f"{option} must be below 1, where the odds are infinite; got {show(value)}.")
    odds = probability / (1 - probability)

    def formula(c: Counts) -> pl.Expr:
        return ratio(c.tp - odds * c.fp, c.total)

    if risk is None and labels.top is None:
        # Not as a formula of the counts alone, which could be applied to other thresholds at these odds.
        return FromSums(labels, lambda rows: formula(FromCounts.counts(rows)), is_mean=True)
    return of_counts(labels, formula)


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

    Returns
    -------
    pl.Expr
        One Float64 for each group. Lower is better.

    See Also
    --------
    best_threshold : Where it is lowest.
    net_benefit : With one risk in place of costs.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0], "p": [1, 0, 1, 0], "amount": [50, 30, 20, 10]})
    >>> called.select(pe.expected_cost("y", "p", cost_fp=9)).item()
    2.5
    >>> called.select(pe.expected_cost("y", "p", cost_fn="amount")).item()
    7.75
    """
    labels = Labels(y_true, y_pred, **options)
    costs = {"cost_tp": cost_tp, "cost_fp": cost_fp, "cost_fn": cost_fn, "cost_tn": cost_tn}
    if any(isinstance(cost, Column) for cost in costs.values()):
        extras = {option: as_column(option, cost) for option, cost in costs.items()}
        if labels.top is not None:
            return _cost_of_top(labels.read_as(Scores, extras=extras), top_share(labels))
        reader = replace(labels, extras=extras, overflow=_COSTS_OVERFLOW)
        return FromSums(reader, _mean_cost, costs=_row_costs, is_mean=True)
    fixed = {option: require_number(option, cost) for option, cost in costs.items()}
    unit = unit_near(max(map(abs, fixed.values())))
    tp, fp, fn, tn = (cost / unit for cost in fixed.values())
    recipe = of_counts(labels, lambda c: ratio(tp * c.tp + fp * c.fp + fn * c.fn + tn * c.tn, c.total) * unit)
    return recipe if labels.top is None else replace(recipe, costs=partial(_row_costs, fixed=fixed))


def _likelihood_ratio(positives: pl.Expr, negatives: pl.Expr, c: Counts) -> pl.Expr:
    """How much likelier an outcome is for a positive than for a negative, from how many of each have it."""
    return ratio(ratio(positives, c.positives), ratio(negatives, c.negatives))


def _row_costs(rows: Rows, fixed: Mapping[str, float] = {}) -> tuple[pl.Expr, pl.Expr]:
    """Each row's cost if it is flagged, and if it is passed. The costs are `fixed` numbers, or else the extras."""
    cost = fixed or rows.extras
    flagged = pl.when(rows.truth).then(cost["cost_tp"]).otherwise(cost["cost_fp"])
    passed = pl.when(rows.truth).then(cost["cost_fn"]).otherwise(cost["cost_tn"])
    return flagged, passed


def _mean_cost(rows: Rows) -> pl.Expr:
    flagged, passed = _row_costs(rows)
    return rows.mean(pl.when(rows.prediction).then(flagged).otherwise(passed))


def _cost_of_top(scores: Scores, top: float) -> Recipe:
    """The recipe of the mean of the rows' own costs, when the share `top` of them is flagged.

    The costs are summed by a key that follows from a row's rank: positive for flagged rows, 0 for the tie at the cut,
    and negative for the rest. It is ±1 within a margin of the cut, as far as that moves between samples, and ±2 beyond.
    Intervals blur ±1 into 0, and so take the cost at the cut from all the rows within the margin.
    """

    def side(ahead: pl.Expr, through: pl.Expr, n_rows: pl.Expr) -> pl.Expr:
        """The key, from the share of the weight ahead of a row and that share with the row and its ties."""
        margin = (min(top, 1 - top) / n_rows).sqrt() * _OFF_ROUND
        inside = (through <= top).cast(pl.Int8) + (through <= top - margin).cast(pl.Int8)
        return inside - (ahead >= top).cast(pl.Int8) - (ahead >= top + margin).cast(pl.Int8)

    def mean_cost(sums: Bound, total: SumOverKeys) -> pl.Expr:
        def among(keys: pl.Expr, name: str) -> pl.Expr:
            return total(pl.when(keys).then(sums[name]).otherwise(0.0))

        inside = sums[KEY] > 0
        tied = sums[KEY] == 0
        # The tie at the cut is flagged in part, as far as the share `top` still has room.
        part = ratio(top - among(inside, SHARE), among(tied, SHARE)).clip(0, 1).fill_null(0.0)
        at_cut = part * among(tied, "flagged") + (1 - part) * among(tied, "passed")
        return among(inside, "flagged") + at_cut + among(sums[KEY] < 0, "passed")

    return FromKeyedSums(
        scores,
        ByRank(lambda rows: rows.prediction, side),
        lambda rows: dict(zip(["flagged", "passed"], _row_costs(rows), strict=True)),
        mean_cost,
        blurred=lambda key: key * (key.abs() > 1),
        costs=_row_costs,
    )
