"""The influence of rows on a formula of ranks.

A row adds its own terms to the means, and shifts the place of every other row: up for those above it, down for those
below. Both are taken with the rows of each cell of a column's outline as ties, which costs a pass and no further sort.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.later_sums import later_sums
from plframe_eval.engine.ranking.ranked_means import TOTAL, RankedMeans
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, Locator, of_slice
from plframe_eval.uncertainty.delta.outline import KEPT, Outline
from plframe_eval.uncertainty.delta.slopes import STEP, evaluated, slopes_of
from plframe_eval.uncertainty.spreads.spread import PERFECT_ORDER, ROUNDING, Spread


@dataclass(frozen=True, eq=False)
class RankInfluence(Influence):
    size: Array | None
    """For a recipe with a `say`, Kish's effective number of the rows that have it."""

    def judged(self, spread: Spread) -> Spread:
        if self.size is None:
            return spread
        # Those rows pull the value towards themselves, which hides their share of it from their influence.
        size = np.fmax(self.size, 2)
        spread = replace(spread, error=spread.error / (1 - 1 / size)).with_freedom_at_most(size)
        return spread.refused(self.size < 2, "one row holds most of the evidence")

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        # Every resample of a perfect order is perfect, so any error there is that of the numerical slopes.
        is_perfect = np.any([np.abs(self.value - bound) < ROUNDING for bound in bounds if bound is not None], axis=0)
        return super().margins(spread.refused(np.asarray(is_perfect), PERFECT_ORDER), bounds, tail)


def of_ranks(sorts: Sorts, means: RankedMeans, name: str) -> Linearise:
    """`name` is free as a prefix for columns of the rows."""
    steps = {place: sorts.want_steps(ranking.rows, KEPT) for place, ranking in means.rankings.items()}

    def linearise(found: Findings) -> Influence | None:
        constants = dict(zip(means.constants, evaluated(list(means.constants.values()), found.per_slice), strict=True))
        total, at = constants[TOTAL], {one: of_slice(values) for one, values in constants.items()}
        at |= means.inputs.columns
        locators, cells = {}, {}
        for place, ranking in means.rankings.items():
            outline = Outline.found(found.per_slice.select(steps[place]).to_series(), total, np.zeros_like(total))
            if outline is None:
                return None
            locators[f"{name} {place}"] = outline.locator(ranking.rows, ranking.dtype)
            cells[place] = _OutlineCells(outline, pl.col(f"{name} {place}") // 2)
            at[place] = cells[place].of_rows(cells[place].places)

        names = list(means.recipe.apart(at, means.name)[1])
        slopes = slopes_of(means.formula, found.per_slice, names)

        def linear(**moved: pl.Expr) -> pl.Expr:
            """The term whose mean moves as the value does."""
            terms = means.recipe.apart(at | moved, means.name)[1]
            return reduce(add, (terms[one] * of_slice(slopes[one]) for one in names))

        share, influence = means.rows.weight_or_one / at[TOTAL], linear()
        centre = np.nansum([slopes[one] * found.per_slice[one].to_numpy() for one in names], axis=0)
        say, size = means.recipe.say, None
        says = {} if say is None else {"say": share * say(at), "squared say": (share * say(at)) ** 2}
        for place, own in cells.items():
            slope = (linear(**{place: at[place] + STEP}) - linear(**{place: at[place] - STEP})) / (2 * STEP)
            terms = {"cell": own.cell, "term": share * linear(), "slope": share * slope, **says}
            sums = later_sums(found, "cell", partial(_located, locators, terms))
            by_cell = {one: np.bincount(sums["cell"], sums[one], len(own.places)) for one in list(terms)[1:]}
            influence += own.of_rows(own.through_places(np.nan_to_num(by_cell["slope"], posinf=0, neginf=0)))
            # Ties change the mean a little, and the influence must sum to nothing.
            centre = own.per_slice(by_cell["term"])
            if says:
                size = own.per_slice(by_cell["say"]) ** 2 / own.per_slice(by_cell["squared say"])
        of_rows = share * (influence - of_slice(centre))
        return RankInfluence(evaluated([means.value], found.per_slice), [of_rows], size, locators=locators)

    return linearise


class _OutlineCells:
    """The cells of one column's outline, highest first in each slice. `cell` is a row's."""

    def __init__(self, outline: Outline, cell: pl.Expr) -> None:
        cells, self.cell, self._n_slices = outline.cells(), cell, len(outline.positives)
        self._slice_of = cells[SLICE]
        self.places: Array = 1 - (2 * cells["tp_above"] + cells["weight"]) / outline.positives[self._slice_of]

    def of_rows(self, values: Array) -> pl.Expr:
        return pl.lit(pl.Series(values)).gather(self.cell)

    def per_slice(self, values: Array) -> Array:
        return np.bincount(self._slice_of, values, self._n_slices)

    def through_places(self, slopes: Array) -> Array:
        """What weight in each cell does to a mean that has these slopes in the cells' places."""
        running = pl.DataFrame({"slope": slopes, SLICE: self._slice_of}).select(pl.col("slope").cum_sum().over(SLICE))
        higher_less_lower = 2 * running.to_series().to_numpy() - slopes - self.per_slice(slopes)[self._slice_of]
        changes: Array = higher_less_lower - self.per_slice(slopes * self.places)[self._slice_of]
        return changes


def _located(locators: Mapping[str, Locator], terms: Mapping[str, pl.Expr], rows: pl.DataFrame) -> pl.DataFrame:
    """The terms of the rows that count."""
    rows = rows.with_columns(**{name: locate(rows) for name, locate in locators.items()})
    return rows.lazy().select(**terms).drop_nulls("cell").collect(engine="in-memory")
