"""Rows dealt to folds at random, stratum by stratum. Stored fold ids depend on every step here."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from plframe_eval.splits.codes import BLOCK, Codes, Ints, narrow, tally
from plframe_eval.splits.seeded.mixer import Words, draw


def shuffled_rows(height: int, strata: Codes | None, stream: np.uint64 | None) -> Ints:
    """Row numbers by stratum, then by the top 32 bits of each row's draw (if there is a stream), then by number."""
    row_bits = np.uint64(max(height - 1, 1).bit_length())
    if stream is not None and strata is not None and int(strata.max(initial=0)).bit_length() + int(row_bits) > 32:
        order = shuffled_rows(height, None, stream)
        return order[shuffled_rows(height, strata[order], None)]
    # Sorting words that hold all three is several times as fast as any indirect sort.
    words = np.arange(height, dtype=np.uint64)
    for start in range(0, height, BLOCK):
        block = words[start : start + BLOCK]
        if stream is not None:
            block |= draw(block, stream) >> np.uint64(32) << row_bits
        if strata is not None:
            block |= strata[start : start + BLOCK].astype(np.uint64) << (
                row_bits + np.uint64(32 * (stream is not None))
            )
    _sort(words)
    words &= (np.uint64(1) << row_bits) - np.uint64(1)
    return words.view(np.int64)


def deal(height: int, n_folds: int, strata: Codes | None, stream: np.uint64 | None, runs: Codes | None = None) -> Codes:
    """Each row's fold, dealt in turn without starting again at a new stratum, so that the totals are even too.

    `runs` has codes that gather consecutive strata, and each run is even as well.
    """
    runs = strata if runs is None else runs
    order = shuffled_rows(height, strata, stream)
    if stream is None:
        # Each stratum gets the same share of every fold, but as runs of consecutive rows.
        turns = narrow(np.arange(height) % n_folds, n_folds)
        turns = np.sort(turns) if strata is None else turns[np.lexsort((turns, strata[order]))]
    else:
        # Where a run ends with a round, the folds change seats, or a small stratum's folds would be neighbours.
        ends = np.cumsum([height] if runs is None else tally(runs, int(runs.max()) + 1))
        rounds = np.diff(ends[ends % n_folds == 0] // n_folds, prepend=0, append=height // n_folds + 1)
        turns = narrow(seatings(len(rounds), n_folds, stream), n_folds).repeat(rounds, axis=0).ravel()[:height]
    folds = np.empty_like(turns)
    folds[order] = turns
    return folds


def seatings(count: int, n_folds: int, stream: np.uint64) -> Ints:
    """`count` random orders of the folds, from positions of the stream that no row uses."""
    words = draw(np.arange(2**32, 2**32 + count * n_folds, dtype=np.uint64), stream)
    return words.reshape(count, n_folds).argsort(axis=1, kind="stable")


def portion(height: int, counts: Sequence[int], strata: Codes | None, stream: np.uint64) -> Codes:
    """Give each part exactly its count of rows, taken from the strata in proportion."""
    left = np.array([height]) if strata is None else tally(strata, int(strata.max()) + 1)
    taken = np.zeros((len(left), len(counts)), np.int64)
    # Rounding running totals keeps the sum exact. The smallest part goes first, as rounding costs it most.
    for part in sorted(range(len(counts)), key=counts.__getitem__):
        total = left.sum()
        taken[:, part] = np.diff((np.cumsum(left) * counts[part] + total // 2) // total, prepend=0)
        left = left - taken[:, part]
    turns = np.tile(narrow(np.arange(len(counts)), len(counts)), len(left)).repeat(taken.ravel())
    parts = np.empty_like(turns)
    parts[shuffled_rows(height, strata, stream)] = turns
    return parts


def _sort(words: Words) -> None:
    """In place. NumPy's sort is the fastest to hand but uses one thread, so a long array is sorted in two halves."""
    if len(words) < 4 * BLOCK or pl.thread_pool_size() == 1:
        words.sort()
        return
    middle = len(words) // 2
    words.partition(middle)
    with ThreadPoolExecutor(1) as pool:
        lower = pool.submit(words[:middle].sort)
        words[middle:].sort()
        lower.result()
