"""The influence of rows on a formula of the scores' order, such as ROC AUC, and the intervals of such formulas.

Such a formula sums a term over the positives, which reads the weights of positives and negatives at their score or
above (`tp`, `fp`), strictly above (`tp_above`, `fp_above`), and in all. So a row counts in three ways: at its own
score, among the rows above every lower score, and in its class's total. The formula's slopes in those counts are taken
at a few hundred scores, the `Knots`, with the rows of each *segment* between two knots as ties.

A metric for several classes combines several *rankings*, each a binary problem. An `Influence` holds the metric's
values, by label (for a metric per class) and then by slice, and expressions for how far each row moves them. Margins
have a row for below and one for above, and `tail` is the chance of a miss on each side.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.recipes import FromOrder
from plframe_eval.uncertainty.delong import PLACED_AT_RANDOM
from plframe_eval.uncertainty.delta.influence import (
    Influence,
    PlannedInfluence,
    RowGroups,
    of_slice,
    typical_by_class,
    typical_weight,
)
from plframe_eval.uncertainty.delta.knots import Knots, plan_knots
from plframe_eval.uncertainty.delta.of_sums import Summands, chain_rule, plan_cost_of_miss
from plframe_eval.uncertainty.delta.slopes import either_side, evaluated, slopes_of, with_each_moved
from plframe_eval.uncertainty.order_formula import OrderFormula
from plframe_eval.uncertainty.variance.margins import SIDES, critical, shrunk_up, wilson_margins
from plframe_eval.uncertainty.variance.variability import (
    NO_VARIANCE,
    ONE_OF_A_CLASS,
    ROUNDING,
    Variability,
    finite_or_zero,
)

# A formula may bend at one score, as at a cut-off. A relative step this wide then sees the positives around it.
_WIDE_STEP = 0.05
# An AUC has about a third of the variance that a share of each class's rows would have (Hanley and McNeil 1982).
_USUAL_DISPERSION = 1 / 3
# The mean peak of a Brownian bridge is sqrt(pi / 8) = 0.63, which is the bias of `ks` for a useless score, in units of
# its noise. This is rounded up.
_MEAN_PEAK = 0.7
# A class of one row has no degree of freedom. It is given the first of these, and a value that rests on such a class
# then falls below the second, while one that rests on a class of two rows does not.
_FREEDOM_OF_ONE_ROW = 0.25
_LEAST_FREEDOM = 0.75
# Terms that agree in so many decimals tie for the extreme, and the highest score among them has it.
_DECIMALS = 12
# A quantile is read no nearer to either end than this share, so that it stays within its own slice's knots.
_EDGE = 1e-6
# In the segments' table, `weight` is the weight of a segment's own positives, and `tied` that of its negatives.
_AT_OR_ABOVE = {"tp": pl.col("tp_above") + pl.col("weight"), "fp": pl.col("fp_above") + pl.col("tied")}


@dataclass(frozen=True, eq=False)
class OrderInfluence(Influence):
    """The influence on a formula of order. Its interval has Wilson's form, as that of a share has."""

    sizes: Array
    """Kish's effective sizes of each value's classes: a row for the positives, then the negatives, of each ranking."""
    shares: Array | float
    """How much each of those classes counts in the value."""
    is_maximum: bool
    """Whether the value is the largest of the terms, as `ks` is."""
    is_pairwise: bool
    """Whether a positive's term depends on the negatives alone, as in an AUC. Such a mean is unbiased."""

    def corrected(self, variability: Variability) -> Variability:
        # Each class's mean takes one degree of freedom from its rows, whatever their influence looks like. The classes
        # are combined by Welch and Satterthwaite's rule.
        parts = self._variance_by_class
        freedom = parts.sum(axis=0) ** 2 / np.nansum(parts**2 / (self.sizes - 1).clip(_FREEDOM_OF_ONE_ROW), axis=0)
        return variability.with_freedom_at_most(freedom).refused(freedom < _LEAST_FREEDOM, ONE_OF_A_CLASS)

    def disagreement(self) -> Array:
        of_one_row = PLACED_AT_RANDOM * finite_or_zero(np.abs(self.shares) / self.sizes).max(axis=0)
        return np.where(np.isnan(self.cost_of_miss), of_one_row, self.cost_of_miss)

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        least, most = bounds
        if least is None or most is None:
            return super().margins(variability, bounds, tail)
        variability = self.corrected(variability)
        span = most - least
        share = (self.value - least) / span
        # As for a share, the variance is a dispersion times share * (1 - share). Few positives can look far steadier
        # than they are, so a low dispersion is shrunk towards that of an AUC with classes of these sizes.
        observed = finite_or_zero((variability.error / span) ** 2 / (share * (1 - share)))
        of_shares = self._variance_by_class.sum(axis=0)
        dispersion = shrunk_up(observed, _USUAL_DISPERSION * of_shares, variability)
        below, above = span * np.array(wilson_margins(share, critical(variability.freedom, tail) ** 2 * dispersion))
        if self.is_maximum:
            noise = np.sqrt(np.maximum(dispersion, of_shares))
            below += _bias_of_maximum(self.value - below, noise)
            # The bias is only roughly known, so the upper bound comes down by no more than half of it.
            above -= np.fmin(_bias_of_maximum(self.value, noise), above) / 2
        elif not self.is_pairwise:
            # Each positive counts itself among the rows that reach its score, which adds about half a positive.
            below += span * np.nansum((self.shares / self.sizes)[::2], axis=0) / 2
        # Without any variance in the sample, the usual dispersion is known to be enough only for a perfect AUC.
        is_perfect = self.is_pairwise & (share * (1 - share) < ROUNDING)
        return np.stack([below, above]), variability.refused((variability.error == 0) & ~is_perfect, NO_VARIANCE)

    @property
    def _variance_by_class(self) -> Array:
        """Each class's part of the dispersion, if its rows varied as much as those of a share can."""
        return finite_or_zero(self.shares**2 / self.sizes)


@dataclass(frozen=True, eq=False)
class MedianInfluence(Influence):
    """Woodruff's method: the interval of the share of rows above the median, read off the scores' quantiles."""

    knots: Knots
    sparsity: Array
    """How fast the quantiles change with that share: the inverse of the density at the median."""

    def margins(self, variability: Variability, bounds: Bounds, tail: float) -> tuple[Array, Variability]:
        of_share = np.nan_to_num(critical(variability.units - 1, tail) * variability.error / self.sparsity)
        margins = SIDES * (_around_median(self.knots, of_share) - self.value)
        return margins, variability.refused(margins.sum(axis=0) <= 0, NO_VARIANCE)


def of_order(request: Request, plan: Measures, measure: Measure, name: str) -> PlannedInfluence:
    """Plan the influence on a formula of order. `name` is free as a prefix for further columns of the rows."""
    recipe = measure.recipe
    assert isinstance(recipe, FromOrder)
    problems = recipe.rankings(measure.rows)
    rankings = [
        _PlannedRanking(request.survey, plan.sorts, rows, recipe, f"{name} {number}")
        for number, rows in enumerate(problems)
    ]
    formula = rankings[0].formula
    reads = set(columns_read(formula.terms))
    if "score" in reads:
        # Only the median reads the scores themselves, and not just their order.
        return rankings[0].of_median
    is_maximum = any(kind != "sum" for kind in formula.kinds.values())
    is_pairwise = not reads & {"tp", "tp_above"}
    values = [ranking.value for ranking in rankings]
    combined = values[0] if recipe.is_list else recipe.combine(values, problems)
    request.survey.want(combined)
    summands = Summands(request.survey, combined)
    cost_of_miss = plan_cost_of_miss(request.survey, measure)

    def influence(findings: Findings) -> Influence | None:
        of_rankings = [part for ranking in rankings if (part := ranking.influence(findings)) is not None]
        if len(of_rankings) < len(rankings):
            return None
        of_rows = [part.of_rows[0] for part in of_rankings]
        sizes = [evaluated(ranking.sizes, findings.per_slice) for ranking in rankings]
        locators = {column: locate for part in of_rankings for column, locate in part.locators.items()}
        influence_of = partial(OrderInfluence, is_maximum=is_maximum, is_pairwise=is_pairwise, locators=locators)
        if recipe.is_list:
            value = evaluated(values, findings.per_slice).ravel()
            return influence_of(value, of_rows, np.hstack(sizes), 1.0, labels=measure.rows.classes)
        value, cost = evaluated([combined, cost_of_miss], findings.per_slice)
        if combined.meta.eq(values[0]):
            return influence_of(value, of_rows, sizes[0], 1.0, groups=of_rankings[0].groups, cost_of_miss=cost)
        # A row moves a mean over rankings through each ranking's value, and through the totals that weight them.
        slopes = summands.slopes(findings)
        through = {column.meta.output_name(): term.fill_null(0.0) for column, term in zip(values, of_rows, strict=True)}
        shares = np.repeat([slopes[column] for column in through], 2, axis=0)
        return influence_of(value, [chain_rule(through | summands.terms(findings), slopes)], np.vstack(sizes), shares)

    return influence


class _PlannedRanking:
    """One ranking of a measure. Creating it asks the passes for its value, its knots and its classes' sizes."""

    def __init__(self, survey: Survey, sorts: Sorts, rows: Rows, recipe: FromOrder, name: str) -> None:
        self._ranking = Ranking(survey, rows)
        self._knots = plan_knots(sorts, self._ranking)
        self.formula = OrderFormula.of(rows, recipe.formula, name)
        self.value = sorts.want(rows, recipe.formula)
        typical = typical_by_class(survey, rows) if self._ranking.pooled is None else [typical_weight(rows)] * 2
        self.sizes = [
            total / weight for total, weight in zip(self._ranking.class_totals.values(), typical, strict=True)
        ]
        survey.want(*self.sizes)

    def influence(self, findings: Findings) -> Influence | None:
        """The rows' influence on this ranking's value, without that value; None if there are no knots."""
        if (knots := self._knots(findings)) is None:
            return None
        ranking = self._ranking
        name = self.formula.name
        groups = _groups_of_segments(self.formula, knots)
        locate = knots.locator()
        if (pooled := ranking.pooled) is None:
            of_rows = groups.of_rows(ranking.rows, pl.col(name))
            return Influence(np.empty(0), of_rows, locators={name: locate}, groups=groups)

        def sum_of_entries(rows: pl.DataFrame) -> pl.Series:
            """A micro average ranks each row's score for every class, so a row has the slopes of several entries."""
            sums = np.zeros(rows.height)
            for entries in pooled.exploded(rows.with_row_index("row number"), [pl.col(SLICE, "row number")]):
                np.add.at(sums, entries["row number"].to_numpy(), groups.slope[locate(entries).to_numpy()])
            return pl.Series(sums)

        return Influence(np.empty(0), [pl.col(name) * ranking.rows.weight_or_one], locators={name: sum_of_entries})

    def of_median(self, findings: Findings) -> Influence | None:
        """The influence on the median of the scores; None if there are no knots."""
        if (knots := self._knots(findings)) is None:
            return None
        value, size = evaluated([self.value, self.sizes[0]], findings.per_slice)
        # The density is measured over two standard errors of the share on each side.
        bandwidth = np.fmin(1 / np.sqrt(size), 0.5)
        low, high = _around_median(knots, bandwidth)
        sparsity = np.nan_to_num((high - low) / (2 * bandwidth))
        rows = self._ranking.rows
        on_share = (rows.prediction - of_slice(np.nan_to_num(value))).sign() * rows.weight_or_one / 2
        return MedianInfluence(value, [on_share * of_slice(np.nan_to_num(sparsity / knots.positives))], knots, sparsity)


def _groups_of_segments(formula: OrderFormula, knots: Knots) -> RowGroups:
    """The negatives and then the positives of each segment, with the formula's slope in their weight."""
    segments = knots.segments()
    slice_of = segments.pop(SLICE)
    totals = {"positives": knots.positives, "negatives": knots.negatives}
    # Only segments with positives have a term.
    with_term = np.flatnonzero(segments["weight"])
    counts = pl.DataFrame(segments | {name: total[slice_of] for name, total in totals.items()})[with_term]
    direct, by_term = _slopes_in_terms(formula, counts, slice_of[with_term], totals)

    # The value's slope in each count of each segment, through that segment's terms.
    read = columns_read(formula.terms)
    read += columns_read(count for name, count in _AT_OR_ABOVE.items() if name in read)
    moved = {count.name: either_side(count.to_numpy(), _WIDE_STEP) for count in counts if count.name in read}
    by_count = {name: np.zeros(len(slice_of)) for name in counts.columns}
    for name, values in with_each_moved(formula.terms, counts, moved, **_AT_OR_ABOVE):
        slopes = (by_term * (values[:, 1] - values[:, 0])).sum(axis=0) / (moved[name][1] - moved[name][0])
        by_count[name][with_term] = np.where((counts[name].to_numpy() > 0) & np.isfinite(slopes), slopes, 0)

    # Times its slice's weight every slope is of one size, so that one running sum serves all slices.
    size = (knots.positives + knots.negatives)[slice_of]
    last_of_slice = np.bincount(slice_of).cumsum()[slice_of] - 1
    by_class = []
    for at_score, above, total in [("tied", "fp_above", "negatives"), ("weight", "tp_above", "positives")]:
        running = (by_count[above] * size).cumsum()
        of_lower_segments = (running[last_of_slice] - running) / size
        of_total = direct[total] + np.bincount(slice_of, by_count[total])
        by_class.append(np.nan_to_num(by_count[at_score] + of_lower_segments + of_total[slice_of]))
    weight = np.ravel([segments["tied"], segments["weight"]], "F")
    return RowGroups(slice_of.repeat(2), weight, np.ravel(by_class, "F"), len(knots.positives))


def _slopes_in_terms(
    formula: OrderFormula, counts: pl.DataFrame, slice_of: Array, class_totals: dict[str, Array]
) -> tuple[dict[str, Array], Array]:
    """The formula's slopes by slice in the totals that it reads, and by term and segment in the segments' terms."""
    n_slices = len(class_totals["positives"])
    values = evaluated(formula.terms, counts, **_AT_OR_ABOVE)
    totals = dict(class_totals)
    # A sum depends on every segment, and an extreme only on the segment that has it.
    depends = np.ones(values.shape, bool)
    for (name, kind), by_segment, matters in zip(formula.kinds.items(), values, depends, strict=True):
        if kind != "sum":
            order = np.lexsort([(by_segment if kind == "min" else -by_segment).round(_DECIMALS), slice_of])
            matters[order] = np.diff(slice_of, prepend=-1) > 0
        totals[name] = np.bincount(slice_of[matters], by_segment[matters], n_slices)
    slopes = slopes_of(formula.value, pl.DataFrame(totals), list(totals))
    return slopes, depends * [slopes[name][slice_of] for name in formula.kinds]


def _bias_of_maximum(gap: Array, noise: Array) -> Array:
    """How far the widest of many noisy gaps between two distributions lies above the true widest `gap`.

    Along the share u of the rows, the true gap is taken as 4 * gap * u * (1 - u), and the noise as a random walk with
    the standard deviation `noise`. The peak of such a walk less a parabola c * u² is in proportion to the cube root of
    noise⁴ / c (Groeneboom 1989). Where there is no true gap, it is in proportion to the noise itself.
    """
    bias: Array = _MEAN_PEAK * np.fmin(np.cbrt(noise**4 / (4 * np.maximum(gap, 0))), noise)
    return bias


def _around_median(knots: Knots, share: Array) -> Array:
    """By side and slice, the quantiles of the scores that lie this share of the weight below and above the median."""
    slice_of = knots.table[SLICE].to_numpy()
    if not len(slice_of):
        return np.full((2, len(share)), np.nan)
    # Each slice's shares are shifted by twice its number, so that one interpolation serves all slices.
    shares_above = knots.table["tp_above", "tp"].to_numpy() / knots.positives[slice_of, None] + 2.0 * slice_of[:, None]
    wanted = (0.5 - SIDES * share).clip(_EDGE, 1 - _EDGE) + 2 * np.arange(len(share))
    scores: Array = np.interp(wanted, shares_above.ravel(), knots.table["score"].to_numpy().repeat(2))
    return scores
