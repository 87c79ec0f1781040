"""Columns: a literal name or an expression."""

from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import TypeAlias

import polars as pl
import polars.selectors as cs

from plframe_eval.errors import InputError, keyword, show, suggestion, worded

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Sequence[Column]


def as_expr(column: Column) -> pl.Expr:
    """The column as an expression. A name is literal, even `*` or `^x$`."""
    if isinstance(column, pl.Expr):
        return column
    if not isinstance(column, str):
        advice = "Put the values in a frame and pass the column's name."
        if isinstance(column, Integral):
            advice = f'For a pandas column called {column}, pass "{column}".'
        raise InputError(f"a column is a name or a Polars expression; got {type(column).__name__}. {advice}")
    is_pattern = column == "*" or (column.startswith("^") and column.endswith("$"))
    return cs.by_name(column).as_expr() if is_pattern else pl.col(column)


def name_of(column: Column) -> str:
    """The name that the column has in results and messages."""
    if isinstance(column, str):
        return column
    return as_expr(column).meta.output_name(raise_if_undetermined=False) or str(column)


def as_list(columns: Columns | None) -> list[Column]:
    """None, one column or several, as a list."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, Sequence) and not isinstance(columns, str) else [columns]


def require_columns(schema: pl.Schema, columns: Iterable[Column]) -> None:
    """Refuse a column that the frame lacks, offering the nearest name."""
    for column in columns:
        for name in [column] if isinstance(column, str) else as_expr(column).meta.root_names():
            if name not in schema:
                raise InputError(f"the frame has no column {show(name)}. {suggestion(name, schema)}")


def require_free_names(argument: str, names: Sequence[str], taken: Iterable[str]) -> None:
    """Refuse columns carried into a result whose names are taken there, or repeated."""
    used = set(taken)
    for name in names:
        if name in used:
            raise InputError(
                f"the result already has a column {show(name)}, so {keyword(argument)} cannot add another. "
                + worded("Rename it first, or pass an expression with .alias().", command="Rename it first.")
            )
        used.add(name)


def unused_name(name: str, taken: Iterable[str]) -> str:
    """A name for a working column that collides with none of the user's."""
    used = set(taken)
    while name in used:
        name = f"_{name}"
    return name
