"""One BLAS thread for products too small to share.

BLAS's threads wait for each other by spinning. When the cores are busy, as they are while Polars reads ahead, each
small product then takes a scheduler's time slice, and a fit many times as long.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# From this many columns on, a product is long enough to gain from threads.
_WIDE = 256
_LOCK = threading.Lock()
# The limit is the whole process's, so the first thread in sets it and the last one out lifts it.
_holders: list[Any] = []


@contextmanager
def blas_threads_for(columns: int) -> Iterator[None]:
    if columns >= _WIDE:
        yield
        return
    with _LOCK:
        _holders.append(_holders[0] if _holders else _controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _LOCK:
            limit = _holders.pop()
            if not _holders:
                limit.restore_original_limits()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController  # type: ignore[import-untyped]

    return ThreadpoolController().select(user_api="blas")
