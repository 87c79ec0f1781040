"""Metrics of predicted labels, from the confusion matrix."""

import math

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Labels, Prediction
from plframe_eval.inputs.values import Missing, require_number
from plframe_eval.metrics.averaging import Average, averaged
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.declaration import declare, expression
from plframe_eval.metrics.recipes import Counts, FromCounts, FromSums, Recipe, Share


@expression
def confusion_matrix(
    y_true: Column,
    y_pred: Column,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """A struct of the counts `tp, fp, fn, tn`: Int64s, or Float64 sums of the weights.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.confusion_matrix("y", "p")).item()
    {'tp': 2, 'fp': 1, 'fn': 0, 'tn': 2}
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return FromSums(labels, _cells)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def accuracy(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of rows whose predicted label is right.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.accuracy("y", "p")).item()
    0.8
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    binary = FromCounts(labels, Share(lambda c: c.tp + c.tn, among=lambda c: (c.tp + c.tn) + (c.fp + c.fn)))
    return averaged("accuracy", binary, average, overall=_overall_accuracy)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def balanced_accuracy(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The mean of the classes' recalls; null when the truth holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.balanced_accuracy("y", "p")).item()
    0.8333...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    binary = FromCounts(labels, lambda c: (ratio(c.tp, c.tp + c.fn) + ratio(c.tn, c.tn + c.fp)) / 2)
    return averaged("balanced_accuracy", binary, average, overall=_mean_recall)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def precision(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of predicted positives that are positive; null when nothing is predicted positive.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.precision("y", "p")).item()
    0.6666...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return averaged("precision", FromCounts(labels, Share(lambda c: c.tp, among=lambda c: c.tp + c.fp)), average)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def recall(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of positives that are predicted positive; null without positives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.recall("y", "p")).item()
    1.0
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return averaged("recall", FromCounts(labels, Share(lambda c: c.tp, among=lambda c: c.tp + c.fn)), average)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def specificity(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of negatives that are predicted negative; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.specificity("y", "p")).item()
    0.6666...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return averaged("specificity", FromCounts(labels, Share(lambda c: c.tn, among=lambda c: c.tn + c.fp)), average)


@declare(takes="label", higher_is_better=False, bounds=(0, 1))
def false_positive_rate(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The share of negatives that are predicted positive; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.false_positive_rate("y", "p")).item()
    0.3333...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return averaged(
        "false_positive_rate", FromCounts(labels, Share(lambda c: c.fp, among=lambda c: c.tn + c.fp)), average
    )


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F1")
def f1(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The harmonic mean of precision and recall, 2tp / (2tp + fp + fn); null when all rows are true negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.f1("y", "p")).item()
    0.8
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    return averaged("f1", FromCounts(labels, lambda c: _f_score(c, 1)), average)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F-beta")
def fbeta(
    y_true: Column,
    y_pred: Prediction,
    *,
    beta: float,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The harmonic mean of precision and recall, weighted; null when all rows are true negatives.

    Parameters
    ----------
    beta
        How many times as much recall counts as precision. Zero gives precision.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.fbeta("y", "p", beta=2)).item()
    0.9090...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    require_number("fbeta", "beta", beta, least=0)
    return averaged("fbeta", FromCounts(labels, lambda c: _f_score(c, float(beta))), average)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="MCC")
def mcc(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """Matthews' correlation of truth and prediction; null when either holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.mcc("y", "p")).item()
    0.6666...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    binary = FromCounts(labels, _correlation)
    return averaged("mcc", binary, average, overall=_overall_correlation)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="Cohen's kappa")
def cohen_kappa(
    y_true: Column,
    y_pred: Prediction,
    *,
    threshold: float | None = None,
    inclusive: bool = True,
    average: Average | None = None,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """Agreement beyond chance, as a share of the most possible; null when both columns hold one and the same class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.cohen_kappa("y", "p")).item()
    0.6153...
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    binary = FromCounts(labels, _kappa)
    return averaged("cohen_kappa", binary, average, overall=_overall_kappa)


@declare(takes="label", higher_is_better=False, bounds=(None, None))
def expected_cost(
    y_true: Column,
    y_pred: Column,
    *,
    cost_fp: float = 1,
    cost_fn: float = 1,
    cost_tp: float = 0,
    cost_tn: float = 0,
    threshold: float | None = None,
    inclusive: bool = True,
    sample_weight: Column | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The mean cost per row of acting on the predictions.

    Parameters
    ----------
    cost_fp, cost_fn, cost_tp, cost_tn
        The cost of one row of each kind. A gain is a negative cost. The defaults give the error rate.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.expected_cost("y", "p", cost_fp=10)).item()
    2.0
    """
    labels = Labels(y_true, y_pred, sample_weight, missing, pos_label, threshold, inclusive)
    costs = {"tp": cost_tp, "fp": cost_fp, "fn": cost_fn, "tn": cost_tn}
    for cell, cost in costs.items():
        require_number("expected_cost", f"cost_{cell}", cost)
    unit = _unit(max(abs(float(cost)) for cost in costs.values()))
    tp, fp, fn, tn = (float(cost) / unit for cost in costs.values())
    return FromCounts(labels, lambda c: ratio(tp * c.tp + fp * c.fp + fn * c.fn + tn * c.tn, c.total) * unit)


def _cells(rows: Rows) -> pl.Expr:
    return struct_of(FromCounts.cells(rows))


def _f_score(c: Counts, beta: float) -> pl.Expr:
    unit = _unit(max(beta, 1))
    of_fn, of_fp = (beta / unit) ** 2, (1 / unit) ** 2
    return ratio((of_fn + of_fp) * c.tp, (of_fn + of_fp) * c.tp + of_fn * c.fn + of_fp * c.fp)


def _unit(size: float) -> float:
    """A power of two near `size`. Dividing by it rounds nothing, and keeps products with the counts in range."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _correlation(c: Counts) -> pl.Expr:
    # As products of rates, which cannot overflow or vanish whatever the scale of the weights.
    def rates(one: pl.Expr, other: pl.Expr, error: pl.Expr, other_error: pl.Expr) -> pl.Expr:
        by_truth = ratio(one, one + error) * ratio(other, other + other_error)
        return (by_truth * ratio(one, one + other_error) * ratio(other, other + error)).sqrt()

    return rates(c.tp, c.tn, c.fp, c.fn) - rates(c.fp, c.fn, c.tp, c.tn)


def _kappa(c: Counts) -> pl.Expr:
    tp, fp, fn, tn = _shares(c)
    return ratio(2 * (tp * tn - fp * fn), (tp + fp) * (fp + tn) + (tp + fn) * (fn + tn))


def _overall_accuracy(classes: Counts) -> pl.Expr:
    return ratio(classes.tp.sum(), classes.tp.sum() + classes.fn.sum())


def _mean_recall(classes: Counts) -> pl.Expr:
    recalls = ratio(classes.tp, classes.tp + classes.fn)
    return pl.when(recalls.count() > 1).then(recalls.mean())


def _overall_correlation(classes: Counts) -> pl.Expr:
    tp, fp, fn, tn = _shares(classes)
    deviations = ((tp + fp) * (fn + tn)).sum().sqrt() * ((tp + fn) * (fp + tn)).sum().sqrt()
    return ratio((tp * tn - fp * fn).sum(), deviations).clip(-1, 1)


def _overall_kappa(classes: Counts) -> pl.Expr:
    tp, fp, fn, tn = _shares(classes)
    return ratio((tp * tn - fp * fn).sum(), ((tp + fp) * (fp + tn)).sum()).clip(-1, 1)


def _shares(c: Counts) -> list[pl.Expr]:
    return [ratio(cell, c.total) for cell in (c.tp, c.fp, c.fn, c.tn)]
