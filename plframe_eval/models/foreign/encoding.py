"""A frame as a library of boosted trees takes it: numbers, categories and plain names.

A *booster* is such a library's estimator, and a `Library` holds one with its library's rules. The *levels* of a text
feature are its distinct values. Most libraries take them by number, and CatBoost as text.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import unused_name
from plframe_eval.inputs.frames import as_lazy
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.values import is_number
from plframe_eval.models.data.table import side_by_side
from plframe_eval.models.foreign.libraries import Library
from plframe_eval.models.foreign.sub_estimators import is_a

# The level that stands for null, where a library takes text but no null.
_NULL = "\N{SYMBOL FOR NULL}"
_MICROSECONDS_A_DAY = 86_400e6
# The numbers that other libraries cannot read from a Polars frame.
_UNCOMMON_NUMBERS = (pl.Int128, pl.UInt128, pl.Float16)


@dataclass(frozen=True)
class FeatureEncoding:
    """How each feature, known by its position, is turned into a booster's input. Learnt from training rows alone."""

    # The features' names, without any character that the library refuses.
    names: tuple[str, ...]
    # What each held in training, such as "text" or "dates". None if it had no type, or is untouched.
    kinds: tuple[str | None, ...]
    categories: list[int]
    # The features that the library reads in a way of its own, such as CatBoost's free text.
    untouched: list[int]
    levels: dict[int, list[str]]

    @classmethod
    def of(cls, frame: pl.DataFrame, library: Library) -> Self:
        """The encoding of these training rows."""
        untouched = library.untouched(frame.columns)
        kinds = tuple(None if at in untouched else _kind(column) for at, column in enumerate(frame))
        text = [at for at, kind in enumerate(kinds) if kind == "text"]
        # The levels are sorted as text, so that the order of the rows cannot carry the target in.
        levels = {
            at: frame.to_series(at).unique().drop_nulls().cast(pl.String).sort().to_list()
            for at in text
            if not library.reads_text
        }
        categories = sorted({*text, *library.declared(frame.columns)})
        return cls(_plain(frame.columns, library.refused_in_names), kinds, categories, untouched, levels)

    def apply(self, frame: pl.DataFrame, library: Library) -> pl.DataFrame:
        """Any rows of the same features, encoded."""
        named = enumerate(zip(frame, self.names, strict=True))
        return side_by_side(self._column(at, column, library).alias(name) for at, (column, name) in named)

    def _column(self, at: int, column: pl.Series, library: Library) -> pl.Series:
        """The feature at this position, encoded. A level that training did not see becomes null."""
        if at in self.untouched:
            return column.cast(pl.String).fill_null("") if is_text(column.dtype) else column
        # The type of a column without a value says nothing, since readers give an empty column any type.
        is_empty = column.null_count() == len(column)
        if is_empty or _kind(column) != self.kinds[at]:
            if self.kinds[at] and not is_empty:
                raise InputError(
                    f"the feature {show(column.name)} is {column.dtype}, but held {self.kinds[at]} when the model was "
                    "fitted. Cast it."
                )
            # Either it has no value, or training saw none, so none matters.
            column = pl.Series(dtype=pl.Float64).clear(len(column))
        if at in self.levels:
            return column.cast(pl.String).cast(pl.Enum(self.levels[at]), strict=False).to_physical().cast(pl.Float32)
        if library.reads_text and at in self.categories:
            return _as_text(column).fill_null(_NULL)
        return _as_numbers(column)


def as_frame(features: Any) -> pl.DataFrame | None:
    """What the step before a booster made, as a frame. None for a matrix of numbers, which needs no encoding."""
    if isinstance(features, pl.DataFrame):
        return features
    if is_a(features, "pandas", "DataFrame"):
        return as_lazy(features.rename(columns=str)).collect(engine="in-memory")
    if isinstance(features, np.ndarray) and features.dtype.kind in "OU":
        import pyarrow as pa

        return pl.DataFrame({f"x{at}": pa.array(values, from_pandas=True) for at, values in enumerate(features.T)})
    return None


def with_common_numbers(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with Float64 in the place of the types of number that only Polars has."""
    uncommon = [dtype for dtype in frame.dtypes if dtype in _UNCOMMON_NUMBERS]
    return frame.cast(dict.fromkeys(uncommon, pl.Float64)) if uncommon else frame


def _kind(column: pl.Series) -> str | None:
    """What a feature holds, in the words of an error. None for the type Null."""
    dtype = column.dtype
    if is_text(dtype):
        return "text"
    if is_number(dtype):
        return "numbers"
    if dtype.is_temporal():
        return "durations" if dtype == pl.Duration else "times of day" if dtype == pl.Time else "dates"
    if dtype == pl.Null:
        return None
    raise InputError(
        f"the feature {show(column.name)} is {dtype}; boosted trees take numbers, Booleans, text, dates and times. "
        "Turn it into such columns, or leave it out."
    )


def _as_numbers(column: pl.Series) -> pl.Series:
    """The column as floats. Dates count days from 1970, and durations and times of day count seconds."""
    dtype = column.dtype
    if dtype in (pl.Float32, pl.Float64):
        return column
    if dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us") / _MICROSECONDS_A_DAY
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    return column.to_physical() / 1e9 if dtype == pl.Time else column.cast(pl.Float64)


def _as_text(column: pl.Series) -> pl.Series:
    """A category's values as text."""
    if is_text(column.dtype) or column.dtype.is_integer():
        return column.cast(pl.String)
    # pandas turns integers into floats when one is missing, and 1.0 must stay the level 1.
    return _as_numbers(column).fill_nan(None).cast(pl.String).str.strip_suffix(".0")


def _plain(names: Sequence[str], refused: str) -> tuple[str, ...]:
    """The names with "_" for each refused character, and still distinct."""
    plain = []
    taken = set(names)
    for name in names:
        wanted = re.sub(refused, "_", name) or "_"
        plain.append(name if wanted == name else unused_name(wanted, taken))
        taken.add(plain[-1])
    return tuple(plain)
