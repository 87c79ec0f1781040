"""A metric's *influence*: how far each row moves its value, to first order. The delta method adds these up.

A metric has one value in each *slice* (the rows of one value of `by=`), or one for each *label* in each slice, as a
metric per class does. Arrays have an entry for each of those values: all slices of the first label, then those of the
next. `owner` is a position in that order.

`Rows` holds a metric's columns as expressions, and its aggregates are formulas of the totals that the first pass, the
`Survey`, takes. A `Variability` holds standard errors and their degrees of freedom. Margins are how far an interval
reaches, with a row for below and one for above, and `tail` is the chance of a miss on each side.
"""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.variance.margins import score_margins, unseen_margins
from plframe_eval.uncertainty.variance.variability import NO_VARIANCE, ONE_OF_A_CLASS, Variability

Locators: TypeAlias = dict[str, Callable[[pl.DataFrame], pl.Series]]
"""By name, what computes a further column from rows with their `slice`: mostly a position at which to look a row up."""


@dataclass(frozen=True, eq=False)
class RowGroups:
    """Groups of rows in which each unit of weight has the same influence, such as the true positives of a slice."""

    owner: Array
    """For each group, the position of the value that it moves. These never fall."""
    weight: Array
    slope: Array
    """The value's derivative in the group's weight."""
    n_values: int

    def of_rows(self, rows: Rows, *groups: pl.Expr) -> list[pl.Expr]:
        """For each label, the influence of the rows, from the number of each row's group among those of that label."""
        influences = map(lookup, self.slope.reshape(len(groups), -1), groups)
        return [influence if rows.weight is None else influence * rows.weight for influence in influences]

    def total(self, terms: Array) -> Array:
        """For each value, the sum of the terms of its groups."""
        return np.bincount(self.owner, terms, self.n_values)


@dataclass(frozen=True, eq=False)
class Influence:
    """A metric's values and the rows' influence on them. Subclasses know more about one kind of metric's errors."""

    value: Array
    of_rows: Sequence[pl.Expr]
    """For each label, a row's influence. It may read `slice` and the columns of the `locators`."""
    _: KW_ONLY
    labels: Sequence[str | None] = (None,)
    locators: Locators = field(default_factory=dict)
    groups: RowGroups | None = None
    """The same influence by groups, if there are such. Unweighted, independent rows then need no further pass."""
    cost_of_miss: Array | float = np.nan
    """For a mean cost, how far one row moves it by being called wrongly."""
    rare_effect: Array | float = 0.0
    """How far one more row with a rare outcome would move the value, where the sample has too few to tell."""
    rows_of_one_outcome: Array | float = np.nan
    """Where the sample has one outcome only, its number of rows."""
    n_rarer: Array | float = np.inf
    """For a value that is fitted to the outcomes' shares, the number of rows that have the rarer outcome."""

    def corrected(self, variability: Variability) -> Variability:
        """The variability of the value, or of its difference from another, corrected for small samples."""
        # The rarer outcome's rows make nearly all of the variance, and the fit has used up one of them.
        freedom = np.minimum(variability.freedom, np.maximum(self.n_rarer - 1, 1))
        return replace(variability, freedom=freedom).refused(self.n_rarer < 2, ONE_OF_A_CLASS)

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        """The margins of the value's own interval, and the variability with any further reason for having none."""
        variability = self.corrected(variability)
        margins = score_margins(self.value, variability, bounds, tail)
        # A sample in which a rare class is never missed does not show what a miss costs.
        margins[1] = np.fmax(margins[1], unseen_margins(self.cost_of_miss, tail))
        return margins, variability.refused(variability.error == 0, NO_VARIANCE)

    def disagreement(self) -> Array:
        """How far one row can move the value if another model judges it otherwise; NaN where that is not known."""
        return np.full_like(self.value, self.cost_of_miss)


PlannedInfluence: TypeAlias = Callable[[Findings], Influence | None]
"""Gives a metric's influence once the passes have found its value; None if only resampling can tell its error."""


def lookup(values: Array, position: pl.Expr) -> pl.Expr:
    """For each row, the value at its `position`; null for a null position."""
    return pl.lit(pl.Series(values)).gather(position)


def of_slice(values: Array) -> pl.Expr:
    """For each row, its slice's value."""
    return pl.lit(float(values[0])) if len(values) == 1 else lookup(values, pl.col(SLICE))


def located(rows: pl.DataFrame, locators: Locators) -> pl.DataFrame:
    """The rows with the columns of the `locators`."""
    return rows.with_columns(**{name: locate(rows) for name, locate in locators.items()})


def is_counted(rows: Rows) -> pl.Expr:
    """True for the rows that have not been dropped, and have weight."""
    return pl.lit(True) if rows.counted is None else rows.counted


def typical_weight(rows: Rows, mask: pl.Expr | None = None, total: pl.Expr | None = None) -> pl.Expr:
    """The formula for the size-biased mean weight, Σw² / Σw. The total weight over it is Kish's effective size.

    A `mask` picks some rows, whose weight is `total`.
    """
    if rows.weight is None:
        return pl.lit(1.0)
    squares = rows.sum(rows.weight if mask is None else pl.when(mask).then(rows.weight))
    typical = squares / (rows.total if total is None else total)
    # Squares of extreme weights overflow or vanish.
    return pl.when(typical.is_finite() & (typical > 0)).then(typical).otherwise(rows.total / rows.n)


def typical_by_class(survey: Survey, rows: Rows, totals: Sequence[pl.Expr] = ()) -> list[pl.Expr]:
    """Plan the `typical_weight` of a positive and of a negative, which differ where one class was sampled down.

    Where the two classes' `totals` follow from other sums, passing them saves two sums.
    """
    masks = rows.truth, ~rows.truth
    typical = [typical_weight(rows, *pair) for pair in zip(masks, totals or map(rows.count, masks), strict=True)]
    survey.want(*typical)
    return typical
