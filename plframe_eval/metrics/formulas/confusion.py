"""Metrics of predicted labels, from the confusion matrix."""

import math
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Labels, Prediction
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.averaging import class_order, class_reader, labels_of, of_counts, of_labels, pair_counts
from plframe_eval.metrics.binding import struct_of
from plframe_eval.metrics.declaration import declare, expression
from plframe_eval.metrics.parameters import ClassOptions, LabelOptions, WeightOptions
from plframe_eval.metrics.recipes import Counts, Curve, FromCounts, FromSums, Recipe, Share


@expression
def confusion_matrix(y_true: Column, y_pred: Column, **options: Unpack[LabelOptions]) -> Recipe:
    """A struct of the counts `tp, fp, fn, tn`: Int64s, or Float64s with weights or `top`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.confusion_matrix("y", "p")).item()
    {'tp': 2, 'fp': 1, 'fn': 0, 'tn': 2}
    """
    labels, top = labels_of("confusion_matrix", y_true, y_pred, options)
    if top is not None:
        return of_counts(labels, top, lambda c: struct_of(vars(c)))
    return FromSums(labels, lambda rows: struct_of(FromCounts.cells(rows)))


@expression
def class_confusion(y_true: Column, y_pred: Prediction, **options: Unpack[WeightOptions]) -> Recipe:
    """A struct `truth, predicted, count` for each pair of classes that occurs, in the order of the classes.

    Classes are given by name, as Strings. `count` is an Int64, or the Float64 sum of the weights.

    Examples
    --------
    >>> animals = pl.DataFrame({"y": ["cat", "cat", "dog", "cat"], "p": ["cat", "fox", "dog", "cat"]})
    >>> animals.select(pe.class_confusion("y", "p")).unnest("class_confusion").rows()
    [('cat', 'cat', 2), ('cat', 'fox', 1), ('dog', 'dog', 1)]
    """
    pair = pl.element()
    order = [*class_order(pair.struct.field("truth")), *class_order(pair.struct.field("predicted"))]
    reader = class_reader("class_confusion", Labels(y_true, y_pred, **options))
    return Curve(reader, lambda rows: pair_counts(rows).list.eval(pair.sort_by(order)))


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of rows whose predicted label is right.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.accuracy("y", "p")).item()
    0.8
    """
    binary = Share(lambda c: c.tp + c.tn, among=lambda c: (c.tp + c.tn) + (c.fp + c.fn))
    return of_labels("accuracy", y_true, y_pred, binary, options, overall=_overall_accuracy)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def balanced_accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The mean of the classes' recalls; null when the truth holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.balanced_accuracy("y", "p")).item()
    0.8333...
    """
    return of_labels("balanced_accuracy", y_true, y_pred, _both_recalls, options, overall=_mean_recall)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def precision(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of predicted positives that are positive; null when nothing is predicted positive.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.precision("y", "p")).item()
    0.6666...
    """
    return of_labels("precision", y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fp), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def recall(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of positives that are predicted positive; null without positives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.recall("y", "p")).item()
    1.0
    """
    return of_labels("recall", y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fn), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def specificity(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted negative; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.specificity("y", "p")).item()
    0.6666...
    """
    return of_labels("specificity", y_true, y_pred, Share(lambda c: c.tn, among=lambda c: c.tn + c.fp), options)


@declare(takes="label", higher_is_better=False, bounds=(0, 1))
def false_positive_rate(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted positive; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.false_positive_rate("y", "p")).item()
    0.3333...
    """
    return of_labels("false_positive_rate", y_true, y_pred, Share(lambda c: c.fp, among=lambda c: c.tn + c.fp), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F1")
def f1(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The harmonic mean of precision and recall, 2tp / (2tp + fp + fn); null when all rows are true negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.f1("y", "p")).item()
    0.8
    """
    return of_labels("f1", y_true, y_pred, lambda c: _f_score(c, 1), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F-beta")
def fbeta(y_true: Column, y_pred: Prediction, *, beta: float, **options: Unpack[ClassOptions]) -> Recipe:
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
    require_number("fbeta", "beta", beta, least=0)
    return of_labels("fbeta", y_true, y_pred, lambda c: _f_score(c, float(beta)), options)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="MCC")
def mcc(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Matthews' correlation of truth and prediction; null when either holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.mcc("y", "p")).item()
    0.6666...
    """
    return of_labels("mcc", y_true, y_pred, _correlation, options, overall=_overall_correlation)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="Cohen's kappa")
def cohen_kappa(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Agreement beyond chance, as a share of the most possible; null when both columns hold one and the same class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.cohen_kappa("y", "p")).item()
    0.6153...
    """
    return of_labels("cohen_kappa", y_true, y_pred, _kappa, options, overall=_overall_kappa)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="Jaccard index")
def jaccard(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The rows that are positive in both columns, as a share of those positive in either; null if there are none.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.jaccard("y", "p")).item()
    0.3333...
    """
    return of_labels("jaccard", y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fp + c.fn), options)


def _f_score(c: Counts, beta: float) -> pl.Expr:
    unit = unit_near(max(beta, 1))
    of_fn, of_fp = (beta / unit) ** 2, (1 / unit) ** 2
    return ratio((of_fn + of_fp) * c.tp, (of_fn + of_fp) * c.tp + of_fn * c.fn + of_fp * c.fp)


def unit_near(size: float) -> float:
    """A power of two near `size`. Dividing by it rounds nothing, and keeps products with the counts in range."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _both_recalls(c: Counts) -> pl.Expr:
    return (ratio(c.tp, c.tp + c.fn) + ratio(c.tn, c.tn + c.fp)) / 2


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
