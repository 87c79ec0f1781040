"""The rules for labels: which of two is positive, what a class is called, and when a list is not a list of labels.

The positive label is given or standard, never guessed. `Values` is a user's column with its name and type, and
`Elements` is one that holds lists. Their `check` notes an aggregate that raises an error when the query runs.
"""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, keyword, listing, show, worded
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Elements, Values, is_number

Label: TypeAlias = bool | int | float | str

_FLAG_WORDS = ["-1", "0", "1", "false", "true", "no", "yes", "n", "y"]


def positive_label(column_name: str, distinct_values: Iterable[Any], pos_label: Label | None) -> Any:
    """The positive label of a column with these distinct values. It is an error if that is unclear."""
    labels = sorted(distinct_values)
    positive = 1 if pos_label is None else pos_label
    others = [label for label in labels if label != positive]
    if len(others) > 1 or (pos_label is None and others not in ([], [0], [-1])):
        raise InputError(_unclear([column_name], labels, pos_label))
    return True if pos_label is None and any(isinstance(label, bool) for label in labels) else positive


def is_positive(labels: Values, pos_label: Label | None) -> pl.Expr:
    """Whether each row has the positive label. `check_labels` says whether that can be trusted."""
    require_label_type(labels)
    pos_label = pos_label.item() if isinstance(pos_label, np.generic) else pos_label
    if is_text(labels.dtype):
        if pos_label is None:
            # No text is positive by default. `check_labels` refuses it, once it can list the labels.
            return labels.expr.is_null()
        if isinstance(pos_label, str):
            is_comparable = not isinstance(labels.dtype, pl.Enum) or pos_label in labels.dtype.categories
            return (labels.expr if is_comparable else labels.expr.cast(pl.String)) == pl.lit(pos_label)
    elif labels.dtype == pl.Boolean:
        if pos_label in (None, 0, 1):
            return ~labels.expr if pos_label == 0 else labels.expr
    elif pos_label is None or isinstance(pos_label, Real | Decimal):
        return labels.expr == (1 if pos_label is None else _number_for(labels.dtype, pos_label))
    raise InputError(
        f"{keyword('pos_label', pos_label)} cannot be a value of {show(labels.name)}, "
        f"which holds {labels.dtype}. Pass the label as it stands in the column."
    )


def check_labels(columns: Sequence[Values], pos_label: Label | None, advice: str = "") -> None:
    """Check that the columns together hold the positive label and one other at most.

    The least and greatest of the other labels show that, and cost far less than the distinct values would.
    """
    first = columns[0]
    reduce = first.reduce
    # Usually every other label is 0. Noting those apart leaves no rows for the costlier least and greatest.
    is_standard = pos_label is None and not is_text(first.dtype)

    positive = [is_positive(labels, pos_label) for labels in columns]
    comparable = list(map(_comparable, columns))
    zero = [labels == 0 for labels in comparable] if is_standard else []
    expected = map(pl.Expr.or_, positive, zero) if is_standard else positive
    if {labels.dtype for labels in columns} == {pl.Float32(), pl.Float64()}:
        # Widened, a Float32 0.2 would be another label than 0.2.
        comparable = [labels.cast(pl.Float32) for labels in comparable]
    others = [reduce.where(~mask, labels) for mask, labels in zip(expected, comparable, strict=True)]
    least = pl.min_horizontal(map(reduce.min, others))
    most = pl.max_horizontal(map(reduce.max, others))
    occurs = {"any_positive": reduce.any(pl.any_horizontal(positive))}
    if is_standard:
        occurs["any_zero"] = reduce.any(pl.any_horizontal(zero))

    def failed(least: pl.Expr, most: pl.Expr, **occurs: pl.Expr) -> pl.Expr:
        if not is_standard:
            return least.is_not_null() if pos_label is None else least != most
        # Any others must all be -1, and then there may be no 0.
        return (least.cast(pl.Float64) != -1) | (most.cast(pl.Float64) + occurs["any_zero"] != -1)

    def message(least: Any, most: Any, any_positive: bool, any_zero: bool = False) -> str:
        seen = {least, most}
        # Without `pos_label` no text is positive, though a missing one passes for that.
        if any_positive and (is_standard or pos_label is not None):
            seen.add(1 if pos_label is None else pos_label)
        seen |= {0} if any_zero else set()
        return _unclear([labels.name for labels in columns], sorted(seen), pos_label, complete=least == most) + advice

    def screen() -> pl.Expr:
        """Whole numbers from 0 to 1 are standard, and so are those from -1 to 1 without a 0."""
        least_allowed = pl.when(occurs["any_zero"]).then(0).otherwise(-1)
        ends = ((reduce.min(labels) < least_allowed) | (reduce.max(labels) > 1) for labels in comparable)
        return pl.any_horizontal(ends)

    has_screen = is_standard and all(labels.dtype.is_signed_integer() for labels in columns)
    first.check(failed, message, screen if has_screen else None, least=least, most=most, **occurs)


def class_name(labels: Values) -> pl.Expr:
    """The labels as Strings. A whole number has one name in every type: 1.0 is "1"."""
    if labels.dtype != pl.Null:
        require_label_type(labels)
    if not may_have_fraction(labels.dtype):
        return labels.expr.cast(pl.String)
    whole = pl.when(is_whole(labels)).then(labels.expr).cast(pl.Int128, strict=False)
    fraction = labels.number() if labels.dtype.is_decimal() else labels.expr
    return whole.cast(pl.String).fill_null(fraction.cast(pl.String))


def name_at(position: pl.Expr, classes: Sequence[str]) -> pl.Expr:
    """The name of the class at a position. Without known `classes`, the position is the name."""
    if not classes:
        return position.cast(pl.String)
    return position.replace_strict(range(len(classes)), classes, default=None, return_dtype=pl.String)


def as_levels(schema: pl.Schema, names: Iterable[str]) -> list[pl.Expr]:
    """These columns as Categoricals, for features that were categories of numbers, Booleans or times.

    pandas and Arrow have such categories, and Polars lacks them. They are read as their values, which is what a label,
    a key or a fold id needs. Only a feature has to become text.
    """
    return [
        _level_name(Values(name, as_expr(name), schema[name], Reducer())).cast(pl.Categorical).alias(name)
        for name in names
        if name in schema and not is_text(schema[name])
    ]


def check_not_flags(labels: Elements) -> None:
    """Refuse lists such as [0, 1, 0], [-1, 1] or ["no", "yes", "no"], which would silently pass for two labels."""
    dtype = labels.element.dtype
    are_words = is_text(dtype)

    def message(flag: object) -> str:
        return (
            f"{show(labels.name)} must list each row's labels, but it looks like a flag for each "
            f"label. Convert it with pl.col(...).cast(pl.List(pl.{'String' if are_words else 'Float64'}))"
            f".list.eval((pl.element() == {show(flag)}).arg_true()), or remove repeated labels with .list.unique()."
        )

    if dtype == pl.Boolean:
        raise InputError(message(1))
    if not (dtype.is_numeric() or are_words):
        return
    reduce = labels.reduce
    lists = (labels.lists.cast(pl.List(pl.String)) if are_words else labels.lists).list
    least, most = (lists.min(), lists.max()) if are_words else labels.extremes()
    lowest = reduce.min(least)
    highest = reduce.max(most)
    # Every row that holds two different values holds the same two, and no row holds three.
    is_mixed = pl.when(least < most)
    has_two_values = (
        (reduce.max(lists.n_unique()) == 2)
        & (reduce.max(is_mixed.then(least)) == lowest)
        & (reduce.min(is_mixed.then(most)) == highest)
    )
    if are_words:
        are_usual_flags = pl.all_horizontal(end.str.to_lowercase().is_in(_FLAG_WORDS) for end in (lowest, highest))
    else:
        are_usual_flags = (lowest >= -1) & (highest <= 1)
    repeats = reduce.max(lists.n_unique() < lists.len())
    width = reduce.min(lists.len())
    # Two flags of which one is set repeat nothing, but then every row holds the same two labels, in either order.
    is_one_hot = (width == 2) & has_two_values & (reduce.min(lists.first()) < reduce.max(lists.first()))
    is_table = has_two_values & (width > 2) & (width == reduce.max(lists.len()))
    failed = (are_usual_flags & (repeats | is_one_hot)) | is_table
    labels.check(failed, message, flag=highest if are_words else highest.clip(1))


def require_label_type(labels: Values) -> None:
    """Refuse a column whose type cannot hold labels."""
    if not (is_text(labels.dtype) or is_number(labels.dtype)):
        raise InputError(f"{show(labels.name)} must hold Booleans, numbers or text; found {labels.dtype}.")


def require_same_kind(truth: Values, prediction: Values) -> None:
    """Refuse text beside numbers."""
    if is_text(truth.dtype) != is_text(prediction.dtype):
        raise InputError(
            f"{show(truth.name)} holds {truth.dtype} and {show(prediction.name)} holds "
            f"{prediction.dtype}, so their labels cannot match.{scores_advice(prediction)}"
        )


def scores_advice(prediction: Values) -> str:
    """A sentence for an error about predicted labels that may really be scores."""
    advice = f" If {show(prediction.name)} holds scores, pass {keyword('threshold')}."
    return advice if prediction.dtype.is_numeric() else ""


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum)


def may_have_fraction(dtype: pl.DataType) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def is_whole(labels: Values) -> pl.Expr:
    """Whether each float or decimal is a whole number."""
    # Polars' `floor` leaves a Float16 as it is.
    numbers = labels.expr.cast(pl.Float32) if labels.dtype == pl.Float16 else labels.expr
    return numbers == numbers.floor()


def _number_for(dtype: pl.DataType, label: Any) -> int | float | Decimal:
    """The label in the form that Polars compares with such a column without rounding or widening the column."""
    if dtype.is_float() or not math.isfinite(label):
        return float(label)
    if label == int(label):
        return int(label)
    return Decimal(str(label)) if dtype.is_decimal() else float(label)


def _comparable(labels: Values) -> pl.Expr:
    """The labels in a type whose least and greatest value can be compared with another column's."""
    if labels.dtype == pl.Boolean:
        return labels.expr.cast(pl.Int8)
    return labels.expr.cast(pl.String) if is_text(labels.dtype) else labels.expr


def _unclear(names: Sequence[str], labels: Sequence[Any], pos_label: Label | None, *, complete: bool = True) -> str:
    """The message for columns whose `labels` are not a positive and a negative one. Unless `complete`, more occur."""
    where = listing(dict.fromkeys(names))
    shown = listing(labels) if complete else f"at least {listing(labels)}"
    has_fraction = any(isinstance(label, float | Decimal) and 0 < label < 1 for label in labels)
    if has_fraction and len(names) == 1 and (len(labels) > 2 or not complete):
        return (
            f"{where} must hold two labels at most, such as 0 and 1; found {shown}. If it holds probabilities, cut "
            f"them into labels first{worded(f', as with pl.col({where}) > 0.5', command='')}."
        )
    if len(labels) > 2:
        return f"{where} must hold two labels at most; found {shown}. Recode or filter the others."
    if pos_label is not None:
        return (
            f"{keyword('pos_label', pos_label)} is not a label of {where}; found {listing(labels)}. Pass one of those."
        )
    options = " or ".join(keyword("pos_label", label) for label in labels)
    return f"cannot tell which label of {where} is positive; found {listing(labels)}. Pass {options}."


def _level_name(values: Values) -> pl.Expr:
    """Each category as text. It has one name in every type, and fitted models store that name."""
    dtype = values.dtype
    if is_number(dtype):
        # Booleans are "0" and "1", so that they can be turned back into numbers too.
        return class_name(values.score().only(~values.is_missing))
    column = values.expr
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is not None:
        column = column.dt.convert_time_zone("UTC")
    if dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us")).dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    return column.dt.to_string("iso") if dtype == pl.Duration else column.cast(pl.String)
