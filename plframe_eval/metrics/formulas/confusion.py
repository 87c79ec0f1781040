"""Metrics of predicted labels, from the confusion matrix."""

import math
from functools import partial
from typing import Literal, Unpack

import polars as pl

from plframe_eval.errors import InputError, require_choice
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.classes import Grades
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Labels, Prediction
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.averaging import class_order, class_reader, labels_of, of_counts, of_labels, pair_counts
from plframe_eval.metrics.binding import struct_of, sums_by
from plframe_eval.metrics.declaration import declare, expression
from plframe_eval.metrics.label_sets import pooled, whole_set_accuracy
from plframe_eval.metrics.parameters import ClassOptions, LabelOptions, WeightOptions
from plframe_eval.metrics.recipes import Counts, Curve, FromCounts, FromSums, FromTable, Recipe, Share


@expression
def confusion_matrix(y_true: Column, y_pred: Column, **options: Unpack[LabelOptions]) -> Recipe:
    """A struct of the counts `tp, fp, fn, tn`: Int64s, or Float64s with weights or `top`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.confusion_matrix("y", "p")).item()
    {'tp': 2, 'fp': 1, 'fn': 0, 'tn': 2}
    """
    labels, top = labels_of(y_true, y_pred, options)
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
    reader = class_reader(Labels(y_true, y_pred, **options))
    return Curve(reader, lambda rows: pair_counts(rows).list.eval(pair.sort_by(order)))


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of rows whose predicted label is right, or with several labels a row, whose whole set is.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.accuracy("y", "p")).item()
    0.8
    """
    binary = Share(lambda c: c.tp + c.tn, among=lambda c: (c.tp + c.tn) + (c.fp + c.fn))
    return of_labels(y_true, y_pred, binary, options, overall=_overall_accuracy, of_sets=whole_set_accuracy)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def balanced_accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The mean of the classes' recalls; null when the truth holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.balanced_accuracy("y", "p")).item()
    0.8333...
    """
    return of_labels(y_true, y_pred, _both_recalls, options, overall=_mean_recall)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def precision(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of predicted positives that are positive; null when nothing is predicted positive.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.precision("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fp), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def recall(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of positives that are predicted positive; null without positives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.recall("y", "p")).item()
    1.0
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fn), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def specificity(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted negative; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.specificity("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tn, among=lambda c: c.tn + c.fp), options)


@declare(takes="label", higher_is_better=False, bounds=(0, 1))
def false_positive_rate(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted positive; null without negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.false_positive_rate("y", "p")).item()
    0.3333...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.fp, among=lambda c: c.tn + c.fp), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F1")
def f1(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The harmonic mean of precision and recall, 2tp / (2tp + fp + fn); null when all rows are true negatives.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.f1("y", "p")).item()
    0.8
    """
    return of_labels(y_true, y_pred, lambda c: _f_score(c, 1), options)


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
    require_number("beta", beta, least=0)
    return of_labels(y_true, y_pred, lambda c: _f_score(c, float(beta)), options)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="MCC")
def mcc(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """Matthews' correlation of truth and prediction; null when either holds only one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.mcc("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, _correlation, options, overall=_overall_correlation)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="Cohen's kappa")
def cohen_kappa(
    y_true: Column,
    y_pred: Prediction,
    *,
    weights: Literal["linear", "quadratic"] | None = None,
    **options: Unpack[ClassOptions],
) -> Recipe:
    """Agreement beyond chance, as a share of the most possible; null when both columns hold one and the same class.

    Parameters
    ----------
    weights
        For grades: a disagreement counts by the distance between the two integers or Enum positions, or by its square.
        It needs no `average`.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.cohen_kappa("y", "p")).item()
    0.6153...
    """
    require_choice("weights", weights, ["linear", "quadratic", None])
    is_cut = options.get("threshold") is not None or options.get("top") is not None
    if weights is not None and (is_cut or options.get("average") in ("per_class", "samples")):
        raise InputError(
            "weights= gives one value for predicted grades, so it takes no threshold and no value per "
            "class or row. Leave one of them out."
        )
    if weights is None:
        return of_labels(y_true, y_pred, _kappa, options, overall=_overall_kappa)
    columns = y_true, y_pred, options.get("sample_weight"), options.get("missing", "raise")
    grades = Grades(*columns, classes=class_reader(Labels(*columns)))
    return FromTable(grades, partial(_weighted_kappa, squared=weights == "quadratic"))


@declare(takes="label", higher_is_better=False, bounds=(0, 1), title="Hamming loss")
def hamming_loss(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of wrong answers to "does this row have this label?". With one label a row, the share of wrong rows.

    It needs no `average`. The labels are those that have scores, or an Enum's categories, or else those that occur.

    Examples
    --------
    >>> tagged = pl.DataFrame({"y": [["a", "b"], ["c"]], "p": [["a"], ["c"]]})
    >>> tagged.select(pe.hamming_loss("y", "p")).item()
    0.1666...
    """
    if options.get("average") is None and options.get("pos_label") is None:
        options["average"] = "micro"
    of_sets = partial(pooled, _error_rate)
    return of_labels(y_true, y_pred, _error_rate, options, overall=_overall_errors, of_sets=of_sets)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="Jaccard index")
def jaccard(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The rows that are positive in both columns, as a share of those positive in either; null if there are none.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.jaccard("y", "p")).item()
    0.3333...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.tp + c.fp + c.fn), options)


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


def _weighted_kappa(rows: Rows, *, squared: bool) -> pl.Expr:
    """1 - the mean distance between the two grades of a row / that between the grades of any two rows."""
    field = pl.element().struct.field
    count = field("count") / field("count").sum()
    grades = field("truth").append(field("predicted"))
    shares = sums_by(grades, {"true": count.append(count * 0), "called": (count * 0).append(count)})
    grade, true, called = (field("key") - field("key").first()).cast(pl.Float64), field("true"), field("called")
    if squared:
        # The mean squared distance of two independent grades is their variances plus that of their means.
        variances = [one.dot((grade - one.dot(grade)) ** 2) for one in (true, called)]
        expected = variances[0] + variances[1] + (true - called).dot(grade) ** 2
    else:
        # The gap above a grade counts as often as one of the two lies below it and the other above.
        above = [one.cum_sum(reverse=True).shift(-1) for one in (true, called)]
        expected = ((grade.shift(-1) - grade) * (true.cum_sum() * above[1] + called.cum_sum() * above[0])).sum()
    distance = (field("truth") - field("predicted")).abs().cast(pl.Float64)
    observed = count.dot(distance**2 if squared else distance)
    return pair_counts(rows).list.agg((1 - ratio(observed, shares.list.agg(expected))).clip(-1, 1))


def _error_rate(c: Counts) -> pl.Expr:
    return ratio(c.fp + c.fn, (c.fp + c.fn) + (c.tp + c.tn))


def _overall_errors(classes: Counts) -> pl.Expr:
    return ratio(classes.fn.sum(), classes.tp.sum() + classes.fn.sum())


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
