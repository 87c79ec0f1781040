"""Finding the conditions whose rows have the most loss beyond chance, in rows that are in memory.

A slice's score is its loss's squared z-value, less twice the logarithm of the number of slices as easy to come by. So a
further condition must gain more than the best of many would by luck. Every column and every pair of columns is tried
from histograms, and the best few are then improved one condition at a time. A found slice's rows are set aside, which
leaves nothing for its near copies to find.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import product
from operator import itemgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from plframe_eval.diagnosis.weakness.conditions import Axis, Binned
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.runtime.interruption import stop_if_abandoned

Conjunction: TypeAlias = dict[int, tuple[int, int, float]]
"""By a column's position: the start and stop of its fine bins, and that condition's cost."""
Rated: TypeAlias = tuple[float, Conjunction]

_PAIRED = 20
"""How many of the most promising columns are paired with every other, which keeps the time linear in the columns."""
_IMPROVED = 4
_BROAD = 0.1
_score = itemgetter(0)


class Find(NamedTuple):
    """A slice, with the rows that no earlier one had. Its score is above 0 if chance does not explain it."""

    score: float
    conditions: Conjunction
    rows: Array


def above_level(excess: Array, weights: Array) -> Array:
    """Each row's weighted excess beyond both 0 and the mean of all rows, scaled so that its square is safe."""
    shares = weights / (weights.sum() or 1)
    losses: Array = shares * (excess - max(float(shares @ excess), 0))
    return losses / float(np.abs(losses).max(initial=0) or 1)


class SliceSearch:
    """`losses` has a value for each row: how far it pulls the metric towards worse. Their sum is about 0, or less."""

    def __init__(self, columns: Sequence[Binned], losses: Array, max_depth: int, min_rows: int) -> None:
        self._columns, self._max_depth, self._min_rows = columns, max_depth, min_rows
        losses = losses / (np.abs(losses).max(initial=0) or 1)
        self._losses, self._squares = losses, losses**2
        self._variance = float(self._squares.sum()) / max(len(losses), 1)
        self._open = np.ones(len(losses), bool)
        self._level = 0.0

    def slices(self, most: int) -> Iterator[Find]:
        """The best slice, and then up to `most` in all that score above chance."""
        if not self._variance:
            return
        singles = self._singles()
        leading = sorted(range(len(singles)), key=lambda at: -singles[at][0])[:_PAIRED] if self._max_depth > 1 else []
        pairs = sorted({(min(pair), max(pair)) for pair in product(leading, range(len(singles))) if len(set(pair)) > 1})
        histograms = {pair: self._histogram(self._axes(pair), slice(None)) for pair in pairs}
        for count in range(most):
            score, found = self._best_above(0, histograms)
            if not found or (score <= 0 and count):
                return
            # The surest slice is often a broad one. One that is surely worse still says more, and goes first.
            while len(rows := self._rows(found)) > _BROAD * len(self._losses):
                gain, worse = self._best_above(float(self._losses[rows].mean()), histograms)
                if gain <= 0:
                    break
                found = worse
            yield Find(score, found, rows)
            self._open[rows] = False
            for pair, histogram in histograms.items():
                histogram -= self._histogram(self._axes(pair), rows)

    def _best_above(self, level: float, histograms: Mapping[tuple[int, int], Array]) -> Rated:
        """The slice whose mean loss is most surely above this level."""
        self._level = level
        seeds = [*self._singles(), *(self._best_of_pair(*one) for one in histograms.items())]
        improved = [self._improved(one) for one in nlargest(_IMPROVED, seeds, key=_score) if one[0] > -math.inf]
        return max(improved, key=_score, default=(-math.inf, {}))

    def _singles(self) -> list[Rated]:
        rows = np.flatnonzero(self._open)
        return [self._best(at, rows, {}) for at in range(len(self._columns))]

    def _improved(self, seed: Rated) -> Rated:
        """Each step keeps all conditions, or all but one, and takes the best that any other column adds to them."""
        while True:
            stop_if_abandoned()
            found, tried = seed[1], [seed]
            kept = [{at: one for at, one in found.items() if at != dropped} for dropped in found]
            for others in [*kept, *[found] * (len(found) < self._max_depth)]:
                rows = self._rows(others)
                positions = [at for at in range(len(self._columns)) if at not in others] if others else list(found)
                tried += [self._best(at, rows, others) for at in positions]
            if (best := max(tried, key=_score))[0] <= seed[0] + 1e-9:
                return seed
            seed = best

    def _best(self, position: int, rows: Array, others: Conjunction) -> Rated:
        """The best slice of the `others`, whose rows these are, and a condition on this column."""
        axis = self._columns[position].fine
        totals = _of_conditions(self._histogram([axis], rows), axis)
        scores = self._scores(totals, axis.costs + sum(cost for _, _, cost in others.values()), len(others) + 1)
        at = int(scores.argmax())
        return float(scores[at]), others | {position: (int(axis.starts[at]), int(axis.stops[at]), axis.costs[at])}

    def _best_of_pair(self, pair: tuple[int, int], histogram: Array) -> Rated:
        first, second = axes = self._axes(pair)
        totals = _of_conditions(_of_conditions(histogram.swapaxes(1, 2), first).swapaxes(1, 2), second)
        scores, found = self._scores(totals, first.costs[:, None] + second.costs, 2), {}
        for position, axis, at in zip(pair, axes, np.unravel_index(scores.argmax(), scores.shape), strict=True):
            firsts = self._columns[position].firsts
            found[position] = int(firsts[axis.starts[at]]), int(firsts[axis.stops[at]]), axis.costs[at]
        return float(scores.max()), found

    def _scores(self, totals: Array, costs: Array, depth: int) -> Array:
        count, loss, squares = totals
        loss, rest = loss - count * self._level, len(self._losses) - count
        usable = (count >= self._min_rows) & (rest >= self._min_rows) & (loss > 0)
        # The slice's own spread keeps a few huge losses from passing for a pattern, and the overall one a few alike.
        variance = (squares + count * self._variance) / 2 * rest / len(self._losses)
        scores = loss**2 / np.where(usable, variance, 1) - 2 * (costs + depth * math.log(len(self._columns) + 1))
        return np.where(usable, scores, -math.inf)

    def _histogram(self, axes: Sequence[Axis], rows: Array | slice) -> Array:
        """The count, the loss and its squares, by the bins of each axis."""
        first, *second = axes
        cells = first.bins[rows].astype(np.intp)
        for axis in second:
            cells = cells * axis.size + axis.bins[rows]
        shape = [axis.size for axis in axes]
        terms = None, self._losses[rows], self._squares[rows]
        return np.stack([np.bincount(cells, term, math.prod(shape)) for term in terms]).reshape(3, *shape)

    def _axes(self, pair: tuple[int, int]) -> list[Axis]:
        return [self._columns[position].coarse for position in pair]

    def _rows(self, conditions: Conjunction) -> Array:
        """The rows that meet the conditions and are not yet set aside."""
        chosen = self._open.copy()
        for position, (start, stop, _) in conditions.items():
            bins = self._columns[position].fine.bins
            chosen &= (bins >= start) & (bins < stop)
        return np.flatnonzero(chosen)


def _of_conditions(histogram: Array, axis: Axis) -> Array:
    """Totals by bin, on the last dimension, as totals by condition."""
    running = np.concatenate([np.zeros_like(histogram[..., :1]), histogram.cumsum(axis=-1)], axis=-1)
    totals: Array = running[..., axis.stops] - running[..., axis.starts]
    return totals
