"""A column's numbers in order: their quantiles, their weight by bin, and the Kolmogorov-Smirnov distance.

Everything here is read from `SortedNumbers`, whether those are a whole column or one part of a sort beyond memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, Self

import numpy as np

from plframe_eval.diagnosis.drifting.rounding import LEAST_SHARE
from plframe_eval.engine.sorting.runs import Array

# Sums of the same weights in another order differ by rounding, which must not move a quantile to the next number.
_JUST_UNDER = 1 - 1e-12
# These shares lie closer together than `LEAST_SHARE`, so each frequent number is the quantile at one of them.
_FINE_SHARES = np.arange(1, 2 / LEAST_SHARE) * LEAST_SHARE / 2
# The distance of n rows is about 1 / √n or more. So a block of √n / 16 rows leaves it in doubt by a sixteenth.
_BLOCKS_PER_ROOT = 16


@dataclass(frozen=True, eq=False)
class SortedNumbers:
    """Numbers in *segments*, one for each slice, that ascend. A segment may be only some of its slice's numbers."""

    slices: Array
    """Each segment's slice."""
    offsets: Array
    """Where each segment starts in `values`, and where the last one ends. None is empty."""
    values: Array
    cumulative: Array | None
    """The weight of the `values` before each position, the end included. None if each has a weight of 1."""
    below: Array
    """For each segment, the weight of its slice's numbers that are below it."""
    totals: Array
    """For each segment, the weight of all its slice's numbers."""

    @classmethod
    def of(cls, slices: Array, sizes: Array, values: Array, weights: Array | None) -> Self:
        """Segments that are whole slices, from the `sizes` that they have."""
        slices = slices[sizes > 0]
        offsets = _from_zero(sizes[sizes > 0])
        cumulative = None if weights is None else _from_zero(weights)
        totals = np.diff(offsets if cumulative is None else cumulative[offsets])
        return cls(slices, offsets, values, cumulative, np.zeros(len(slices)), totals)

    @classmethod
    def of_rows(cls, slices: Array, values: Array, weights: Array) -> Self:
        """As `of`, from each value's slice."""
        starts = np.flatnonzero(np.diff(slices, prepend=-1))
        return cls.of(slices[starts], np.diff(starts, append=len(slices)), values, weights)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The whole column, from the parts of a sort, which come with the highest numbers first."""
        if len(parts) == 1:
            return parts[0]
        parts = parts[::-1]
        return cls.of_rows(
            np.concatenate([part.slices.repeat(np.diff(part.offsets)) for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([np.diff(part.weight_before(np.arange(len(part.values) + 1))) for part in parts]),
        )

    def weight_before(self, positions: Array) -> Array:
        """The weight of all the `values` before these positions."""
        return positions if self.cumulative is None else self.cumulative[positions]

    def share_before(self, positions: Array, segments: Array | int) -> Array:
        """The share of their slice's weight that comes before these positions of these segments."""
        in_segment = self.weight_before(positions) - self.weight_before(self.offsets[segments])
        shares: Array = (in_segment + self.below[segments]) / self.totals[segments]
        return shares

    def search(self, segment: int, numbers: Array, side: Literal["left", "right"]) -> Array:
        """The positions at which these numbers would go in a segment."""
        start = self.offsets[segment]
        positions: Array = self.values[start : self.offsets[segment + 1]].searchsorted(numbers, side) + start
        return positions

    def quantiles(self, segment: int, shares: Array) -> Array:
        """The least number with each share of the slice's weight at or below it, where the segment holds that."""
        first, last = self.weight_before(self.offsets[segment : segment + 2])
        weights = shares * self.totals[segment] * _JUST_UNDER - self.below[segment] + first
        weights = weights[(weights > first) & (weights <= last)]
        after = np.ceil(weights).astype(np.intp) if self.cumulative is None else self.cumulative.searchsorted(weights)
        quantiles: Array = self.values[after - 1]
        return quantiles

    def frequent(self, segment: int) -> Array:
        """The segment's numbers that many of the slice's rows share."""
        numbers = self.quantiles(segment, _FINE_SHARES)
        starts, ends = (self.weight_before(self.search(segment, numbers, side)) for side in ("left", "right"))
        frequent: Array = numbers[ends - starts >= self.totals[segment] * LEAST_SHARE]
        return frequent

    def binned(self, segments: range, cuts: Array) -> Array:
        """A row for each of these segments, with the weight in each bin. A bin includes the cut that ends it."""
        positions = np.empty((len(segments), len(cuts) + 2), np.intp)
        positions[:, 0] = self.offsets[segments.start : segments.stop]
        positions[:, -1] = self.offsets[segments.start + 1 : segments.stop + 1]
        for row, segment in enumerate(segments):
            positions[row, 1:-1] = self.search(segment, cuts, "right")
        return np.diff(self.weight_before(positions))

    def runs(self, strata: Array) -> list[tuple[int, range]]:
        """Each stratum with its segments, which are adjacent. `strata` has each slice's stratum."""
        of_segments = strata[self.slices]
        bounds = [0, *(np.flatnonzero(np.diff(of_segments)) + 1), len(of_segments)]
        return [(int(of_segments[start]), range(start, stop)) for start, stop in pairwise(bounds) if start < stop]


def cuts_of(quantiles: Array) -> Array:
    """The ascending numbers that end the bins. A number that is at several quantiles has a bin of its own."""
    edges, repeats = np.unique(quantiles, return_counts=True)
    return np.sort(np.concatenate([edges, np.nextafter(edges[repeats > 1], -np.inf)]))


def widest_gaps(current: SortedNumbers, segments: range, reference: SortedNumbers, its_segment: int) -> Array:
    """For each of the current segments, the greatest distance from the distribution of a segment of the reference.

    The two are furthest apart at a current number, or just below one. Both rise, so a block's first and last number
    bound the distance inside it, and only blocks that could hold the greatest are searched.
    """

    def excesses(firsts: Array, lasts: Array, owners: Array) -> Array:
        """The most by which either distribution can exceed the other in each block. For one number it is exact."""
        at_first = reference.share_before(reference.search(its_segment, current.values[firsts], "right"), its_segment)
        to_last = reference.share_before(reference.search(its_segment, current.values[lasts], "left"), its_segment)
        above = current.share_before(lasts + 1, owners) - at_first
        most: Array = np.maximum(above, to_last - current.share_before(firsts, owners))
        return most

    offsets = current.offsets[segments.start : segments.stop + 1]
    block_rows = math.isqrt((offsets[-1] - offsets[0]) // len(segments)) // _BLOCKS_PER_ROOT + 1
    n_blocks = -(-np.diff(offsets) // block_rows)
    rows = np.arange(len(segments)).repeat(n_blocks)
    owners = rows + segments.start
    firsts = offsets[rows] + _counting(n_blocks) * block_rows
    widest: Array = np.maximum.reduceat(excesses(firsts, firsts, owners), _from_zero(n_blocks)[:-1])
    if block_rows > 1:
        sizes = np.minimum(block_rows, offsets[rows + 1] - firsts)
        sizes[excesses(firsts, firsts + sizes - 1, owners) <= widest[rows]] = 0
        positions = firsts.repeat(sizes) + _counting(sizes)
        np.maximum.at(widest, rows.repeat(sizes), excesses(positions, positions, owners.repeat(sizes)))
    return widest


def _from_zero(sizes: Array) -> Array:
    """0, and then the running totals."""
    totals = np.zeros(len(sizes) + 1, np.result_type(sizes, np.intp))
    np.cumsum(sizes, out=totals[1:])
    return totals


def _counting(sizes: Array) -> Array:
    """The numbers from 0 up to each size, one range after the other."""
    starts = _from_zero(sizes)
    numbers: Array = np.arange(starts[-1]) - starts[:-1].repeat(sizes)
    return numbers
