"""Ruling out, without scoring them one by one, the ranges of bins whose score cannot reach a given one.

A slice's z-value is `loss / sqrt(variance * rest)`. Its loss and its variance are sums over its bins, and so is 1 less
`rest`, the share of the rows outside it. The root is concave, so a chord lies below it: where `sqrt(variance / rest)`
is between `low` and `high`,

    sqrt(variance * rest) >= (variance + low * high * rest) / (low + high).

With the chord in the root's place, reaching a z-value means that a sum over the bins reaches a constant. The greatest
sum of any range takes one pass over the bins, where scoring every range takes a pass for each bin. A few chords cover
all slices. They only ever overstate a z-value, so the search finds what it would find by scoring everything.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from plframe_eval.diagnosis.weakness.conditions import Axis
from plframe_eval.engine.sorting.runs import Array

# A chord whose `high` is r times its `low` overstates a z-value by (1 + r) / (2 sqrt(r)) at most: by 6% and by 34%.
# A pair of columns pays for choosing two, which puts most pairs so far behind that a loose bound does.
_RATIO_FOR_COLUMNS = 2
_RATIO_FOR_PAIRS = 5
# Far more than rounding can take from a sum, as a share of the sizes of its terms. Pairs are added up in Float32.
_ROUNDING = 1e-5


class ScoreBounds(NamedTuple):
    """What a z-value depends on besides a slice's totals, which are its count, its loss and the loss's squares."""

    n_rows: int
    min_rows: int
    row_variance: float
    level: float

    def columns_reaching(self, running: Array, z_squared: Array) -> Array:
        """Whether each column may have a range that reaches its `z_squared`.

        `running` has the totals below each edge of the bins, with the shape (3, columns, edges).
        """
        may_reach: Array = z_squared <= 0
        loss = self._loss(running) / np.sqrt(np.where(may_reach, 1, z_squared))[:, None]
        for penalty, needed in self._chords(running, _RATIO_FOR_COLUMNS):
            sums = loss - penalty
            greatest = (sums - np.minimum.accumulate(sums, axis=1)).max(axis=1)
            may_reach |= greatest >= needed * (1 - _ROUNDING)
        return may_reach

    def pairs_reaching(self, running: Array, first: Axis, z_squared: Array) -> Array:
        """For each condition on the `first` axis and each pair, whether a range of the second may reach `z_squared`.

        `running` has the totals below each edge of the first axis, with the shape (3, second bins, edges, pairs).
        `z_squared` has a value for each condition.
        """
        may_reach = np.ones((len(z_squared), running.shape[-1]), bool)
        totals = running.astype(np.float32)
        loss = self._loss(totals)
        chords = list(self._chords(totals, _RATIO_FOR_PAIRS))
        for least in np.unique(z_squared[z_squared > 0]):
            chosen = np.flatnonzero(z_squared == least)
            starts = first.starts[chosen]
            stops = first.stops[chosen]
            scaled_loss = loss / math.sqrt(least)
            reached = []
            for penalty, needed in chords:
                sums = scaled_loss - penalty
                greatest = _greatest_sums(below.take(stops, axis=0) - below.take(starts, axis=0) for below in sums)
                reached.append(greatest >= needed - _ROUNDING * len(sums) * np.abs(sums).max())
            may_reach[chosen] = np.any(reached, axis=0)
        return may_reach

    def _loss(self, totals: Array) -> Array:
        """The loss above the level."""
        loss: Array = totals[1] - self.level * totals[0]
        return loss

    def _chords(self, totals: Array, ratio: float) -> Iterator[tuple[Array, float]]:
        """For each chord, the part of it that is a sum over the bins, and its constant."""
        count, _, squares = totals
        variance = (squares + self.row_variance * count) / 2
        least = math.sqrt(self.min_rows * self.row_variance / 2)
        most = self.n_rows * math.sqrt(self.row_variance / self.min_rows)
        n_chords = max(math.ceil(math.log(most / least, ratio)), 1)
        for low, high in pairwise(least * (most / least) ** (step / n_chords) for step in range(n_chords + 1)):
            yield (variance - low * high / self.n_rows * count) / (low + high), low * high / (low + high)


def _greatest_sums(terms: Iterator[Array]) -> Array:
    """Element by element, the greatest sum of consecutive terms (Kadane's algorithm). It changes the first term."""
    ending_here = next(terms)
    greatest = ending_here.copy()
    for term in terms:
        ending_here += term
        np.maximum(ending_here, term, out=ending_here)
        np.maximum(greatest, ending_here, out=greatest)
    return greatest
