"""A measure's influence: how much each row moves its value."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.spreads.margins import margins, unseen_margins
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, Spread

SIDES = np.array([-1.0, 1.0])[:, None, None]
"""Margins are by side (below, then above), label and slice."""

Locator: TypeAlias = Callable[[pl.DataFrame], pl.Series]
"""From rows with their `slice` to the number of each one's cell."""


@dataclass(frozen=True, eq=False)
class RowCells:
    """Sets of rows in which each unit of weight has the same influence."""

    slice_of: Array
    weight: Array
    slopes: Array
    """By label and cell."""

    def of_rows(self, cell: pl.Expr, rows: Rows) -> list[pl.Expr]:
        """For each label, the influence of rows in these cells. A null cell has none."""
        slopes = [pl.lit(pl.Series(one)).gather(cell) for one in self.slopes]
        return [one if rows.weight is None else one * rows.weight for one in slopes]

    def per_slice(self, terms: Array, n_slices: int) -> Array:
        """Terms by label and cell, summed by label and slice."""
        return np.array([np.bincount(self.slice_of, one, n_slices) for one in terms]).reshape(len(terms), n_slices)


@dataclass(frozen=True, eq=False)
class Influence:
    """Arrays are by label and slice. A kind of recipe that knows more about its errors overrides the methods."""

    value: Array
    of_rows: Sequence[pl.Expr]
    """For each label, a row's influence. It may read `slice` and the columns of the `locators`."""
    _: KW_ONLY
    labels: Sequence[str | None] = (None,)
    locators: Mapping[str, Locator] = field(default_factory=dict)
    cells: RowCells | None = None
    """All of the influence, if cells hold it. Plain rows then need no further pass."""
    cost_of_row: Array | float = np.nan
    """For a mean cost, how far one row moves it by being called otherwise."""

    def judged(self, spread: Spread) -> Spread:
        """The spread of the value, or of its difference from another, allowing for what few rows cannot show."""
        return spread

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        """How far the value's own interval reaches on each side, and the spread with any further reason for none."""
        spread = self.judged(spread)
        below, above = margins(self.value, spread, bounds, tail)
        # A sample in which a rare class is never missed does not show what a miss costs.
        above = np.fmax(above, unseen_margins(np.asarray(self.cost_of_row), tail))
        return np.stack([below, above]), spread.refused(spread.error == 0, NO_SPREAD)

    def flip(self, spread: Spread) -> Array:
        """How far one more unit with the rare outcome would move the value, where the sample has too few to tell."""
        return np.zeros_like(self.value)

    def disagreement(self) -> Array:
        """How far one row can move the value by being judged otherwise; NaN where the recipe does not tell."""
        return np.full_like(self.value, self.cost_of_row)


Linearise: TypeAlias = Callable[[Findings], Influence | None]
"""Gives a planned measure's influence once its value is known; None if only resampling can tell its error."""


def of_slice(values: Array) -> pl.Expr:
    """For each row, its slice's value."""
    return pl.lit(float(values[0])) if len(values) == 1 else pl.lit(pl.Series(values)).gather(pl.col(SLICE))


def typical_weight(rows: Rows, mask: pl.Expr | None = None, total: pl.Expr | None = None) -> pl.Expr:
    """The weight of the row that holds a random unit of weight. The total over it is Kish's effective size.

    A `mask` picks some rows. Their `total` is summed unless it is given.
    """
    if rows.weight is None:
        return pl.lit(1.0)
    if total is None:
        total = rows.total if mask is None else rows.count(mask)
    typical = rows.sum(rows.weight if mask is None else pl.when(mask).then(rows.weight)) / total
    # Squares of extreme weights overflow or vanish.
    return pl.when(typical.is_finite() & (typical > 0)).then(typical).otherwise(rows.total / rows.n)


def typical_by_class(survey: Survey, rows: Rows, totals: Sequence[pl.Expr | None] = (None, None)) -> list[pl.Expr]:
    """The typical weight of a positive and of a negative, which differ where one class was sampled down.

    Where the classes' `totals` follow from other sums, passing them saves two.
    """
    typical = [typical_weight(rows, *one) for one in zip((rows.truth, ~rows.truth), totals, strict=True)]
    survey.want(*typical)
    return typical
