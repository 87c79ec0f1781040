"""Whole groups placed in folds so that rows and strata are balanced. Stored fold ids depend on every step here.

A group is a vector: its share of each stratum, and of all rows. The imbalance is the sum over the folds of the
squared length of a fold's vector, divided by its target size. Shares are fixed-point integers, so no result depends
on the order of floating-point additions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isqrt

import numpy as np

from plframe_eval.splits.codes import Codes, Ints, encode_pairs, look_up, narrow, tally
from plframe_eval.splits.seeded.dealing import seatings, shuffled_rows
from plframe_eval.splits.seeded.mixer import draw

_SWAP_POOL = 256
_MAX_SWAPS = 64


@dataclass(frozen=True)
class _Vectors:
    """Sparse vectors. Those of item i are `values[bounds[i]:bounds[i + 1]]`, in the dimensions `strata[...]`."""

    bounds: Ints
    strata: Ints
    values: Ints

    @property
    def squares(self) -> Ints:
        return np.add.reduceat(self.values**2, self.bounds[:-1])

    def __getitem__(self, item: int) -> tuple[Ints, Ints]:
        own = slice(self.bounds[item], self.bounds[item + 1])
        return self.strata[own], self.values[own]


def place_groups(
    groups: Codes, n_groups: int, strata: Codes | None, targets: Sequence[int], stream: np.uint64
) -> Codes:
    """Each row's fold, for folds of about `targets` rows. The groups must be numbered in random order."""
    sizes = tally(groups, n_groups)
    if strata is None:
        group, stratum, rows = np.arange(n_groups), np.zeros(n_groups, np.int64), sizes
    else:
        codes, pairs = encode_pairs(groups, strata)
        (group, stratum), rows = pairs.T, tally(codes, len(pairs))
    scale = _scales(_sums(stratum, rows), len(groups))
    alone = 2 ** (32 * -(-sum(targets) // min(targets)) - 1).bit_length()
    bundle = _bundles(group, stratum, rows * scale[stratum], alone)
    vectors = _vectors(bundle[group], stratum, rows, scale)

    # Largest first balances best. Scaling each by a random factor of 1 to 4 makes the folds depend on the seed.
    luck = draw(np.arange(len(vectors.bounds) - 1, dtype=np.uint64), stream) >> np.uint64(44)
    order = np.argsort(-(vectors.squares.astype(np.float64) * (2**20 + 3 * luck)), kind="stable")
    totals = np.zeros((len(scale), len(targets)), np.int64)
    seats = seatings(1, len(targets), stream)[0]  # Or the largest group would nearly always be in fold 0.
    folds = _fill(vectors, order, np.array(targets)[seats], totals)
    _improve(vectors, order, np.array(targets)[seats], totals, folds)
    return look_up(narrow(seats[folds][bundle], len(targets)), groups)


def _sums(index: Ints, values: Ints) -> Ints:
    sums = np.zeros(index.max() + 1, np.int64)
    np.add.at(sums, index, values)
    return sums


def _scales(stratum_rows: Ints, height: int) -> Ints:
    """What a row counts for in each stratum and, last, in the total, which weighs as much as all strata together."""
    whole = isqrt(2**57 // len(stratum_rows))
    return np.append(whole // stratum_rows, isqrt(2**57) // height).clip(min=1)


def _bundles(group: Ints, stratum: Ints, values: Ints, alone: int) -> Ints:
    """Tie small groups into bundles, so that the work of placing them grows with the logarithm of their number.

    Among groups of the same main stratum, the `alone` largest stay alone. So do `alone` of the others, which leaves
    small pieces to even the folds with; the rest go in twos, then in fours, and so on.
    """
    starts = np.flatnonzero(np.diff(group, prepend=-1))
    peak = np.maximum.reduceat(values, starts)
    main = np.minimum.reduceat(np.where(values == peak[group], stratum, stratum.max()), starts)
    if np.bincount(main).max() <= 2 * alone:
        return np.arange(len(starts))

    def rank_in_main(order: Ints) -> Ints:
        order = order[shuffled_rows(len(order), main[order], None)]
        counts, ranks = np.bincount(main), np.empty(len(order), np.int64)
        ranks[order] = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
        return ranks

    large = rank_in_main(shuffled_rows(len(peak), peak.max() - peak, None)) < alone
    rank = rank_in_main(np.concatenate([np.flatnonzero(large), np.flatnonzero(~large)]))
    doublings = np.searchsorted(2 * alone * 2 ** np.arange(32, dtype=np.uint64), rank.astype(np.uint64), side="right")
    return np.unique(main * len(rank) + (rank >> doublings << doublings), return_inverse=True)[1]


def _vectors(item: Ints, stratum: Ints, rows: Ints, scale: Ints) -> _Vectors:
    sizes, width = _sums(item, rows), len(scale)
    keys = np.concatenate([item * width + stratum, np.arange(len(sizes)) * width + width - 1])
    keys, position = np.unique(keys, return_inverse=True)
    values = _sums(position, np.concatenate([rows, sizes])) * scale[keys % width]
    return _Vectors(np.searchsorted(keys // width, np.arange(len(sizes) + 1)), keys % width, values)


def _fill(vectors: _Vectors, order: Ints, targets: Ints, totals: Ints) -> Ints:
    """Put each item in turn where it adds least to the imbalance, leaving no fold empty."""
    folds, squares, empty = np.empty(len(order), np.int64), vectors.squares, set(range(len(targets)))
    for placed, item in enumerate(order.tolist()):
        strata, values = vectors[item]
        cost = (2 * (values @ totals[strata]) + squares[item]) / targets
        if len(empty) == len(order) - placed:
            cost[totals[-1] > 0] = np.inf
        folds[item] = fold = int(cost.argmin())
        totals[strata, fold] += values
        empty.discard(fold)
    return folds


def _improve(vectors: _Vectors, order: Ints, targets: Ints, totals: Ints, folds: Ints) -> None:
    """Among a sample of the items, make the best swap of two or move of one until none helps."""
    pool = order if len(order) <= _SWAP_POOL else order[np.arange(1, _SWAP_POOL + 1) * len(order) // _SWAP_POOL - 1]
    # A move is a swap with nothing, so the folds that the pool touches each get an item of no rows.
    homes = np.unique(folds[pool])
    products = np.zeros((len(pool) + len(homes),) * 2, np.int64)
    with_fold = np.zeros((len(products), len(homes)), np.int64)
    entries = [vectors[item] for item in pool]
    pooled_strata, pooled_values = (np.concatenate(part) for part in zip(*entries, strict=True))
    starts = np.cumsum([0] + [len(values) for _, values in entries[:-1]])
    for position, (strata, values) in enumerate(entries):
        dense = np.zeros(len(totals), np.int64)
        dense[strata] = values
        products[position, : len(pool)] = np.add.reduceat(dense[pooled_strata] * pooled_values, starts)
        with_fold[position] = values @ totals[np.ix_(strata, homes)]

    home = np.concatenate([np.searchsorted(homes, folds[pool]), np.arange(len(homes))])
    distance = np.diag(products)[:, None] + np.diag(products) - 2 * products
    is_nothing, members = np.arange(len(home)) >= len(pool), np.bincount(folds)[homes]
    for _ in range(_MAX_SWAPS):
        # What item i's fold gains in imbalance by giving i away for j.
        own = with_fold[:, home].T
        change = (2 * (own - np.diag(own)[:, None]) + distance) / targets[homes][home][:, None]
        change[np.ix_(members[home] == 1, is_nothing)] = np.inf
        change = np.where(home[:, None] == home, 0, change + change.T)
        i, j = divmod(int(change.argmin()), len(home))
        if change[i, j] >= 0:
            break
        for item, source, destination in ((i, home[i], home[j]), (j, home[j], home[i])):
            if not is_nothing[item]:
                with_fold[:, source] -= products[item]
                with_fold[:, destination] += products[item]
                members[source] -= 1
                members[destination] += 1
                home[item] = destination
    folds[pool] = homes[home[: len(pool)]]
