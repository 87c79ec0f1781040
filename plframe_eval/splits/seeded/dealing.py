"""Rows dealt to folds at random, like cards, stratum by stratum. Stored fold ids depend on every step here.

Strata and folds are *codes*: small integers, one for each row. A *stream* is a seeded sequence of random 64-bit words,
and `draw` gives its words at any positions. Without a stream, rows keep their order.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from plframe_eval.splits.codes import Codes, Ints, chunks, narrow, tally
from plframe_eval.splits.seeded.mixer import draw

# How many of the top bits of a row's random word decide its place. Row numbers are below 2**32 too.
_RANDOM_BITS = 32
_WORTH_TWO_THREADS = 2**17


def deal(height: int, n_folds: int, strata: Codes | None, stream: int | None, blocks: Codes | None = None) -> Codes:
    """Each row's fold, dealt in turn without starting again at a new stratum, so that the totals are even too.

    `blocks` has codes that gather consecutive strata, and each block is even as well.
    """
    order = shuffled_rows(height, strata, stream)
    if stream is None:
        # Each stratum gets the same share of every fold, but as stretches of consecutive rows.
        turns = narrow(np.arange(height) % n_folds, n_folds)
        turns = np.sort(turns) if strata is None else turns[np.lexsort((turns, strata[order]))]
    else:
        # A round gives one row to each fold. Where a block ends with a round, the folds take their turns in a new
        # order. Otherwise a small stratum's folds would always be neighbours.
        ends = np.cumsum(_sizes(height, strata if blocks is None else blocks))
        rounds = np.diff(ends[ends % n_folds == 0] // n_folds, prepend=0, append=height // n_folds + 1)
        turns = narrow(fold_orders(len(rounds), n_folds, stream), n_folds).repeat(rounds, axis=0).ravel()[:height]
    folds = np.empty_like(turns)
    folds[order] = turns
    return folds


def apportion(height: int, counts: Sequence[int], strata: Codes | None, stream: int) -> Codes:
    """Each row's part, where each part gets exactly its count of rows, taken from the strata in proportion."""
    left = _sizes(height, strata)
    taken = np.zeros((len(left), len(counts)), np.int64)
    # Rounding running totals keeps the sum exact. The smallest part goes first, as rounding costs it most.
    for part in np.argsort(counts, kind="stable"):
        total = left.sum()
        taken[:, part] = np.diff((left.cumsum() * counts[part] + total // 2) // total, prepend=0)
        left -= taken[:, part]
    turns = np.tile(narrow(np.arange(len(counts)), len(counts)), len(left)).repeat(taken.ravel())
    parts = np.empty_like(turns)
    parts[shuffled_rows(height, strata, stream)] = turns
    return parts


def shuffled_rows(height: int, strata: Codes | None, stream: int | None) -> Ints:
    """The row numbers, sorted by stratum, then by each row's random bits (if there is a stream), then by number."""
    row_bits = max(height - 1, 1).bit_length()
    lower_bits = row_bits if stream is None else row_bits + _RANDOM_BITS
    if stream is not None and strata is not None and int(strata.max(initial=0)).bit_length() + lower_bits > 64:
        order = shuffled_rows(height, None, stream)
        return order[shuffled_rows(height, strata[order], None)]
    # Sorting words that hold all three is several times as fast as any indirect sort.
    words = np.arange(height, dtype=np.uint64)
    for chunk in chunks(height):
        if stream is not None:
            words[chunk] |= draw(words[chunk], stream) >> (64 - _RANDOM_BITS) << row_bits
        if strata is not None:
            words[chunk] |= strata[chunk].astype(np.uint64) << lower_bits
    if height < _WORTH_TWO_THREADS or pl.thread_pool_size() == 1:
        words.sort()
    else:
        # NumPy's sort is the fastest to hand but uses one thread, so the lower and upper halves are sorted apart.
        words.partition(height // 2)
        with ThreadPoolExecutor() as pool:
            list(pool.map(np.ndarray.sort, np.split(words, [height // 2])))
    words &= 2**row_bits - 1
    return words.view(np.int64)


def fold_orders(count: int, n_folds: int, stream: int) -> Ints:
    """`count` random orders of the folds, one in each row, from positions of the stream that no row number reaches."""
    words = draw(2**32 + np.arange(count * n_folds, dtype=np.uint64), stream)
    return words.reshape(count, n_folds).argsort(kind="stable")


def _sizes(height: int, strata: Codes | None) -> Ints:
    """The number of rows in each stratum. Without strata, all rows are one."""
    return np.array([height]) if strata is None else tally(strata, int(strata.max()) + 1)
