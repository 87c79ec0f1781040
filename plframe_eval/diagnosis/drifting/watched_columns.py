"""The columns that `drift` watches, in one type for the reference and the current frame.

Each frame is a `Request`: a query of working columns, which are the user's under names of ours. It has no truth and no
models, and carries the watched columns as "columns". `Rows` are its rows as the engine sums and sorts them.
"""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.request import Request
from plframe_eval.errors import InputError, show
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.labels import as_levels, is_text
from plframe_eval.inputs.readers import AsGiven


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
    """The request with each watched column in its common type. Numbers are then Float64s, with null for NaN."""
    columns = []
    for name, column in watched(request).items():
        if types[name] == pl.String:
            (levels,) = as_levels(request.schema, [name_of(column)]) or [column]
            columns.append(levels.cast(pl.String))
        else:
            numbers = _as_number(column, request.dtype(column))
            columns.append(numbers.cast(types[name]).cast(pl.Float64).fill_nan(None))
    return request.with_rows(request.query.with_columns(columns))


def weighted_rows(request: Request) -> Rows:
    """All the rows, for sums of their weights. The request's survey will check those."""
    # The readers hold the rules for weights. Nothing looks at the two other columns that a reader has.
    return request.survey.read(AsGiven(pl.lit(True), pl.lit(True), request.weight))


def ranking_of(request: Request, rows: Rows, column: pl.Expr) -> Ranking:
    """Plan a sort of the rows that have a value in this column. They all count as positives, which it scores."""
    has_value = column.is_not_null()
    return Ranking(request.survey, replace(rows, truth=has_value, prediction=column, complete=has_value))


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
