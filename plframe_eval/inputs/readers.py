"""Readers, which turn the columns that a user names into the checked `Rows` that a formula is written in.

`Reader.read` applies the rules that all metrics share, for missing values and weights. A subclass's `interpret` adds
the rules for its kind of truth and prediction. It gets each column as `Values`, an expression with its name and type,
or as `Elements` if it holds lists. A wrong type raises at once. A rule about the values is noted as a `Check`, an
aggregate that raises when the query runs, and `read` hands on all that were noted.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, NoReturn, TypeVar

import polars as pl

from plframe_eval.errors import InputError, keyword, require_choice, show, worded
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import ClassArray, Prediction, is_by_position, score_columns
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.guard import Check, finite
from plframe_eval.inputs.labels import Label, check_labels, is_positive, require_same_kind, scores_advice
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import (
    FINITE,
    PROBABILITIES,
    WEIGHTS,
    Elements,
    Limits,
    Missing,
    Values,
    check_total_weight,
    require_threshold,
)

AnyReader = TypeVar("AnyReader", bound="Reader")

NO_TRUTH_TYPE = pl.Enum(["y_true=None"])
NO_TRUTH = pl.lit("y_true=None", NO_TRUTH_TYPE).alias("y_true")
"""The column that stands for `y_true=None`. Its type marks it, so it is still known in a copy or a derived call."""


@dataclass(frozen=True, eq=False)
class Reader(ABC):
    """A metric's columns and shared options, as the user gave them. Each subclass uses the options that it needs."""

    y_true: Column
    y_pred: Prediction
    sample_weight: Column | None = None
    missing: Missing = "raise"
    pos_label: Label | None = None
    threshold: float | None = None
    inclusive: bool = True
    _: KW_ONLY
    top: float | None = None
    average: str | None = None
    extras: Mapping[str, Column] = field(default_factory=dict)
    """The options that have a value per row, by name."""
    extra_limits: Limits | None = FINITE
    """The numbers that the extras may hold. With None they arrive unchecked and in their own types."""
    overflow: str | None = None
    """The error for a value that is infinite or NaN, if the formula's sums can overflow."""
    needs_truth: bool = True
    """Whether `y_true=None` is refused."""

    @property
    def columns(self) -> list[Column]:
        """The truth, the predictions, the extras, then the weights if there are any."""
        weights = [] if self.sample_weight is None else [self.sample_weight]
        return [self.y_true, *score_columns(self.y_pred), *self.extras.values(), *weights]

    @property
    def reads_elements(self) -> bool:
        """Whether the rules reach into a truth or prediction that holds lists."""
        return True

    def read_as(self, kind: type[AnyReader], **changes: Any) -> AnyReader:
        """A reader of another kind, with the same columns and options but for the `changes`."""
        return kind(**vars(self) | changes)

    def validate(self) -> None:
        """Refuse the arguments that are wrong whatever the data."""
        require_choice("missing", self.missing, ["raise", "drop"])
        self.validate_prediction()
        if self.threshold is not None:
            require_threshold(self.threshold)

    def validate_prediction(self) -> None:
        """Refuse a prediction whose form does not suit this reader."""
        if isinstance(self.y_pred, Mapping):
            raise InputError("takes one column of predictions, not one for each class. Pass one of them.")

    def read(self, dtypes: Sequence[pl.DataType], reduce: Reducer) -> Rows:
        """The rows with all their checks, given the types of `columns` and what makes their aggregates."""
        has_truth = dtypes[0] != NO_TRUTH_TYPE
        if self.needs_truth and not has_truth:
            refuse_without_truth()
        checks: list[Check] = []
        columns = []
        for column, expr, dtype in zip(self.columns, _broadcast(self.columns), dtypes, strict=True):
            values = Values(name_of(column), expr, dtype, reduce, checks)
            # A column of nothing but nulls has no type, so it gets one that every rule accepts.
            columns.append(
                replace(values, expr=expr.cast(pl.Float64), dtype=pl.Float64()) if dtype == pl.Null else values
            )
        # A recorder keeps the first size that it is asked for, and that of a bare column computes nothing.
        reduce.size(columns[0].expr)
        if self.reads_elements:
            columns[:2] = map(Elements.if_nested, columns[:2])

        complete = self.complete_rows(columns)
        if complete is not None:
            columns = [values.only(complete) for values in columns]
        weight = None if self.sample_weight is None else columns.pop().within(WEIGHTS)
        extras = {}
        for option in reversed(list(self.extras)):
            values = columns.pop()
            extras[option] = values.expr if self.extra_limits is None else values.within(self.extra_limits)
        if not has_truth:
            columns[0] = self.in_place_of_truth(*columns[:2])
        rows = self.interpret(*columns)
        has_truth = has_truth and rows.has_truth
        rows = replace(rows, weight=weight, complete=complete, extras=extras, reduce=reduce, has_truth=has_truth)
        return replace(rows, checks=(*checks, *self.check_scale(rows)))

    def complete_rows(self, columns: list[Values]) -> pl.Expr | None:
        """With `missing="drop"`, which rows stay. Otherwise None, having checked that nothing is missing."""
        if self.missing == "drop":
            return ~pl.any_horizontal(values.is_missing for values in columns)
        for values in columns:
            values.check_complete()
        return None

    def in_place_of_truth(self, absent: Values, prediction: Values) -> Values:
        """For a formula that ignores the truth and has none: a column that passes the rules of `interpret`."""
        if isinstance(self.y_pred, Mapping):
            raise InputError("scores by class need the true classes. Pass those, or the predicted labels.")
        return prediction

    @abstractmethod
    def interpret(self, truth: Values, prediction: Values) -> Rows:
        """The truth and the prediction as formulas see them. `read` adds the weights, the extras and the checks."""

    def check_scale(self, rows: Rows) -> list[Check]:
        """The checks that a group's total weight is neither too large nor too small for Float64 arithmetic."""
        return [] if self.sample_weight is None else [check_total_weight(name_of(self.sample_weight), rows.total)]

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        """The checks that a formula's value neither overflowed nor vanished."""
        return [] if self.overflow is None else [finite(value, self.overflow)]


@dataclass(frozen=True, eq=False)
class Refusal(Reader):
    """Refuses a call once its query is planned. Until then, one column could turn out to hold scores by class."""

    reason: str = field(kw_only=True)

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        raise InputError(self.reason)


class AsGiven(Reader):
    """The columns as they are. Scores by class become one struct, unless they were given as one column of lists."""

    @property
    def reads_elements(self) -> bool:
        return isinstance(self.y_pred, ClassArray)

    def validate_prediction(self) -> None:
        """Any form will do."""

    def in_place_of_truth(self, absent: Values, prediction: Values) -> Values:
        return absent

    def interpret(self, truth: Values, *predictions: Values) -> Rows:
        if isinstance(self.y_pred, Mapping) and not is_by_position(self.y_pred):
            return Rows(truth.expr, struct_of_scores(self.y_pred, predictions, map(str, self.y_pred)))
        return Rows(truth.expr, predictions[0].expr)


class Numbers(Reader):
    """Truth and prediction are finite Float64s."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        return Rows(truth.within(FINITE), prediction.within(FINITE))


class Errors(Numbers):
    """Numbers for a formula that is infinite or NaN only where its sums overflow or vanish, which is refused."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        weighted = "" if self.sample_weight is None else f", weighted by {show(name_of(self.sample_weight))},"
        message = (
            f"the errors of {show(name_of(self.columns[1]))} from {show(name_of(self.y_true))}{weighted} are "
            "too large or too small for Float64 arithmetic. Rescale the columns to be nearer to 1."
        )
        return [finite(value, message)]


class Scores(Reader):
    """The truth says whether a row is positive; the prediction is the score in its own type."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        return Rows(self.positives(truth), prediction.score().expr)

    def in_place_of_truth(self, absent: Values, prediction: Values) -> Values:
        return replace(absent, expr=absent.expr.to_physical() > 0, dtype=pl.Boolean())

    def positives(self, truth: Values) -> pl.Expr:
        """Whether each row is positive, with a check that the truth holds two labels of which that one is clear."""
        if truth.dtype != pl.Boolean:
            check_labels([truth], self.pos_label)
        return is_positive(truth, self.pos_label)


class Probabilities(Scores):
    """The truth says whether a row is positive; the prediction is a Float64 from 0 to 1."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        positive = self.positives(truth)
        probability = prediction.within(PROBABILITIES)
        if prediction.dtype.is_decimal():
            # By way of text, a Decimal on a bin's edge rounds to the same float as the edge.
            probability = prediction.expr.cast(pl.String).cast(pl.Float64)
        return Rows(positive, probability, given_as=prediction.dtype)


class Relevance(Scores):
    """For ranked lists: the truth is an item's gain, a Float64 that is not negative, and the prediction its score.

    With `missing="drop"`, an item without a score is still part of the truth. Its score is null.
    """

    def validate_prediction(self) -> None:
        # Beside one true id a row, a list of integer ids has been taken for scores by class.
        if isinstance(self.y_pred, ClassArray) and is_by_position(self.y_pred):
            self._refuse_lists(self.y_pred.column)
        super().validate_prediction()

    def read(self, dtypes: Sequence[pl.DataType], reduce: Reducer) -> Rows:
        if isinstance(dtypes[1], pl.List | pl.Array):
            self._refuse_lists(self.columns[1])
        return super().read(dtypes, reduce)

    def _refuse_lists(self, prediction: Column) -> NoReturn:
        """Refuse a row for each query, whose prediction is a list, and show how to get a row for each item."""
        listed = show(name_of(prediction))
        if not self.needs_truth:
            raise InputError(f"{listed} holds lists, but each sample needs a row. Use frame.explode({listed}).")
        relevant = show(name_of(self.y_true))
        raise InputError(
            f"{listed} holds lists, but each item needs a row with its score. If they are lists of scores, use "
            f'frame.explode({relevant}, {listed}). If they are ids, best first, and "user" says whose list it is:\n'
            f'    ranked = frame.select("user", item={listed}).explode("item").drop_nulls()\n'
            '    ranked = ranked.with_columns(score=-pl.int_range(pl.len()).over("user"))\n'
            f'    truth = frame.select("user", item=pl.concat_list({relevant})).explode("item").drop_nulls()\n'
            '    rows = pe.join_truth({"model": ranked}, truth, query="user", item="item")\n'
            'Then pass rows, "relevance" and "model", with query="user" and missing="drop".'
        )

    def complete_rows(self, columns: list[Values]) -> pl.Expr | None:
        truth, score = columns
        if self.missing == "drop":
            return ~truth.is_missing
        truth.check_complete()
        # The usual advice, to fill the scores, would rank the unlisted relevant items, which flatters the model.
        score.check_complete(
            f"If the model did not list those items, pass {keyword('missing', 'drop')}: a relevant one is then a miss."
        )
        return None

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        if self.missing == "drop":
            prediction = prediction.only(~prediction.is_missing)
        limits = Limits("finite relevance that is not negative", f"For labels, pass {keyword('pos_label')}.", low=0)
        gain = truth.within(limits) if self.pos_label is None else self.positives(truth).cast(pl.Float64)
        return Rows(gain, prediction.score().expr)


class Labels(Scores):
    """Truth and prediction say whether a row is positive, and whether it was called positive."""

    def in_place_of_truth(self, absent: Values, prediction: Values) -> Values:
        return prediction if self.threshold is None else super().in_place_of_truth(absent, prediction)

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        if isinstance(truth, Elements):
            average = worded('average="micro"', command="--metric NAME,average=micro")
            raise InputError(
                f"{show(truth.name)} holds several labels a row, so this needs a metric that averages "
                f'over them. Pass {average}, "macro", "weighted" or "samples", with predicted labels, or with scores '
                "by class and a threshold."
            )
        if self.threshold is not None:
            return Rows(self.positives(truth), prediction.reaches(self.threshold, inclusive=self.inclusive))
        positive = is_positive(truth, self.pos_label)
        if prediction.dtype == pl.Boolean and truth.dtype != pl.Boolean:
            # A Boolean prediction means "called positive" beside any coding of the truth.
            if self.pos_label == 0:
                raise InputError(
                    f"with {keyword('pos_label', 0)}, true in {show(prediction.name)} could mean the "
                    f"label 1 or the positive class. Cast it to the type of {show(truth.name)}."
                )
            return Rows(self.positives(truth), prediction.expr)
        require_same_kind(truth, prediction)
        advice = f"{scores_advice(prediction)} For a metric over all the classes, pass {keyword('average')}."
        check_labels([truth, prediction], self.pos_label, advice)
        return Rows(positive, is_positive(prediction, self.pos_label))


def or_no_truth(y_true: Column | None) -> Column:
    """The truth's column, or the one that stands for None."""
    return NO_TRUTH if y_true is None else y_true


def refuse_without_truth() -> NoReturn:
    """Refuse `y_true=None` for something that reads the truth."""
    column = worded("y_true", command="--target")
    raise InputError(
        f"needs the true values, and none were given. Pass their column as {column}. "
        'For results that are already scored, ask for the metric "mean".'
    )


def struct_of_scores(scores: Mapping[Any, Column], columns: Sequence[Values], names: Iterable[str]) -> pl.Expr:
    """Scores by class as a struct with a field of each name. `columns` hold them: one for each class, or one Array."""
    exprs = [values.expr for values in columns]
    by_class = replace(scores, column=exprs[0]).values() if isinstance(scores, ClassArray) else exprs
    return pl.struct(score.alias(name) for score, name in zip(by_class, names, strict=True))


def _broadcast(columns: list[Column]) -> list[pl.Expr]:
    """The columns, with a constant such as `pl.lit(0.5)` or a mean repeated once per row. Else it would count once."""
    exprs = list(map(as_expr, columns))
    are_scalar = list(map(_may_be_scalar, exprs))
    if not any(are_scalar):
        return exprs
    anchors = [exprs[are_scalar.index(False)]] if False in are_scalar else exprs
    every_row = pl.when(pl.all_horizontal(anchor.is_null() | anchor.is_not_null() for anchor in anchors))
    return [every_row.then(expr) if is_scalar else expr for expr, is_scalar in zip(exprs, are_scalar, strict=True)]


def _may_be_scalar(column: pl.Expr) -> bool:
    try:
        return column.meta.is_scalar()
    except pl.exceptions.PolarsError:
        # Without the frame's schema, Polars cannot tell for an expression that depends on types, as ours do.
        return True
