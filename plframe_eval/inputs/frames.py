"""Frames: taking any accepted kind as a Polars query, running a query, and making our own code into one.

A whole-frame function gives a lazy result for a lazy frame, and an eager one for any other.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Concatenate, NoReturn, ParamSpec, Protocol, TypeAlias, cast, overload

import polars as pl
from polars.io.plugins import register_io_source

from plframe_eval.errors import InputError, in_this_call, show
from plframe_eval.inputs.columns import as_expr
from plframe_eval.runtime.interruption import InBackground


class ArrowTable(Protocol):
    """An Arrow table, a pandas frame, or anything else that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


EagerFrame: TypeAlias = pl.DataFrame | ArrowTable | Mapping[str, Any]
Frame: TypeAlias = pl.LazyFrame | EagerFrame

P = ParamSpec("P")
# Up to this many rows, threads and query optimisation cost more than they save.
FEW_ROWS = 2**15
_LEAST_PLANNING = pl.QueryOptFlags.none(projection_pushdown=True)


def as_lazy(frame: Frame) -> pl.LazyFrame:
    """Any accepted frame as a query."""
    return with_categories(frame)[0]


def with_categories(frame: Frame) -> tuple[pl.LazyFrame, tuple[str, ...]]:
    """The frame as a query, and the names of its pandas or Arrow categories that became numbers, Booleans or times."""
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.lazy(), ()
    # Arrow is slow to import, and Polars' own frames don't need it.
    from plframe_eval.inputs.conversion import from_arrow, from_mapping, from_pandas

    columns = None
    if (pandas := sys.modules.get("pandas")) and isinstance(frame, pandas.DataFrame):
        columns = list(from_pandas(frame))
    elif isinstance(frame, Mapping):
        columns = from_mapping(frame)
    elif hasattr(frame, "__arrow_c_stream__") and not isinstance(frame, pl.Series):
        columns = from_arrow(frame)
    if columns is None:
        advice = ' Name each array in a dict, as in {"X": X, "y": y}, and pass those names.'
        raise InputError(
            "expected a Polars DataFrame or LazyFrame, an Arrow table, a pandas frame or a dict of arrays; "
            f"got {type(frame).__name__}.{advice if hasattr(frame, '__array__') else ''}"
        )
    query = pl.DataFrame({column.name: column.values for column in columns}).lazy()
    if repeated := [name for name, count in Counter(column.name for column in columns).items() if count > 1]:
        query = query.with_columns(_refused_if_read(name) for name in repeated)
    as_text = (pl.Categorical, pl.Enum, pl.Object)
    return query, tuple(column.name for column in columns if column.is_category and column.values.dtype not in as_text)


def _refused_if_read(name: str) -> pl.Expr:
    """A stand-in for a column whose name is repeated. It raises only if a query reads it."""

    def refuse(_: pl.Series) -> NoReturn:
        raise InputError(f"the frame has two columns called {show(name)}. Rename or drop one.")

    # As numbers, which nearly every use accepts, so that no complaint about the type comes first.
    return as_expr(name).map_batches(in_this_call(refuse), pl.Float64, is_elementwise=True)


class _KeepsKind(Protocol[P]):
    """A function whose result is lazy exactly when its frame is."""

    @overload
    def __call__(self, frame: pl.LazyFrame, *args: P.args, **kwargs: P.kwargs) -> pl.LazyFrame: ...
    @overload
    def __call__(self, frame: EagerFrame, *args: P.args, **kwargs: P.kwargs) -> pl.DataFrame: ...


def same_kind(function: Callable[Concatenate[Frame, P], pl.DataFrame | pl.LazyFrame]) -> _KeepsKind[P]:
    """Tells type checkers that the function's result is lazy exactly when its frame is. It changes nothing."""
    return cast("_KeepsKind[P]", function)


def deferred(compute: Callable[[], pl.DataFrame], schema: Mapping[str, pl.DataType]) -> pl.LazyFrame:
    """A query that calls `compute` when it is collected."""
    compute = in_this_call(compute)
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
            return (result if predicate is None else result.filter(predicate)).select_seq(wanted)

        # On a thread of its own, so that the user can still interrupt it.
        return InBackground(requested, {name: placeholders[name] for name in wanted})

    return register_io_source(source, schema=placeholders, validate_schema=True).rename(names)


def batches(query: pl.LazyFrame, rows: int) -> Iterator[pl.DataFrame]:
    """The query's rows, about `rows` at a time, without holding them all."""
    yield from query.collect_batches(chunk_size=rows, maintain_order=True, lazy=True, engine="streaming")


def streamed(query: pl.LazyFrame) -> pl.DataFrame:
    """The small result of a query over many rows. Those are not held, even if the user prefers another engine."""
    return query.collect(engine="streaming")


def selected(frame: pl.DataFrame, exprs: Iterable[pl.Expr]) -> pl.DataFrame:
    """`frame.select`. For a few rows, threads cost more than they save."""
    return frame.select(exprs) if frame.height > FEW_ROWS else frame.select_seq(exprs)


def collected(query: pl.LazyFrame, height: int) -> pl.DataFrame:
    """The result of a query over `height` rows in memory. For a few, planning and threads cost more than they save."""
    if height > FEW_ROWS:
        return query.collect()
    return query.collect(engine="in-memory", optimizations=_LEAST_PLANNING)
