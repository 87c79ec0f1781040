"""The influence of rows on a formula of confusion counts, for two classes or several.

A small count says little about its own error, and an empty cell nothing. So an interval moves each count to its
Poisson score limits and combines the changes in the value as independent errors, which is Zou and Donner's method of
variance estimates recovery. For large counts that is the normal interval.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.recipes import Counts, FromCounts
from plframe_eval.uncertainty.delta.influence import SIDES, Influence, Linearise, RowCells, typical_by_class
from plframe_eval.uncertainty.delta.slopes import either_side, evaluated, slope
from plframe_eval.uncertainty.spreads.margins import count_limits, drawn_up
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, Spread, critical

Moved: TypeAlias = Callable[[Array], Array]
"""From new weights by side and cell to the values, by side, label and cell, when that cell alone has its new weight."""

BINARY = ("tn", "fp", "fn", "tp")
COUNTS = Counts(**{name: pl.col(name) for name in BINARY})


@dataclass(frozen=True, eq=False)
class CountInfluence(Influence):
    counts: RowCells
    """The cells that `moved` moves."""
    moved: Moved
    typical: Array
    """By cell, the weight of a typical row of its true class."""
    clustered: bool
    class_of: Array | None = None
    """For several classes, the number of each cell's class. The numbers rise through all the slices."""

    def judged(self, spread: Spread) -> Spread:
        return spread if self.class_of is None else replace(spread, error=spread.error * self._jackknife[1])

    def disagreement(self) -> Array:
        # A row that is judged otherwise leaves one cell for another: at worst, the best for the worst. A whole row
        # added to a small class would dilute its own effect, so half of one is added and the change doubled.
        cells = self.counts
        changes = 2 * (self.moved((cells.weight + self.typical / 2)[None])[0] - self.value[:, cells.slice_of])
        effect: Array = self._largest(changes, 1).clip(0) + self._largest(-changes, 1).clip(0)
        return effect

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        pulls = design_pull(self.counts, self.typical, spread, tail)
        margins = np.concatenate([self._margins(label, pull) for label, pull in enumerate(pulls)], axis=1)
        if self.class_of is not None:
            # The mean of many small classes is normal, however skewed each is. Their biases do not average out.
            bias, understated, alike = self._jackknife
            normal = critical(spread.freedom, tail) * spread.error * understated * np.sqrt(1 - 1 / alike)
            margins = np.fmax(margins, normal) + np.maximum(-SIDES * bias, 0)
        # Without a spread nothing tells how alike a cluster's rows are.
        return margins, spread.refused((margins.sum(axis=0) == 0) | (self.clustered & (spread.error == 0)), NO_SPREAD)

    @cached_property
    def _jackknife(self) -> tuple[Array, Array, Array]:
        """From each cell's loss of a typical row: the value's bias, the factor by which small classes understate its
        error, and the effective number of classes that make that error. All are by label and slice.
        """
        assert self.class_of is not None
        cells, n_slices = self.counts, self.value.shape[1]
        # A trace of the last row stays, or its class would drop out of the mean.
        lost = np.minimum(self.typical, cells.weight) * 0.999
        chords = np.nan_to_num((self.value[:, cells.slice_of] - self.moved((cells.weight - lost)[None])[0]) / lost)
        exact, linear = (np.nan_to_num((one * lost) * (one * cells.weight)) for one in (chords, cells.slopes))
        of_class = np.array([np.bincount(self.class_of, one)[self.class_of] for one in exact])
        variance = cells.per_slice(exact, n_slices)
        alike = np.nan_to_num(variance**2 / cells.per_slice(exact * of_class, n_slices), nan=1).clip(1)
        factor = np.nan_to_num(np.sqrt(variance / cells.per_slice(linear, n_slices)), nan=1, posinf=1).clip(1)
        bias = cells.per_slice(np.nan_to_num((cells.slopes - chords) * cells.weight), n_slices)
        # A class that stands alone has its score limits instead.
        return bias, 1 + (factor - 1) * (1 - 1 / alike), alike

    def _margins(self, label: int, pull: Array) -> Array:
        cells, pull = self.counts, np.nan_to_num(pull[self.counts.slice_of] * self.typical)
        changes = self.moved(count_limits(cells.weight, pull))[:, label] - self.value[label, cells.slice_of]
        exact = np.nan_to_num(np.maximum(np.fmax.reduce(SIDES * changes, axis=1), 0)) ** 2
        linear = (cells.slopes[label] * np.sqrt(cells.weight) * np.sqrt(pull)) ** 2
        # All the sparse cells of a large table would not err at once, so only two count in full.
        squares = cells.per_slice(np.minimum(exact, linear), self.value.shape[1])
        margins: Array = np.sqrt(squares + self._largest(np.maximum(exact - linear, 0), 2))
        return margins[:, None]

    def _largest(self, terms: Array, count: int) -> Array:
        """For each row of terms by cell, the sum of each slice's `count` largest."""
        slice_of, terms = self.counts.slice_of, np.nan_to_num(terms)
        place = np.arange(len(slice_of)) - slice_of.searchsorted(slice_of)
        table = np.zeros((len(terms), self.value.shape[1], place.max(initial=0) + 1))
        table[:, slice_of, place] = terms
        largest: Array = np.sort(table)[..., -count:].sum(axis=-1)
        return largest


def design_pull(cells: RowCells, typical: Array, spread: Spread, tail: float) -> Array:
    """By label and slice, the squared critical value times the `typical` rows that act as one independent row."""
    n_slices = spread.error.shape[1]
    as_independent = cells.per_slice(cells.weight / typical * (cells.slopes * typical) ** 2, n_slices)
    effect = np.nan_to_num(spread.error**2 / as_independent, posinf=0)
    pull: Array = critical(spread.freedom, tail) ** 2 * drawn_up(effect, 1, spread)
    return pull


def binary_cell(truth: pl.Expr, called: pl.Expr) -> pl.Expr:
    """A row's cell, where each slice has those of `BINARY`."""
    return pl.col(SLICE) * 4 + (truth.cast(pl.UInt8) * 2 + called.cast(pl.UInt8))


def by_binary_cell(of_classes: Array) -> Array:
    """By cell, from the positives' and then the negatives' values by slice."""
    return of_classes[[1, 1, 0, 0]].T.ravel()


def of_counts(survey: Survey, measure: Measure, recipe: FromCounts, *, clustered: bool) -> Linearise:
    rows, counts = measure.rows, recipe.cells(measure.rows)
    typical = typical_by_class(survey, rows, [counts["tp"] + counts["fn"], counts["fp"] + counts["tn"]])
    survey.want(*counts.values())
    formula, value_of_totals = recipe.formula(COUNTS), recipe.value(rows)
    cell = binary_cell(rows.truth, rows.prediction)

    def linearise(found: Findings) -> Influence:
        totals = evaluated([*(counts[name] for name in BINARY), value_of_totals, *typical], found.per_slice)
        table, value, row = totals[:4].T, totals[4], by_binary_cell(totals[5:])
        moved = partial(moved_counts, formula, table)
        cells = cells_of(np.arange(len(table)).repeat(4), table.ravel(), value[None], moved)
        return CountInfluence(value[None], cells.of_rows(cell, rows), cells, moved, row, clustered, cells=cells)

    return linearise


def cells_of(slice_of: Array, weight: Array, value: Array, moved: Moved) -> RowCells:
    sides = np.maximum(either_side(weight), 0)
    slopes, _ = slope(weight, value[:, slice_of], sides[:, None], moved(sides))
    return RowCells(slice_of, weight, np.where(weight > 0, slopes, 0))


def moved_counts(formula: pl.Expr, table: Array, weights: Array) -> Array:
    moved = np.where(np.eye(4, dtype=bool), weights.reshape(len(weights), -1, 4, 1), table[:, None])
    counts = pl.DataFrame(dict(zip(BINARY, moved.reshape(-1, 4).T, strict=True)))
    return evaluated([formula], counts).reshape(len(weights), 1, -1)
