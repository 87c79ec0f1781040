"""A ranking's outline: a few hundred of its steps, kept from the value's own sort, with the rows between as ties.

A row's influence changes only at the scores of positives, and little from one to the next. So it can be looked up in
the outline, and the rows need not be sorted again. With up to 160 positives of equal weight, every step is kept.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranked_rows import as_score
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.uncertainty.delta.influence import Locator

_ROWS_IN_CACHE = 2**15


def _mark(tp: pl.Expr) -> pl.Expr:
    """Marks lie along the positives, closest at both ends, where a good model's few errors are."""
    share = (tp / pl.col("positives")).clip(1e-12, 1 - 1e-12)
    # The odd offset keeps marks off the round shares, where rounding would decide which step is kept.
    return (128 * share + 8 * (share / (1 - share)).log() + 0.31830989).floor()


KEPT = _mark(pl.col("tp")) > _mark(pl.col("tp_above"))
"""Which of a ranking's steps are in its outline."""


@dataclass(frozen=True, eq=False)
class Outline:
    """Each slice has a cell for each kept step, and one for the rows before, between and after those."""

    steps: pl.DataFrame
    """`slice, score, tp, fp, tp_above, fp_above` of the kept steps, in order."""
    positives: Array
    negatives: Array

    @classmethod
    def of(cls, lists: pl.Series, positives: Array, negatives: Array) -> Self:
        """From a list of steps for each slice."""
        steps = lists.to_frame("steps").with_row_index(SLICE).explode("steps", empty_as_null=False, keep_nulls=False)
        return cls(steps.unnest("steps"), positives, negatives)

    @classmethod
    def found(cls, lists: pl.Series, positives: Array, negatives: Array) -> Self | None:
        """As `of`; None if memory had no room for the steps, or Float64s cannot tell them apart."""
        outline = None if lists.dtype == pl.Null else cls.of(lists, positives, negatives)
        return outline if outline is not None and outline.is_distinct else None

    @cached_property
    def starts(self) -> Array:
        """The position of each slice's first step, and then their number."""
        starts: Array = self.steps[SLICE].to_numpy().searchsorted(np.arange(len(self.positives) + 1))
        return starts

    @property
    def is_distinct(self) -> bool:
        """Whether Float64s tell the kept steps apart, as they may not for huge whole numbers."""
        return bool(
            ((np.diff(self.steps["score"].to_numpy()) != 0) | (np.diff(self.steps[SLICE].to_numpy()) != 0)).all()
        )

    def cells(self) -> dict[str, Array]:
        """Each cell's `slice`, the positives and negatives above it, and its own: `weight` and `tied`."""
        slice_of = np.arange(len(self.positives)).repeat(2 * np.diff(self.starts) + 1)
        at_step = 2 * np.arange(self.steps.height) + self.steps[SLICE].to_numpy().astype(np.intp) + 1
        last = 2 * self.starts[1:] + np.arange(len(self.positives))
        cells = {SLICE: slice_of}
        for count, own, total in [("tp", "weight", self.positives), ("fp", "tied", self.negatives)]:
            above, through = np.zeros((2, len(slice_of)))
            above[at_step] = through[at_step - 1] = self.steps[f"{count}_above"].to_numpy()
            through[at_step] = above[at_step + 1] = self.steps[count].to_numpy()
            through[last] = total
            # Sums of weights in two orders differ in their last digits.
            cells |= {f"{count}_above": above, own: np.where(through - above > 1e-12 * through, through - above, 0)}
        return cells

    def locator(self, rows: Rows, dtype: pl.DataType) -> Locator:
        """Gives twice a row's cell, plus 1 for a positive; null for a row that does not count."""
        # Each slice's scores end with one that no row is below, at which a search stops.
        scores = np.insert(self.steps["score"].to_numpy(), self.starts[1:], -np.inf)
        columns = [as_score(rows.prediction, dtype).alias("score"), rows.truth.alias("truth")]
        counted = pl.lit(True) if rows.counted is None else rows.counted
        return partial(_locate, scores, self.starts + np.arange(len(self.starts)), columns, counted)


def _locate(scores: Array, starts: Array, columns: list[pl.Expr], counted: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    read = rows.select(SLICE, *columns, counted=counted)
    slices, wanted, one_slice = read[SLICE].to_numpy(), read["score"].to_numpy(), len(starts) == 2
    strides = [1 << bit for bit in reversed(range(int(np.diff(starts).max(initial=1) - 1).bit_length()))]
    cells = np.empty(len(wanted), np.int64)
    # A binary search of all rows in step. NumPy's own branches on every comparison, and is several times as slow.
    for start in range(0, len(wanted), _ROWS_IN_CACHE):
        part = slice(start, start + _ROWS_IN_CACHE)
        score, own = wanted[part], slices[part]
        at, last = starts.take(own), None if one_slice else starts.take(own + 1) - 1
        for stride in strides:
            probe = (
                scores[stride - 1 :].take(at, mode="clip")
                if last is None
                else scores.take(np.minimum(at + (stride - 1), last))
            )
            at += (probe > score) * stride
        cells[part] = 2 * at - own + ((scores.take(at) == score) & (at < starts.take(own + 1) - 1))
    return read.select(pl.when("counted").then(pl.lit(pl.Series(cells)) * 2 + pl.col("truth"))).to_series()
