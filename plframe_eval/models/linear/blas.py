"""One BLAS thread for matrix products that are too small to share.

BLAS's threads wait for each other by spinning. When the cores are busy, as they are while Polars reads ahead, each
small product then takes a scheduler's time slice, and a fit takes many times as long.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# From this many columns on, a product is long enough to gain from threads.
_WIDE = 256
_LOCK = threading.Lock()
# The limit is the whole process's, so the first thread to enter sets it and the last one to leave lifts it.
_holders: list[Any] = []


@contextmanager
def blas_threads_for(columns: int) -> Iterator[None]:
    """Limit BLAS to one thread for a `with` block, unless its matrices have many `columns`."""
    if columns >= _WIDE:
        yield
        return
    with _LOCK:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@cache
def _controller() -> Any:
    """The handle on the BLAS libraries. Finding them is slow, so it is done once."""
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
