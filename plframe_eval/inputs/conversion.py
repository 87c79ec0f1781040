"""Columns of pandas and Arrow, and arrays and tensors, as Polars columns that mean the same.

A column that Polars has no type for stays Python objects, so that it matters only if it is used.
"""

import datetime as dt
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from plframe_eval.errors import InputError, counted, show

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


def from_mapping(arrays: Mapping[Any, Any]) -> list[Converted]:
    """The columns of a dict. A matrix becomes an Array column, and a frame a struct.

    Rows are matched by position, so lengths that differ are refused, and so are pandas indexes that differ.
    """
    columns = [_of_entry(str(name), values) for name, values in arrays.items()]
    for column in columns[1:]:
        if len(column.values) != len(columns[0].values):
            raise InputError(
                f"{show(columns[0].name)} has {counted(len(columns[0].values), 'row')}, but {show(column.name)} has "
                f"{len(column.values):,}. Every entry of the dict needs one value, or one row of a matrix, for each."
            )
    indexed = [name for name, values in arrays.items() if _is_of(values, "pandas", "Series", "DataFrame")]
    for name in indexed[1:]:
        if not arrays[name].index.equals(arrays[indexed[0]].index):
            raise InputError(
                f"{show(indexed[0])} and {show(name)} have different pandas indexes, so their rows may not match. "
                "Align them with .reindex(), or pass .to_numpy() of each to match them by position."
            )
    return columns


def _of_entry(name: str, values: Any) -> Converted:
    """One entry of a dict as a column."""
    if _is_of(values, "pandas", "Series", "Index", "Categorical"):
        [column] = from_pandas(sys.modules["pandas"].Series(values).to_frame(name))
        return column
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _of_arrow(pa.table({name: values}))
    if _is_of(values, "pandas", "DataFrame"):
        values = _of_pandas_frame(name, values)
    if isinstance(values, pl.DataFrame):
        return Converted(name, values.to_struct(), False)
    if isinstance(values, pl.Series):
        return Converted(name, values, False)
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return Converted(name, _of_list(values), False)
    if not hasattr(values, "__array__") or not np.ndim(values):
        advice = "Pass its .toarray()." if hasattr(values, "toarray") else "Leave it out of the dict."
        raise InputError(f"{show(name)} is {type(values).__name__}, and no array or list of the rows' values. {advice}")
    return Converted(name, _of_array(name, _as_numpy(values)), False)


def _is_of(values: object, library: str, *classes: str) -> bool:
    """Whether it is of one of a library's classes. A library that is not imported has made no values."""
    module = sys.modules.get(library)
    return module is not None and isinstance(values, tuple(getattr(module, name) for name in classes))


def _as_numpy(values: Any) -> Any:
    """An array or a tensor as a NumPy array, which keeps any mask."""
    if _is_of(values, "torch", "Tensor"):
        values = values.detach().cpu().to_dense()
        # NumPy has neither bfloat16 nor floats of 8 bits. 32 bits hold each of their values exactly.
        values = values.float() if values.is_floating_point() and values.element_size() <= 2 else values
    return values if isinstance(values, np.ma.MaskedArray) else np.asarray(values)


def _of_array(name: str, array: Any) -> pl.Series:
    """A NumPy array as a column, with null for what is masked. A matrix of one column is that column."""
    if array.ndim > 2 or array.shape[1:] == (0,):
        raise InputError(f"{show(name)} has the shape {array.shape}. Reshape it to (rows,) or (rows, columns).")
    flat = np.ma.getdata(array).ravel()
    if flat.dtype.kind == "O":
        column = _of_values(flat.tolist())
    else:
        flat = flat.astype(flat.dtype.newbyteorder("="), copy=False)
        try:
            # Polars reads only some units of time from NumPy, and Arrow all the usual ones.
            column = pl.Series(pa.array(flat) if flat.dtype.kind in "Mm" else flat)
        except _NO_TYPE:
            column = _of_values(flat.tolist())
    if np.ma.is_masked(array):
        column = column.scatter(np.flatnonzero(array.mask), None)
    if array.shape[1:] in ((), (1,)):
        return column
    if column.dtype == pl.Object:
        raise InputError(f"the matrix {show(name)} holds values of different types. Pass it as a DataFrame.")
    return column.reshape(array.shape)


def _of_list(values: Sequence[Any]) -> pl.Series:
    """A list as a column. Rows of equally many floats are a matrix; any other lists, such as of labels, stay lists."""
    if values and _is_of(values[0], "torch", "Tensor"):
        values = [_as_numpy(value).tolist() for value in values]
    column = _of_values(values)
    if isinstance(column.dtype, pl.List) and column.dtype.inner.is_float() and not column.has_nulls():
        widths = column.list.len().unique()
        if len(widths) == 1:
            return column.list.first() if widths[0] == 1 else column.list.to_array(widths[0])
    return column


def _of_values(values: Sequence[Any]) -> pl.Series:
    """Python's values in their usual type, with NaN as null, or else as objects."""
    # Unlike Polars, Arrow does not go by the first value, so that [1, 0.5] are floats.
    with suppress(*_NO_TYPE):
        return pl.Series(pa.array(values, from_pandas=True))
    return pl.Series(values, dtype=pl.Object)


def _of_pandas_frame(name: str, frame: Any) -> pl.DataFrame:
    """A pandas frame in a dict. Its categories of numbers become text, so that they stay categories."""
    columns = {}
    for column in from_pandas(frame):
        if column.name in columns or column.values.dtype == pl.Object:
            problem = "is there twice" if column.name in columns else "holds values of different types"
            raise InputError(f"the column {show(column.name)} of {show(name)} {problem}. Mend it, or drop it.")
        is_numbered = column.is_category and column.values.dtype not in (pl.Categorical, pl.Enum)
        columns[column.name] = column.values.cast(pl.String) if is_numbered else column.values
    return pl.DataFrame(columns)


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
