"""Whole groups placed in folds so that rows and strata are balanced. Stored fold ids depend on every step here.

A group is a vector: its share of each stratum and, last, of all rows. A fold's vector is the sum of its groups'. The
*imbalance* is the sum over the folds of the squared length of that vector, divided by the fold's target size. Groups
are placed greedily, and then swapped, to make it small. Where groups are very many, small ones are first tied into
*bundles* that are placed whole.

Shares are fixed-point integers, so no result depends on the order of floating-point additions. Groups, strata and
folds are *codes*, small integers, and a *stream* is a seeded sequence of random 64-bit words.
"""

from collections.abc import Sequence
from math import isqrt
from typing import Any, TypeAlias

import numpy as np

from plframe_eval.splits.codes import Codes, Ints, encode_tuples, look_up, narrow, tally
from plframe_eval.splits.seeded.dealing import fold_orders, shuffled_rows
from plframe_eval.splits.seeded.mixer import draw

_Vectors: TypeAlias = Any
"""A SciPy `csr_array` with a row for each bundle's vector."""

# The squared length of a whole in fixed point. Sums of a few such squares still fit in 64 bits.
_WHOLE_SQUARED = 2**57
# About this many groups of a stratum stay out of bundles, for each fold of the smallest size that the rows could fill.
_ALONE_PER_FOLD = 32
# The swaps are sought among this many bundles, and this many are made at most.
_SWAP_POOL = 256
_MAX_SWAPS = 64


def place_groups(groups: Codes, n_groups: int, strata: Codes | None, targets: Sequence[int], stream: int) -> Codes:
    """Each row's fold, for folds of about `targets` rows. The groups must be numbered in random order."""
    from scipy.sparse import csr_array

    # An entry for each group and stratum that share rows, in order of group.
    if strata is None:
        group = np.arange(n_groups)
        stratum = np.zeros_like(group)
        rows = tally(groups, n_groups)
    else:
        codes, pairs = encode_tuples(groups, strata)
        group, stratum = pairs.T
        rows = tally(codes, len(pairs))
    # A group's share of all rows weighs as much as its shares of all strata together.
    stratum_rows = np.bincount(stratum, rows).astype(np.int64)
    n_strata = len(stratum_rows)
    of_stratum = rows * (isqrt(_WHOLE_SQUARED // n_strata) // stratum_rows).clip(min=1)[stratum]
    of_all = rows * max(isqrt(_WHOLE_SQUARED) // len(groups), 1)

    # How many folds of the smallest size the rows could fill, rounded up. `n_alone` is rounded up to a power of two.
    n_smallest = -(-sum(targets) // min(targets))
    n_alone = 2 ** (_ALONE_PER_FOLD * n_smallest - 1).bit_length()
    bundle = _bundles(group, stratum, of_stratum, n_alone)
    dimension = np.append(stratum, np.full_like(stratum, n_strata))
    vectors = csr_array((np.append(of_stratum, of_all), (np.tile(bundle[group], 2), dimension)))

    # Largest first balances best. Scaling each by a random factor of 1 to 4, here in units of 2**-20, makes the folds
    # depend on the seed.
    squares = vectors.power(2).sum(axis=1)
    factors = 2**20 + 3 * (draw(np.arange(len(squares), dtype=np.uint64), stream) >> 44)
    order = np.argsort(-squares.astype(np.float64) * factors, kind="stable")
    # The folds are filled in a random order, or the largest group would nearly always be in fold 0.
    (fold_order,) = fold_orders(1, len(targets), stream)
    sizes = np.take(targets, fold_order)
    folds, totals = _filled(vectors, squares, order, sizes)
    if len(order) > _SWAP_POOL:
        # The pool for swaps is an even selection, so that it has bundles of every size.
        order = order[np.arange(1, _SWAP_POOL + 1) * len(order) // _SWAP_POOL - 1]
    _improve(vectors, order, sizes, totals, folds)
    return look_up(narrow(fold_order[folds][bundle], len(targets)), groups)


def _bundles(group: Ints, stratum: Ints, shares: Ints, n_alone: int) -> Ints:
    """Each group's bundle. The work of placing bundles grows only with the logarithm of the number of groups.

    The arguments have an entry for each group and stratum. A group's *main* stratum is that of its largest share.
    Among groups of the same main stratum, the `n_alone` largest stay alone. So do `n_alone` of the others, which
    leaves small pieces to even the folds with; the rest go in twos, then in fours, and so on.
    """
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    largest = np.maximum.reduceat(shares, starts)
    main = np.minimum.reduceat(np.where(shares == largest[group], stratum, stratum.max()), starts)
    counts = np.bincount(main)
    if counts.max() <= 2 * n_alone:
        return np.arange(len(main))

    def rank_in_main(order: Ints) -> Ints:
        """Each group's rank among the groups of its main stratum, when all are put in this order."""
        # Without a stream, `shuffled_rows` is a stable sort by its second argument, and a fast one.
        order = order[shuffled_rows(len(main), main[order], None)]
        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(main)) - (counts.cumsum() - counts).repeat(counts)
        return ranks

    is_small = rank_in_main(shuffled_rows(len(main), largest.max() - largest, None)) >= n_alone
    rank = rank_in_main(is_small.argsort(kind="stable"))
    # Each time that the rank doubles beyond 2 * n_alone, so does the size of a bundle. `frexp` gives bit lengths.
    _, doublings = np.frexp(rank // (2 * n_alone))
    return np.unique(main * len(main) + (rank >> doublings << doublings), return_inverse=True)[1]


def _filled(vectors: _Vectors, squares: Ints, order: Ints, targets: Ints) -> tuple[Ints, Ints]:
    """Put each bundle in turn where it adds least to the imbalance, leaving no fold empty.

    `squares` has the vectors' squared lengths. Returns each bundle's fold, and each fold's vector as a column.
    """
    folds = np.empty_like(order)
    totals = np.zeros((vectors.shape[1], len(targets)), np.int64)
    empty = set(range(len(targets)))
    for n_placed, bundle in enumerate(order.tolist()):
        entries = slice(*vectors.indptr[bundle : bundle + 2])
        dimensions = vectors.indices[entries]
        shares = vectors.data[entries]
        cost = (2 * (shares @ totals[dimensions]) + squares[bundle]) / targets
        if len(empty) == len(order) - n_placed:
            cost[totals[-1] > 0] = np.inf
        folds[bundle] = fold = cost.argmin()
        totals[dimensions, fold] += shares
        empty.discard(fold)
    return folds, totals


def _improve(vectors: _Vectors, pool: Ints, targets: Ints, totals: Ints, folds: Ints) -> None:
    """Change `folds` by the best swap of two bundles of the `pool`, or move of one, until none helps."""
    # A move is a swap with nothing. So the *items* here are the pool's bundles, and then a zero vector for each fold
    # that holds any of them. `home` has each item's fold, as a position among those folds.
    used_folds, home = np.unique(folds[pool], return_inverse=True)
    home = np.append(home, range(len(used_folds)))
    is_nothing = np.arange(len(home)) >= len(pool)
    items = vectors[pool]
    items.resize(len(home), len(totals))
    products = (items @ items.T).toarray()
    squared_distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    with_fold = items @ totals[:, used_folds]
    n_bundles = np.bincount(folds)[used_folds]

    for _ in range(_MAX_SWAPS):
        # At [i, j]: what the fold of item i gains in imbalance by giving i away for j.
        with_home = with_fold[:, home].T
        gain = (2 * (with_home - with_home.diagonal()[:, None]) + squared_distances) / targets[used_folds[home], None]
        gain[np.ix_(n_bundles[home] == 1, is_nothing)] = np.inf  # No fold is left empty.
        change = np.where(home[:, None] == home, 0, gain + gain.T)
        if change.min() >= 0:
            break
        pair = list(divmod(change.argmin(), len(home)))
        for item, source, destination in zip(pair, home[pair], home[pair[::-1]], strict=True):
            if not is_nothing[item]:
                with_fold[:, source] -= products[item]
                with_fold[:, destination] += products[item]
                n_bundles[source] -= 1
                n_bundles[destination] += 1
                home[item] = destination
    folds[pool] = used_folds[home[~is_nothing]]
