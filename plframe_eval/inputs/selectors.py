"""The columns that names, selectors and expressions stand for."""

from collections.abc import Collection

import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.inputs.columns import Column, Columns, as_list, require_columns


def expanded(frame: pl.LazyFrame, columns: Columns | None, reserved: Collection[str] = ()) -> list[Column]:
    """A name for each plain column, however it was selected, and the expression for each derived one.

    A selector takes a `reserved` column only if it asks for it by name.
    """
    found: list[Column] = []
    for column in as_list(columns):
        require_columns(frame.collect_schema(), [column])
        if isinstance(column, str):
            found.append(column)
        elif column.meta.is_column_selection():
            schema = frame.collect_schema()
            selected = frame.select(column).collect_schema()
            found += [name for name in selected if name not in reserved or _asks_for(column, name, schema)]
        elif column.meta.has_multiple_outputs():
            raise InputError(f"{column} computes several columns at once. Add them to the frame, and pass their names.")
        else:
            found.append(column)
    return found


def _asks_for(selector: pl.Expr, name: str, schema: pl.Schema) -> bool:
    # Polars tells which names a selector requires only by failing without them.
    try:
        pl.LazyFrame(schema={other: schema[other] for other in schema if other != name}).select(
            selector
        ).collect_schema()
    except pl.exceptions.ColumnNotFoundError:
        return True
    return False
