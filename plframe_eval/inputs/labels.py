"""The rules for binary labels: which value is positive is given or standard, never guessed."""

import math
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, keyword, listing, show
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.values import Values

Label: TypeAlias = bool | int | float | str


def positive_label(column_name: str, found_values: Iterable[Any], pos_label: Label | None) -> Any:
    """The positive label of a column with these distinct values, or the error that they deserve."""
    found = sorted(found_values)
    positive = 1 if pos_label is None else pos_label
    others = [value for value in found if value != positive]
    if len(others) > 1 or (pos_label is None and others not in ([], [0], [-1])):
        raise InputError(_unclear([column_name], found, pos_label))
    return True if pos_label is None and any(isinstance(value, bool) for value in found) else positive


def is_positive(labels: Values, pos_label: Label | None) -> pl.Expr:
    """Whether each row has the positive label. `check_labels` says whether that can be trusted."""
    require_label_type(labels)
    pos_label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
    if is_text(labels.dtype):
        if pos_label is None:
            return labels.expr.is_null()
        if isinstance(pos_label, str):
            known = not isinstance(labels.dtype, pl.Enum) or pos_label in labels.dtype.categories
            return (labels.expr if known else labels.expr.cast(pl.String)) == pl.lit(pos_label)
    elif labels.dtype == pl.Boolean:
        if pos_label in (None, 0, 1):
            return ~labels.expr if pos_label == 0 else labels.expr
    elif pos_label is None or isinstance(pos_label, Real | Decimal):
        return labels.expr == (1 if pos_label is None else _number_for(labels.dtype, pos_label))
    raise InputError(
        f"{keyword('pos_label', pos_label)} cannot be a value of {show(labels.name)}, "
        f"which holds {labels.dtype}. Pass the label as it stands in the column."
    )


def check_labels(columns: Sequence[Values], pos_label: Label | None, advice: str = "") -> Check:
    """Fails unless the columns together hold the positive label and one other at most.

    The least and greatest of the other labels show that, and cost far less than the distinct values would.
    """
    reduce, dtype = columns[0].reduce, columns[0].dtype
    # Usually every other label is 0. Noting those apart leaves no rows for the costlier least and greatest.
    usual = pos_label is None and not is_text(dtype)

    positive = [is_positive(labels, pos_label) for labels in columns]
    comparable = list(map(_comparable, columns))
    zero = [labels == 0 for labels in comparable] if usual else []
    known = map(pl.Expr.or_, positive, zero) if usual else positive
    others = [reduce.where(~mask, labels) for mask, labels in zip(known, comparable, strict=True)]
    if {labels.dtype for labels in columns} == {pl.Float32(), pl.Float64()}:
        # Widened, a Float32 0.2 would be another label than 0.2.
        others = [other.cast(pl.Float32) for other in others]
    least, most = _across(pl.min_horizontal, reduce.min, others), _across(pl.max_horizontal, reduce.max, others)
    evidence = {"least": least, "most": most, "any_positive": _across(pl.any_horizontal, reduce.max, positive)}
    if usual:
        evidence["any_zero"] = _across(pl.any_horizontal, reduce.max, zero)
        # Any others must all be -1, and then there may be no 0.
        failed = (least.cast(pl.Float64) != -1) | (most.cast(pl.Float64) + evidence["any_zero"] != -1)
    else:
        failed = least.is_not_null() if pos_label is None else least != most

    def message(least: Any, most: Any, any_positive: bool, any_zero: bool = False) -> str:
        found = {least, most} | ({1 if pos_label is None else pos_label} if any_positive else set())
        found |= {0} if any_zero else set()
        names = [labels.name for labels in columns]
        return _unclear(names, sorted(found), pos_label, complete=least == most) + advice

    return Check(failed, message, evidence)


def require_label_type(labels: Values) -> None:
    if not (is_text(labels.dtype) or labels.dtype == pl.Boolean or labels.dtype.is_numeric()):
        raise InputError(f"{show(labels.name)} must hold Booleans, numbers or text; found {labels.dtype}.")


def require_same_kind(truth: Values, prediction: Values) -> None:
    """Refuse text beside numbers."""
    if is_text(truth.dtype) != is_text(prediction.dtype):
        raise InputError(
            f"{show(truth.name)} holds {truth.dtype} and {show(prediction.name)} holds "
            f"{prediction.dtype}, so their labels cannot match.{scores_advice(prediction)}"
        )


def scores_advice(prediction: Values) -> str:
    advice = f" If {show(prediction.name)} holds scores, pass {keyword('threshold')}."
    return advice if prediction.dtype.is_numeric() else ""


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def _across(combine: Callable[..., pl.Expr], aggregate: Callable[..., pl.Expr], terms: Sequence[pl.Expr]) -> pl.Expr:
    """One aggregate of all the terms' values."""
    return combine(map(aggregate, terms)) if len(terms) > 1 else aggregate(terms[0])


def _number_for(dtype: pl.DataType, label: Any) -> int | float | Decimal:
    """The label in the form that Polars compares with such a column without rounding or widening the column."""
    if dtype.is_float() or not math.isfinite(label):
        return float(label)
    return int(label) if label == int(label) else Decimal(str(label)) if dtype.is_decimal() else float(label)


def _comparable(labels: Values) -> pl.Expr:
    if labels.dtype == pl.Boolean:
        return labels.expr.cast(pl.Int8)
    return labels.expr.cast(pl.String) if is_text(labels.dtype) else labels.expr


def _unclear(names: Sequence[str], found: Sequence[Any], pos_label: Label | None, *, complete: bool = True) -> str:
    where = listing(dict.fromkeys(names))
    values = listing(found) if complete or len(found) < 3 else f"at least {listing(found)}"
    if len(found) > 2:
        return f"{where} must hold two labels at most; found {values}. Recode or filter the others."
    if pos_label is not None:
        return f"{keyword('pos_label', pos_label)} is not a label of {where}; found {values}. Pass one of those."
    options = " or ".join(keyword("pos_label", value) for value in found)
    return f"cannot tell which label of {where} is positive; found {values}. Pass {options}."
