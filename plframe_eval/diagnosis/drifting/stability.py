"""The population stability index (PSI) of some slices against a reference, and how high chance alone takes it."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Self

import numpy as np

from plframe_eval.engine.sorting.runs import Array

MISSING_BIN = 0
UNSEEN_BIN = 1
"""The bin of all the levels that the reference lacks."""
FIRST_BIN = 2

_EMPTY_SHARE = 0.0001
"""What an empty bin's share counts as, so that its logarithm is finite. It is the customary value."""
# A bin that expects this many current rows is all but never empty, and its term is a chi-squared.
_MANY_ROWS = 8
# Good and Turing's correction is for rare levels, and needs enough of them that have the same count.
_MOST_ROWS_OF_RARE = 10
_FEWEST_ALIKE = 10
# Bins and slices whose sizes differ by less than about this share have one distribution worked out for them.
_SIZE_STEP = 0.04
# How many counts of a bin are tried, and how many standard deviations they reach from its mean.
_COUNTS = 128
_REACH = 7
# The points of the grid on which the terms are added up. Many terms need more, as each is blurred by one step.
_FEWEST_POINTS = 2**9
_MOST_POINTS = 2**13
_POINTS_PER_ROOT = 48
# Outcomes that are this much rarer than the false alarms do not matter to the limit.
_NEGLIGIBLE = 1e-3
_NEARLY_ALL = 0.95
# What no row of a small reference shows, such as a missing value, may still be there. It counts as this many rows.
_UNSEEN_ROWS = 0.25


class BinWeights(NamedTuple):
    """The weight in each bin of each slice, for the pairs that have any."""

    slices: Array
    bins: Array
    weights: Array

    def where(self, is_kept: Array) -> Self:
        return type(self)(*(column[is_kept] for column in self))


def stability(actual: BinWeights, expected: Array, n_slices: int, *, has_levels: bool) -> tuple[Array, Array]:
    """Each slice's PSI and its number of bins that only one side fills. `expected` has the reference's weight by bin.

    A slice without weight has a PSI of NaN.
    """

    def by_slice(terms: Array | None, slices: Array = actual.slices) -> Array:
        return np.bincount(slices, terms, n_slices)

    totals = by_slice(actual.weights)
    shares = actual.weights / totals[actual.slices]
    expected = expected / expected.sum()
    was = expected[actual.bins]
    is_known = was > 0
    # Every slice starts as if all of the reference's bins were empty, so that no table of slices by bins is needed.
    n_unfilled = np.count_nonzero(expected) - by_slice(is_known)
    unfilled = np.where(n_unfilled > 0, _terms(0, expected).sum() - by_slice(_terms(0, was)), 0)
    # A level that only other parts of the reference have is unseen too.
    is_unseen = ~is_known & (actual.bins != MISSING_BIN) & has_levels
    unseen = by_slice(shares * is_unseen)
    psi = by_slice(_terms(shares, was) * ~is_unseen) + _terms(unseen, 0) + unfilled
    n_empty = n_unfilled + by_slice(~is_known & ~is_unseen) + (unseen > 0)
    return np.where(totals > 0, psi, np.nan), n_empty


@dataclass(frozen=True, eq=False)
class ReferenceBins:
    """The bins of one column of the reference, or of one of its strata."""

    weights: Array
    """The weight in each bin."""
    sizes: Array
    """Each bin's effective rows."""
    rows: Array | None = None
    """Each bin's number of rows, if the bins are levels."""

    def chance_limits(self, ratios: Array, false_alarms: Array) -> Array:
        """The PSI that rows like the reference's exceed this often, if they are these `ratios` of its number."""
        steps = np.round(np.log(ratios) / _SIZE_STEP)
        cases = zip(steps.tolist(), false_alarms.tolist(), strict=True)
        limits = [_chance_limit(self._kinds, math.exp(step * _SIZE_STEP), rate) for step, rate in cases]
        # Within a step, the limit falls as a chi-squared's does.
        scaled: Array = limits * (1 + 1 / ratios) / (1 + np.exp(-steps * _SIZE_STEP))
        return scaled

    @cached_property
    def _kinds(self) -> tuple["_Kind", ...]:
        """The bins that have weight, with those that are nearly alike taken together."""
        is_filled = self.weights > 0
        shares = self.weights[is_filled] / self.weights.sum()
        sizes = self.sizes[is_filled]
        rows = np.round(sizes) if self.rows is None else self.rows[is_filled]
        row_shares = shares / sizes
        fair_sizes = sizes if self.rows is None else sizes * _good_turing(rows)
        likeness = np.round(np.log(fair_sizes) / _SIZE_STEP) + 1j * np.round(np.log(row_shares) / _SIZE_STEP / 4)
        _, kind, n_bins = np.unique(likeness + 1e6 * np.minimum(rows, _MOST_ROWS_OF_RARE), False, True, True)
        means = (np.bincount(kind, column) / n_bins for column in (shares, row_shares, fair_sizes))
        kinds = list(map(_Kind, n_bins.tolist(), *(column.tolist() for column in means)))
        # New rows fall outside the reference's bins about as often as its own rows are alone in theirs.
        is_single = rows == 1
        row_share = shares[is_single].mean() if is_single.any() else 1 / sizes.sum()
        return (*kinds, _Kind(1, 0.0, float(row_share), float(is_single.sum() + _UNSEEN_ROWS)))


class _Kind(NamedTuple):
    """Some bins that are alike."""

    n_bins: int
    share: float
    """The share of the reference's weight in each."""
    row_share: float
    """The share of it that one effective row has."""
    size: float
    """The effective rows to expect in each, in another sample as large as the reference."""


def _terms(share: Array | float, other: Array | float) -> Array:
    """Bins' parts of the index, from their shares on the two sides."""
    share = np.where(share, share, _EMPTY_SHARE)
    other = np.where(other, other, _EMPTY_SHARE)
    terms: Array = (share - other) * np.log(share / other)
    return terms


def _good_turing(rows: Array) -> Array:
    """For levels with so many rows, the share of those that another sample would have: the rare ones were lucky."""
    rows = np.minimum(rows, _MOST_ROWS_OF_RARE + 1).astype(np.intp)
    alike = np.bincount(rows, minlength=_MOST_ROWS_OF_RARE + 3)
    # One imagined level on each side keeps the ratio above 0.
    ratios = ((rows + 1) * alike[rows + 1] + rows) / (rows * alike[rows] + rows)
    return np.where((rows < _MOST_ROWS_OF_RARE) & (alike[rows] >= _FEWEST_ALIKE), ratios, 1)


@lru_cache(4096)
def _chance_limit(kinds: tuple[_Kind, ...], ratio: float, false_alarms: float) -> float:
    """The upper quantile of the PSI of a sample that is `ratio` times as large as the reference.

    Given a bin's rows in the reference, its rows in the sample are negative binomial. So its term has a known
    distribution, which includes the leap of an empty bin, and that of the sum is their convolution.
    """
    from scipy.special import gammaln

    n_bins, shares, row_shares, sizes = np.array(kinds).T[:, :, None]
    means = sizes * ratio
    # The shares add up to 1, which costs the sum a degree of freedom: that of the fullest bin.
    fullest = np.where(shares > 0, sizes, 0).argmax()
    if means[fullest, 0] >= _MANY_ROWS:
        n_bins[fullest] -= 1
    reach = _REACH * np.sqrt(means * (1 + ratio))
    lowest = np.floor(np.maximum(means - reach, 0))
    highest = means + reach + _REACH * (1 + ratio)  # Small counts have a long tail.
    counts = lowest + np.ceil((highest - lowest) / _COUNTS) * np.arange(_COUNTS)
    logs = gammaln(counts + sizes) - gammaln(counts + 1) - counts * math.log1p(1 / ratio)
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)
    terms = _terms(counts * row_shares / ratio, shares)
    return _upper_quantile(terms, chances, n_bins, false_alarms)


def _upper_quantile(terms: Array, chances: Array, repeats: Array, tail: float) -> float:
    """What a sum of independent terms exceeds with a chance of `tail`. Each row counts `repeats` times."""
    largest = terms.max(initial=0, where=chances * repeats > tail * _NEGLIGIBLE)
    if largest == 0:
        return 0.0
    terms = np.minimum(terms, largest)
    means = (terms * chances).sum(axis=1, keepdims=True)
    mean = (repeats * means).sum()
    reach = _REACH * math.sqrt((repeats * chances * (terms - means) ** 2).sum())
    lowest = max(mean - reach, 0)
    wanted = min(max(_POINTS_PER_ROOT * math.sqrt(repeats.sum()), _FEWEST_POINTS), _MOST_POINTS)
    n_points = 2 ** math.ceil(math.log2(wanted))
    step = (mean + reach + largest - lowest) / (n_points - 2)

    # Each term is split between the points on its two sides, which keeps its mean. The grid is a circle.
    parts, points = np.modf(terms / step)
    row_starts = np.arange(len(terms))[:, None] * n_points
    grid = sum(
        np.bincount(
            ((points.astype(np.intp) + side) % n_points + row_starts).ravel(), masses.ravel(), len(terms) * n_points
        )
        for side, masses in enumerate([chances * (1 - parts), chances * parts])
    )
    spectrum = (np.fft.rfft(np.reshape(grid, (-1, n_points))) ** repeats).prod(axis=0)
    first = math.floor(lowest / step)
    at_most = np.roll(np.fft.irfft(spectrum), -first).cumsum()
    # Few rows give few possible sums, and the one at the quantile must not exceed it by a rounding. So the limit lies
    # halfway to the next one.
    at_quantile = np.count_nonzero(at_most < 1 - tail)
    beyond = 1 - at_most[min(at_quantile + 1, n_points - 1)]
    at_next = max(np.count_nonzero(at_most < 1 - beyond * _NEARLY_ALL), at_quantile + 1)
    return float((first + (at_quantile + at_next) / 2) * step)
