"""From a formula for one class against the rest to a metric of several classes."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias, cast, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice
from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.class_scores import key_name, pair_labels
from plframe_eval.inputs.classes import (
    ClassLabels,
    ClassScores,
    MostProbable,
    PositiveCalled,
    Sets,
    WholeSets,
    refuse_by_class,
)
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.readers import Labels, Prediction, Reader, Refusal, Scores
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.binding import struct_of, sums_by
from plframe_eval.metrics.label_sets import label_cells, label_counts, mean_of_rows, pooled, whole_set_accuracy
from plframe_eval.metrics.order.positives import Positives
from plframe_eval.metrics.parameters import Average, ClassOptions
from plframe_eval.metrics.recipes import (
    Counts,
    FromCounts,
    FromGroup,
    FromOrder,
    FromTable,
    PerClass,
    Recipe,
    Share,
    ShareOfTable,
)

OfCounts: TypeAlias = Callable[[Counts], pl.Expr]

_field = pl.element().struct.field


def of_labels(
    y_true: Column,
    y_pred: Prediction,
    formula: OfCounts,
    options: ClassOptions,
    *,
    overall: OfCounts | None = None,
    of_sets: Callable[[Rows], pl.Expr] | None = None,
) -> Recipe:
    """The recipe of a formula of the binary counts, or of its average if `average` or scores by class ask for one.

    `overall` is for a metric with a definition of its own for several classes. It aggregates their counts. `of_sets` is
    for one with its own definition for several labels a row.
    """
    of_reader: dict[str, Any] = dict(options)
    average = of_reader.pop("average", None)
    labels, top = labels_of(y_true, y_pred, of_reader)
    if average is None and not isinstance(y_pred, Mapping):
        return of_counts(WholeSets(**vars(labels)) if of_sets is whole_set_accuracy else labels, top, formula)
    require_choice("average", average or "macro", get_args(Average))
    of_each_class = formula if overall is None and average in (None, "macro", "weighted") else None
    reader: Reader
    if isinstance(y_pred, Mapping) or (labels.threshold is None and top is None):
        refuse_by_class(top=top)
        if average is not None and isinstance(y_pred, Mapping):
            refuse_by_class(pos_label=labels.pos_label)
        reader = class_reader(labels, sets="required" if average == "samples" else "allowed")
    elif average in ("per_class", "samples"):
        each = "class" if average == "per_class" else "row"
        reason = (
            f"a value for each {each} needs predicted labels, not one score and a threshold. "
            "Make them first, as with pl.col(...) >= 0.5."
        )
        reader = Refusal(y_true, y_pred, reason=reason)
    else:
        both = of_counts(labels, top, formula if overall else lambda counts: _of_both_classes(formula, counts, average))
        return replace(both, of_each_class=of_each_class if top is None else None)

    def of_classes(truth: pl.DataType) -> OfCounts | None:
        if average == "per_class":
            return formula
        if truth == pl.List and (of_sets is not None or average in ("micro", "samples")):
            return None
        return overall if overall and truth != pl.List else lambda classes: _mean(formula, classes, average)

    def value(rows: Rows, truth: pl.DataType) -> pl.Expr:
        if (of_all := of_classes(truth)) is None:
            return of_sets(rows) if of_sets else (pooled if average == "micro" else mean_of_rows)(formula, rows)
        if average != "per_class":
            return counts_by_class(rows, truth).list.agg(of_all(_COUNTS))
        values = struct_of({"class": _field("key"), "value": of_all(_COUNTS)}).sort_by(class_order(_field("key")))
        return counts_by_class(rows, truth).list.eval(values)

    if average is None and overall is None and pair_labels(y_pred) is not None:
        refuse_by_class(threshold=labels.threshold)
        if len(cast("Mapping[Any, Column]", y_pred)):
            return FromCounts(scores_by_class(labels, PositiveCalled), formula)

        def by_width(rows: Rows) -> pl.Expr:
            """For a List, only the rows tell whether there are two classes."""
            positive = key_name(1 if labels.pos_label is None else labels.pos_label, pl.Int64())
            binary = replace(rows, truth=rows.truth == positive, prediction=rows.prediction == positive)
            is_pair = rows.max(rows.matrix.width) == 2
            return pl.when(is_pair).then(formula(FromCounts.counts(binary))).otherwise(value(rows, pl.String()))

        return FromGroup(reader, by_width)
    kind = PerClass if average == "per_class" else ShareOfTable if overall and isinstance(formula, Share) else FromTable
    return kind(
        reader, lambda rows: with_dtypes(partial(value, rows), rows.truth), of_classes, of_each_class=of_each_class
    )


def labels_of(y_true: Column, y_pred: Prediction, options: Mapping[str, Any]) -> tuple[Labels, float | None]:
    """The reader for a label metric's `options`, and the share `top` if that is among them."""
    of_reader = dict(options)
    if (top := of_reader.pop("top", None)) is not None:
        require_number("top", top, least=0, most=1)
        if options.get("threshold") is not None:
            raise InputError("top= and threshold= each say which rows are positive. Pass one of them.")
    return Labels(y_true, y_pred, **of_reader), None if top is None else float(top)


def of_counts(labels: Labels, top: float | None, formula: OfCounts) -> Recipe:
    """The recipe of a formula of the binary counts. With `top`, that share of the rows is called positive."""
    if top is None:
        return FromCounts(labels, formula)

    def of_order(at: Positives) -> pl.Expr:
        total = (at.positives + at.negatives).cast(pl.Float64)
        tp, fn = (at.sum(part).fill_null(0.0) for part in (at.in_top(top), 1 - at.in_top(top)))
        fp, tn = (
            (rows - positives).clip(0, at.negatives) for rows, positives in [(top * total, tp), ((1 - top) * total, fn)]
        )
        # Each cell is a long expression, and a formula may mention it a dozen times. A list of one binds them.
        return pl.list(pl.struct(tp=tp, fp=fp, fn=fn, tn=tn)).list.eval(formula(_COUNTS)).list.first()

    return FromOrder(labels.as_scores(), of_order)


def class_reader(labels: Labels, *, sets: Sets = "refused") -> Reader:
    """The reader that gives the names of the true and the predicted class."""
    columns = labels.y_true, labels.y_pred, labels.sample_weight, labels.missing
    if not isinstance(labels.y_pred, Mapping):
        return ClassLabels(*columns, sets=sets)
    options: dict[str, Any] = {
        "threshold": labels.threshold,
        "inclusive": labels.inclusive,
        "pos_label": labels.pos_label,
    }
    return MostProbable(*columns, sets=sets, **options)


def scores_by_class(
    scores: Scores,
    kind: type[ClassScores] = ClassScores,
    *,
    probabilities: bool = False,
    sets: Sets = "refused",
) -> ClassScores:
    """The reader of the same columns as scores by class."""
    columns = scores.y_true, scores.y_pred, scores.sample_weight, scores.missing
    return kind(*columns, probabilities, sets=sets, pos_label=scores.pos_label)


def pair_counts(rows: Rows) -> pl.Expr:
    """One list of structs `truth, predicted, count`, for the pairs of classes that occur."""
    pairs = rows.kept(pl.struct(truth=rows.truth, predicted=rows.prediction))
    if rows.weight is None:
        table, count = pairs.alias("key").value_counts(name="count").implode(), _field("count").cast(pl.Int64)
    else:
        table, count = sums_by(pairs, {"count": rows.kept(rows.weight)}), _field("count")
    pair = _field("key").struct
    return table.list.eval(pl.struct(truth=pair.field("truth"), predicted=pair.field("predicted"), count=count))


def counts_by_class(rows: Rows, truth: pl.DataType) -> pl.Expr:
    """One list of structs `key, tp, fp, fn, tn`, for each class or label against the rest."""
    return label_counts(rows) if truth == pl.List else _class_counts(rows)


def classes_by_cell(rows: Rows, truth: pl.DataType) -> dict[str, pl.Expr]:
    """The Lists of the classes for which a row is a `tp`, an `fp` and an `fn`. For all others it is a `tn`."""
    if truth == pl.List:
        return label_cells(rows)
    right = rows.truth == rows.prediction
    cells = {"tp": (right, rows.truth), "fp": (~right, rows.prediction), "fn": (~right, rows.truth)}
    return {name: pl.when(holds).then(pl.concat_list(label)) for name, (holds, label) in cells.items()}


def class_order(names: pl.Expr) -> list[pl.Expr]:
    """Sort keys that put the class "2" before "10"."""
    return [names.cast(pl.Int128, strict=False), names]


_COUNTS = Counts(_field("tp"), _field("fp"), _field("fn"), _field("tn"))


def _class_counts(rows: Rows) -> pl.Expr:
    """One list of structs `key, tp, fp, fn, tn`, for each class against the rest."""
    truth, predicted, count = _field("truth"), _field("predicted"), _field("count").cast(pl.Float64)
    right, wrong, none = count * (truth == predicted), count * (truth != predicted), count * 0
    cells = {"tp": right.append(none), "fp": none.append(wrong), "fn": wrong.append(none)}
    table = pair_counts(rows).list.agg(sums_by(truth.append(predicted), cells))

    def of_others(counts: pl.Expr) -> pl.Expr:
        return counts.cum_sum().shift(1, fill_value=0) + counts.cum_sum(reverse=True).shift(-1, fill_value=0)

    # Unlike the total minus the other cells, this is exactly 0 where either column holds one class.
    tp, fp, fn = _COUNTS.tp, _COUNTS.fp, _COUNTS.fn
    tn = pl.min_horizontal(of_others(tp + fn) - fp, of_others(tp + fp) - fn).clip(lower_bound=0)
    return table.list.eval(pl.struct(key=_field("key"), tp=tp, fp=fp, fn=fn, tn=tn))


def _mean(formula: OfCounts, classes: Counts, average: Average | None) -> pl.Expr:
    if average == "micro":
        return formula(Counts(classes.tp.sum(), classes.fp.sum(), classes.fn.sum(), classes.tn.sum()))
    value = formula(classes)
    return mean_where_defined(value, classes.tp + classes.fn) if average == "weighted" else value.mean()


def _of_both_classes(formula: OfCounts, c: Counts, average: Average | None) -> pl.Expr:
    """`_mean` for two classes, elementwise, so that it serves every threshold at once."""
    classes = [c, Counts(c.tn, c.fn, c.fp, c.tp)]
    occurs = [one.tp + one.fp + one.fn > 0 for one in classes]
    if average == "micro":
        return formula(Counts(c.tp + c.tn, c.fp + c.fn, c.fp + c.fn, (c.tp + c.tn) * pl.all_horizontal(occurs)))
    values = [pl.when(occurring).then(formula(one)) for one, occurring in zip(classes, occurs, strict=True)]
    weights = [one.tp + one.fn if average == "weighted" else pl.lit(1.0) for one in classes]
    return ratio(
        pl.sum_horizontal(value * weight for value, weight in zip(values, weights, strict=True)),
        pl.sum_horizontal(value.is_not_null() * weight for value, weight in zip(values, weights, strict=True)),
    )
