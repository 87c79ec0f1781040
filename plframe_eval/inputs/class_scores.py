"""The forms in which scores by class come: a mapping of columns, a struct, or one Array or List column."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, InvalidOperation
from functools import partial
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import Column, as_expr, name_of
from plframe_eval.inputs.frames import streamed
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.queries.steadiness import steady_map

Prediction: TypeAlias = Column | Mapping[Any, Column]
"""One column, or a score column for each class."""

# With more classes than this, planning an expression for each costs more than copying their scores into one Array.
_MOST_COLUMNS = 16
_STANDARD_PAIRS = ({"0", "1"}, {"-1", "1"}, {"false", "true"})


@dataclass(frozen=True, eq=False)
class ClassArray(Mapping[Any, pl.Expr]):
    """Scores by class that lie in one Array or List column. As a mapping, it gives each class's own column."""

    column: pl.Expr
    positions: Mapping[Any, int]
    """Where each class's score is. Empty for a List beside integer labels, whose length only its rows tell."""
    by_position: bool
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


@dataclass(frozen=True, eq=False)
class ClassPair(Mapping[Any, Any]):
    """A score column for each of two classes, beside a truth of the type `labels` that holds one label a row."""

    columns: Mapping[Any, Column]
    labels: pl.DataType

    def __getitem__(self, key: Any) -> Column:
        return self.columns[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns)

    def __len__(self) -> int:
        return len(self.columns)


def pair_labels(scores: object) -> pl.DataType | None:
    """The truth's type if the scores pose a binary problem, or could: a List's length is known only from its rows."""
    return scores.labels if isinstance(scores, ClassPair | ClassArray) and len(scores) in (0, 2) else None


def positive_position(scores: Mapping[Any, Column], labels: pl.DataType, pos_label: object) -> int | None:
    """Which of two classes is `pos_label`, or without that the 1 of standard labels. None if neither is."""
    names = [key_name(key, labels) for key in list(scores) or [0, 1]]
    if pos_label is None and (is_text(labels) or set(names) not in _STANDARD_PAIRS):
        return None
    positive = key_name(1 if pos_label is None else pos_label, labels)
    return names.index(positive) if positive in names else None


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
    columns = {key: function(one) for key, one in scores.items()}
    return ClassPair(columns, scores.labels) if isinstance(scores, ClassPair) else columns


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
        names = [name_of(column) for column in scores.values()]
        fields = pl.struct(as_expr(column).alias(str(at)) for at, column in enumerate(scores.values()))
        return _packed(fields.alias(f"{names[0]} to {names[-1]}"), list(scores), dtypes[0], truth)
    dtype = dtypes[0] if len(dtypes) == 1 else None
    if isinstance(dtype, pl.Struct):
        if _are_many((of_fields := pl.Schema(dtype.to_schema())).dtypes()):
            return _packed(as_expr(scores), of_fields.names(), of_fields.dtypes()[0], truth)
        return _as_pair(class_columns(scores, dtype), truth)
    if not isinstance(dtype, pl.Array | pl.List):
        return scores
    # Beside several labels a row, lists of anything but fractions are predicted labels.
    is_fraction = dtype.inner.is_float() or dtype.inner.is_decimal()
    if not (is_fraction or (dtype.inner.is_integer() and not truth.is_nested())):
        return scores
    array = _by_position(as_expr(scores), dtype, label_dtype(truth), source)
    return array if truth.is_nested() else replace(array, labels=truth)


def class_columns(column: Column, dtype: pl.DataType) -> dict[str, pl.Expr]:
    """The fields of a struct column of class scores, by class."""
    assert isinstance(dtype, pl.Struct)
    # By position, because Polars would read a class called `*` as a pattern.
    numbered = as_expr(column).struct.rename_fields([str(position) for position in range(len(dtype.fields))])
    return {field.name: numbered.struct.field(str(at)).alias(field.name) for at, field in enumerate(dtype.fields)}


def label_dtype(truth: pl.DataType) -> Any:
    """The type of one label, whether a row has one or several."""
    return truth.inner if isinstance(truth, pl.List | pl.Array) else truth


def key_name(key: Any, labels: pl.DataType) -> str:
    """The name of the class that a mapping's key or a struct's field stands for, beside labels of this type."""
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


def least_first(keys: Sequence[Any], labels: pl.DataType) -> list[int]:
    """The keys' positions, from the least class to the greatest. A tie of scores goes to the least."""
    names = [key_name(key, labels) for key in keys]
    numbers = [int(name) if labels.is_numeric() and name.removeprefix("-").isdecimal() else 0 for name in names]
    return sorted(range(len(keys)), key=lambda at: (numbers[at], names[at]))


def ragged(name: str, shortest: int, longest: int) -> str:
    """The message for lists of scores that differ in length."""
    return (
        f"{show(name)} must hold a score for every class in every row; found lists of {shortest:,} and of "
        f"{longest:,}. Give each row the same number."
    )


def _as_pair(columns: Mapping[Any, Column], truth: pl.DataType) -> Mapping[Any, Column]:
    return ClassPair(columns, truth) if len(columns) == 2 and not truth.is_nested() else columns


def _are_many(dtypes: Sequence[pl.DataType]) -> bool:
    return len(dtypes) > _MOST_COLUMNS and set(dtypes) in ({pl.Float32()}, {pl.Float64()})


def _packed(fields: pl.Expr, keys: Sequence[Any], dtype: pl.DataType, truth: pl.DataType) -> ClassArray:
    order = least_first(keys, label_dtype(truth))
    places = {at: place for place, at in enumerate(order)}
    # Polars' own `concat_arr` takes time quadratic in the number of fields to plan.
    column = steady_map([fields], partial(_fields_as_array, order), pl.Array(dtype, len(keys)), elementwise=True)
    return ClassArray(
        column.alias(name_of(fields)), {key: places[at] for at, key in enumerate(keys)}, by_position=False
    )


def _fields_as_array(order: Sequence[int], inputs: Sequence[pl.Series]) -> pl.Series:
    fields = inputs[0].struct.unnest().get_columns()
    return pl.Series(pl.DataFrame([fields[at] for at in order]).to_numpy(order="c"))


def _by_position(
    column: pl.Expr, dtype: pl.Array | pl.List, labels: pl.DataType, source: pl.LazyFrame | None
) -> ClassArray:
    size = dtype.size if isinstance(dtype, pl.Array) else None
    if size is None and source is not None:
        size = streamed(source.select(column.list.len().drop_nulls().head(1))).to_series().max()  # type: ignore[assignment]
        if size:
            name, array = name_of(column), pl.Array(dtype.inner, size)
            column = steady_map([column], partial(_lists_as_array, name, size), array, elementwise=True).alias(name)
    keys = labels.categories if isinstance(labels, pl.Enum) else range(size or 0)
    was_list = isinstance(dtype, pl.List)
    return ClassArray(
        column,
        {key: at for at, key in enumerate(keys)},
        by_position=True,
        is_list=was_list and not size,
        was_list=was_list,
    )


def _lists_as_array(name: str, size: int, inputs: Sequence[pl.Series]) -> pl.Series:
    lengths = inputs[0].list.len()
    if (lengths != size).any():
        raise InputError(ragged(name, *sorted([size, lengths.filter(lengths != size)[0]])))
    return inputs[0].list.to_array(size)
