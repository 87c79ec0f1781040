"""Stopping work safely: Ctrl-C inside a Polars query, Ctrl-C beside a user's Dask client, and SIGTERM.

After Ctrl-C, Polars raises KeyboardInterrupt in whichever thread next calls it, if only to unpickle a frame. On Dask's
event loop, that would end the loop and the client with it. So steps and results pass that loop as bytes.
"""

import signal
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import polars as pl

# On the thread of an `InBackground`, that object. The reference is weak, so it dies when Polars drops the source.
_WAITER: ContextVar["weakref.ref[InBackground] | None"] = ContextVar("waiter", default=None)


class InBackground(Iterator[pl.DataFrame]):
    """Gives frames without rows until `compute` has finished on a thread of its own, and then its result.

    Polars cannot interrupt a source while it is computing. It can drop one between frames, and the work sees that
    through `stop_if_abandoned`.
    """

    def __init__(self, compute: Callable[[], pl.DataFrame], schema: Mapping[str, pl.DataType]) -> None:
        self._schema = schema
        self._work: Future[pl.DataFrame] = Future()
        self.ended = False
        threading.Thread(target=_run, args=(compute, self._work, weakref.ref(self))).start()

    def __next__(self) -> pl.DataFrame:
        if self.ended:
            raise StopIteration
        try:
            self.ended = bool(wait([self._work], timeout=0.1).done)
        except KeyboardInterrupt:
            self.ended = True
            raise
        return self._work.result() if self.ended else pl.DataFrame(schema=self._schema)


def stop_if_abandoned() -> None:
    """Raise `CancelledError` if the query that waits for this work was interrupted. Long loops call this."""
    if (reference := _WAITER.get()) is not None:
        waiter = reference()
        if waiter is None or waiter.ended:
            raise CancelledError


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Make SIGTERM exit through `finally` blocks. Keep it brief: Python handles no signal while Polars computes."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def pickled(value: object) -> bytes:
    """The value as bytes that a worker can load, even if it is a lambda or is defined in a script."""
    import cloudpickle  # type: ignore[import-untyped]

    return bytes(cloudpickle.dumps(value))


def answer(step: Callable[..., object], *arguments: Any) -> bytes:
    """The step's result, pickled."""
    return pickled(step(*arguments))


def release(futures: Iterable[Any]) -> None:
    """Tell Dask that these futures' results are no longer wanted."""
    # `client.cancel` would follow dependents that nobody holds, which fails in the scheduler and drops the client.
    for future in futures:
        future.release()


def _run(compute: Callable[[], pl.DataFrame], work: Future[pl.DataFrame], waiter: "weakref.ref[InBackground]") -> None:
    """On the background thread: give `work` the result of `compute`, or its error."""
    _WAITER.set(waiter)
    try:
        work.set_result(compute())
    except BaseException as error:
        work.set_exception(error)
