"""The confusion counts of rows that have several labels each: per label, per row, or pooled.

Here `rows.truth` is a sorted List of labels' names. `rows.prediction` is a struct of such a List, `labels`, and of
`n_labels`, the number of all labels if scores or an Enum tell it. A label's *outcome* in a row is `tp`, `fp` or `fn`,
or `tn` if neither List holds it. `bind` computes some columns once, and hands them to a formula by name.
"""

from collections.abc import Callable
from functools import reduce

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, mean_where_defined, ratio
from plframe_eval.inputs.classes import predicted_set
from plframe_eval.metrics.binding import Bound, bind, sums_by
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.recipes import OfCounts

_OUTCOMES = ("tp", "fp", "fn")


def whole_set_accuracy(rows: Rows) -> pl.Expr:
    """The share of rows whose predicted labels are exactly the true ones."""
    return ratio(rows.count(rows.truth == rows.prediction.struct["labels"]), rows.total)


def label_counts(rows: Rows) -> pl.Expr:
    """One list of structs `key, tp, fp, fn, tn`, for each label that occurs in either column."""

    def table(columns: Bound) -> pl.Expr:
        weight = columns["weight"]

        def flat(lists_of: Callable[[str], pl.Expr]) -> pl.Expr:
            """The elements of each outcome's lists, end to end."""
            parts = [lists_of(outcome).explode(empty_as_null=False, keep_nulls=False) for outcome in _OUTCOMES]
            return reduce(pl.Expr.append, parts)

        def weights(wanted: str) -> pl.Expr:
            """Beside each of the `labels`, its row's weight if it has the `wanted` outcome, and else 0."""
            return flat(lambda outcome: (weight * (outcome == wanted)).repeat_by(columns[outcome].list.len()))

        labels = flat(columns.__getitem__)
        terms = {outcome: weights(outcome) for outcome in _OUTCOMES} | {"rows": labels.is_not_null()}
        sums = sums_by(labels, terms).explode(empty_as_null=False).struct.field
        # Counting the rows shows where the difference of the weights is only rounding.
        tn = (weight.sum() - sums("tp") - sums("fp") - sums("fn")).clip(0) * (sums("rows") < weight.len())
        return pl.struct(*map(sums, ["key", *_OUTCOMES]), tn=tn).implode()

    return _with_outcomes(rows, table)


def pooled(formula: OfCounts, rows: Rows) -> pl.Expr:
    """The formula of the counts summed over all rows and labels."""

    def value(columns: Bound) -> pl.Expr:
        return formula(Counts(*((count * columns["weight"]).sum() for count in _row_counts(columns))))

    return _with_outcomes(rows, value)


def mean_of_rows(formula: OfCounts, rows: Rows) -> pl.Expr:
    """The mean of the formula of each row's own counts, over the rows where it is defined."""

    def value(columns: Bound) -> pl.Expr:
        return mean_where_defined(formula(Counts(*_row_counts(columns))), columns["weight"])

    return _with_outcomes(rows, value)


def labels_by_outcome(rows: Rows) -> dict[str, pl.Expr]:
    """Each row's labels that are a `tp`, an `fp` and an `fn`, as Lists."""
    predicted = rows.prediction.struct["labels"]
    return {
        "tp": rows.truth.list.set_intersection(predicted),
        "fp": predicted.list.set_difference(rows.truth),
        "fn": rows.truth.list.set_difference(predicted),
    }


def stand_ins(rows: Rows) -> dict[str, pl.Expr]:
    """A `truth` and a `prediction` with each row's own counts but numbered labels, so that few of them differ."""
    outcomes = labels_by_outcome(rows)
    tp, fp, fn = (labels.list.len() for labels in outcomes.values())

    def numbered(start: pl.Expr, end: pl.Expr) -> pl.Expr:
        return pl.int_ranges(start, end).cast(pl.List(pl.String)).list.sort()

    n_labels = _n_labels(outcomes | {"n_labels": rows.prediction.struct["n_labels"]})
    return {"truth": numbered(fn * 0, fn + tp), "prediction": predicted_set(numbered(fn, fn + tp + fp), n_labels)}


def _with_outcomes(rows: Rows, formula: Callable[[Bound], pl.Expr]) -> pl.Expr:
    """A formula of these columns of the rows that count: their labels by outcome, `weight` and `n_labels`."""
    columns = labels_by_outcome(rows) | {"weight": rows.weight_or_one, "n_labels": rows.prediction.struct["n_labels"]}
    return bind({name: rows.kept(column).implode() for name, column in columns.items()}, formula)


def _row_counts(columns: Bound) -> list[pl.Expr]:
    """How many of the labels are a `tp`, an `fp`, an `fn` and a `tn` in each row."""
    tp, fp, fn = (columns[outcome].list.len().cast(pl.Float64) for outcome in _OUTCOMES)
    return [tp, fp, fn, _n_labels(columns) - tp - fp - fn]


def _n_labels(columns: Bound) -> pl.Expr:
    """The number of all labels: the known one, or that of the labels which occur if it is greater."""
    occurring = pl.concat_list(columns[outcome] for outcome in _OUTCOMES).explode().drop_nulls().n_unique()
    return pl.max_horizontal(columns["n_labels"].max(), occurring)
