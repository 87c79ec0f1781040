"""From a label metric's formula for one class against the rest to its recipe, for two classes or for several.

The formula is a function of `Counts`: the expressions `tp, fp, fn, tn`. A recipe is a reader, which checks the columns
and gives them as `Rows`, and a formula of a kind that tells the engine how to compute it:

- `FromCounts` needs only the four counts of a binary problem.
- `FromOrder` needs the scores in order, here to call the `top` share of the rows positive.
- `FromTable` needs the count of each pair of true and predicted class.
- `FromGroup` needs all of a group's rows.

A table inside an expression is one list of structs, and `field(name)` reads a column of it.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeAlias, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice
from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.class_scores import Prediction, key_name, pair_labels
from plframe_eval.inputs.classes import ClassLabels, MostProbable, PositiveCalled, Sets, refuse_by_class
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.guard import with_dtypes
from plframe_eval.inputs.readers import Labels, Reader, Refusal, Scores
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import require_number
from plframe_eval.metrics.binding import field, lower_half, packed, struct_of, sum_beyond, sums_by, upper_half
from plframe_eval.metrics.classes.label_sets import label_counts, labels_by_outcome, mean_of_rows, pooled
from plframe_eval.metrics.order.score_counts import Counts, Positives
from plframe_eval.metrics.parameters import Average, ClassOptions
from plframe_eval.metrics.recipes import FromCounts, FromGroup, FromOrder, FromTable, OfCounts, OfRows, Recipe, Share

OfMatches: TypeAlias = Callable[[pl.Expr], pl.Expr]

_COUNTS = Counts(*map(field, ["tp", "fp", "fn", "tn"]))


def of_labels(
    y_true: Column,
    y_pred: Prediction,
    formula: OfCounts,
    options: ClassOptions,
    *,
    overall: OfCounts | None = None,
    of_sets: OfRows | None = None,
    of_matches: OfMatches | None = None,
    reader: Callable[..., Labels] = Labels,
) -> Recipe:
    """The recipe of a formula of the binary counts, or of its average if `average` or scores by class ask for one.

    `overall` is for a metric with a definition of its own for several classes. It aggregates their counts. `of_sets` is
    for one with its own definition for several labels a row. `of_matches` is for one whose `overall` is a share of the
    rows: it says which, from whether each is right.
    """
    labels = reader(y_true, y_pred, **options)
    average = labels.average
    by_class = isinstance(y_pred, Mapping)
    if average is None and not by_class:
        return of_counts(labels, formula)
    require_choice("average", average or "macro", get_args(Average))
    recipe = _of_classes(labels, formula, overall, of_sets, of_matches)

    if by_class:
        refuse_by_class(top=labels.top, pos_label=None if average is None else labels.pos_label)
        if average is None and overall is None and pair_labels(y_pred) is not None:
            return _of_two_scores(labels, formula, recipe)
    if by_class or (labels.threshold is None and labels.top is None):
        return recipe

    # What is left is one score that is cut in two, which makes two classes to average over.
    if average in ("per_class", "samples"):
        reason = (
            f"a value for each {'class' if average == 'per_class' else 'row'} needs predicted labels, not one score "
            "and a threshold. Make them first, as with pl.col(...) >= 0.5."
        )
        return replace(recipe, reader=labels.read_as(Refusal, reason=reason))
    both = of_counts(labels, formula if overall else partial(_mean_of_both, formula, average))
    return replace(both, of_each_class=recipe.of_each_class if labels.top is None else None)


def of_counts(labels: Labels, formula: OfCounts) -> Recipe:
    """The recipe of a formula of the binary counts. With `top`, that share of the rows is called positive."""
    if labels.top is None:
        return FromCounts(labels, formula)
    top = top_share(labels)

    def of_order(at: Positives) -> pl.Expr:
        total = (at.positives + at.negatives).cast(pl.Float64)
        tp = at.sum(at.in_top(top)).fill_null(0.0)
        fn = at.sum(1 - at.in_top(top)).fill_null(0.0)
        fp = (top * total - tp).clip(0, at.negatives)
        tn = ((1 - top) * total - fn).clip(0, at.negatives)
        # Each count is a long expression, and a formula may mention it a dozen times. In a list it is computed once.
        return pl.list(pl.struct(tp=tp, fp=fp, fn=fn, tn=tn)).list.eval(formula(_COUNTS)).list.first()

    return FromOrder(labels.read_as(Scores), of_order)


def top_share(labels: Labels) -> float:
    """The share of the rows that `top` calls positive, for a metric that was given that option."""
    top = require_number("top", labels.top, least=0, most=1)
    if labels.threshold is not None:
        raise InputError("top= and threshold= each say which rows are positive. Pass one of them.")
    return top


def class_reader(labels: Reader, *, sets: Sets = "refused") -> Reader:
    """The reader that gives the names of the true and the predicted class, from labels or from scores by class."""
    return labels.read_as(MostProbable if isinstance(labels.y_pred, Mapping) else ClassLabels, sets=sets)


def pair_counts(rows: Rows) -> pl.Expr:
    """One list of structs `truth, predicted, count`, for the pairs of classes that occur."""
    if rows.numbers is None:
        pairs = rows.kept(pl.struct(truth=rows.truth, predicted=rows.prediction))
        names = field("key")
    else:
        # Only the pairs that occur get names, and one integer is quicker to count than a struct.
        pairs = rows.kept(packed(*rows.numbers))
        names = pl.struct(
            truth=upper_half(field("key")).cast(pl.String), predicted=lower_half(field("key")).cast(pl.String)
        )
    count = field("count")
    if rows.weight is None:
        table = pairs.alias("key").value_counts(name="count").implode()
        count = count.cast(pl.Int64)
    else:
        table = sums_by(pairs, {"count": rows.kept(rows.weight)})
    return table.list.eval(names.struct.with_fields(count=count))


def counts_by_class(rows: Rows, truth: pl.DataType) -> pl.Expr:
    """One list of structs `key, tp, fp, fn, tn`, for each class or label against the rest, given the truth's type."""
    if truth == pl.List:
        return label_counts(rows)
    # Each pair comes twice: for its true class, as a `tp` or an `fn`, and then for its predicted class, as an `fp`.
    actual = field("truth")
    predicted = field("predicted")
    count = field("count").cast(pl.Float64)
    right = count * (actual == predicted)
    wrong = count * (actual != predicted)
    zero = count * 0
    terms = {"tp": right.append(zero), "fp": zero.append(wrong), "fn": wrong.append(zero)}
    table = pair_counts(rows).list.agg(sums_by(actual.append(predicted), terms))
    return table.list.eval(pl.element().struct.with_fields(tn=true_negatives(_COUNTS)))


def true_negatives(classes: Counts) -> pl.Expr:
    """Each class's `tn` against the rest, from the other three counts, which have a row for each class."""

    def of_others(counts: pl.Expr) -> pl.Expr:
        return sum_beyond(counts, "before") + sum_beyond(counts, "after")

    # Unlike the total minus the other three counts, this is exactly 0 where either column holds one class.
    tn = pl.min_horizontal(of_others(classes.positives) - classes.fp, of_others(classes.called) - classes.fn)
    return tn.clip(0)


def classes_by_outcome(rows: Rows, truth: pl.DataType) -> dict[str, pl.Expr]:
    """The Lists of the classes for which a row is a `tp`, an `fp` and an `fn`. For all others it is a `tn`."""
    if truth == pl.List:
        return labels_by_outcome(rows)
    is_right = rows.truth == rows.prediction
    actual = pl.concat_list(rows.truth)
    return {
        "tp": pl.when(is_right).then(actual),
        "fp": pl.when(~is_right).then(pl.concat_list(rows.prediction)),
        "fn": pl.when(~is_right).then(actual),
    }


def class_order(names: pl.Expr) -> list[pl.Expr]:
    """Sort keys that put the class "2" before "10"."""
    return [names.cast(pl.Int128, strict=False), names]


def _of_classes(
    labels: Labels, formula: OfCounts, overall: OfCounts | None, of_sets: OfRows | None, of_matches: OfMatches | None
) -> FromTable:
    """The recipe for any number of classes, or of labels a row. The arguments are those of `of_labels`."""
    average = labels.average

    def of_all_counts(truth: pl.DataType) -> OfCounts | None:
        """The formula of every class's counts that gives the value; None if that needs each row's labels."""
        if average == "per_class":
            return formula
        if truth == pl.List and (of_sets or average in ("micro", "samples")):
            return None
        return overall if overall and truth != pl.List else partial(_mean_of_classes, formula, average)

    def value(rows: Rows, truth: pl.DataType) -> pl.Expr:
        of_all = of_all_counts(truth)
        if of_all is None:
            return of_sets(rows) if of_sets else (pooled if average == "micro" else mean_of_rows)(formula, rows)
        if of_matches and of_all is overall and rows.is_right is not None:
            return _share_of_rows(rows, of_matches(rows.is_right))
        classes = counts_by_class(rows, truth).list
        if average != "per_class":
            return classes.agg(of_all(_COUNTS))
        values = struct_of({"class": field("key"), "value": of_all(_COUNTS)})
        return classes.eval(values.sort_by(class_order(field("key"))))

    return FromTable(
        class_reader(labels, sets="required" if average == "samples" else "allowed"),
        lambda rows: with_dtypes(partial(value, rows), rows.truth),
        of_all_counts,
        is_list=average == "per_class",
        is_share=average != "per_class" and overall is not None and isinstance(formula, Share),
        of_each_class=formula if overall is None and average in (None, "macro", "weighted") else None,
    )


def _share_of_rows(rows: Rows, mask: pl.Expr) -> pl.Expr:
    # This streams, so it needs the counts that cannot wrap.
    count = replace(rows, reduce=Reducer()).count
    # The total weight, summed in another order, could round to less than the part.
    part = count(mask)
    return ratio(part, part + count(~mask))


def _of_two_scores(labels: Labels, formula: OfCounts, of_classes: FromTable) -> Recipe:
    """The recipe for scores of two classes, which are a binary problem."""
    refuse_by_class(threshold=labels.threshold)
    if isinstance(labels.y_pred, Mapping) and labels.y_pred:
        return FromCounts(labels.read_as(PositiveCalled), formula)

    # The scores are a List, and only its rows tell whether it has two classes or more.
    def by_width(rows: Rows) -> pl.Expr:
        positive = key_name(1 if labels.pos_label is None else labels.pos_label, pl.Int64())
        binary = replace(rows, truth=rows.truth == positive, prediction=rows.prediction == positive)
        is_pair = rows.max(rows.matrix.width) == 2
        return pl.when(is_pair).then(formula(FromCounts.counts(binary))).otherwise(of_classes.formula(rows))

    return FromGroup(of_classes.reader, by_width)


def _mean_of_classes(formula: OfCounts, average: str | None, classes: Counts) -> pl.Expr:
    """The average of the formula, from counts that have a row for each class."""
    if average == "micro":
        return formula(Counts(*(count.sum() for count in vars(classes).values())))
    value = formula(classes)
    return mean_where_defined(value, classes.positives) if average == "weighted" else value.mean()


def _mean_of_both(formula: OfCounts, average: str | None, c: Counts) -> pl.Expr:
    """The average of the formula over two classes, elementwise, so that it serves every threshold at once."""
    classes = [c, Counts(c.tn, c.fn, c.fp, c.tp)]
    occur = [counts.called + counts.fn > 0 for counts in classes]
    if average == "micro":
        right = c.tp + c.tn
        wrong = c.fp + c.fn
        return formula(Counts(right, wrong, wrong, right * pl.all_horizontal(occur)))
    terms = []
    weights = []
    for counts, occurs in zip(classes, occur, strict=True):
        value = pl.when(occurs).then(formula(counts))
        weight = counts.positives if average == "weighted" else pl.lit(1.0)
        terms.append(value * weight)
        weights.append(value.is_not_null() * weight)
    return ratio(pl.sum_horizontal(terms), pl.sum_horizontal(weights))
