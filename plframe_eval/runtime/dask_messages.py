"""Sending work to a user's Dask client, and giving it up, without putting that client at risk.

Steps and results pass Dask's event loop as bytes. After Ctrl-C, Polars raises KeyboardInterrupt in whichever thread
next calls it, if only to unpickle a frame, and that would end the loop and the client with it.
"""

from collections.abc import Callable, Iterable
from typing import Any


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
