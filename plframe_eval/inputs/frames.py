"""Frames: lazy in, lazy out; eager in, eager out."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextvars import ContextVar
from typing import Any, Concatenate, ParamSpec, Protocol, TypeAlias, cast, overload

import polars as pl
from polars.io.plugins import register_io_source

from plframe_eval.errors import InputError


class ArrowTable(Protocol):
    """An Arrow table, a pandas frame, or anything else that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


EagerFrame: TypeAlias = pl.DataFrame | ArrowTable
Frame: TypeAlias = pl.LazyFrame | EagerFrame

P = ParamSpec("P")
_ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def as_lazy(caller: str, frame: Frame) -> pl.LazyFrame:
    """Any accepted frame as a query."""
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.lazy()
    if isinstance(frame, pl.Series) or not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(
            f"{caller}: expected a Polars DataFrame or LazyFrame, an Arrow table or a pandas frame; "
            f"got {type(frame).__name__}."
        )
    return pl.DataFrame(frame).lazy()


def like_input(frame: Frame, result: pl.LazyFrame) -> pl.DataFrame | pl.LazyFrame:
    """`result`, collected unless `frame` was lazy."""
    return result if isinstance(frame, pl.LazyFrame) else result.collect()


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
        # On Ctrl-C Polars drops this generator, but cannot interrupt it. So the work runs on a thread of its own,
        # and the generator hands back control with empty frames until the work is done.
        wanted = list(names) if columns is None else columns
        pool, abandoned = ThreadPoolExecutor(1), threading.Event()
        work = pool.submit(_compute_until, abandoned, compute)
        pool.shutdown(wait=False)
        try:
            while not wait([work], timeout=0.1).done:
                yield pl.DataFrame(schema=placeholders).select(wanted)
        finally:
            abandoned.set()
        result = work.result().rename({name: placeholder for placeholder, name in names.items()})
        if n_rows is not None:
            result = result.head(n_rows)
        if predicate is not None:
            result = result.filter(predicate)
        yield result.select(wanted)

    return register_io_source(source, schema=placeholders, validate_schema=True).rename(names)


def stop_if_abandoned() -> None:
    """Ends deferred work whose query was interrupted. Long loops call this."""
    if (abandoned := _ABANDONED.get()) is not None and abandoned.is_set():
        raise CancelledError


def batches(query: pl.LazyFrame, rows: int, *, ordered: bool = True) -> Iterator[pl.DataFrame]:
    """The query's rows, about `rows` at a time, without holding them all."""
    yield from query.collect_batches(chunk_size=rows, maintain_order=ordered, lazy=True)


def _compute_until(abandoned: threading.Event, compute: Callable[[], pl.DataFrame]) -> pl.DataFrame:
    _ABANDONED.set(abandoned)
    return compute()
