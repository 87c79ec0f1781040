"""The influence of rows on a formula of confusion counts, and the intervals of such formulas.

A small count says little about its own error, and a count of 0 nothing. So an interval moves each count to its Poisson
score limits and combines the changes in the value as independent errors, which is Zou and Donner's method of variance
estimates recovery. For large counts that is the normal interval.

An `Influence` holds a metric's values and how far each row moves them. Here the rows of one count are a group in
`RowGroups`, which has each count's weight, the position of the value that it moves (`owner`), and that value's slope in
it. Arrays "by side" have a row for below and one for above.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.order.score_counts import Counts
from plframe_eval.metrics.recipes import FromCounts
from plframe_eval.uncertainty.delta.influence import Influence, PlannedInfluence, RowGroups, typical_by_class
from plframe_eval.uncertainty.delta.slopes import either_side, evaluated, slope_between
from plframe_eval.uncertainty.variance.margins import SIDES, critical, shrunk_up
from plframe_eval.uncertainty.variance.variability import NO_VARIANCE, Variability, finite_or_zero

Moved: TypeAlias = Callable[[Array], Array]
"""From new weights, by side and count, to the value that each count's owner takes when that count alone is changed."""

BINARY = ("tn", "fp", "fn", "tp")
"""The four counts of two classes, in the order of 2 * truth + call."""
BINARY_COUNTS = Counts(**{name: pl.col(name) for name in BINARY})

# The jackknife leaves out this much of a row. Without a trace of its last row, a class would drop out of the mean.
_NEARLY_ALL = 0.999
# All the sparse counts of a large table would not err at once, so only so many get their full score limits.
_N_SPARSE_IN_FULL = 2


@dataclass(frozen=True, eq=False)
class CountInfluence(Influence):
    """The influence on a formula of counts, which can be evaluated anew with any count changed."""

    counts: RowGroups
    moved: Moved
    typical: Array
    """For each count, the weight of a typical row of its true class."""
    is_clustered: bool
    class_of: Array | None = None
    """For a mean over classes, the number of each count's class. No two slices share a number."""

    def corrected(self, variability: Variability) -> Variability:
        return variability if self.class_of is None else variability.scaled(self._jackknife[1])

    def disagreement(self) -> Array:
        # A row that is judged otherwise leaves one count for another: at worst, the best for the worst. A whole row
        # added to a small class would dilute its own effect, so half of one is added and the change doubled.
        (changes,) = 2 * self._changes(self.counts.weight[None] + self.typical / 2)
        return self._largest(changes, 1) + self._largest(-changes, 1)

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        counts = self.counts
        # The weight that a score interval in effect adds to each count: z² rows, as large as independent ones are.
        added = np.nan_to_num(pseudo_rows(counts, self.typical, variability, tail)[counts.owner] * self.typical)
        limits = counts.weight + added / 2 + SIDES * np.sqrt(added) * np.sqrt(counts.weight + added / 4)
        changes = self._changes(limits.clip(0))
        # Either of a count's two limits may be the one that moves the value to a given side.
        exact = np.nan_to_num(np.fmax.reduce(SIDES[:, None] * changes, axis=1).clip(0)) ** 2
        linear = (counts.slope * np.sqrt(counts.weight) * np.sqrt(added)) ** 2
        margins = np.sqrt(
            [counts.total(np.minimum(side, linear)) + self._largest(side - linear, _N_SPARSE_IN_FULL) for side in exact]
        )
        if self.class_of is not None:
            # The mean of many small classes is normal, however skewed each is. Their biases do not average out.
            bias, factor, n_classes = self._jackknife
            normal = critical(variability.freedom, tail) * variability.error * factor * np.sqrt(1 - 1 / n_classes)
            margins = np.fmax(margins, normal) + np.maximum(-SIDES * bias, 0)
        # Without any variance, nothing tells how alike a cluster's rows are.
        is_unknown = (margins.sum(axis=0) == 0) | (self.is_clustered & (variability.error == 0))
        return margins, variability.refused(is_unknown, NO_VARIANCE)

    @cached_property
    def _jackknife(self) -> tuple[Array, Array, Array]:
        """What the jackknife says of a mean over classes, from leaving a typical row out of each count in turn.

        For each value: its bias, the factor by which the delta method understates its error, and the effective number
        of classes that make that error.
        """
        assert self.class_of is not None
        counts = self.counts
        lost = np.minimum(self.typical, counts.weight) * _NEARLY_ALL
        (chords,) = np.nan_to_num(-self._changes(counts.weight[None] - lost) / lost)
        # Each count's part of the variance: by the jackknife, and by the delta method.
        exact, linear = (np.nan_to_num((slope * lost) * (slope * counts.weight)) for slope in (chords, counts.slope))
        variance = counts.total(exact)
        of_class = np.bincount(self.class_of, exact)[self.class_of]
        n_classes = np.nan_to_num(variance**2 / counts.total(exact * of_class), nan=1).clip(1)
        factor = np.nan_to_num(np.sqrt(variance / counts.total(linear)), nan=1, posinf=1).clip(1)
        bias = counts.total(np.nan_to_num((counts.slope - chords) * counts.weight))
        # A class that makes the error alone has its score limits instead of the factor.
        return bias, 1 + (factor - 1) * (1 - 1 / n_classes), n_classes

    def _changes(self, weights: Array) -> Array:
        """By side and count, how far the count's owner moves when that count alone gets this weight."""
        return self.moved(weights) - self.value[self.counts.owner]

    def _largest(self, terms: Array, number: int) -> Array:
        """For each value, the sum of the `number` largest positive terms of its counts."""
        owner = self.counts.owner
        place = np.arange(len(owner)) - owner.searchsorted(owner)
        table = np.zeros((len(self.value), place.max(initial=0) + 1))
        table[owner, place] = np.nan_to_num(terms).clip(0)
        largest: Array = np.sort(table)[:, -number:].sum(axis=1)
        return largest


def of_counts(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of the four counts of two classes. It takes the arguments of every planner."""
    recipe = measure.recipe
    assert isinstance(recipe, FromCounts)
    rows = measure.rows
    counts = recipe.counts(rows)
    typical = typical_by_class(request.survey, rows, [counts.tp + counts.fn, counts.fp + counts.tn])
    request.survey.want(counts.total)

    def influence(findings: Findings) -> Influence:
        table = findings.select(**vars(counts), typical_positive=typical[0], typical_negative=typical[1])
        position = binary_position(rows.truth, rows.prediction)
        return binary_influence(request, rows, recipe.formula(BINARY_COUNTS), table, [position])

    return influence


def binary_influence(
    request: Request, rows: Rows, formula: pl.Expr, table: pl.DataFrame, positions: Sequence[pl.Expr]
) -> CountInfluence:
    """The influence on an elementwise `formula` of the columns `BINARY`.

    The `table` has a row for each value, with those columns and those of `typical_by_count`. `positions` has the
    `binary_position` of the rows for each label.
    """
    value = evaluated([formula], table)[0]
    weights = table.select(BINARY).fill_null(0.0).to_numpy()

    def moved(new_weights: Array) -> Array:
        # Each value gets four copies of its counts for each side, with the new weights on the diagonal.
        copies = np.where(np.eye(4, dtype=bool), new_weights.reshape(len(new_weights), -1, 4, 1), weights[:, None])
        values = evaluated([formula], pl.DataFrame(copies.reshape(-1, 4), BINARY, orient="row"))
        return values.reshape(new_weights.shape)

    counts = with_slopes(np.arange(len(value)).repeat(4), weights.ravel(), value, moved)
    is_clustered = bool(request.units["cluster"])
    return CountInfluence(
        value, counts.of_rows(rows, *positions), counts, moved, typical_by_count(table), is_clustered, groups=counts
    )


def with_slopes(owner: Array, weight: Array, value: Array, moved: Moved) -> RowGroups:
    """Counts of this `weight`, with the slope of their owner's `value` in each. An empty count has none."""
    sides = either_side(weight).clip(0)
    slope, _ = slope_between(sides - weight, moved(sides) - value[owner])
    return RowGroups(owner, weight, np.where(weight > 0, slope, 0), len(value))


def pseudo_rows(counts: RowGroups, typical: Array, variability: Variability, tail: float) -> Array:
    """For each value, the rows that a score interval in effect adds: t² times the design effect.

    The design effect is the measured variance over that of independent rows of `typical` weight. One below 1 is
    trusted only as far as there are units to show it.
    """
    if_independent = counts.total(counts.weight / typical * (counts.slope * typical) ** 2)
    design_effect = finite_or_zero(variability.error**2 / if_independent)
    n_rows: Array = critical(variability.freedom, tail) ** 2 * shrunk_up(design_effect, 1, variability)
    return n_rows


def binary_position(truth: pl.Expr, called: pl.Expr) -> pl.Expr:
    """The number of a row's count, where each slice has the four of `BINARY`."""
    return pl.col(SLICE) * 4 + (truth.cast(pl.UInt8) * 2 + called.cast(pl.UInt8))


def typical_by_count(table: pl.DataFrame) -> Array:
    """For the four counts of each row of a table, its `typical_negative` or `typical_positive` weight."""
    return table["typical_negative", "typical_positive"].to_numpy().repeat(2)
