"""Categories that are numbers, Booleans or times, which pandas and Arrow have and Polars lacks.

They are read as their values, which is what a label, a key or a fold id needs. Only a feature has to become text.
"""

from collections.abc import Iterable

import polars as pl

from plframe_eval.inputs.classes import class_name
from plframe_eval.inputs.columns import as_expr
from plframe_eval.inputs.labels import is_text
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.inputs.values import Values


def as_levels(schema: pl.Schema, names: Iterable[str]) -> list[pl.Expr]:
    """These columns as Categoricals. A level has one name in every type, and fitted models store it."""
    return [
        _level(name, schema[name]).cast(pl.Categorical).alias(name)
        for name in names
        if name in schema and not is_text(schema[name])
    ]


def _level(name: str, dtype: pl.DataType) -> pl.Expr:
    column = as_expr(name)
    if dtype.is_numeric() or dtype == pl.Boolean:
        # Booleans are "0" and "1", so that they can be turned back into numbers too.
        values = Values(name, column, dtype, Reducer()).score()
        return class_name(values.only(~values.is_missing))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is not None:
        column = column.dt.convert_time_zone("UTC")
    if dtype in (pl.Date, pl.Datetime):
        return column.cast(pl.Datetime("us")).dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
    if dtype == pl.Duration:
        return column.dt.to_string("iso")
    return column.cast(pl.String)
