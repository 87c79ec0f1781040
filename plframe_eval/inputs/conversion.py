"""Columns of pandas and Arrow as Polars columns that mean the same.

A column that Polars has no type for stays Python objects, so that it matters only if it is used.
"""

import datetime as dt
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

# What Arrow and Polars raise for values that they have no type for.
_NO_TYPE = (
    pa.ArrowException,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    TypeError,
    ValueError,
    OverflowError,
)


class Converted(NamedTuple):
    """A column in Polars, and whether it was a pandas category or an Arrow dictionary."""

    name: str
    values: pl.Series
    is_category: bool


def from_pandas(frame: Any) -> Iterator[Converted]:
    """A pandas frame's columns, without the index."""
    for label, column in frame.items():
        arrow_type = getattr(column.dtype, "pyarrow_dtype", None)
        if arrow_type is not None:
            yield _of_arrow(pa.table({str(label): pa.array(column)}))
        else:
            yield Converted(str(label), _of_pandas(column), column.dtype == "category")


def from_arrow(stream: Any) -> list[Converted] | None:
    """The columns of an Arrow stream; None if it streams a single array and not a table."""
    try:
        reader = stream.to_reader() if isinstance(stream, pa.Table) else pa.RecordBatchReader.from_stream(stream)
    except pa.ArrowInvalid:
        # Polars reads its own types, such as Int128, which Arrow does not know.
        with suppress(pl.exceptions.SchemaError):
            return [Converted(column.name, column, False) for column in pl.DataFrame(stream)]
        return None
    table = reader.read_all()
    return [_of_arrow(table.select([position])) for position in range(table.num_columns)]


def _of_pandas(column: Any) -> pl.Series:
    """A pandas column in its usual Polars type, or else as Int128s if it holds long integers, or else as objects."""
    with suppress(*_NO_TYPE):
        return _typed_pandas(column)
    values = column.astype(object).where(column.notna(), None).tolist()
    if all(value is None or (isinstance(value, int | np.integer) and not isinstance(value, bool)) for value in values):
        with suppress(*_NO_TYPE):
            return pl.Series([None if value is None else int(value) for value in values], dtype=pl.Int128)
    return pl.Series(values, dtype=pl.Object)


def _typed_pandas(column: Any) -> pl.Series:
    """A pandas column in its usual Polars type. It raises one of `_NO_TYPE` if there is none."""
    import pandas as pd

    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return _of_categories(column)
    if isinstance(dtype, pd.IntervalDtype):
        return _of_categories(column.astype("category"))
    if isinstance(dtype, pd.SparseDtype):
        return _typed_pandas(column.sparse.to_dense())
    if isinstance(dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif isinstance(dtype, pd.DatetimeTZDtype) and (dtype.tz.utcoffset(None) or dt.timedelta()).seconds % 3600:
        # Polars has no zone for such an offset. Its clock times keep their order, distances and days.
        column = column.dt.tz_localize(None)
    elif isinstance(dtype, np.dtype) and not dtype.isnative:
        column = pd.Series(column.to_numpy().astype(dtype.newbyteorder("=")))
    elif pd.api.types.is_object_dtype(dtype):
        kind = pd.api.types.infer_dtype(column)
        if kind in ("datetime", "period", "interval") and (inferred := column.infer_objects()).dtype != dtype:
            return _typed_pandas(inferred)
        if kind == "date" and any(isinstance(value, dt.datetime) and value is not pd.NaT for value in column):
            column = pd.to_datetime(column)  # Arrow would cut every time to its day.
    return pl.Series(column)


def _of_categories(column: Any) -> pl.Series:
    """A categorical column. Numbers, Booleans and times stay what they are; the rest is text, an Enum if ordered."""
    import pandas as pd

    categories = column.cat.categories
    codes = pl.Series(column.cat.codes.to_numpy())
    codes = codes.set(codes < 0, None)
    are_ranges = isinstance(categories, pd.IntervalIndex)
    levels = None if are_ranges else _of_pandas(pd.Series(categories))
    if levels is None or levels.dtype == pl.Object or levels.dtype.is_nested():
        levels = pl.Series([str(category) for category in categories], dtype=pl.String)
        if levels.is_duplicated().any():
            raise ValueError("different categories are spelled alike")
    if levels.dtype == pl.String:
        levels = levels.cast(pl.Enum(levels) if column.cat.ordered or are_ranges else pl.Categorical)
    return levels.gather(codes)


def _of_arrow(table: pa.Table) -> Converted:
    """The one column of a table. It comes as a table because its field may hold Polars' own notes on its type."""
    field = table.field(0)
    try:
        values = _typed_arrow(table)
    except _NO_TYPE:
        values = pl.Series(table[0].to_pylist(), dtype=pl.Object)
    return Converted(field.name, values, pa.types.is_dictionary(field.type))


def _typed_arrow(table: pa.Table) -> pl.Series:
    """The one column of a table in its usual Polars type. It raises one of `_NO_TYPE` if there is none."""
    column = table[0]
    kind = column.type
    inner = kind.value_type if pa.types.is_dictionary(kind) else kind
    # Polars has no time zone for an offset such as +05:30, so those times are read by their clock.
    has_odd_offset = pa.types.is_timestamp(inner) and (inner.tz or "").endswith((":30", ":45"))
    if has_odd_offset or getattr(inner, "extension_name", "").startswith("pandas."):
        if pa.types.is_dictionary(kind):
            column = pa.chunked_array([chunk.dictionary.take(chunk.indices) for chunk in column.chunks], inner)
        return pl.Series(pc.local_timestamp(column)) if has_odd_offset else _typed_pandas(column.to_pandas())
    if isinstance(kind, pa.BaseExtensionType):
        column = column.cast(pa.bool_() if kind.extension_name == "arrow.bool8" else kind.storage_type)
    elif pa.types.is_run_end_encoded(kind):
        column = pc.run_end_decode(column)
    elif pa.types.is_decimal256(kind):
        # Polars' decimals have 38 digits. Up to 20 of them go before the point, and the rest after it.
        column = column.cast(pa.decimal128(38, min(kind.scale, 38 - min(kind.precision - kind.scale, 20))))
    else:
        values = pl.DataFrame(table).to_series()
        if values.dtype == pl.Categorical and kind.ordered and column.num_chunks:
            levels = pl.Series(column.unify_dictionaries().chunk(0).dictionary)
            return values.cast(pl.Enum(levels.drop_nulls().unique(maintain_order=True)))
        return values
    return _typed_arrow(pa.table({"": column}))
