"""The influence of rows on a formula of sums: each sum's term, times the formula's slope in that sum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.recipes import Recipe
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, of_slice, typical_weight
from plframe_eval.uncertainty.delta.margins import critical
from plframe_eval.uncertainty.delta.slopes import evaluated, slopes_of
from plframe_eval.uncertainty.delta.spread import Spread


class Summands(Reducer):
    """Answers with the first pass's totals, and notes what a row adds to each."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._recorder = survey, survey.recorder
        self._terms: dict[str, Callable[[Findings], pl.Expr]] = {}
        self._extremes: list[str] = []

    def sum(self, term: pl.Expr) -> pl.Expr:
        return self._note(self._recorder.sum(term), lambda _: term)

    def count(self, mask: pl.Expr) -> pl.Expr:
        return self._note(self._recorder.count(mask), lambda _: mask)

    def size(self, column: pl.Expr) -> pl.Expr:
        return self._note(self._recorder.size(column), lambda _: pl.lit(1.0))

    def min(self, term: pl.Expr) -> pl.Expr:
        return self._note_extreme(self._recorder.min(term), term)

    def max(self, term: pl.Expr) -> pl.Expr:
        return self._note_extreme(self._recorder.max(term), term)

    def spread(self, term: pl.Expr, weight: pl.Expr | None) -> pl.Expr:
        mass = term.is_not_null().cast(pl.Float64) * (1.0 if weight is None else weight)
        mean = ratio(self._recorder.sum(mass * term), self._recorder.sum(mass))
        self._survey.want(mean)

        def squares(found: Findings) -> pl.Expr:
            return mass * (term - of_slice(np.nan_to_num(evaluated([mean], found.per_slice)[0]))) ** 2

        return self._note(self._recorder.spread(term, weight), squares)

    def slopes(self, formula: pl.Expr, found: Findings, more: Sequence[str] = ()) -> dict[str, Array]:
        """The formula's slope, by slice, in each of its totals and in `more` columns."""
        used = set(formula.meta.root_names())
        return slopes_of(
            formula, found.per_slice, [name for name in [*self._terms, *self._extremes, *more] if name in used]
        )

    def of_rows(self, slopes: dict[str, Array], found: Findings) -> list[pl.Expr]:
        """A row's influence through each sum."""
        sums = {name: term(found) for name, term in self._terms.items() if name in slopes}
        return [term.cast(pl.Float64).fill_null(0.0) * of_slice(slopes[name]) for name, term in sums.items()]

    def rests_on_extreme(self, slopes: dict[str, Array]) -> Array:
        """By slice, whether the formula moves with a minimum or maximum."""
        return np.asarray(np.any([slopes[name] != 0 for name in self._extremes if name in slopes], axis=0))

    def _note(self, total: pl.Expr, term: Callable[[Findings], pl.Expr]) -> pl.Expr:
        self._terms[total.meta.output_name()] = term
        return total

    def _note_extreme(self, total: pl.Expr, term: pl.Expr) -> pl.Expr:
        if self._survey.dtype(term).is_numeric():
            self._extremes.append(total.meta.output_name())
        return total


@dataclass(frozen=True, eq=False)
class SumInfluence(Influence):
    extreme: Array
    """Where the value is that of the most extreme row, beyond which the sample says nothing."""
    n_gaps: int
    """For a sum of absolute gaps, how many."""
    size: Array
    """For such a sum, the effective number of rows."""

    def judged(self, spread: Spread, difference: Array | float = 0.0) -> Spread:
        return spread.refused(self.extreme, "an extreme has no honest interval")

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        margins, spread = super().margins(spread, bounds, tail)
        if self.n_gaps:
            # Noise adds to every gap. Its sum is largest if the gaps share the variance equally, as half-normals.
            # With few rows each, the gaps are more alike than that, and their signs hide noise from the error.
            sparse = np.fmin(self.n_gaps / self.size, 1)
            usual = np.sqrt(self.n_gaps * (2 / np.pi + (1 - 2 / np.pi) * sparse))
            noise = usual + critical(spread.freedom, tail) * np.sqrt(1 - 2 / np.pi)
            error = np.hypot(spread.error, self.value * np.sqrt(sparse / self.size))
            margins[0] = np.fmax(margins[0], noise * error)
        return margins, spread


def of_sums(survey: Survey, measure: Measure) -> Linearise:
    summands, gaps = Summands(survey), gaps_of(survey, measure.recipe, measure.rows)
    formula = measure.recipe.value(replace(measure.rows, reduce=summands))

    def linearise(found: Findings) -> Influence:
        slopes = summands.slopes(formula, found)
        of_rows = reduce(add, summands.of_rows(slopes, found) or [pl.lit(0.0)])
        value = evaluated([formula], found.per_slice)
        return SumInfluence(value, [of_rows], summands.rests_on_extreme(slopes), *gaps(found))

    return linearise


def gaps_of(survey: Survey, recipe: Recipe, rows: Rows) -> Callable[[Findings], tuple[int, Array]]:
    """Plans a `SumInfluence`'s `n_gaps` and `size`."""
    if (bins := recipe.bins) is None:
        return lambda _: (0, np.ones(1))
    size = rows.total / typical_weight(rows)
    survey.want(size)
    return lambda found: (bins[0], evaluated([size], found.per_slice))
