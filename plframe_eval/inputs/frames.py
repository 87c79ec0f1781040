"""Frames: lazy in, lazy out; eager in, eager out."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, cast, overload

import polars as pl
from polars.io.plugins import register_io_source

from plframe_eval.errors import InputError, show
from plframe_eval.interruption import InBackground


class ArrowTable(Protocol):
    """An Arrow table, a pandas frame, or anything else that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


EagerFrame: TypeAlias = pl.DataFrame | ArrowTable
Frame: TypeAlias = pl.LazyFrame | EagerFrame

P = ParamSpec("P")


def as_lazy(caller: str, frame: Frame) -> pl.LazyFrame:
    """Any accepted frame as a query."""
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.lazy()
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        return _from_pandas(caller, frame).lazy()
    if hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pl.Series):
        with suppress(pl.exceptions.SchemaError):  # The stream of a single column.
            return pl.DataFrame(frame).lazy()
    raise InputError(
        f"{caller}: expected a Polars DataFrame or LazyFrame, an Arrow table or a pandas frame; "
        f"got {type(frame).__name__}."
    )


def _from_pandas(caller: str, frame: Any) -> pl.DataFrame:
    """A column that Arrow has no type for stays Python objects, so that it matters only if it is used."""
    import pyarrow as pa

    columns: dict[str, pl.Series] = {}
    for label, column in frame.items():
        if (name := str(label)) in columns:
            raise InputError(f"{caller}: the frame has two columns called {show(name)}. Rename or drop one.")
        try:
            columns[name] = pl.Series(column)
        except (pa.ArrowException, pl.exceptions.PolarsError, TypeError, ValueError, OverflowError):
            columns[name] = pl.Series(column.tolist(), dtype=pl.Object)
    return pl.DataFrame(columns)


class _KeepsKind(Protocol[P]):
    @overload
    def __call__(self, frame: pl.LazyFrame, *args: P.args, **kwargs: P.kwargs) -> pl.LazyFrame: ...
    @overload
    def __call__(self, frame: EagerFrame, *args: P.args, **kwargs: P.kwargs) -> pl.DataFrame: ...


def same_kind(function: Callable[Concatenate[Frame, P], pl.DataFrame | pl.LazyFrame]) -> _KeepsKind[P]:
    """Tells type checkers that the function's result is lazy exactly when its frame is. It changes nothing."""
    return cast("_KeepsKind[P]", function)


def deferred(compute: Callable[[], pl.DataFrame], schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """A query that calls `compute` when it is collected."""
    # The source sees placeholder names, because Polars would read `*` or `^x$` in a projection as a pattern.
    names = {f"column_{position}": name for position, name in enumerate(schema)}
    placeholders = {placeholder: schema[name] for placeholder, name in names.items()}

    def source(
        columns: list[str] | None, predicate: pl.Expr | None, n_rows: int | None, batch_size: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = list(names) if columns is None else columns

        def requested() -> pl.DataFrame:
            result = compute().rename({name: placeholder for placeholder, name in names.items()})
            if n_rows is not None:
                result = result.head(n_rows)
            return (result if predicate is None else result.filter(predicate)).select(wanted)

        return InBackground(requested, pl.DataFrame(schema=placeholders).select(wanted))

    return register_io_source(source, schema=placeholders, validate_schema=True).rename(names)


def batches(query: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    """The query's rows, about `rows` at a time, without holding them all."""
    yield from query.collect_batches(chunk_size=rows, maintain_order=True, lazy=True)
