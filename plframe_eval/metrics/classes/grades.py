"""Cohen's kappa for grades: classes with an order, where a disagreement counts by its distance.

A recipe is a reader, which checks the columns and gives them as `Rows`, and a formula. `pair_counts` gives a list of
structs `truth, predicted, count`, and `field(name)` reads a column of such a list. `sums_by` makes another list, of
each distinct `key` in order and the sums of some terms.
"""

from dataclasses import replace
from functools import partial

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.readers import Labels, Reader
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.binding import field, sum_beyond, sums_by
from plframe_eval.metrics.classes.averaging import class_reader, pair_counts
from plframe_eval.metrics.recipes import FromTable, Recipe


def weighted_kappa(labels: Labels, *, squared: bool) -> Recipe:
    """The recipe of kappa with linear or `squared` distances, for the columns and options of `labels`."""
    if labels.threshold is not None or labels.top is not None or labels.average in ("per_class", "samples"):
        raise InputError(
            "weights= gives one value for predicted grades, so it takes no threshold and no value per "
            "class or row. Leave one of them out."
        )
    return FromTable(labels.read_as(_Grades), partial(_agreement, squared=squared))


class _Grades(Reader):
    """Truth and prediction are Int64s: the true and the predicted class, as whole numbers or an Enum's positions."""

    @property
    def _names(self) -> Reader:
        """The reader of the classes' names. Grades have no positive label."""
        return class_reader(replace(self, pos_label=None))

    def validate_prediction(self) -> None:
        self._names.validate_prediction()

    def interpret(self, truth: Values, *predictions: Values) -> Rows:
        names = self._names.interpret(truth, *predictions)
        if is_text(truth.dtype) and truth.dtype != pl.Enum:
            raise InputError(
                f"weights= measures the distance between grades, and the text in {show(truth.name)} "
                "has no order. Cast it to pl.Enum with the grades in order, or to integers."
            )

        def grade(name: pl.Expr) -> pl.Expr:
            if truth.dtype == pl.Enum:
                return name.cast(truth.dtype, strict=False).to_physical().cast(pl.Int64)
            return name.replace({"false": "0", "true": "1"}).cast(pl.Int64, strict=False)

        def message(unknown: str) -> str:
            return f"the predicted class {show(unknown)} is not a grade of {show(truth.name)}. Recode it."

        predicted = grade(names.prediction)
        unknown = truth.reduce.min(pl.when(predicted.is_null()).then(names.prediction))
        truth.check(unknown.is_not_null(), message, unknown=unknown)
        return Rows(grade(names.truth), predicted)


def _agreement(rows: Rows, *, squared: bool) -> pl.Expr:
    """1 - the mean distance between the two grades of a row / that between the grades of any two rows."""
    share = field("count") / field("count").sum()
    distance = (field("truth") - field("predicted")).abs().cast(pl.Float64)
    observed = share.dot(distance**2 if squared else distance)
    # A table of each grade's share of the truth and of the predictions.
    grades = field("truth").append(field("predicted"))
    shares = sums_by(grades, {"true": share.append(share * 0), "called": (share * 0).append(share)})
    expected = shares.list.agg(_distance_by_chance(field("true"), field("called"), squared=squared))
    return pair_counts(rows).list.agg((1 - ratio(observed, expected)).clip(-1, 1))


def _distance_by_chance(true: pl.Expr, called: pl.Expr, *, squared: bool) -> pl.Expr:
    """The mean distance between two independent grades, from each grade's share of the two columns."""
    grade = (field("key") - field("key").first()).cast(pl.Float64)
    if squared:
        # It is the sum of their variances and of the squared distance of their means.
        true_variance, called_variance = (shares.dot((grade - shares.dot(grade)) ** 2) for shares in (true, called))
        return true_variance + called_variance + (true - called).dot(grade) ** 2
    # The gap above a grade counts as often as one of the two lies below it and the other above.
    true_above, called_above = (sum_beyond(shares, "after") for shares in (true, called))
    return ((grade.shift(-1) - grade) * (true.cum_sum() * called_above + called.cum_sum() * true_above)).sum()
