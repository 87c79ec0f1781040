"""Finding the conditions whose rows have the most loss beyond chance, in rows that are in memory.

Each column comes `Binned`, in two resolutions, and a *condition* selects a range of its bins. An `Axis` has one
resolution's bin of each row, and lists the conditions on it. A slice meets one condition on each of a few columns.

A slice's score is its loss's squared z-value, less twice its *cost*: the logarithm of the number of slices that are as
easy to come by. So a further condition must gain more than the best of many would by chance. Every column and every
pair of columns is tried from histograms, and the best few are then improved one condition at a time. A found slice's
rows are set aside, which leaves nothing for its near copies to find.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from plframe_eval.diagnosis.weakness.conditions import Axis, Binned, Condition
from plframe_eval.diagnosis.weakness.excess import Fault, scaled
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.runtime.interruption import stop_if_abandoned

Conditions: TypeAlias = dict[int, Condition]
"""A slice's conditions, by the position of their column."""

_PAIRED = 20
"""How many of the most promising columns are paired with every other, which keeps the time linear in the columns."""
_IMPROVED = 4
"""How many of the best slices of one or two columns are improved."""
_BROAD = 0.1
"""After a slice of more than this share of the rows, the search looks for one that is clearly worse."""
_LEAST_GAIN = 1e-9
"""A smaller gain in score is only rounding, and ends the improving."""
_score = attrgetter("score")


class Find(NamedTuple):
    """A slice, with the rows that no earlier one had. Its score is above 0 if chance does not explain it."""

    score: float
    conditions: Conditions
    rows: Array
    fault: Fault | None = None
    """What the losses were evidence of. None stands for a worse metric."""


class _ScoredSlice(NamedTuple):
    """A slice under consideration."""

    score: float
    conditions: Conditions


class SliceSearch:
    """`losses` has a value for each row: how far it pulls the metric towards worse. Their sum is about 0, or less."""

    def __init__(self, columns: Sequence[Binned], losses: Array, max_depth: int, min_rows: int) -> None:
        self._columns = columns
        self._max_depth = max_depth
        self._min_rows = min_rows
        self._losses = scaled(losses)
        self._squares = self._losses**2
        self._variance = self._squares.sum() / max(len(losses), 1)
        self._is_left = np.ones(len(losses), bool)  # False for the rows that have been set aside.
        self._level = 0.0  # The mean loss that a slice must exceed.

    def slices(self, most: int) -> Iterator[Find]:
        """The best slice, and then up to `most` in all that score above chance."""
        if not self._variance:
            return
        singles = self._singles()
        positions = range(len(singles))
        leading = set(nlargest(_PAIRED if self._max_depth > 1 else 0, positions, key=lambda at: singles[at].score))
        pairs = (pair for pair in combinations(positions, 2) if leading.intersection(pair))
        histograms = {pair: self._histogram(self._coarse(pair), slice(None)) for pair in pairs}
        for count in range(most):
            score, conditions = self._best_above(0, histograms)
            if not conditions or (score <= 0 and count):
                return
            # The search prefers a small slice that is much worse to a large one that is a little worse.
            while len(rows := self._rows(conditions)) > _BROAD * len(self._losses):
                worse = self._best_above(self._losses[rows].mean(), histograms)
                if worse.score <= 0:
                    break
                conditions = worse.conditions
            yield Find(score, conditions, rows)
            self._is_left[rows] = False
            for pair, histogram in histograms.items():
                histogram -= self._histogram(self._coarse(pair), rows)

    def _best_above(self, level: float, histograms: Mapping[tuple[int, int], Array]) -> _ScoredSlice:
        """The slice whose mean loss is most surely above this level. It has no conditions if there is none."""
        self._level = level
        starts = nlargest(
            _IMPROVED, [*self._singles(), *map(self._best_of_pair, histograms, histograms.values())], _score
        )
        improved = (self._improved(start) for start in starts if start.score > -math.inf)
        return max(improved, key=_score, default=_ScoredSlice(-math.inf, {}))

    def _singles(self) -> list[_ScoredSlice]:
        """For each column, the best slice of one condition on it."""
        rows = self._rows({})
        return [self._best(at, rows, {}) for at in range(len(self._columns))]

    def _improved(self, best: _ScoredSlice) -> _ScoredSlice:
        """Each step keeps all conditions, or all but one, and takes the best that any other column adds to them."""
        while True:
            stop_if_abandoned()
            conditions = best.conditions
            bases = [{at: conditions[at] for at in conditions if at != dropped} for dropped in conditions]
            if len(conditions) < self._max_depth:
                bases.append(conditions)
            tried = [best]
            for base in bases:
                rows = self._rows(base)
                # A lone condition is only moved along its own column, since all the others were tried alone already.
                positions = [at for at in range(len(self._columns)) if at not in base] if base else conditions
                tried += [self._best(at, rows, base) for at in positions]
            if (better := max(tried, key=_score)).score <= best.score + _LEAST_GAIN:
                return best
            best = better

    def _best(self, position: int, rows: Array, base: Conditions) -> _ScoredSlice:
        """The best slice of the `base` conditions, whose rows these are, and a condition on this column."""
        axis = self._columns[position].fine
        totals = _by_condition(self._histogram([axis], rows), axis)
        scores = self._scores(totals, axis.costs + sum(condition.cost for condition in base.values()), len(base) + 1)
        return _ScoredSlice(scores.max(), base | {position: axis.condition(scores.argmax())})

    def _best_of_pair(self, pair: tuple[int, int], histogram: Array) -> _ScoredSlice:
        """The best slice of a coarse condition on each of two columns."""
        first, second = axes = self._coarse(pair)
        totals = _by_condition(_by_condition(histogram.swapaxes(1, 2), first).swapaxes(1, 2), second)
        scores = self._scores(totals, first.costs[:, None] + second.costs, 2)
        best = map(Axis.condition, axes, np.unravel_index(scores.argmax(), scores.shape))
        return _ScoredSlice(scores.max(), dict(zip(pair, best, strict=True)))

    def _scores(self, totals: Array, costs: Array, depth: int) -> Array:
        """The scores of slices of `depth` conditions, from their totals; -inf if too small or not worse."""
        count, loss, squares = totals
        loss = loss - count * self._level
        rest = len(self._losses) - count
        usable = (count >= self._min_rows) & (rest >= self._min_rows) & (loss > 0)
        # The slice's own variance keeps a few huge losses from passing for a pattern, and the overall one a few alike.
        variance = (squares + count * self._variance) / 2 * rest / len(self._losses)
        # Each condition's column was chosen too.
        scores = loss**2 / np.where(usable, variance, 1) - 2 * (costs + depth * math.log(len(self._columns) + 1))
        return np.where(usable, scores, -math.inf)

    def _histogram(self, axes: Sequence[Axis], rows: Array | slice) -> Array:
        """Three totals of these rows, the count, the loss and its squares, by the bins of each axis."""
        first, *others = axes
        bins = first.bins[rows].astype(np.intp)
        for axis in others:
            bins = bins * axis.size + axis.bins[rows]
        shape = [axis.size for axis in axes]
        terms = None, self._losses[rows], self._squares[rows]
        return np.stack([np.bincount(bins, term, math.prod(shape)) for term in terms]).reshape(3, *shape)

    def _coarse(self, pair: tuple[int, int]) -> list[Axis]:
        """The coarse axes of two columns."""
        return [self._columns[position].coarse for position in pair]

    def _rows(self, conditions: Conditions) -> Array:
        """The rows that meet the conditions and are not yet set aside."""
        chosen = self._is_left.copy()
        for position, (start, stop, _) in conditions.items():
            bins = self._columns[position].fine.bins
            chosen &= (bins >= start) & (bins < stop)
        return np.flatnonzero(chosen)


def _by_condition(histogram: Array, axis: Axis) -> Array:
    """Totals by bin, on the last dimension, as totals by condition."""
    running = np.concatenate([np.zeros_like(histogram[..., :1]), histogram.cumsum(axis=-1)], axis=-1)
    totals: Array = running[..., axis.stops] - running[..., axis.starts]
    return totals
