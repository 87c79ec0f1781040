"""The rules for several classes: labels, mapping keys and struct fields meet by name, never by position."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from typing import Any

import polars as pl

from plframe_eval.errors import InputError, keyword, listing, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import Column, as_expr
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.labels import is_text, require_label_type, require_same_kind
from plframe_eval.inputs.readers import Reader, Reading
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values

# Probabilities that were stored as Float32, or rounded for a file, miss 1 by a little.
SUM_TOLERANCE = 1e-3


def class_columns(column: Column, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """The fields of a struct column of class scores, by class."""
    assert isinstance(dtype, pl.Struct)
    # By position, because Polars would read a class called `*` as a pattern.
    numbered = as_expr(column).struct.rename_fields([str(position) for position in range(len(dtype.fields))])
    return {field.name: numbered.struct.field(str(at)).alias(field.name) for at, field in enumerate(dtype.fields)}


class ClassLabels(Reader):
    """Truth and prediction are the names of classes, as Strings."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        require_same_kind(truth, prediction)
        if truth.dtype != prediction.dtype and pl.Boolean in (truth.dtype, prediction.dtype):
            truth, prediction = truth.score(), prediction.score()
        checks = [_check_whole(labels) for labels in (truth, prediction) if _may_have_fraction(labels.dtype)]
        return class_name(truth), class_name(prediction), checks


@dataclass(frozen=True, eq=False)
class ClassScores(Reader):
    """The truth is the position of a row's class, and the prediction a struct of scores with a field per position."""

    probabilities: bool = False
    """Whether a row's scores must be probabilities that sum to 1."""

    @property
    def by_class(self) -> Mapping[Any, Column]:
        assert isinstance(self.y_pred, Mapping)
        return self.y_pred

    def validate_prediction(self, caller: str) -> None:
        if len(self.by_class) < 2:
            raise InputError(
                f"{caller}: scores by class need two classes at least; got {listing(self.by_class) or 'none'}. "
                "For one class against the rest, pass its column alone."
            )

    def read(self, caller: str, dtypes: Sequence[pl.DataType], reduce: Reducer) -> Rows:
        rows = super().read(caller, dtypes, reduce)
        return replace(rows, classes=tuple(_key_name(key, dtypes[0]) for key in self.by_class))

    def interpret(self, truth: Values, *scores: Values) -> Reading:
        position, checks = self._locate(truth, scores)
        columns = [score.number() if self.probabilities else score.score().expr for score in scores]
        return position, pl.struct([column.alias(str(at)) for at, column in enumerate(columns)]), checks

    def names(self, truth: Values) -> list[str]:
        """Each class's name, spelled as `class_name` spells the labels."""
        names = [_key_name(key, truth.dtype) for key in self.by_class]
        if repeated := [key for key, name in zip(self.by_class, names, strict=True) if names.count(name) > 1]:
            raise InputError(f"{truth.caller}: {listing(repeated)} name the same class. Give it one score column.")
        return names

    def _locate(self, truth: Values, scores: tuple[Values, ...]) -> tuple[pl.Expr, list[Check]]:
        names = self.names(truth)
        labels, keys = class_name(truth), pl.Series(names)
        if truth.dtype.is_integer() or isinstance(truth.dtype, pl.Enum):
            labels, keys = truth.expr, keys.cast(truth.dtype, strict=False)
        position = labels.replace_strict(keys.drop_nulls(), keys.is_not_null().arg_true(), default=None)

        def message(unknown: Any) -> str:
            return (
                f"{truth.caller}: the class {show(unknown)} of {show(truth.name)} has no score column; "
                f"there are columns for {listing(self.by_class)}. Add one for it, or filter its rows."
            )

        unknown = truth.reduce.min(pl.when(position.is_null()).then(labels))
        checks = [Check(unknown.is_not_null(), message, {"unknown": unknown})]
        if self.probabilities:
            checks += [*(score.check_probabilities() for score in scores), _check_sum(scores)]
        return position, checks


class NamedClassScores(ClassScores):
    """The truth is the name of a row's class, and the prediction a struct of scores with a field per name."""

    def interpret(self, truth: Values, *scores: Values) -> Reading:
        _, by_position, checks = super().interpret(truth, *scores)
        return class_name(truth), by_position.struct.rename_fields(self.names(truth)), checks


class MostProbable(ClassScores):
    """Truth and prediction are names of classes; the prediction is the class with the highest score."""

    def interpret(self, truth: Values, *scores: Values) -> Reading:
        _, checks = self._locate(truth, scores)
        # A tie goes to the least class, so the order of the mapping cannot matter.
        ordered = sorted(zip(self.names(truth), scores, strict=True), key=lambda pair: _order(pair[0], truth.dtype))
        best = pl.max_horizontal(score.score().expr for _, score in ordered)
        called = pl.coalesce(pl.when(score.score().expr == best).then(pl.lit(name)) for name, score in ordered)
        return class_name(truth), called, checks


def class_name(labels: Values) -> pl.Expr:
    """The labels as Strings. A whole number has one name in every type: 1.0 is "1"."""
    require_label_type(labels)
    if not _may_have_fraction(labels.dtype):
        return labels.expr.cast(pl.String)
    whole = pl.when(_is_whole(labels)).then(labels.expr).cast(pl.Int128, strict=False)
    return whole.cast(pl.String).fill_null(
        labels.expr.cast(pl.Float64 if labels.dtype.is_decimal() else labels.dtype).cast(pl.String)
    )


def _key_name(key: Any, labels: pl.DataType) -> str:
    name = str(key)
    if is_text(labels):
        return name
    try:
        number = Decimal({"false": "0", "true": "1"}.get(name.lower(), name))
    except InvalidOperation:
        return name
    if not number.is_finite() or number != number.to_integral_value() or number.adjusted() > 38:
        return name
    return str(number == 1).lower() if labels == pl.Boolean and number in (0, 1) else str(int(number))


def _order(name: str, labels: pl.DataType) -> tuple[int, str]:
    return (int(name), name) if labels.is_numeric() and name.removeprefix("-").isdecimal() else (0, name)


def _may_have_fraction(dtype: pl.DataType) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def _is_whole(labels: Values) -> pl.Expr:
    # Polars' `floor` leaves a Float16 as it is.
    values = labels.expr.cast(pl.Float32) if labels.dtype == pl.Float16 else labels.expr
    return values == values.floor()


def _check_whole(labels: Values) -> Check:
    def message(found: Any) -> str:
        return (
            f"{labels.caller}: {show(labels.name)} must hold classes; found {found}, which looks like a score. "
            f"Pass {keyword('threshold')} or a score for each class; if these are classes, cast them to String."
        )

    present = ~labels.is_missing
    found = labels.reduce.max(pl.when(present & ~_is_whole(labels)).then(labels.expr))
    return Check(found.is_not_null(), message, {"found": found})


def _check_sum(scores: Iterable[Values]) -> Check:
    first, *_ = scores = list(scores)

    def message(least: float, most: float) -> str:
        found = least if 1 - least > most - 1 else most
        return (
            f"{first.caller}: the class probabilities {listing(score.name for score in scores)} must sum to 1 in "
            f"each row; found {found:.6g}. Pass a column for every class, or divide them by their sum."
        )

    total = pl.sum_horizontal([score.number() for score in scores], ignore_nulls=False)
    least, most = first.reduce.min(total), first.reduce.max(total)
    failed = ((least < 1 - SUM_TOLERANCE) | (most > 1 + SUM_TOLERANCE)) & most.is_not_nan()
    return Check(failed, message, {"least": least, "most": most})
