"""Finding the conditions whose rows have the most loss beyond chance, in rows that are in memory.

Each column comes `Binned`, in two resolutions, and a *condition* selects a range of its bins. An `Axis` has one
resolution's bin of each row, and lists the conditions on it. A slice meets one condition on each of a few columns.

A slice's score is its loss's squared z-value, less twice its *cost*: the logarithm of the number of slices that are as
easy to come by. So a further condition must gain more than the best of many would by chance. Every column and every
pair of columns is tried from histograms, and the best few are then improved one condition at a time. A found slice's
rows are set aside, which leaves nothing for its near copies to find.

Only the few best are wanted at each step, so `ScoreBounds` first rules out most columns and pairs, many at a time.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from itertools import combinations
from operator import attrgetter
from typing import NamedTuple, TypeAlias

import numpy as np

from plframe_eval.diagnosis.weakness.conditions import Axis, Binned, Condition
from plframe_eval.diagnosis.weakness.excess import Fault, scaled
from plframe_eval.diagnosis.weakness.score_bounds import ScoreBounds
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
_ROUNDING = 1e-6
"""A bound must fall short of a score by this much to rule it out, so that ties are settled by the scores."""
_VALUES_AT_ONCE = 2**16
"""How many rows' bins are counted in one call: many columns of few rows, or one column of many."""
_PAIRS_AT_ONCE = 256
"""So many pairs at a time keep their sums in the processor's cache."""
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


class _PairBatch(NamedTuple):
    """Pairs of columns whose coarse axes are of the same size and kind, so that one array holds their totals."""

    positions: Array
    """The shape is (pairs, 2)."""
    running: Array
    """The totals below each edge of the first axis, with the shape (3, second bins, edges, pairs)."""


class SliceSearch:
    """`losses` has a value for each row: how far it pulls the metric towards worse. Their sum is about 0, or less."""

    def __init__(self, columns: Sequence[Binned], losses: Array, max_depth: int, min_rows: int) -> None:
        self._columns = columns
        self._max_depth = max_depth
        self._min_rows = min_rows
        self._losses = scaled(losses)
        self._squares = self._losses**2
        self._variance = float(self._squares.sum()) / max(len(losses), 1)
        self._is_left = np.ones(len(losses), bool)  # False for the rows that have been set aside.
        self._level = 0.0  # The mean loss that a slice must exceed.
        self._column_cost = math.log(len(columns) + 1)  # Each condition's column was chosen too.
        self._fine_bins = np.stack([column.fine.bins for column in columns])
        self._coarse_bins = np.stack([column.coarse.bins for column in columns])
        self._sizes = np.array([column.fine.size for column in columns])
        self._cut_costs = np.array([column.fine.cut_cost for column in columns])
        self._is_ordered = np.array([column.is_ordered for column in columns])

    def slices(self, most: int) -> Iterator[Find]:
        """The best slice, and then up to `most` in all that score above chance."""
        if not self._variance or len(self._losses) < 2 * self._min_rows:
            return
        pairs = self._pairs() if self._max_depth > 1 else []
        for count in range(most):
            score, conditions = self._best_above(0, pairs)
            if not conditions or (score <= 0 and count):
                return
            # The search prefers a small slice that is much worse to a large one that is a little worse.
            while len(rows := self._rows(conditions)) > _BROAD * len(self._losses):
                worse = self._best_above(float(self._losses[rows].mean()), pairs)
                if worse.score <= 0:
                    break
                conditions = worse.conditions
            yield Find(score, conditions, rows)
            self._is_left[rows] = False
            for positions, running in pairs:
                running -= self._totals_of_pairs(positions, rows)

    def _pairs(self) -> list[_PairBatch]:
        """The pairs of one of the most promising columns and any other."""
        positions = range(len(self._columns))
        leading = set(positions)
        if len(positions) > _PAIRED:
            leading = {at for single in self._best_additions({}, _PAIRED) for at in single.conditions}
            # Columns that have no usable slice by themselves fill any places that are left.
            leading.update([at for at in positions if at not in leading][: _PAIRED - len(leading)])
        kinds = [(column.coarse.size, column.is_ordered) for column in self._columns]
        alike: dict[object, list[tuple[int, int]]] = {}
        for first, second in combinations(positions, 2):
            if first in leading or second in leading:
                alike.setdefault((kinds[first], kinds[second]), []).append((first, second))
        rows = self._rows({})
        batches = (
            np.array(group[start : start + _PAIRS_AT_ONCE])
            for group in alike.values()
            for start in range(0, len(group), _PAIRS_AT_ONCE)
        )
        return [_PairBatch(batch, self._totals_of_pairs(batch, rows)) for batch in batches]

    def _best_above(self, level: float, pairs: Sequence[_PairBatch]) -> _ScoredSlice:
        """The slice whose mean loss is most surely above this level. It has no conditions if there is none."""
        self._level = level
        starts = self._best_additions({}, _IMPROVED)
        for batch in pairs:
            stop_if_abandoned()
            to_beat = starts[-1].score if len(starts) == _IMPROVED else -math.inf
            starts = _best_few([*starts, *self._best_of_pairs(batch, to_beat)], _IMPROVED)
        return max(map(self._improved, starts), key=_score, default=_ScoredSlice(-math.inf, {}))

    def _improved(self, best: _ScoredSlice) -> _ScoredSlice:
        """Each step keeps all conditions, or all but one, and takes the best that any other column adds to them."""
        exhausted: list[Conditions] = []  # The score only rises, so a base that was tried has nothing more to give.
        while True:
            stop_if_abandoned()
            conditions = best.conditions
            bases = [{at: conditions[at] for at in conditions if at != dropped} for dropped in conditions]
            if len(conditions) < self._max_depth:
                bases.append(conditions)
            tried = [best]
            for base in bases:
                if not base:
                    # A lone condition is only moved along its own column, since all the others were tried alone.
                    (position,) = conditions
                    (running,) = self._running_totals(np.array([position]), self._rows({})).swapaxes(0, 1)
                    tried.append(self._best(position, running, {}))
                elif base not in exhausted:
                    tried += self._best_additions(base, 1, best.score)
                    exhausted.append(base)
            if (better := max(tried, key=_score)).score <= best.score + _LEAST_GAIN:
                return best
            best = better

    def _best_additions(self, base: Conditions, most: int, to_beat: float = -math.inf) -> list[_ScoredSlice]:
        """The `base` with the best condition on a further column, for the `most` columns that do best, in order.

        Those that score below `to_beat` may be left out.
        """
        positions = np.delete(np.arange(len(self._columns)), list(base))
        if not len(positions):
            return []
        running = self._running_totals(positions, self._rows(base))
        base_cost = sum(condition.cost for condition in base.values())
        cut_costs = self._cut_costs[positions]
        depth = len(base) + 1

        # Conditions of one cut or none are few, so they are scored. That also shows what the others must reach.
        known = running[:, np.arange(len(positions)), self._sizes[positions] - 1, None]
        no_cut = np.concatenate([known, running[..., -1:] - known], axis=-1)
        scores = self._scores(no_cut, base_cost, depth).max(axis=1)
        # Beyond a column's known values, the running totals include the missing ones, and are of no condition.
        is_cut = np.arange(running.shape[-1]) < self._sizes[positions, None]
        for one_cut in (running, known - running):
            cut_scores = self._scores(one_cut, base_cost + cut_costs[:, None], depth)
            scores = np.maximum(scores, cut_scores.max(axis=1, where=is_cut, initial=-math.inf))
        is_ordered = self._is_ordered[positions]
        if is_ordered.sum() >= most:
            to_beat = max(to_beat, np.sort(scores[is_ordered])[-most])
        to_beat -= _ROUNDING
        z_squared = to_beat + 2 * (base_cost + 2 * cut_costs + depth * self._column_cost)
        may_win = ~is_ordered | (scores > to_beat) | self._bounds().columns_reaching(running, z_squared)
        return _best_few([self._best(int(positions[at]), running[:, at], base) for at in np.flatnonzero(may_win)], most)

    def _best(self, position: int, running: Array, base: Conditions) -> _ScoredSlice:
        """The best slice of the `base` conditions and one on this column, from the running totals of their rows."""
        axis = self._columns[position].fine
        costs = axis.costs + sum(condition.cost for condition in base.values())
        scores = self._scores(_by_condition(running, axis), costs, len(base) + 1)
        return _ScoredSlice(scores.max(), base | {position: axis.condition(scores.argmax())})

    def _best_of_pairs(self, pairs: _PairBatch, to_beat: float) -> Iterator[_ScoredSlice]:
        """For each pair that may score `to_beat`, the best slice of a coarse condition on each of its columns."""
        any_first = self._columns[pairs.positions[0, 0]].coarse
        z_squared = to_beat - _ROUNDING + 2 * (any_first.costs + 2 * self._column_cost)
        may_win = self._bounds().pairs_reaching(pairs.running, any_first, z_squared)
        for at in np.flatnonzero(may_win.any(axis=0)):
            # The pairs share their ranges of coarse bins, but each column has its own fine bins in those.
            first, second = (self._columns[position].coarse for position in pairs.positions[at])
            tried = np.flatnonzero(may_win[:, at])
            running = pairs.running[..., at]
            by_first = running[..., first.stops[tried]] - running[..., first.starts[tried]]
            totals = _by_condition(_running(by_first.swapaxes(1, 2)), second)
            scores = self._scores(totals, first.costs[tried, None] + second.costs, 2)
            on_first, on_second = np.unravel_index(scores.argmax(), scores.shape)
            conditions = [first.condition(tried[on_first]), second.condition(on_second)]
            yield _ScoredSlice(scores.max(), dict(zip(pairs.positions[at].tolist(), conditions, strict=True)))

    def _bounds(self) -> ScoreBounds:
        return ScoreBounds(len(self._losses), self._min_rows, self._variance, self._level)

    def _scores(self, totals: Array, costs: Array | float, depth: int) -> Array:
        """The scores of slices of `depth` conditions, from their totals; -inf if too small or not worse."""
        count, loss, squares = totals
        loss = loss - count * self._level
        rest = len(self._losses) - count
        usable = (count >= self._min_rows) & (rest >= self._min_rows) & (loss > 0)
        # The slice's own variance keeps a few huge losses from passing for a pattern, and the overall one a few alike.
        variance = (squares + count * self._variance) / 2 * rest / len(self._losses)
        scores = loss**2 / np.where(usable, variance, 1) - 2 * (costs + depth * self._column_cost)
        return np.where(usable, scores, -math.inf)

    def _running_totals(self, positions: Array, rows: Array) -> Array:
        """The totals of these rows below each edge of the columns' fine bins, with the shape (3, columns, edges)."""

        def bins_of(part: slice) -> Array:
            return self._fine_bins[positions[part]].take(rows, axis=1)

        return _running(self._histograms(bins_of, len(positions), self._sizes[positions].max(), rows))

    def _totals_of_pairs(self, positions: Array, rows: Array) -> Array:
        """The `running` totals of `_PairBatch`, for these rows."""
        first_size, second_size = (self._columns[position].coarse.size for position in positions[0])
        paired, places = np.unique(positions, return_inverse=True)
        firsts, seconds = places.reshape(-1, 2).T
        bins = self._coarse_bins[paired]
        if len(rows) < len(self._losses):
            bins = bins.take(rows, axis=1)

        def bins_of(part: slice) -> Array:
            cells: Array = bins[seconds[part]] * first_size + bins[firsts[part]]
            return cells

        histograms = self._histograms(bins_of, len(positions), first_size * second_size, rows)
        by_bin = histograms.reshape(3, -1, second_size, first_size).transpose(3, 0, 2, 1)
        running = np.zeros((3, second_size, first_size + 1, len(positions)))
        # NumPy's cumsum is several times slower over so short an axis.
        for edge, totals in enumerate(by_bin):
            np.add(running[:, :, edge], totals, out=running[:, :, edge + 1])
        return running

    def _histograms(self, bins_of: Callable[[slice], Array], count: int, size: int, rows: Array) -> Array:
        """`count` histograms of `size` bins, with three totals of these rows: the count, the loss and its squares.

        `bins_of` gives the rows' bins in some of the histograms.
        """
        histograms = np.empty((3, count, size))
        step = min(max(_VALUES_AT_ONCE // max(len(rows), size), 1), count)
        terms = [np.tile(term[rows], step) for term in (self._losses, self._squares)]
        for start in range(0, count, step):
            part = slice(start, start + step)
            bins = bins_of(part)
            cells = (bins + size * np.arange(len(bins))[:, None]).ravel()
            for total, weights in zip(histograms, [None, *(term[: len(cells)] for term in terms)], strict=True):
                total[part] = np.bincount(cells, weights, len(bins) * size).reshape(-1, size)
        return histograms

    def _rows(self, conditions: Conditions) -> Array:
        """The rows that meet the conditions and are not yet set aside."""
        chosen = self._is_left.copy()
        for position, (start, stop, _) in conditions.items():
            bins = self._columns[position].fine.bins
            chosen &= (bins >= start) & (bins < stop)
        return np.flatnonzero(chosen)


def _best_few(slices: Sequence[_ScoredSlice], most: int) -> list[_ScoredSlice]:
    """The best of the usable slices, in order. Of equals, those of fewer and of earlier columns come first."""
    usable = [scored for scored in slices if scored.score > -math.inf]
    return nlargest(most, sorted(usable, key=lambda scored: (len(scored.conditions), *scored.conditions)), _score)


def _running(histogram: Array) -> Array:
    """Totals by bin, on the last dimension, as the totals below each edge."""
    running = np.zeros((*histogram.shape[:-1], histogram.shape[-1] + 1))
    histogram.cumsum(axis=-1, out=running[..., 1:])
    return running


def _by_condition(running: Array, axis: Axis) -> Array:
    """Running totals, on the last dimension, as totals by condition."""
    totals: Array = running.take(axis.stops, axis=-1)
    totals -= running.take(axis.starts, axis=-1)
    return totals
