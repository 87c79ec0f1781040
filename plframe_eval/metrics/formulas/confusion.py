"""Metrics of predicted labels, from the confusion matrix.

Each is a formula of `Counts`: the expressions `tp, fp, fn, tn` of one class against the rest, written `c`. `of_labels`
makes it a recipe for two classes or an average over several, and `declare` turns that into the expression that users
get. A `Share` is the formula part / among, which lets intervals treat it as a proportion. `ratio` is null where its
divisor is 0. In the `overall` formulas, the counts have a row for each class.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Literal, Unpack

import polars as pl

from plframe_eval.errors import require_choice
from plframe_eval.inputs.checked_rows import ratio
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.classes import WholeSets
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Labels
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.binding import field, struct_of
from plframe_eval.metrics.classes.averaging import class_order, class_reader, of_counts, of_labels, pair_counts
from plframe_eval.metrics.classes.grades import weighted_kappa
from plframe_eval.metrics.classes.label_sets import pooled, whole_set_accuracy
from plframe_eval.metrics.declaration import declare, expression
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.parameters import ClassOptions, LabelOptions, WeightOptions
from plframe_eval.metrics.recipes import FromCounts, FromGroup, FromSums, Recipe, Share


@expression
def confusion_matrix(y_true: Column, y_pred: Column, **options: Unpack[LabelOptions]) -> Recipe:
    """The counts of true and false positives and negatives, as a struct `tp, fp, fn, tn`.

    The counts are Int64s, or Float64s with weights or `top`.

    Returns
    -------
    pl.Expr
        One struct `tp, fp, fn, tn` for each group.

    See Also
    --------
    class_confusion : The counts for any number of classes.
    threshold_counts : These counts at every threshold.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.confusion_matrix("y", "p")).item()
    {'tp': 2, 'fp': 1, 'fn': 0, 'tn': 2}
    """
    labels = Labels(y_true, y_pred, **options)
    if labels.top is not None:
        return of_counts(labels, lambda c: struct_of(vars(c)))
    count = pl.Int64 if labels.sample_weight is None else pl.Float64
    dtype = pl.Struct(dict.fromkeys(["tp", "fp", "fn", "tn"], count))
    return FromSums(labels, lambda rows: struct_of(FromCounts.raw_counts(rows)), dtype=dtype)


@expression
def class_confusion(y_true: Column, y_pred: Prediction, **options: Unpack[WeightOptions]) -> Recipe:
    """The confusion matrix of several classes, as a struct `truth, predicted, count` for each pair that occurs.

    The pairs come in the order of the classes, which are named as Strings. `count` is an Int64, or the Float64 sum of
    the weights.

    Returns
    -------
    pl.Expr
        A row for each pair, a struct `truth, predicted, count`. In `group_by`, a list of them for each group.

    See Also
    --------
    confusion_matrix : The four counts of two classes.
    class_report : Precision, recall and F1 of each class.

    Examples
    --------
    >>> animals = pl.DataFrame({"y": ["cat", "cat", "dog", "cat"], "p": ["cat", "fox", "dog", "cat"]})
    >>> animals.select(pe.class_confusion("y", "p")).unnest("class_confusion").rows()
    [('cat', 'cat', 2), ('cat', 'fox', 1), ('dog', 'dog', 1)]
    """
    in_order = pl.element().sort_by(class_order(field("truth")) + class_order(field("predicted")))
    reader = class_reader(Labels(y_true, y_pred, **options))
    return FromGroup(reader, lambda rows: pair_counts(rows).list.eval(in_order), is_list=True)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of rows whose predicted label is right. For multilabel data, a row's whole set must be right.

    With several classes it has one definition, which `average="macro"`, "weighted" and "micro" all give.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    balanced_accuracy : Counts each class equally, however rare.
    top_k_accuracy : Accepts any of the k highest scores.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.accuracy("y", "p")).item()
    0.8
    """
    binary = Share(lambda c: c.tp + c.tn, among=lambda c: (c.tp + c.tn) + (c.fp + c.fn))
    return of_labels(
        y_true,
        y_pred,
        binary,
        options,
        overall=_overall_accuracy,
        of_sets=whole_set_accuracy,
        of_matches=lambda is_right: is_right,
        reader=WholeSets,
    )


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def balanced_accuracy(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The mean of the classes' recalls; null when the truth holds only one class.

    With several classes it has one definition, which `average="macro"`, "weighted" and "micro" all give.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    accuracy : Counts each row equally.
    recall : Of one class.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.balanced_accuracy("y", "p")).item()
    0.8333...
    """
    return of_labels(y_true, y_pred, _both_recalls, options, overall=_mean_recall)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def precision(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of predicted positives that are positive.

    It is also called the positive predictive value (PPV). It is null when nothing is predicted positive.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    recall : The share of the positives that are found.
    pr_curve : Both at every threshold.
    precision_at_k : Of a ranked list.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.precision("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.called), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def recall(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of positives that are predicted positive.

    It is also called sensitivity, or the true positive rate (TPR). It is null without positives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    specificity : The same for the negatives.
    precision : The share of the flags that are right.
    recall_at_k : Of a ranked list.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.recall("y", "p")).item()
    1.0
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.positives), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1))
def specificity(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted negative, or the true negative rate. It is null without negatives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    recall : Sensitivity, the same for the positives.
    false_positive_rate : 1 - specificity.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.specificity("y", "p")).item()
    0.6666...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tn, among=lambda c: c.negatives), options)


@declare(takes="label", higher_is_better=False, bounds=(0, 1))
def false_positive_rate(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of negatives that are predicted positive; null without negatives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Lower is better. With "per_class", a struct for each class.

    See Also
    --------
    specificity : 1 - this rate.
    roc_curve : This rate and recall at every threshold.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.false_positive_rate("y", "p")).item()
    0.3333...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.fp, among=lambda c: c.negatives), options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F1")
def f1(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The harmonic mean of precision and recall, 2tp / (2tp + fp + fn); null when all rows are true negatives.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    fbeta : With another balance of precision and recall.
    best_threshold : Where it is highest.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.f1("y", "p")).item()
    0.8
    """
    return of_labels(y_true, y_pred, _f_score, options)


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="F-beta")
def fbeta(y_true: Column, y_pred: Prediction, *, beta: float, **options: Unpack[ClassOptions]) -> Recipe:
    """The harmonic mean of precision and recall, weighted; null when all rows are true negatives.

    Parameters
    ----------
    beta
        How many times as much recall counts as precision. Zero gives precision.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    f1 : With beta 1.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.fbeta("y", "p", beta=2)).item()
    0.9090...
    """
    return of_labels(y_true, y_pred, partial(_f_score, beta=require_number("beta", beta, least=0)), options)


@declare(takes="label", higher_is_better=True, bounds=(-1, 1), title="MCC")
def mcc(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The Matthews correlation coefficient of truth and prediction. It is null when either holds only one class.

    With several classes it has one definition, which `average="macro"`, "weighted" and "micro" all give.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from -1 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    cohen_kappa : Agreement beyond chance.
    f1 : Ignores the true negatives.

    References
    ----------
    scikit-learn's user guide, "Metrics and scoring", section "Matthews correlation coefficient". It gives the formula
    for several classes.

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
    """Cohen's kappa: how much more often the columns agree than by chance, as a share of the most possible.

    It is null when both columns hold one and the same class.

    With several classes it has one definition, which `average="macro"`, "weighted" and "micro" all give.

    Parameters
    ----------
    weights
        For ordered grades, which are integers or an Enum. "linear" counts a disagreement by the distance between the
        two grades, and "quadratic" by its square. A grade that never occurs still keeps its neighbours apart. Weighted
        kappa needs no `average`.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from -1 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    mcc : The correlation of truth and prediction.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 1, 1, 0, 0]}).select(pe.cohen_kappa("y", "p")).item()
    0.6153...
    """
    require_choice("weights", weights, ["linear", "quadratic", None])
    if weights is not None:
        return weighted_kappa(Labels(y_true, y_pred, **options), squared=weights == "quadratic")
    return of_labels(y_true, y_pred, _kappa, options, overall=_overall_kappa)


@declare(takes="label", higher_is_better=False, bounds=(0, 1), title="Hamming loss")
def hamming_loss(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The share of wrong answers to "does this row have this label?". With one label a row, the share of wrong rows.

    It needs no `average`. For multilabel data, that question is asked of every label that has scores or is a category
    of the truth's Enum. Without either, it is asked of the labels that occur in the group.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Lower is better. With "per_class", a struct for each class.

    See Also
    --------
    accuracy : Counts a row as right only if its whole set is.

    Examples
    --------
    >>> tagged = pl.DataFrame({"y": [["a", "b"], ["c"]], "p": [["a"], ["c"]]})
    >>> tagged.select(pe.hamming_loss("y", "p")).item()
    0.1666...
    """
    if options.get("average") is None and options.get("pos_label") is None:
        options["average"] = "micro"
    of_sets = partial(pooled, _error_rate)
    return of_labels(
        y_true, y_pred, _error_rate, options, overall=_overall_errors, of_sets=of_sets, of_matches=pl.Expr.not_
    )


@declare(takes="label", higher_is_better=True, bounds=(0, 1), title="Jaccard index")
def jaccard(y_true: Column, y_pred: Prediction, **options: Unpack[ClassOptions]) -> Recipe:
    """The rows that are positive in both columns, as a share of those positive in either; null if there are none.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Higher is better. With "per_class", a struct for each class.

    See Also
    --------
    f1 : Counts the true positives twice.

    Examples
    --------
    >>> called = pl.DataFrame({"y": [1, 1, 0, 0, 0], "p": [1, 0, 1, 0, 0]})
    >>> called.select(pe.jaccard("y", "p")).item()
    0.3333...
    """
    return of_labels(y_true, y_pred, Share(lambda c: c.tp, among=lambda c: c.called + c.fn), options)


def unit_near(size: float) -> float:
    """A power of two near `size`. Dividing by it rounds nothing, and keeps products with the counts in range."""
    return math.ldexp(0.5, math.frexp(size)[1])


def _f_score(c: Counts, beta: float = 1) -> pl.Expr:
    """(1 + beta²) tp / ((1 + beta²) tp + beta² fn + fp), scaled so that a large beta cannot overflow."""
    unit = unit_near(max(beta, 1))
    fn_weight = (beta / unit) ** 2
    fp_weight = (1 / unit) ** 2
    hits = (fn_weight + fp_weight) * c.tp
    return ratio(hits, hits + fn_weight * c.fn + fp_weight * c.fp)


def _both_recalls(c: Counts) -> pl.Expr:
    return (ratio(c.tp, c.positives) + ratio(c.tn, c.negatives)) / 2


def _correlation(c: Counts) -> pl.Expr:
    """Matthews' correlation as products of rates, which cannot overflow or vanish whatever the weights' scale."""
    right = ratio(c.tp, c.called) * ratio(c.tn, c.not_called) * ratio(c.tp, c.positives) * ratio(c.tn, c.negatives)
    wrong = ratio(c.fp, c.called) * ratio(c.fn, c.not_called) * ratio(c.fp, c.negatives) * ratio(c.fn, c.positives)
    return right.sqrt() - wrong.sqrt()


def _kappa(counts: Counts) -> pl.Expr:
    c = _as_shares(counts)
    return ratio(2 * _covariance(c), c.called * c.negatives + c.positives * c.not_called)


def _error_rate(c: Counts) -> pl.Expr:
    errors = c.fp + c.fn
    return ratio(errors, errors + (c.tp + c.tn))


def _overall_errors(classes: Counts) -> pl.Expr:
    return ratio(classes.fn.sum(), classes.tp.sum() + classes.fn.sum())


def _overall_accuracy(classes: Counts) -> pl.Expr:
    return ratio(classes.tp.sum(), classes.tp.sum() + classes.fn.sum())


def _mean_recall(classes: Counts) -> pl.Expr:
    recalls = ratio(classes.tp, classes.positives)
    return pl.when(recalls.count() > 1).then(recalls.mean())


def _overall_correlation(classes: Counts) -> pl.Expr:
    """The covariance of the true and the predicted one-hot rows, over the product of their standard deviations."""
    c = _as_shares(classes)
    deviations = (c.called * c.not_called).sum().sqrt() * (c.positives * c.negatives).sum().sqrt()
    return ratio(_covariance(c).sum(), deviations).clip(-1, 1)


def _overall_kappa(classes: Counts) -> pl.Expr:
    """The agreement beyond chance, over the disagreement that chance gives."""
    c = _as_shares(classes)
    return ratio(_covariance(c).sum(), (c.called * c.negatives).sum()).clip(-1, 1)


def _covariance(shares: Counts) -> pl.Expr:
    """The covariance of being positive and being called so, from the counts as shares of their total."""
    return shares.tp * shares.tn - shares.fp * shares.fn


def _as_shares(c: Counts) -> Counts:
    """The counts as shares of their total, so that their products cannot overflow."""
    return Counts(*(ratio(count, c.total) for count in vars(c).values()))
