"""The columns that `drift` watches, in one type for the reference and the current frame.

Each frame is a `Request`: a query of working columns, which are the user's under names of ours. It has no truth and no
models, and carries the watched columns as "columns".
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import polars as pl

from plframe_eval.engine.request import Request
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.labels import as_levels, is_text


def watched(request: Request) -> dict[str, pl.Expr]:
    """The watched working columns, by the user's names."""
    return {request.names[working]: pl.col(working) for working in request.carried["columns"]}


def common_type(name: str, old: pl.DataType, new: pl.DataType, *, is_category: bool) -> pl.DataType:
    """The type in which a column's two frames are compared: String for levels, and a float for numbers and times."""
    known = [dtype for dtype in (old, new) if dtype != pl.Null] or [pl.String()]
    kinds = set(map(_kind, known))
    if None in kinds or (len(kinds) > 1 and not is_category):
        raise InputError(
            f"{show(name)} holds {old} in the reference and {new} in the current frame. "
            "Give it one type in both: numbers, times, text or Booleans."
        )
    if is_category or kinds & {"text", "Booleans"}:
        return pl.String()
    # The narrowest float serves for both: a Float32 0.1 is above a Float64 0.1, which would look like drift.
    return next((dtype for dtype in (pl.Float16(), pl.Float32()) if dtype in known), pl.Float64())


def converted(request: Request, types: Mapping[str, pl.DataType]) -> Request:
    """The request with each watched column in its common type. Numbers are then Float64s."""
    columns = []
    for name, column in watched(request).items():
        if types[name] == pl.String:
            (levels,) = as_levels(request.schema, [name_of(column)]) or [column]
            columns.append(levels.cast(pl.String))
        elif not types[name] == request.schema[name_of(column)] == pl.Float64:
            numbers = _as_number(column, request.dtype(column))
            columns.append(numbers.cast(types[name]).cast(pl.Float64))
    return with_columns(request, columns)


def with_columns(request: Request, columns: Sequence[pl.Expr]) -> Request:
    """The request with these working columns replaced. It still knows its height."""
    return replace(request, query=request.query.with_columns(columns)) if columns else request


def common_key_type(name: str, old: pl.DataType, new: pl.DataType) -> pl.DataType:
    """The type in which a `within` column of the two frames is matched."""
    if old == new:
        return new
    common_type(name, old, new, is_category=False)  # Refuses types that cannot be compared.
    if is_text(old) or is_text(new):
        return pl.String()
    if old.is_temporal() and new.is_temporal():
        return old if new == pl.Date else new
    return pl.concat([pl.DataFrame(schema={name: dtype}) for dtype in (old, new)], how="vertical_relaxed").dtypes[0]


def _kind(dtype: pl.DataType) -> str | None:
    """A name for the types that can be compared with this one; None if it cannot be watched."""
    if dtype.is_temporal():
        return "times" if dtype in (pl.Date, pl.Datetime) else str(dtype.base_type())
    if dtype == pl.Boolean:
        return "Booleans"
    return "numbers" if dtype.is_numeric() else "text" if is_text(dtype) else None


def _as_number(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """A time as a count of ticks that are the same for every type of its kind. A number stays as it is."""
    if dtype in (pl.Date, pl.Datetime):
        return column.dt.epoch("us")
    if dtype == pl.Duration:
        return column.dt.total_microseconds()
    return column.to_physical() if dtype == pl.Time else column
