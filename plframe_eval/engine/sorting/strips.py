"""NumPy work on threads, and on long arrays a chunk at a time. A chunk stays in the processor's cache between steps."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

CHUNK = 2**17
"""So many Int64s take a MiB."""
WORTH_THREADS = 2**18
"""With fewer rows, starting a thread costs more than it saves."""


def in_chunks(step: Callable[[slice], T], length: int, threads: int) -> list[T]:
    """`step` of each chunk of the positions up to `length`, in order."""
    chunks = [slice(start, min(start + CHUNK, length)) for start in range(0, length, CHUNK)]
    return on_threads(step, chunks, threads if length >= WORTH_THREADS else 1)


def on_threads(step: Callable[[T], U], items: Sequence[T], threads: int) -> list[U]:
    """`step` of each item, in order. Each thread takes a block of them, and the caller's is one of the threads."""
    threads = min(threads, len(items))
    if threads < 2:
        return [step(item) for item in items]

    def of_block(number: int) -> list[U]:
        return [step(item) for item in items[len(items) * number // threads : len(items) * (number + 1) // threads]]

    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(of_block, range(1, threads))
        return of_block(0) + [result for results in others for result in results]
