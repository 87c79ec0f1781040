"""Columns as users give them: a literal name, an expression, or where several are taken a selector."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral
from typing import TypeAlias

import polars as pl
import polars.selectors as cs

from plframe_eval.errors import InputError, keyword, show, suggestion, worded

Column: TypeAlias = str | pl.Expr
Columns: TypeAlias = Column | Sequence[Column]

# An inner alias marks each feature that is taken from a dict's matrix or frame. That of a matrix ends with its width.
_WIDTH = "column of a matrix of "
_OF_FRAME = "column of a frame in a dict"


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
    name = as_expr(column).meta.output_name(raise_if_undetermined=False)
    return str(column) if name is None else name


def as_list(columns: Columns | None) -> list[Column]:
    """None, one column or several, as a list."""
    if columns is None:
        return []
    return list(columns) if isinstance(columns, Sequence) and not isinstance(columns, str) else [columns]


def expanded(frame: pl.LazyFrame, columns: Columns | None, reserved: Collection[str] = ()) -> list[Column]:
    """A name for each plain column, however it was selected, and the expression for each derived one.

    A selector takes a `reserved` column only if it asks for it by name.
    """
    chosen: list[Column] = []
    if not as_list(columns):
        return chosen
    schema = frame.collect_schema()
    for column in as_list(columns):
        require_columns(schema, [column])
        if isinstance(column, pl.Expr) and column.meta.is_column_selection():
            selected = frame.select(column).collect_schema()
            chosen += [name for name in selected if name not in reserved or _asks_for(column, name, schema)]
        elif isinstance(column, pl.Expr) and column.meta.has_multiple_outputs():
            raise InputError(f"{column} computes several columns at once. Add them to the frame, and pass their names.")
        else:
            chosen.append(column)
    return chosen


def with_matrices_spread(frame: pl.LazyFrame, columns: Columns | None) -> list[Column]:
    """The features of a dict of arrays: a matrix "X" stands for X_0, X_1 and so on, and a frame for its own columns.

    Selectors are kept for whatever else they take.
    """
    schema = frame.collect_schema()
    spread: list[Column] = []
    for column in as_list(columns):
        chosen = expanded(frame, column)
        nested = [name for name in chosen if isinstance(name, str) and schema[name] in (pl.Array, pl.Struct)]
        for name in chosen:
            if isinstance(name, str) and isinstance(dtype := schema[name], pl.List) and dtype.inner.is_numeric():
                raise InputError(
                    f"the feature {show(name)} holds lists, which are no matrix if they are of whole numbers or of "
                    "different lengths. Pass np.array() of it; or, to keep the lists, a Polars frame for the dict."
                )
        for name in nested:
            if isinstance(dtype := schema[name], pl.Array):
                elements = (as_expr(name).arr.get(at).alias(f"{_WIDTH}{dtype.size}") for at in range(dtype.size))
                spread += [element.alias(f"{name}_{at}") for at, element in enumerate(elements)]
            elif isinstance(dtype, pl.Struct):
                fields = dtype.to_schema()
                spread += [as_expr(name).struct.field(field).alias(_OF_FRAME).alias(field) for field in fields]
        if not nested:
            spread.append(column)
        elif len(chosen) > len(nested):
            spread.append(
                column - cs.by_name(nested) if isinstance(column, cs.Selector) else as_expr(column).exclude(nested)
            )
    return spread


def is_spread(feature: pl.Expr) -> bool:
    """Whether it is one of the features that `with_matrices_spread` made."""
    return _mark_of(feature).startswith((_WIDTH, _OF_FRAME))


def require_columns(schema: pl.Schema, columns: Iterable[Column]) -> None:
    """Refuse a column that the frame lacks, offering the nearest name."""
    for column in columns:
        for name in [column] if isinstance(column, str) else as_expr(column).meta.root_names():
            if name not in schema:
                raise InputError(f"the frame has no column {show(name)}. {suggestion(name, schema)}")
            if isinstance(column, pl.Expr) and is_spread(column):
                _require_form(column, name, schema[name])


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


def _mark_of(feature: pl.Expr) -> str:
    """The name of what an expression is made from, which for an alias of an alias is the inner one."""
    inputs = feature.meta.pop()
    return (inputs[0].meta.output_name(raise_if_undetermined=False) or "") if len(inputs) == 1 else ""


def _require_form(feature: pl.Expr, entry: str, dtype: pl.DataType) -> None:
    """Refuse a dict's entry of this type unless it is a matrix or a frame like the one that the feature is from."""
    mark = _mark_of(feature)
    if mark == _OF_FRAME:
        if not isinstance(dtype, pl.Struct) or name_of(feature) not in dtype.to_schema():
            raise InputError(
                f"{show(entry)} must be a frame with the column {show(name_of(feature))}, as the model learnt from."
            )
        return
    width = int(mark.removeprefix(_WIDTH))
    if not isinstance(dtype, pl.Array):
        raise InputError(
            f"{show(entry)} must be a matrix of {width:,} columns, as the model learnt from; got {dtype}. "
            f"Pass an array of the shape (rows, {width})."
        )
    if dtype.size != width:
        raise InputError(f"{show(entry)} has {dtype.size:,} columns, but the model learnt from {width:,}.")


def _asks_for(selector: pl.Expr, name: str, schema: pl.Schema) -> bool:
    """Whether the selector names this column. Polars tells that only by failing without it."""
    others = pl.LazyFrame(schema={other: schema[other] for other in schema if other != name})
    try:
        others.select(selector).collect_schema()
    except pl.exceptions.ColumnNotFoundError:
        return True
    return False
