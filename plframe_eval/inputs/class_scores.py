"""The forms in which scores by class come: a mapping of columns, a struct, or one Array or List column.

`as_class_scores` turns each of them into a mapping from class to column, so that other code need only ask whether a
prediction is a `Mapping`. To read or replace its columns, use `score_columns` and `map_scores`, which keep an Array
whole.
"""

from collections import UserDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text, may_have_fraction
from plframe_eval.inputs.queries.steadiness import steady_map

Prediction: TypeAlias = Column | Mapping[Any, Column]
"""One column, or a score column for each class."""

# With more classes than this, planning an expression for each costs more than copying their scores into one Array.
_MOST_COLUMNS = 16
# An Int128, through which labels get their names, holds powers of ten up to this one.
_HIGHEST_EXPONENT = 38
_STANDARD_PAIRS = ({"0", "1"}, {"-1", "1"}, {"false", "true"})


@dataclass(frozen=True, eq=False)
class ClassArray(Mapping[Any, pl.Expr]):
    """Scores by class that lie in one Array or List column. As a mapping, it gives each class's own column."""

    column: pl.Expr
    positions: Mapping[Any, int]
    """Where each class's score is. Empty for a List beside integer labels, whose length only its rows tell."""
    by_position: bool = False
    """Whether the user gave it so. Otherwise it was made of columns that the user named."""
    is_list: bool = False
    was_list: bool = False
    """Whether the user gave a List, even if `column` is an Array made of it."""
    labels: pl.DataType | None = None
    """The truth's type, if it holds one label a row."""

    def __getitem__(self, key: Any) -> pl.Expr:
        scores = self.column.list if self.is_list else self.column.arr
        return scores.get(self.positions[key], null_on_oob=True).alias(str(key))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.positions)


class ClassPair(UserDict[Any, Any]):
    """A score column for each of two classes, beside a truth of the type `labels` that holds one label a row."""

    def __init__(self, columns: Mapping[Any, Column], labels: pl.DataType) -> None:
        super().__init__(columns)
        self.labels = labels


def as_class_scores(
    scores: Prediction, truth: pl.DataType, dtypes: Sequence[pl.DataType], source: pl.LazyFrame | None = None
) -> Prediction:
    """A mapping if the prediction holds scores by class, and otherwise the very object that was given.

    `dtypes` are those of `score_columns`. With the `source`, a List becomes an Array of the length of its first row.
    """
    if isinstance(scores, ClassArray | ClassPair):
        return scores
    if isinstance(scores, Mapping):
        if not _are_many(dtypes):
            return _as_pair(scores, truth)
        columns = list(scores.values())
        struct = pl.struct(as_expr(column).alias(str(at)) for at, column in enumerate(columns))
        return _packed(struct.alias(f"{name_of(columns[0])} to {name_of(columns[-1])}"), list(scores), dtypes[0], truth)
    dtype = dtypes[0] if len(dtypes) == 1 else None
    if isinstance(dtype, pl.Struct):
        fields = pl.Schema(dtype.to_schema())
        if _are_many(fields.dtypes()):
            return _packed(as_expr(scores), fields.names(), fields.dtypes()[0], truth)
        # The fields are taken by number, because Polars would read a class called `*` as a pattern.
        numbered = as_expr(scores).struct.rename_fields(list(map(str, range(len(fields))))).struct
        return _as_pair({name: numbered.field(str(at)).alias(name) for at, name in enumerate(fields)}, truth)
    # Beside several labels a row, lists of anything but fractions are predicted labels.
    if isinstance(dtype, pl.Array | pl.List) and (
        may_have_fraction(_inner(dtype)) or (dtype.inner.is_integer() and not truth.is_nested())
    ):
        return _by_position(as_expr(scores), dtype, truth, source)
    return scores


def score_columns(scores: Prediction) -> list[Column]:
    """The columns that hold the scores."""
    if isinstance(scores, ClassArray):
        return [scores.column]
    return list(scores.values()) if isinstance(scores, Mapping) else [scores]


def map_scores(scores: Prediction, function: Callable[[Any], pl.Expr]) -> pl.Expr | Mapping[Any, pl.Expr]:
    """The scores in the same form, with each of `score_columns` replaced by the function of it."""
    if isinstance(scores, ClassArray):
        return replace(scores, column=function(scores.column))
    if not isinstance(scores, Mapping):
        return function(scores)
    columns = {key: function(column) for key, column in scores.items()}
    return ClassPair(columns, scores.labels) if isinstance(scores, ClassPair) else columns


def is_by_position(scores: Prediction) -> bool:
    """Whether the user gave an Array or List, whose position i is the integer label i or an Enum's i-th category."""
    return isinstance(scores, ClassArray) and scores.by_position


def pair_labels(scores: object) -> pl.DataType | None:
    """The truth's type if the scores pose a binary problem, or could: a List's length is known only from its rows."""
    return scores.labels if isinstance(scores, ClassPair | ClassArray) and len(scores) in (0, 2) else None


def positive_position(scores: Mapping[Any, Column], labels: pl.DataType, pos_label: object) -> int | None:
    """Which of two classes is `pos_label`, or without that the 1 of standard labels. None if neither is."""
    names = [key_name(key, labels) for key in scores or [0, 1]]
    if pos_label is None and (is_text(labels) or set(names) not in _STANDARD_PAIRS):
        return None
    positive = key_name(1 if pos_label is None else pos_label, labels)
    return names.index(positive) if positive in names else None


def key_name(key: Any, truth: pl.DataType) -> str:
    """The name of the class that a mapping's key or a struct's field stands for, beside a truth of this type.

    Beside numbers, 1, 1.0 and "1.0" are all "1". Beside Booleans they are "true".
    """
    name = str(key)
    labels = _inner(truth)
    if is_text(labels):
        return name
    try:
        number = Decimal({"false": "0", "true": "1"}.get(name.lower(), name))
    except InvalidOperation:
        return name
    if not number.is_finite() or number != number.to_integral_value() or number.adjusted() > _HIGHEST_EXPONENT:
        return name
    return str(number == 1).lower() if labels == pl.Boolean and number in (0, 1) else str(int(number))


def least_first(keys: Iterable[Any], truth: pl.DataType) -> list[int]:
    """The keys' positions, from the least class to the greatest. A tie of scores goes to the least."""
    names = [key_name(key, truth) for key in keys]
    are_numbers = _inner(truth).is_numeric()
    numbers = [int(name) if are_numbers and name.removeprefix("-").isdecimal() else 0 for name in names]
    return sorted(range(len(names)), key=lambda at: (numbers[at], names[at]))


def uneven_lists(name: str, shortest: int, longest: int) -> str:
    """The message for lists of scores that differ in length."""
    return (
        f"{show(name)} must hold a score for every class in every row; found lists of {shortest:,} and of "
        f"{longest:,}. Give each row the same number."
    )


def _inner(dtype: pl.DataType) -> Any:
    """The type of one value, whether a row has one or a list of them."""
    return dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype


def _as_pair(columns: Mapping[Any, Column], truth: pl.DataType) -> Mapping[Any, Column]:
    """The columns, marked as a `ClassPair` if they pose a binary problem."""
    return ClassPair(columns, truth) if len(columns) == 2 and not truth.is_nested() else columns


def _are_many(dtypes: Sequence[pl.DataType]) -> bool:
    """Whether columns of these types are better copied into one Array."""
    return len(dtypes) > _MOST_COLUMNS and set(dtypes) in ({pl.Float32()}, {pl.Float64()})


def _packed(struct: pl.Expr, keys: Sequence[Any], dtype: pl.DataType, truth: pl.DataType) -> ClassArray:
    """A struct with a field for each of the `keys` as one Array, the least class first."""
    order = least_first(keys, truth)
    # Polars' own `concat_arr` takes time quadratic in the number of fields to plan. A `steady_map` is a `map_batches`
    # that is known to give the same values on every run.
    column = steady_map([struct], partial(_fields_as_array, order), pl.Array(dtype, len(keys)), elementwise=True)
    return ClassArray(column.alias(name_of(struct)), dict(zip(keys, np.argsort(order).tolist(), strict=True)))


def _fields_as_array(order: Sequence[int], inputs: Sequence[pl.Series]) -> pl.Series:
    fields = inputs[0].struct.unnest().get_columns()
    return pl.Series(pl.DataFrame([fields[at] for at in order]).to_numpy(order="c"))


def _by_position(
    column: pl.Expr, dtype: pl.Array | pl.List, truth: pl.DataType, source: pl.LazyFrame | None
) -> ClassArray:
    """The scores in a user's Array or List column. A List becomes an Array if the `source` has a row to measure."""
    was_list = dtype == pl.List
    size: Any = dtype.size if isinstance(dtype, pl.Array) else None
    if was_list and source is not None:
        size = streamed(source.select(column.list.len().drop_nulls().head(1))).to_series().max()
    if was_list and size:
        name = name_of(column)
        convert = partial(_lists_as_array, name, size)
        column = steady_map([column], convert, pl.Array(dtype.inner, size), elementwise=True).alias(name)
    labels = _inner(truth)
    keys = labels.categories if labels == pl.Enum else range(size or 0)
    positions = {key: at for at, key in enumerate(keys)}
    return ClassArray(
        column,
        positions,
        by_position=True,
        is_list=was_list and not size,
        was_list=was_list,
        labels=None if truth.is_nested() else truth,
    )


def _lists_as_array(name: str, size: int, inputs: Sequence[pl.Series]) -> pl.Series:
    lengths = inputs[0].list.len()
    if (lengths != size).any():
        raise InputError(uneven_lists(name, *sorted([size, lengths.filter(lengths != size)[0]])))
    return inputs[0].list.to_array(size)
