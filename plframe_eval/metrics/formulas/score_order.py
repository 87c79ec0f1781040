"""Metrics of how the scores order the classes.

Each function returns a recipe, a reader of the columns with a formula, which `declare` turns into the expression that
users get. Most formulas read `Positives`, written `at`. It has an entry for each positive row, with the counts `tp`
and `fp` of the rows that score at least as high, and `tp_above` and `fp_above` of those that score higher. `of_order`
averages such a formula over the classes if the scores are by class. `ratio` is null where its divisor is 0.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Literal, Unpack

import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count, show
from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.classes import ClassScores
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.readers import Reader, Refusal, Scores
from plframe_eval.inputs.values import FINITE, Values, require_number
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.order.class_orders import Multiclass, of_order
from plframe_eval.metrics.order.score_counts import Positives, pairs_in_order
from plframe_eval.metrics.parameters import Average, ScoreOptions, WeightOptions
from plframe_eval.metrics.recipes import FromOrder, FromSums, Recipe

# More classes than any list can hold. A larger k would overflow Polars' literals.
_ALL_CLASSES = 2**32


@declare(takes="score", higher_is_better=True, bounds=(0, 1), title="ROC AUC")
def roc_auc(
    y_true: Column,
    y_score: Prediction,
    *,
    max_fpr: float | None = None,
    multiclass: Multiclass = "ovr",
    average: Average | None = None,
    **options: Unpack[ScoreOptions],
) -> Recipe:
    """The share of positive-negative pairs that the scores put in the right order, a tie counting half.

    This is the area under the ROC curve, also called AUROC or the C-statistic. It is null unless both classes occur.

    Parameters
    ----------
    max_fpr
        Take only the area up to this false positive rate, rescaled so that chance gives 0.5 and a perfect order 1
        (McClish's correction). For a rate m and an area A, the value is (1 + (A - m²/2) / (m - m²/2)) / 2.
    multiclass
        With scores by class, "ovr" is the mean over each class against the rest, and "ovo" the mean over each pair of
        classes (Hand and Till's measure). Classes that do not occur are left out. "ovo" takes `average="macro"`, or
        "weighted" by each pair's rows, and its cost grows with the square of the number of classes. As an expression on
        a List of scores, it needs an Enum as the truth.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    roc_curve : The curve itself.
    average_precision : Says more about the top of the order when positives are rare.
    gini : 2 AUC - 1.

    Notes
    -----
    With an Array of eight classes or more, the expression ranks all scores at once, in several times their memory.
    `evaluate` does so only up to 100,000 rows, and otherwise sorts class by class, on disk if need be.

    References
    ----------
    scikit-learn's user guide, "Metrics and scoring", section "Receiver operating characteristic (ROC)". It gives the
    formulas for several classes, after Hand and Till (2001), Machine Learning 45(2), 171-186.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]}).select(pe.roc_auc("y", "s")).item()
    0.75
    """
    limit = 1 if max_fpr is None else require_number("max_fpr", max_fpr, least=0, most=1)
    if limit == 0:
        raise InputError("max_fpr must be above 0, where the curve has no area.")
    formula = pairs_in_order if limit == 1 else partial(_partial_area, limit=limit)
    return of_order(Scores(y_true, y_score, **options), formula, average, multiclass, is_symmetric=limit == 1)


@declare(takes="score", higher_is_better=True, bounds=(0, 1))
def average_precision(
    y_true: Column, y_score: Prediction, *, average: Average | None = None, **options: Unpack[ScoreOptions]
) -> Recipe:
    """The mean, over the positives, of the precision at each one's score; null without positives.

    With scores for three classes or more, each class is ranked against the rest.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    pr_curve : The curve whose area this is.
    average_precision_at_k : Of a ranked list.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 0, 1], "s": [4, 3, 2, 1]}).select(pe.average_precision("y", "s")).item()
    0.75
    """
    return of_order(Scores(y_true, y_score, **options), _precision_steps, average)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), title="PR AUC")
def pr_auc(
    y_true: Column, y_score: Column, *, method: Literal["step", "trapezoid"] = "step", **options: Unpack[ScoreOptions]
) -> Recipe:
    """The area under the precision-recall curve; null without positives.

    Parameters
    ----------
    method
        "step" gives `average_precision`. "trapezoid" joins the points with straight lines, from recall 0 and
        precision 1. Beware that no threshold reaches those lines, so they flatter a model with many ties: one that
        gives every row the same score gets over 0.5, however rare the positives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better.

    See Also
    --------
    average_precision : The usual name of the step method.
    pr_curve : The curve itself.

    Examples
    --------
    >>> constant = pl.DataFrame({"y": [1, 0, 0, 0, 0], "s": 0.5})
    >>> constant.select(step=pe.pr_auc("y", "s"), trapezoid=pe.pr_auc("y", "s", method="trapezoid")).row(0)
    (0.2, 0.6)
    """
    require_choice("method", method, ["step", "trapezoid"])
    formula = _precision_steps if method == "step" else _precision_trapezoids
    return FromOrder(Scores(y_true, y_score, **options), formula)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), title="KS")
def ks(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The Kolmogorov-Smirnov distance between the classes' scores: the largest |tpr - fpr| of any threshold.

    It is two-sided, so scores in exactly the wrong order also give 1. Null unless both classes occur.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better.

    See Also
    --------
    roc_curve : The two rates at every threshold.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]}).select(pe.ks("y", "s")).item()
    0.5
    """
    return FromOrder(Scores(y_true, y_score, **options), _widest_gap)


@declare(takes="score", higher_is_better=True, bounds=(-1, 1), title="Gini")
def gini(
    y_true: Column, y_score: Prediction, *, average: Average | None = None, **options: Unpack[ScoreOptions]
) -> Recipe:
    """2 * `roc_auc` - 1, the accuracy ratio of credit scoring: 0 for chance and 1 for a perfect order.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from -1 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    roc_auc : The same order on a scale from 0 to 1.
    normalized_gini : For a numeric target.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 1, 0], "s": [4, 3, 2, 1]}).select(pe.gini("y", "s")).item()
    0.5
    """
    return of_order(
        Scores(y_true, y_score, **options), lambda at: 2 * pairs_in_order(at) - 1, average, is_symmetric=True
    )


@declare(takes="score", higher_is_better=True, bounds=(0, 1), title="top-k accuracy")
def top_k_accuracy(y_true: Column, y_score: Prediction, *, k: int, **options: Unpack[WeightOptions]) -> Recipe:
    """The share of rows whose true class is among the `k` classes with the highest scores.

    If classes tie for the last of those places, a row counts as right in part.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better.

    See Also
    --------
    accuracy : Of the highest score alone.
    hit_rate_at_k : Of a ranked list.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [0, 2], "s": [[0.3, 0.6, 0.1], [0.5, 0.3, 0.2]]})
    >>> scored.select(pe.top_k_accuracy("y", "s", k=2)).item()
    0.5
    """
    require_count("k", k, least=1)
    reader: Reader = ClassScores(y_true, y_score, **options)
    if not isinstance(y_score, Mapping):
        reason = f"needs a score for each class, and {show(name_of(y_score))} is not that. Pass an Array or a struct."
        reader = Refusal(y_true, y_score, reason=reason)
    k = min(int(k), _ALL_CLASSES)
    return FromSums(reader, lambda rows: rows.mean(rows.matrix.in_top(rows.truth, k)), is_mean=True)


@declare(takes="score", higher_is_better=False, bounds=(0, None))
def hinge_loss(y_true: Column, y_score: Column, **options: Unpack[ScoreOptions]) -> Recipe:
    """The loss of a support vector machine: the mean of max(0, 1 - s) for positives and max(0, 1 + s) for negatives.

    The scores s must be finite.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    log_loss : For probabilities.

    References
    ----------
    scikit-learn's user guide, "Metrics and scoring", section "Hinge loss".

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "s": [2.0, -0.5]}).select(pe.hinge_loss("y", "s")).item()
    0.25
    """

    def formula(rows: Rows) -> pl.Expr:
        return rows.mean((1 - pl.when(rows.truth).then(rows.prediction).otherwise(-rows.prediction)).clip(0))

    return FromSums(_Margins(y_true, y_score, **options), formula, is_mean=True)


class _Margins(Scores):
    """The truth says whether a row is positive; the prediction is a finite Float64."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        return Rows(self.positives(truth), prediction.within(FINITE))


def _partial_area(at: Positives, limit: float) -> pl.Expr:
    """The area under the ROC curve up to the false positive rate `limit`, rescaled to run from 0.5 to 1."""
    # A positive lifts the curve along a ramp over the negatives that it ties with, and fully from there on.
    start = at.fp_above / at.negatives
    end = at.fp / at.negatives
    climbed = end.clip(upper_bound=limit) - start.clip(upper_bound=limit)
    ramp = pl.when(end > start).then(climbed / (end - start) * climbed / 2).otherwise(0.0)
    area = ratio(at.sum(ramp + (limit - end).clip(lower_bound=0)), at.positives)
    chance = limit**2 / 2
    return at.if_both_classes(((1 + (area - chance) / (limit - chance)) / 2).clip(0, 1))


def _precision_steps(at: Positives) -> pl.Expr:
    """The mean, over the positives, of the precision at each one's score."""
    return ratio(at.sum(at.tp / (at.tp + at.fp)), at.positives).clip(0, 1)


def _precision_trapezoids(at: Positives) -> pl.Expr:
    """As `_precision_steps`, with the mean of the precisions at a positive's score and just above it."""
    before = ratio(at.tp_above, at.tp_above + at.fp_above).fill_null(1.0)
    return ratio(at.sum(before + at.tp / (at.tp + at.fp)), 2 * at.positives).clip(0, 1)


def _widest_gap(at: Positives) -> pl.Expr:
    """The largest |tpr - fpr| of any threshold."""
    # The positives lead most just after one of them, and trail most just before one.
    lead = at.max(divided(at.tp, at.positives) - divided(at.fp, at.negatives))
    lag = at.max(divided(at.fp_above, at.negatives) - divided(at.tp_above, at.positives))
    return at.if_both_classes(pl.max_horizontal(lead, lag).clip(0, 1))
