"""The influence of rows on a formula of means whose terms read each row's rank, such as Spearman's correlation.

A row's *place* in a ranked column is the share of the weight below it, less that above it. A row adds its own terms to
the means, and it shifts the place of every other row: up for those above it, down for those below. Both effects are
taken with the rows of each *segment*, between two of a few hundred scores kept as `Knots`, as ties. That costs a pass
for each ranked column, and no further sort.

An `Influence` holds the metric's value in each slice (the rows of one value of `by=`), and an expression for how far
each row moves it. The `Findings` hold what the earlier passes found.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.passes import later_sums
from plframe_eval.engine.ranking.ranked_means import TOTAL
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.delta.influence import Influence, Locators, PlannedInfluence, located, lookup, of_slice
from plframe_eval.uncertainty.delta.knots import Knots, plan_knots
from plframe_eval.uncertainty.delta.of_sums import chain_rule
from plframe_eval.uncertainty.delta.slopes import STEP, evaluated, slopes_of
from plframe_eval.uncertainty.variance.variability import PERFECT_ORDER, ROUNDING, Variability, finite_or_zero


@dataclass(frozen=True, eq=False)
class RankInfluence(Influence):
    """The influence on a formula of ranks."""

    effective_size: Array | None
    """For a ratio whose denominator a few rows can dominate, Kish's effective number of the rows that make it."""

    def corrected(self, variability: Variability) -> Variability:
        if self.effective_size is None:
            return variability
        # Those rows have a leverage of 1 / size. They draw the value towards themselves, which hides so much of them.
        size = np.fmax(self.effective_size, 2)
        variability = variability.scaled(size / (size - 1)).with_freedom_at_most(size)
        return variability.refused(self.effective_size < 2, "one row holds most of the evidence")

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        # Every resample of a perfect order is perfect, so any error there is that of the numerical slopes.
        is_perfect = np.any([np.abs(self.value - bound) < ROUNDING for bound in bounds if bound is not None], axis=0)
        return super().margins(variability.refused(is_perfect, PERFECT_ORDER), bounds, tail)


def of_ranks(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of ranks. `name` is free as a prefix for further columns of the rows."""
    means = plan.ranked[measure.recipe]
    recipe = means.recipe
    planned_knots = {column: plan_knots(plan.sorts, ranking) for column, ranking in means.rankings.items()}

    def influence(findings: Findings) -> Influence | None:
        constants = evaluated(list(means.constants.values()), findings.per_slice)
        inputs = dict(zip(means.constants, map(of_slice, constants), strict=True)) | dict(means.inputs.columns)
        locators = {}
        segments = {}
        for column, planned in planned_knots.items():
            if (knots := planned(findings)) is None:
                return None
            locators[f"{name} {column}"] = knots.locator()
            segments[column] = _Segments(knots, pl.col(f"{name} {column}") // 2)
            inputs[column] = lookup(segments[column].place, segments[column].of_rows)
        # `apart` splits the recipe into its formula of means and, second, each mean's term for a row.
        slopes = slopes_of(means.formula, findings.per_slice, list(recipe.apart(inputs, means.name)[1]))

        def linear_term(**moved: pl.Expr) -> pl.Expr:
            """The term whose mean moves as the value does, to first order."""
            return chain_rule(recipe.apart(inputs | moved, means.name)[1], slopes)

        share = means.rows.weight_or_one / inputs[TOTAL]
        per_weight = linear_term()
        centre = np.nansum([slope * findings.per_slice[mean].to_numpy() for mean, slope in slopes.items()], axis=0)
        effective_size = None
        for column, ties in segments.items():
            lower, higher = (linear_term(**{column: inputs[column] + step}) for step in (-STEP, STEP))
            terms = {"term": share * linear_term(), "slope": share * (higher - lower) / (2 * STEP)}
            if recipe.denominator_term is not None:
                part = share * recipe.denominator_term(inputs)
                terms |= {"part": part, "squared part": part**2}
            sums = ties.sums(findings, locators, terms)
            per_weight += ties.through_places(finite_or_zero(sums["slope"]))
            # The ties change the mean a little, and the influence must still sum to 0.
            centre = ties.by_slice(sums["term"])
            if recipe.denominator_term is not None:
                effective_size = ties.by_slice(sums["part"]) ** 2 / ties.by_slice(sums["squared part"])
        (value,) = evaluated([means.value], findings.per_slice)
        return RankInfluence(value, [share * (per_weight - of_slice(centre))], effective_size, locators=locators)

    return influence


class _Segments:
    """The segments of one ranked column, highest first in each slice, with the `place` that each one's rows share."""

    def __init__(self, knots: Knots, of_rows: pl.Expr) -> None:
        """`of_rows` is each row's segment."""
        self.of_rows = of_rows
        segments = knots.segments()
        self._slice_of = segments[SLICE]
        self.place = 1 - (2 * segments["tp_above"] + segments["weight"]) / knots.positives[self._slice_of]

    def sums(self, findings: Findings, locators: Locators, terms: Mapping[str, pl.Expr]) -> dict[str, Array]:
        """The sums of the rows' terms in each segment, from a pass over the rows."""
        columns = {"segment": self.of_rows, **terms}

        def of_batch(rows: pl.DataFrame) -> pl.DataFrame:
            return located(rows, locators).lazy().select(**columns).drop_nulls("segment").collect(engine="in-memory")

        sums = later_sums(findings, "segment", of_batch)
        return {name: np.bincount(sums["segment"], sums[name], len(self.place)) for name in terms}

    def by_slice(self, terms: Array) -> Array:
        """Terms by segment, summed by slice. Every slice has a segment."""
        return np.bincount(self._slice_of, terms)

    def through_places(self, slopes: Array) -> pl.Expr:
        """What a row does to a mean by shifting the others' places, if the mean has these slopes in the segments'."""
        running = pl.DataFrame({"slope": slopes, SLICE: self._slice_of}).select(pl.col("slope").cum_sum().over(SLICE))
        # It raises the segments above it and lowers those below. It also adds to the total, which shrinks every place.
        above_and_below = 2 * running.to_series().to_numpy() - slopes
        return lookup(above_and_below - self.by_slice(slopes * (1 + self.place))[self._slice_of], self.of_rows)
