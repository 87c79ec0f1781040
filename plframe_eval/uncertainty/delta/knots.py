"""A ranking's *knots*: a few hundred of its scores, between which the rows are treated as ties.

A row's influence on a metric of order changes only at the scores of positives, and little from one to the next. So it
can be looked up among the knots, which are kept from the value's own sort, and the rows need not be sorted again. With
up to 160 positives of equal weight, every positive's score is a knot and nothing is lost.

The knots cut each slice (the rows of one value of `by=`) into *segments*, from the highest score down: the rows above
the first knot, those at it, those between it and the next, and so on. `tp` and `fp` are the weights of the positives
and the negatives at a score or above it; `tp_above` and `fp_above` leave out those at it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranked_rows import Ranking, as_score
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.delta.influence import is_counted
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.variance.variability import ROUNDING, indices

# Along the share of the positives lie this many evenly spaced marks, and this many more for each unit of its log odds.
# The latter crowd at both ends, where a good model's few errors are. In the middle that is 128 + 8 * 4 = 160 in all.
_EVEN_MARKS = 128
_MARKS_PER_LOG_ODDS = 8
# Any irrational number keeps the marks off round shares, where rounding would decide which score is kept.
_OFFSET = 0.31830989
# The search works on this many rows at a time, which stay in the processor's cache.
_CHUNK_ROWS = 2**15
# With so many cells between the outer knots, about one in a hundred holds a knot.
_GRID_CELLS = 2**15


@dataclass(frozen=True, eq=False)
class Knots:
    """A ranking's knots in all slices, with each slice's weight of `positives` and of `negatives`."""

    ranking: Ranking
    table: pl.DataFrame
    """`slice, score, tp, fp, tp_above, fp_above`, by slice and then from the highest score down."""
    positives: Array
    negatives: Array

    def segments(self) -> dict[str, Array]:
        """Each segment's `slice`, `tp_above` and `fp_above`, and its positives' `weight` and negatives' (`tied`)."""
        slices = np.arange(len(self.positives))
        slice_of = slices.repeat(2 * np.diff(self._starts) + 1)
        at_knot = 2 * np.arange(self.table.height) + indices(self.table[SLICE]) + 1
        segments: dict[str, Array] = {SLICE: slice_of}
        for count, weight, total in [("tp", "weight", self.positives), ("fp", "tied", self.negatives)]:
            above, through = np.zeros((2, len(slice_of)))
            above[at_knot] = through[at_knot - 1] = self.table[f"{count}_above"].to_numpy()
            through[at_knot] = above[at_knot + 1] = self.table[count].to_numpy()
            through[2 * self._starts[1:] + slices] = total
            segments[f"{count}_above"] = above
            # Sums of weights in two orders differ in their last digits.
            segments[weight] = np.where(through - above > ROUNDING * through, through - above, 0)
        return segments

    def locator(self) -> Callable[[pl.DataFrame], pl.Series]:
        """What gives twice a row's segment, plus 1 for a positive; null for a row that does not count.

        Where the ranking pools the scores of several classes, it takes a row for each score.
        """
        rows = self.ranking.rows if self.ranking.pooled is None else self.ranking.pooled.entries
        # Each slice's scores end with one that no row is below, at which a search stops.
        scores = np.insert(self.table["score"].to_numpy(), self._starts[1:], -np.inf)
        columns = {
            "score": as_score(rows.prediction, self.ranking.dtype),
            "truth": rows.truth,
            "counted": is_counted(rows),
        }
        return partial(_locate, scores, self._starts + np.arange(len(self._starts)), columns)

    @cached_property
    def _starts(self) -> Array:
        """The position of each slice's first knot, and then the number of knots."""
        return self.table[SLICE].to_numpy().searchsorted(np.arange(len(self.positives) + 1))


def plan_knots(sorts: Sorts, ranking: Ranking) -> Callable[[Findings], Knots | None]:
    """Ask the ranking's sort to keep its knots, and return what gives them once it has run.

    That is None if memory had no room for them, or if Float64s cannot tell them apart, as for huge whole numbers.
    """
    lists = sorts.want_steps(ranking.rows, _marks_up_to("tp") > _marks_up_to("tp_above"))

    def knots(findings: Findings) -> Knots | None:
        by_slice = findings.select(knots=lists)
        if by_slice["knots"].dtype == pl.Null:
            return None
        table = by_slice.explode("knots", empty_as_null=False, keep_nulls=False).unnest("knots")
        if table[SLICE, "score"].n_unique() < table.height:
            return None
        return Knots(ranking, table, *evaluated(list(ranking.class_totals.values()), findings.per_slice))

    return knots


def _marks_up_to(count: str) -> pl.Expr:
    """The number of the last mark within this weight of positives. A score whose positives pass a mark is a knot."""
    share = (pl.col(count) / pl.col("positives")).clip(ROUNDING, 1 - ROUNDING)
    return (_EVEN_MARKS * share + _MARKS_PER_LOG_ODDS * (share / (1 - share)).log() + _OFFSET).floor()


def _locate(knots: Array, starts: Array, columns: dict[str, pl.Expr], rows: pl.DataFrame) -> pl.Series:
    """`Knots.locator`, for each slice's falling `knots`, which begin at its entry of `starts` and end with -inf.

    For many rows of one slice, a `_Grid` places most of them, and leaves only the others to the search.
    """
    read = rows.select(SLICE, **columns)
    grid = _Grid.over(knots[:-1]) if len(starts) == 2 and read.height >= _GRID_CELLS else None
    segments = [np.empty(0, np.int64)]
    for chunk in read.iter_slices(_CHUNK_ROWS):
        score = chunk["score"].to_numpy()
        if grid is None:
            segments.append(_searched(knots, starts, score, indices(chunk[SLICE])))
            continue
        segment = grid.segments.take(grid.cells(score)).astype(np.int64)
        near_knots = np.flatnonzero(segment < 0)
        segment[near_knots] = _searched(knots, starts, score[near_knots], np.zeros_like(near_knots))
        segments.append(segment)
    return read.select(pl.when("counted").then(pl.lit(np.concatenate(segments)) * 2 + pl.col("truth"))).to_series()


def _searched(knots: Array, starts: Array, score: Array, slice_of: Array) -> Array:
    """The segment of each score, by a binary search of all in step, without branches.

    NumPy's own takes twice as long for one slice, and Polars' four times as long for a thousand.
    """
    n_halvings = int(np.diff(starts).max(initial=1) - 1).bit_length()
    position = starts.take(slice_of)
    last = starts.take(slice_of + 1) - 1
    for stride in 1 << np.arange(n_halvings)[::-1]:
        position += (knots.take(np.minimum(position + (stride - 1), last)) > score) * stride
    is_at_knot = (knots.take(position) == score) & (position < last)
    segments: Array = 2 * position - slice_of + is_at_knot
    return segments


class _Grid(NamedTuple):
    """Cells of equal width, from one slice's highest knot down. A lower score is never in an earlier cell."""

    top: float
    cells_per_unit: float
    segments: Array
    """The segment of all scores in each cell, or -1 where the cell holds a knot."""

    @classmethod
    def over(cls, knots: Array) -> Self | None:
        """The grid for these falling knots. None if they are too far apart or too close for floats to divide."""
        span = float(knots[0]) - float(knots[-1]) if len(knots) else 0
        if not 0 < span < math.inf or math.isinf(_GRID_CELLS / span):
            return None
        grid = cls(knots[0], _GRID_CELLS / span, np.empty(_GRID_CELLS + 3, np.int16))
        n_knots = np.bincount(grid.cells(knots), minlength=len(grid.segments))
        grid.segments[:] = np.where(n_knots > 0, -1, 2 * n_knots.cumsum())
        return grid

    @np.errstate(over="ignore")
    def cells(self, score: Array) -> Array:
        """Each score's cell. The first and the last reach to infinity, and the first also takes the missing scores."""
        place = (self.top - score) * self.cells_per_unit + 1
        cells: Array = np.fmin(np.fmax(place, 0), _GRID_CELLS + 2).astype(np.intp)
        return cells
