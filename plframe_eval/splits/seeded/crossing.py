"""Folds that are even for users and for strata at once. Stored fold ids depend on every step here.

This is an equitable edge colouring of the graph that joins users to strata, which always exists.
It is reached by evening out two folds at a time, which never makes any user or stratum less even.
"""

import numpy as np

from plframe_eval.splits.codes import Codes, Ints, Mask, encode_pairs
from plframe_eval.splits.seeded.dealing import deal, shuffled_rows


def deal_crossed(n_folds: int, users: Codes, strata: Codes, stream: np.uint64 | None) -> Codes:
    """Folds that are even, to one row, overall, for every user, in every stratum and in every pair of the two."""
    codes, pairs = encode_pairs(users, strata)
    cells, n_strata = codes.astype(np.int64), int(strata.max()) + 1
    folds = deal(len(cells), n_folds, cells, stream, runs=users)

    # Dealing settles all but the strata. Whole rounds of a cell are even already, so only its odd rows need to move.
    slots, first, count = np.unique(cells * n_folds + folds, return_index=True, return_counts=True)
    odd = count > (np.bincount(cells) // n_folds)[slots // n_folds]
    rows, (cell, fold) = first[odd], np.divmod(slots[odd], n_folds)
    user, stratum = pairs[cell].T.copy()
    members = [np.flatnonzero(fold == each) for each in range(n_folds)]
    table = np.array([np.bincount(stratum[own], minlength=n_strata) for own in members])
    while (spread := np.ptp(table, axis=0)).max() > 1:
        worst = table[:, spread.argmax()]
        a, b = int(worst.argmax()), int(worst.argmin())
        both = np.sort(np.concatenate([members[a], members[b]]), kind="stable")
        # A cell with an odd row in each of the two folds keeps one in each.
        mates = _mates(cell[both])
        in_a, loose = mates > np.arange(len(both)), mates == np.arange(len(both))
        in_a[loose] = _halve(user[both[loose]], stratum[both[loose]], n_strata)
        for each, own in ((a, both[in_a]), (b, both[~in_a])):
            members[each], table[each] = own, np.bincount(stratum[own], minlength=n_strata)
    for each, own in enumerate(members):
        folds[rows[own]] = each
    return folds


def _halve(user: Ints, stratum: Ints, n_strata: int) -> Mask:
    """A mask of half the items, and half of each user's and stratum's, to within one. Items are in order of user."""
    items, partner = np.arange(len(user)), _mates(user)
    other = np.where(partner == items, n_strata, stratum[partner])
    # Two couples from the same two strata cancel out, which with few strata leaves little for the general method.
    twin = _mates(np.unique(stratum * (n_strata + 1) + other, return_inverse=True)[1])
    half, rest = (twin > items) ^ (stratum > other), np.flatnonzero(twin == items)
    half[rest] = _alternate(np.searchsorted(rest, partner[rest]), _mates(stratum[rest]))
    return half


def _mates(keys: Ints) -> Ints:
    """Pair off the items that share a key, in order: each item's mate, or itself for an odd one out."""
    items, order = np.arange(len(keys)), shuffled_rows(len(keys), keys, None)
    run_start = np.maximum.accumulate(np.where(np.diff(keys[order], prepend=-1) != 0, items, 0))
    second = np.flatnonzero((items - run_start) & 1)
    items[order[second]], items[order[second - 1]] = order[second - 1], order[second]
    return items


def _alternate(first: Ints, second: Ints) -> Mask:
    """Colour the items so that mates of either kind differ, and the two colours are as even as can be.

    The pairings join the items into paths and even cycles, and the colours alternate along each.
    """
    count = len(first)
    # A state is an item and a colour. One step crosses both pairings, changing colour at each real mate.
    item, colour = np.divmod(np.arange(2 * count), 2)
    across = [2 * mates[item] + (colour ^ (mates[item] != item)) for mates in (first, second)]
    step, least = across[1][across[0]], np.arange(2 * count)
    while ((further := least[step]) < least).any():
        least, step = np.minimum(least, further), step[step]
    root, colours = np.divmod(np.minimum(least, least[across[0]])[::2], 2)
    # A path of odd length has one more of a colour, so every second such path swaps its colours.
    surplus = 2 * np.bincount(root[colours == 1], minlength=count) - np.bincount(root, minlength=count)
    uneven = np.flatnonzero(surplus)
    swap = np.zeros(count, np.bool_)
    swap[uneven] = (surplus[uneven] > 0) == (np.arange(len(uneven)) % 2 == 1)
    result: Mask = (colours == 1) != swap[root]
    return result
