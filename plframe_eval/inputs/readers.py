"""From the columns that a user names to checked `Rows`, one reader for each kind of metric."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, keyword, require_choice, show, worded
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.class_scores import ClassArray, score_columns
from plframe_eval.inputs.class_scores import Prediction as Prediction
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.guard import Check, finite
from plframe_eval.inputs.labels import Label, check_labels, is_positive, require_same_kind, scores_advice
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Elements, Missing, Values, check_total_weight, require_number, require_threshold

Reading: TypeAlias = tuple[pl.Expr, pl.Expr, list[Check]]
"""The truth and the prediction as formulas see them, and the checks that they must pass."""


@dataclass(frozen=True, eq=False)
class Reader(ABC):
    """Applies the rules for missing values and weights; a subclass adds those for its truth and prediction."""

    y_true: Column
    y_pred: Prediction
    sample_weight: Column | None = None
    missing: Missing = "raise"
    extras: Mapping[str, Column | float] = field(default_factory=dict, kw_only=True)
    """The options that have a value per row, by name. A number stands for a column of that value."""
    raw_extras: bool = field(default=False, kw_only=True)
    """Whether those keep their types, as a user's own function expects."""

    @property
    def columns(self) -> list[Column]:
        """The truth, the predictions, the extras, then the weights if there are any."""
        extras = [
            one if isinstance(one, Column) else pl.lit(float(one)).alias(name) for name, one in self.extras.items()
        ]
        return [self.y_true, *self.predictions, *extras] + ([] if self.sample_weight is None else [self.sample_weight])

    @property
    def predictions(self) -> list[Column]:
        return list(self.y_pred.values()) if isinstance(self.y_pred, Mapping) else [self.y_pred]

    @property
    def reads_elements(self) -> bool:
        """Whether the rules reach into a truth or prediction that holds lists."""
        return True

    def validate(self) -> None:
        """Refuse the arguments that are wrong whatever the data."""
        require_choice("missing", self.missing, ["raise", "drop"])
        self.validate_prediction()
        for option, value in self.extras.items():
            if not isinstance(value, Column):
                require_number(option, value)

    def validate_prediction(self) -> None:
        if isinstance(self.y_pred, Mapping):
            raise InputError("takes one column of predictions, not one for each class. Pass one of them.")

    def read(self, dtypes: Sequence[pl.DataType], reduce: Reducer) -> Rows:
        """The rows, given the types of `columns`."""
        exprs = _broadcast([as_expr(column) for column in self.columns])
        columns = [
            Values(name_of(column), expr.cast(pl.Float64), pl.Float64(), reduce)
            if dtype == pl.Null
            else Values(name_of(column), expr, dtype, reduce)
            for column, expr, dtype in zip(self.columns, exprs, dtypes, strict=True)
        ]
        if self.reads_elements:
            columns[:2] = map(Elements.if_nested, columns[:2])
        complete, weight, checks = None, None, []
        if self.missing == "drop":
            complete = ~pl.any_horizontal(values.is_missing for values in self.required(columns))
            columns = [values.only(complete) for values in columns]
        else:
            checks += self.check_complete(columns)
        if self.sample_weight is not None:
            weights = columns.pop()
            weight = weights.number()
            checks.append(weights.check_weights())
        extras = {}
        for option in reversed(list(self.extras)):
            extras[option], own_checks = self.extra(option, columns.pop())
            checks += own_checks
        rows = replace(self.rows_of(*columns), weight=weight, complete=complete, extras=extras)
        return replace(rows, checks=(*checks, *rows.checks, *self.check_scale(rows)))

    def rows_of(self, truth: Values, *predictions: Values) -> Rows:
        """The rows as if they had no weights, no extras and nothing missing."""
        actual, predicted, checks = self.interpret(truth, *predictions)
        return Rows(actual, predicted, None, None, tuple(checks), truth.reduce)

    def extra(self, option: str, values: Values) -> tuple[pl.Expr, list[Check]]:
        """One of the `extras` as formulas see it, a finite Float64, and the checks that it must pass."""
        return (values.expr, []) if self.raw_extras else (values.number(), [values.check_finite()])

    def required(self, columns: list[Values]) -> list[Values]:
        """The columns without which `missing="drop"` drops a row."""
        return columns

    def check_complete(self, columns: list[Values]) -> list[Check]:
        """The checks that nothing is missing."""
        return [values.check_complete() for values in columns]

    def check_scale(self, rows: Rows) -> list[Check]:
        """The checks that a group's total weight is neither too large nor too small for Float64 arithmetic."""
        if self.sample_weight is None:
            return []
        return [check_total_weight(name_of(self.sample_weight), rows.total)]

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        """The checks that a formula's value neither overflowed nor vanished."""
        return []

    @abstractmethod
    def interpret(self, truth: Values, prediction: Values) -> Reading:
        """Apply this reader's own rules, once those for missing values and weights have been."""


@dataclass(frozen=True, eq=False)
class Refusal(Reader):
    """Refuses a call once its query is planned. Until then, one column could turn out to hold scores by class."""

    reason: str = field(kw_only=True)

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        raise InputError(f"{self.reason}")


class AsGiven(Reader):
    """The columns as they are; scores by class become one struct."""

    @property
    def predictions(self) -> list[Column]:
        return score_columns(self.y_pred)

    @property
    def reads_elements(self) -> bool:
        return isinstance(self.y_pred, ClassArray)

    def validate_prediction(self) -> None:
        pass

    def interpret(self, truth: Values, *predictions: Values) -> Reading:
        scores = self.y_pred
        if not isinstance(scores, Mapping) or (isinstance(scores, ClassArray) and scores.by_position):
            return truth.expr, predictions[0].expr, []
        return truth.expr, struct_of_scores(scores, predictions, map(str, scores)), []


class Numbers(Reader):
    """Truth and prediction are finite Float64s."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        checks = [truth.check_finite(), prediction.check_finite()]
        return truth.number(), prediction.number(), checks


class Errors(Numbers):
    """Numbers for a formula that is infinite or NaN only where its sums overflow or vanish."""

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        weighted = "" if self.sample_weight is None else f", weighted by {show(name_of(self.sample_weight))},"
        message = (
            f"the errors of {show(name_of(self.columns[1]))} from {show(name_of(self.y_true))}{weighted} are "
            "too large or too small for Float64 arithmetic. Rescale the columns to be nearer to 1."
        )
        return [finite(value, message)]


class AbsoluteErrors(Errors):
    """The truth is true in every row and the prediction is the absolute error, so that a ranking finds their median."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        actual, predicted, checks = super().interpret(truth, prediction)
        error = (actual - predicted).abs()
        return error.is_not_null(), error, checks

    def check_result(self, rows: Rows, value: pl.Expr) -> list[Check]:
        # The largest error bounds the value, and needs no second sort.
        return super().check_result(rows, rows.max(rows.prediction))


@dataclass(frozen=True, eq=False)
class Scores(Reader):
    """The truth says whether a row is positive; the prediction is the score in its own type."""

    pos_label: Label | None = None

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        return is_positive(truth, self.pos_label), prediction.score().expr, self._label_checks(truth)

    def _label_checks(self, truth: Values) -> list[Check]:
        return [] if truth.dtype == pl.Boolean else [check_labels([truth], self.pos_label)]


class Probabilities(Scores):
    """The truth says whether a row is positive; the prediction is a Float64 from 0 to 1."""

    def read(self, dtypes: Sequence[pl.DataType], reduce: Reducer) -> Rows:
        return replace(super().read(dtypes, reduce), given_as=dtypes[1])

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        checks = [*self._label_checks(truth), prediction.check_probabilities()]
        # By way of text, a Decimal on a bin's edge rounds to the same float as the edge.
        exact = prediction.expr.cast(pl.String).cast(pl.Float64) if prediction.dtype.is_decimal() else None
        return is_positive(truth, self.pos_label), prediction.number() if exact is None else exact, checks


class Relevance(Scores):
    """The truth is an item's gain, a Float64 that is not negative; the prediction is the score in its own type.

    With `missing="drop"`, an item without a score is still part of the truth. Its score is null.
    """

    def required(self, columns: list[Values]) -> list[Values]:
        return columns[:1]

    def check_complete(self, columns: list[Values]) -> list[Check]:
        # Filling the scores would rank the unlisted relevant items, which flatters the model.
        advice = (
            f"If the model did not list those items, pass {keyword('missing', 'drop')}: a relevant one is then a miss."
        )
        return [values.check_complete(advice if at == 1 else "") for at, values in enumerate(columns)]

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        if self.missing == "drop":
            prediction = prediction.only(~prediction.is_missing)
        if self.pos_label is None:
            return truth.number(), prediction.score().expr, [truth.check_relevance()]
        positive, score, checks = super().interpret(truth, prediction)
        return positive.cast(pl.Float64), score, checks


@dataclass(frozen=True, eq=False)
class Labels(Scores):
    """Truth and prediction say whether a row is positive, and whether it was called positive."""

    threshold: float | None = None
    inclusive: bool = True

    def validate(self) -> None:
        super().validate()
        if self.threshold is not None:
            require_threshold(self.threshold)

    def as_scores(self) -> Scores:
        """The reader of the same columns that leaves the scores as they are."""
        return Scores(self.y_true, self.y_pred, self.sample_weight, self.missing, self.pos_label, extras=self.extras)

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        if isinstance(truth, Elements):
            average = worded('average="micro"', command="--metric NAME,average=micro")
            raise InputError(
                f"{show(truth.name)} holds several labels a row, so this needs a metric that averages "
                f'over them. Pass {average}, "macro", "weighted" or "samples", with predicted labels, or with scores '
                "by class and a threshold."
            )
        positive = is_positive(truth, self.pos_label)
        if self.threshold is not None:
            return positive, prediction.reaches(self.threshold, inclusive=self.inclusive), self._label_checks(truth)
        if prediction.dtype == pl.Boolean and truth.dtype != pl.Boolean:
            if self.pos_label == 0:
                raise InputError(
                    f"with {keyword('pos_label', 0)}, true in {show(prediction.name)} could mean the "
                    f"label 1 or the positive class. Cast it to the type of {show(truth.name)}."
                )
            return positive, prediction.expr, self._label_checks(truth)
        require_same_kind(truth, prediction)
        advice = f"{scores_advice(prediction)} For a metric over all the classes, pass {keyword('average')}."
        checks = [check_labels([truth, prediction], self.pos_label, advice)]
        return positive, is_positive(prediction, self.pos_label), checks


def struct_of_scores(scores: Mapping[Any, Column], columns: Sequence[Values], names: Iterable[str]) -> pl.Expr:
    """A struct with a field of each name, given the values of the scores' `score_columns`."""
    fields = (
        replace(scores, column=columns[0].expr).values()
        if isinstance(scores, ClassArray)
        else [one.expr for one in columns]
    )
    return pl.struct(field.alias(name) for field, name in zip(fields, names, strict=True))


def _broadcast(columns: list[pl.Expr]) -> list[pl.Expr]:
    """Repeat a constant, such as `pl.lit(0.5)` or a mean, once per row: otherwise its sum would count it once."""
    flags = [_may_be_scalar(column) for column in columns]
    anchors = [columns[flags.index(False)]] if False in flags else columns
    every_row = pl.all_horizontal(anchor.is_null() | anchor.is_not_null() for anchor in anchors)
    return [pl.when(every_row).then(column) if flag else column for column, flag in zip(columns, flags, strict=True)]


def _may_be_scalar(column: pl.Expr) -> bool:
    try:
        return column.meta.is_scalar()
    except pl.exceptions.PolarsError:
        # Without the frame's schema, Polars cannot tell for an expression that depends on types, as ours do.
        return True
