"""Folds that are even for users and for strata at once. Stored fold ids depend on every step here.

Think of a graph that has the users on one side, the strata on the other, and an edge for each row. The folds are an
equitable colouring of its edges, which always exists. It is reached by evening out two folds at a time, which never
makes any user or stratum less even.

Users, strata and folds are *codes*: small integers, one for each row. A *stream* is a seeded sequence of random words.
"""

import numpy as np

from plframe_eval.splits.codes import Codes, Ints, Mask, encode_tuples
from plframe_eval.splits.seeded.dealing import deal, shuffled_rows


def deal_crossed(n_folds: int, users: Codes, strata: Codes, stream: int | None) -> Codes:
    """Folds that are even, to one row, overall, for every user, in every stratum and in every pair of the two."""
    codes, pairs = encode_tuples(users, strata)
    n_strata = int(strata.max()) + 1
    folds = deal(len(codes), n_folds, codes, stream, blocks=users)

    # Dealing settles all but the strata. A pair of a user and a stratum has the same number of rows in each fold, and
    # in some folds an extra one. Only those extra rows need to move.
    slots, first_rows, counts = np.unique(
        codes.astype(np.int64) * n_folds + folds, return_index=True, return_counts=True
    )
    rows = first_rows[counts > (np.bincount(codes) // n_folds)[slots // n_folds]]
    pair = codes[rows]
    user, stratum = pairs[pair].T.copy()
    fold_of_row = folds[rows]
    members = [np.flatnonzero(fold_of_row == fold) for fold in range(n_folds)]
    table = np.array([np.bincount(stratum[extra], minlength=n_strata) for extra in members])
    while (ranges := np.ptp(table, axis=0)).max() > 1:
        # Take the least even stratum, and share the extra rows of its fullest and emptiest folds out anew.
        worst = table[:, ranges.argmax()]
        fullest = worst.argmax()
        emptiest = worst.argmin()
        both = np.sort(np.append(members[fullest], members[emptiest]), kind="stable")
        # A pair with an extra row in each of the two folds keeps one in each.
        to_mate = _mates(pair[both]) - np.arange(len(both))
        in_fullest = to_mate > 0
        single = both[to_mate == 0]
        in_fullest[to_mate == 0] = _halve(user[single], stratum[single], n_strata)
        for changed, extra in (fullest, both[in_fullest]), (emptiest, both[~in_fullest]):
            members[changed] = extra
            table[changed] = np.bincount(stratum[extra], minlength=n_strata)
    for fold, extra in enumerate(members):
        folds[rows[extra]] = fold
    return folds


def _halve(user: Ints, stratum: Ints, n_strata: int) -> Mask:
    """A mask of half the items, and half of each user's and stratum's, to within one. Items are in order of user."""
    items = np.arange(len(user))
    partner = _mates(user)
    partners_stratum = np.where(partner == items, n_strata, stratum[partner])
    # Two couples from the same two strata cancel out, which with few strata leaves little for the general method.
    twin = _mates(np.unique(stratum * (n_strata + 1) + partners_stratum, return_inverse=True)[1])
    half = (twin > items) ^ (stratum > partners_stratum)
    rest = np.flatnonzero(twin == items)
    half[rest] = _alternate(rest.searchsorted(partner[rest]), _mates(stratum[rest]))
    return half


def _mates(keys: Codes) -> Ints:
    """Pair off the items that share a key, in order: each item's mate, or itself for an odd one out."""
    mates = np.arange(len(keys))
    order = shuffled_rows(len(keys), keys, None)
    is_first = np.diff(keys[order], prepend=-1) != 0
    rank_in_key = mates - np.maximum.accumulate(mates * is_first)
    second = np.flatnonzero(rank_in_key & 1)
    mates[order[second]] = order[second - 1]
    mates[order[second - 1]] = order[second]
    return mates


def _alternate(first: Ints, second: Ints) -> Mask:
    """One of two colours for each item, so that mates differ and the colours are as even as can be.

    `first` and `second` are two pairings, each with every item's mate, or itself. Together they join the items into
    paths and even cycles, and the colours alternate along each.
    """
    # A state is an item and a colour, numbered 2 * item + colour. Crossing to a real mate changes the colour.
    states = np.arange(2 * len(first))
    item, colour = np.divmod(states, 2)
    over_first, over_second = (2 * mates[item] + (colour ^ (mates[item] != item)) for mates in (first, second))
    # The least state that each can reach, found by crossing both pairings in steps that double in length.
    step = over_second[over_first]
    least = states
    while (least[step] < least).any():
        least = np.minimum(least, least[step])
        step = step[step]
    root, colours = np.divmod(np.minimum(least, least[over_first])[::2], 2)
    # A path of odd length has one more of a colour, so every second such path swaps its colours.
    surplus = np.bincount(root, 2 * colours - 1)
    uneven = np.flatnonzero(surplus)
    swaps = np.zeros_like(first)
    swaps[uneven] = (surplus[uneven] > 0) == np.arange(len(uneven)) % 2
    return np.not_equal(colours, swaps[root])
