"""Rows dealt to folds at random, stratum by stratum. Stored fold ids depend on every step here."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from plframe_eval.splits.codes import BLOCK, Codes, Ints, narrow, tally
from plframe_eval.splits.mixer import draw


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
    words.sort()
    words &= (np.uint64(1) << row_bits) - np.uint64(1)
    return words.view(np.int64)


def deal(height: int, n_folds: int, strata: Codes | None, stream: np.uint64 | None) -> Codes:
    """Deal round the folds without starting again at a new stratum, so that the totals are even too."""
    order = shuffled_rows(height, strata, stream)
    turns = np.tile(narrow(np.arange(n_folds), n_folds), height // n_folds + 1)[:height]
    if stream is None:
        # Each stratum keeps its share of every fold, but as runs of consecutive rows.
        turns = np.sort(turns) if strata is None else turns[np.lexsort((turns, strata[order]))]
    folds = np.empty_like(turns)
    folds[order] = turns
    return folds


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


def deal_crossed(n_folds: int, users: Codes, strata: Codes, stream: np.uint64 | None) -> Codes:
    """Folds that are even, to one row, overall, for every user, in every stratum and in every pair of the two."""
    n_strata = int(strata.max()) + 1
    pairs, cells = np.unique(users.astype(np.int64) * n_strata + strata, return_inverse=True)
    folds = deal(len(cells), n_folds, cells, stream)
    cell_user, cell_stratum = np.divmod(pairs, n_strata)

    # Dealing settles all but the strata. Whole rounds of a cell are even already, so only its odd rows need to move.
    slots, first, count = np.unique(cells * n_folds + folds, return_index=True, return_counts=True)
    odd = count > (np.bincount(cells) // n_folds)[slots // n_folds]
    rows, cell, fold = first[odd], slots[odd] // n_folds, slots[odd] % n_folds
    settled = False
    while not settled:
        settled = True
        for a, b in combinations(range(n_folds), 2):
            pair = np.flatnonzero((fold == a) | (fold == b))
            pair = pair[_mates(cell[pair]) == np.arange(len(pair))]
            stratum = cell_stratum[cell[pair]]
            lead = np.bincount(stratum[fold[pair] == a], minlength=n_strata) * 2 - np.bincount(
                stratum, minlength=n_strata
            )
            if np.abs(lead).max() > 1:
                fold[pair] = np.where(_alternate(_mates(cell_user[cell[pair]]), _mates(stratum)), a, b)
                settled = False
    folds[rows] = fold
    return folds


def _mates(keys: Ints) -> Ints:
    """Pair off the items that share a key: each item's mate, or itself for an odd one out."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    second = np.flatnonzero((np.arange(len(keys)) - np.searchsorted(ordered, ordered)) % 2)
    mates = np.arange(len(keys))
    mates[order[second]], mates[order[second - 1]] = order[second - 1], order[second]
    return mates


def _alternate(first: Ints, second: Ints) -> NDArray[np.bool_]:
    """Colour the items so that mates of either kind differ, and the two colours are as even as can be.

    The pairings join the items into paths and even cycles, and the colours alternate along each.
    """
    count = len(first)
    # A state is an item and a colour. One step crosses both pairings, changing colour at each real mate.
    item, colour = np.divmod(np.arange(2 * count), 2)
    across = [2 * mates[item] + (colour ^ (mates[item] != item)) for mates in (first, second)]
    step, least = across[1][across[0]], np.arange(2 * count)
    for _ in range((2 * count).bit_length()):
        least, step = np.minimum(least, least[step]), step[step]
    root, colours = np.divmod(np.minimum(least, least[across[0]])[::2], 2)
    # A path of odd length has one more of a colour, so every second such path swaps its colours.
    surplus = 2 * np.bincount(root[colours == 1], minlength=count) - np.bincount(root, minlength=count)
    uneven = np.flatnonzero(surplus)
    swap = np.zeros(count, np.bool_)
    swap[uneven] = (surplus[uneven] > 0) == (np.arange(len(uneven)) % 2 == 1)
    result: NDArray[np.bool_] = (colours == 1) != swap[root]
    return result
