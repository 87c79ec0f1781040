"""The influence of rows on a formula of sums: each sum's term, times the formula's slope in that sum."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.later_sums import later_sums
from plframe_eval.engine.measures import Measure
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.reducer import Reducer
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.keyed_sums import FromKeyedSums
from plframe_eval.metrics.recipes import CostOfOrder, FromCosts, Recipe
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, of_slice, typical_weight
from plframe_eval.uncertainty.delta.slopes import evaluated, slopes_of
from plframe_eval.uncertainty.rare_outcomes import ONE_OUTCOME, Outcomes, Shortfall
from plframe_eval.uncertainty.spreads.spread import Spread, critical

# About as many rows as a sample can miss. A formula that bends, as a root does, is moved by them all at once.
_ROWS_FLIPPED = 4
_ROWS = "rows flipped"


class Summands(Reducer):
    """Answers with the first pass's totals, and notes what a row adds to each."""

    def __init__(self, survey: Survey) -> None:
        self._survey, self._recorder = survey, survey.recorder
        self._terms: dict[str, Callable[[Findings], pl.Expr]] = {}
        self._extremes: list[str] = []
        self._asked: list[str] = []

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
        return [self._term(name, found) * of_slice(slopes[name]) for name in self._terms if name in slopes]

    def changes_to(self, other: "Summands", found: Findings) -> dict[str, pl.Expr]:
        """For each sum, how a row's term changes if the same formula reads the `other`'s rows."""
        pairs = zip(self._asked, other._asked, strict=True)
        return {name: other._term(theirs, found) - self._term(name, found) for name, theirs in pairs}

    def rests_on_extreme(self, slopes: dict[str, Array]) -> Array:
        """By slice, whether the formula moves with a minimum or maximum."""
        return np.asarray(np.any([slopes[name] != 0 for name in self._extremes if name in slopes], axis=0))

    def _term(self, name: str, found: Findings) -> pl.Expr:
        return self._terms[name](found).cast(pl.Float64).fill_null(0.0)

    def _note(self, total: pl.Expr, term: Callable[[Findings], pl.Expr]) -> pl.Expr:
        self._asked.append(total.meta.output_name())
        self._terms[self._asked[-1]] = term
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

    _: KW_ONLY
    flip_of_row: Array | float = 0.0
    """How far one more row with the rare outcome would move the value."""
    rows_if_none: Array | float = np.nan
    """Where the sample has one outcome only, its number of rows."""
    is_all_zero: Array | bool = False
    """For amounts, where none is above 0, so that nothing tells how large one would be."""

    def judged(self, spread: Spread) -> Spread:
        spread = spread.refused(np.asarray(self.is_all_zero), ONE_OUTCOME)
        return spread.refused(self.extreme, "an extreme has no honest interval")

    def flip(self, spread: Spread) -> Array:
        # Where none has been seen, the outcome may come a whole cluster at a time.
        effect: Array = self.flip_of_row * np.fmax(self.rows_if_none / spread.units, 1)
        return effect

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
    recipe, rows = measure.recipe, measure.rows
    summands, gaps, cost_of_row = Summands(survey), gaps_of(survey, recipe, rows), usual_stake(survey, recipe, rows)
    formula = recipe.value(replace(rows, reduce=summands))
    largest_amount = rows.max(rows.truth.abs()) if recipe.of_amounts else pl.lit(None)
    survey.want(largest_amount)
    outcomes, flipped = Outcomes.of(survey, measure), Summands(survey)
    if outcomes is not None:
        recipe.value(replace(rows, truth=outcomes.flipped, reduce=flipped))

    def linearise(found: Findings) -> Influence:
        slopes = summands.slopes(formula, found)
        of_rows = reduce(add, summands.of_rows(slopes, found) or [pl.lit(0.0)])
        value, cost, largest = evaluated([formula, cost_of_row, largest_amount], found.per_slice)[:, None]
        extreme = summands.rests_on_extreme(slopes)
        influence = SumInfluence(value, [of_rows], extreme, *gaps(found), cost_of_row=cost, is_all_zero=largest == 0)
        if outcomes is None or not (shortfalls := outcomes.shortfalls(found)):
            return influence
        changes = summands.changes_to(flipped, found)
        flips = np.array([_flip_of_row(formula, changes, shortfall, found) for shortfall in shortfalls])
        flip = np.take_along_axis(flips, np.abs(flips).argmax(axis=0)[None], axis=0)[0]
        rows_if_none = evaluated([pl.when(outcomes.has_one_only).then(rows.n)], found.per_slice)
        return replace(influence, flip_of_row=flip, rows_if_none=rows_if_none)

    return linearise


def _flip_of_row(formula: pl.Expr, changes: Mapping[str, pl.Expr], shortfall: Shortfall, found: Findings) -> Array:
    """By slice, how far the value moves for each of a few usual rows of the shortfall, whose terms change by so much.

    It fades as the rare outcome is seen more often.
    """
    changes = {name: change for name, change in changes.items() if name in formula.meta.root_names()}
    sums = found.aligned(later_sums(found, SLICE, partial(_changes_among, shortfall, changes)))
    n = sums[_ROWS].to_numpy()
    share = pl.Series(np.fmin(_ROWS_FLIPPED / n, 1))
    moved = found.per_slice.with_columns(found.per_slice[name] + sums[name] * share for name in changes)
    change = evaluated([formula], moved)[0] - evaluated([formula], found.per_slice)[0]
    flip: Array = np.nan_to_num(change / np.fmin(_ROWS_FLIPPED, n) * shortfall.weight, posinf=0, neginf=0)
    return flip


def _changes_among(shortfall: Shortfall, changes: Mapping[str, pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    among = rows.lazy().filter(shortfall.among).with_columns(**shortfall.columns)
    return among.with_columns(pl.lit(1.0).alias(_ROWS), **changes).select(SLICE, _ROWS, *changes).collect()


def usual_stake(survey: Survey, recipe: Recipe, rows: Rows) -> pl.Expr:
    """The formula of an `Influence`'s `cost_of_row`: that of a usual row of the class with the more at stake."""
    if not isinstance(recipe, FromCosts | FromKeyedSums | CostOfOrder) or recipe.costs is None:
        return pl.lit(None, pl.Float64)
    flagged, passed = recipe.costs(rows)
    stake = (flagged - passed).abs()
    if isinstance(recipe, FromCosts):
        # The calls are known, and a row that is already called wrongly has nothing more to lose.
        stake = pl.max_horizontal(flagged, passed) - pl.when(rows.prediction).then(flagged).otherwise(passed)
    classes = rows.truth, ~rows.truth
    stakes = [ratio(rows.sum(pl.when(of).then(stake)), rows.count(of)) for of in classes]
    formula = pl.max_horizontal(stakes) * typical_weight(rows) / rows.total
    survey.want(formula)
    return formula


def gaps_of(survey: Survey, recipe: Recipe, rows: Rows) -> Callable[[Findings], tuple[int, Array]]:
    """Plans a `SumInfluence`'s `n_gaps` and `size`."""
    if (bins := recipe.bins) is None:
        return lambda _: (0, np.ones(1))
    size = rows.total / typical_weight(rows)
    survey.want(size)
    return lambda found: (bins[0], evaluated([size], found.per_slice))
