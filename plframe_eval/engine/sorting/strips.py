"""Work on long arrays, a strip at a time. A strip stays in the processor's cache from one operation to the next."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

STRIP = 2**17
WORTH_THREADS = 2**18
"""With fewer rows, starting a thread costs more than it saves."""


def in_strips(step: Callable[[slice], T], length: int, threads: int) -> list[T]:
    """`step` of each strip of the positions up to `length`, in order."""
    strips = [slice(start, min(start + STRIP, length)) for start in range(0, length, STRIP)]
    return on_threads(step, strips, threads if length >= WORTH_THREADS else 1)


def on_threads(step: Callable[[T], U], items: Sequence[T], threads: int) -> list[U]:
    """`step` of each item, in order. Each thread takes a stretch of them, and the caller's is one of the threads."""
    threads = min(threads, len(items))

    def stretch(number: int) -> list[U]:
        return [step(item) for item in items[len(items) * number // threads : len(items) * (number + 1) // threads]]

    if threads < 2:
        return [step(item) for item in items]
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(stretch, range(1, threads))
        return stretch(0) + [result for results in others for result in results]
