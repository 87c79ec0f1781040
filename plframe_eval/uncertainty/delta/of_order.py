"""The influence of rows on a formula of the scores' order.

A row counts at its own step, among the rows above every later step, and in its class's total. The formula's slopes in
those counts are taken on the ranking's outline, and summed from the bottom up.
"""

from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure
from plframe_eval.engine.ranking.pooled_scores import PooledScores
from plframe_eval.engine.ranking.ranked_rows import Ranking
from plframe_eval.engine.ranking.shared_sorts import Sorts
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.recipes import FromOrder, Several
from plframe_eval.uncertainty.delong import PLACED_AT_RANDOM
from plframe_eval.uncertainty.delta.influence import (
    SIDES,
    Influence,
    Linearise,
    Locator,
    RowCells,
    of_slice,
    typical_by_class,
    typical_weight,
)
from plframe_eval.uncertainty.delta.of_sums import Summands, usual_stake
from plframe_eval.uncertainty.delta.outline import KEPT, Outline
from plframe_eval.uncertainty.delta.slopes import either_side, evaluated, on_moved, slopes_of
from plframe_eval.uncertainty.spreads.margins import drawn_up, of_share
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, ONE_OF_A_CLASS, ROUNDING, Spread, critical
from plframe_eval.uncertainty.terms import OrderFormula

# A formula may bend at one step, as at a cut-off. A wide difference then sees the density of positives around it.
_WIDE_STEP = 0.05
# An AUC has about a third of the variance that a share of each class's rows would have (Hanley and McNeil 1982).
_USUAL_DISPERSION = 1 / 3
# The mean peak of a Brownian bridge is 0.63, which is the bias of `ks` for a useless score. This is rounded up.
_MEAN_PEAK = 0.7
_THROUGH = {"tp": pl.col("tp_above") + pl.col("weight"), "fp": pl.col("fp_above") + pl.col("tied")}
_OF_CLASS = [("tied", "fp_above", "negatives"), ("weight", "tp_above", "positives")]


@dataclass(frozen=True, eq=False)
class OrderInfluence(Influence):
    sizes: Array
    """By label, the effective rows of the positives and then the negatives of each ranking, and slice."""
    shares: Array
    """How much each of those counts in the value."""
    is_maximum: bool
    is_pairwise: bool
    """Whether a positive's term depends on the negatives alone, as in an AUC. Such a mean is unbiased."""

    def judged(self, spread: Spread) -> Spread:
        # A class's mean takes one degree of freedom from its rows, whatever their influence looks like.
        n_labels, n_classes, n_slices = self.sizes.shape
        owner = np.arange(n_labels * n_slices).reshape(n_labels, 1, n_slices).repeat(n_classes, axis=1)
        classes = Spread.of_errors(np.sqrt(self._of_classes).ravel(), np.maximum(self.sizes - 1, 0.25).ravel())
        freedom = classes.summed(owner.ravel(), n_labels * n_slices).freedom.reshape(n_labels, n_slices)
        return spread.with_freedom_at_most(freedom).refused(freedom < 0.75, ONE_OF_A_CLASS)

    def disagreement(self) -> Array:
        effect: Array = PLACED_AT_RANDOM * np.nan_to_num(np.abs(self.shares) / self.sizes, posinf=0).max(axis=1)
        return np.where(np.isnan(self.cost_of_row), effect, self.cost_of_row)

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        least, most = bounds
        if least is None or most is None:
            return super().margins(spread, bounds, tail)
        judged, span = self.judged(spread), most - least
        share = (self.value - least) / span
        # As for a share, the variance is a dispersion times share * (1 - share). Few positives can look far steadier
        # than they are, so a low dispersion is drawn up towards that of an AUC with these classes.
        seen = np.nan_to_num((judged.error / span) ** 2 / (share * (1 - share)), posinf=0)
        usual = _USUAL_DISPERSION * self._of_classes.sum(axis=1)
        dispersion = drawn_up(seen, usual, judged)
        below, above = span * of_share(share, critical(judged.freedom, tail) ** 2 * dispersion)
        if self.is_maximum:
            noise = np.sqrt(np.maximum(dispersion, usual / _USUAL_DISPERSION))
            below += _upward_bias(self.value - below, noise)
            # The bias is only roughly known, so the upper bound comes down by no more than half of it.
            above -= np.fmin(_upward_bias(self.value, noise), above) / 2
        elif not self.is_pairwise:
            # Each positive counts itself among the rows that reach its score, which adds about half a positive.
            below += span * np.nansum((self.shares / self.sizes)[:, ::2], axis=1) / 2
        # Only for a perfect order of pairs is the usual dispersion known to be enough.
        is_perfect = self.is_pairwise & (share * (1 - share) < ROUNDING)
        return np.stack([below, above]), judged.refused((spread.error == 0) & ~is_perfect, NO_SPREAD)

    @property
    def _of_classes(self) -> Array:
        """Each class's part of the variance, if its rows varied as much as those of a share can."""
        parts: Array = np.nan_to_num(self.shares**2 / self.sizes, posinf=0)
        return parts


@dataclass(frozen=True, eq=False)
class MedianInfluence(Influence):
    """Woodruff's method: the interval of the share of rows above the median, read off the scores' quantiles."""

    outline: Outline
    steepness: Array
    """How fast the quantiles change with that share."""

    def margins(self, spread: Spread, bounds: Bounds, tail: float) -> tuple[Array, Spread]:
        reach = np.nan_to_num(critical(spread.units - 1, tail) * spread.error / self.steepness)
        margins = SIDES * (_quantiles(self.outline, 0.5 - SIDES * reach) - self.value)
        return margins, spread.refused(margins.sum(axis=0) <= 0, NO_SPREAD)


class _Ranked:
    """One ranking of a measure. Creating it asks the passes for its outline."""

    def __init__(self, survey: Survey, sorts: Sorts, rows: Rows, recipe: FromOrder, name: str) -> None:
        self.rows, self.name, ranking = rows, name, Ranking(survey, rows)
        self._dtype, self.pooled = ranking.dtype, ranking.pooled
        self.formula = OrderFormula.of(rows, recipe.formula, name)
        self.value, self._steps = sorts.want(rows, recipe.formula), sorts.want_steps(rows, KEPT)
        self._totals = list(ranking.class_totals.values())
        typical = typical_by_class(survey, rows) if self.pooled is None else [typical_weight(rows)] * 2
        self.sizes = [total / one for total, one in zip(self._totals, typical, strict=True)]
        survey.want(*self.sizes)

    def outline(self, found: Findings) -> Outline | None:
        steps = found.per_slice.select(self._steps).to_series()
        return Outline.found(steps, *evaluated(self._totals, found.per_slice))

    def influence(self, outline: Outline, cells: RowCells) -> tuple[pl.Expr, Locator]:
        """A row's influence, and what makes the column `name` that it reads."""
        if self.pooled is None:
            return cells.of_rows(pl.col(self.name), self.rows)[0], outline.locator(self.rows, self._dtype)
        summed = partial(
            _sum_of_entries, self.pooled, outline.locator(self.pooled.entries, self._dtype), cells.slopes[0]
        )
        return pl.col(self.name) * self.rows.weight_or_one, summed


def of_order(survey: Survey, sorts: Sorts, measure: Measure, recipe: FromOrder, name: str) -> Linearise:
    """`name` is free as a prefix for columns of the rows."""
    summands = Summands(survey)
    rankings = recipe.rankings(replace(measure.rows, reduce=summands))
    ranked = [_Ranked(survey, sorts, rows, recipe, f"{name} {at}") for at, rows in enumerate(rankings)]
    first, labelled = ranked[0].formula, isinstance(recipe, Several)
    reads = {name for term in first.terms for name in term.expr.meta.root_names()}
    if "score" in reads:
        return lambda found: _of_median(ranked[0], found)
    combined = None if labelled else recipe.combine([one.value for one in ranked], rankings)
    shape = any(term.kind != "sum" for term in first.terms), not reads & {"tp", "tp_above"}
    stake = usual_stake(survey, recipe, measure.rows)

    def linearise(found: Findings) -> Influence | None:
        outlines = [outline for one in ranked if (outline := one.outline(found)) is not None]
        if len(outlines) < len(ranked):
            return None
        cells = [_cells(one.formula, outline) for one, outline in zip(ranked, outlines, strict=True)]
        of_rows, locate = zip(*map(_Ranked.influence, ranked, outlines, cells), strict=True)
        locators = {one.name: own for one, own in zip(ranked, locate, strict=True)}
        sizes = np.stack([evaluated(one.sizes, found.per_slice) for one in ranked])
        if combined is None or (len(ranked) == 1 and combined.meta.eq(ranked[0].value)):
            labels = measure.rows.classes if labelled else [None]
            value = evaluated([one.value for one in ranked], found.per_slice)
            alone = None if labelled or ranked[0].pooled else cells[0]
            influence = OrderInfluence(
                value, of_rows, sizes, np.ones_like(sizes), *shape, labels=labels, locators=locators, cells=alone
            )
            return replace(influence, cost_of_row=evaluated([stake], found.per_slice))
        names = [one.value.meta.output_name() for one in ranked]
        slopes = summands.slopes(combined, found, names)
        parts = [own.fill_null(0.0) * of_slice(slopes[name]) for own, name in zip(of_rows, names, strict=True)]
        whole, shares = reduce(add, parts + summands.of_rows(slopes, found)), np.stack([slopes[name] for name in names])
        value, sizes = evaluated([combined], found.per_slice), sizes.reshape(1, 2 * len(ranked), -1)
        return OrderInfluence(value, [whole], sizes, shares.repeat(2, axis=0)[None], *shape, locators=locators)

    return linearise


def _cells(formula: OrderFormula, outline: Outline) -> RowCells:
    """For each cell of the outline, that of its negatives and then that of its positives."""
    cells, n_slices = outline.cells(), len(outline.positives)
    slice_of, held = cells.pop(SLICE), np.flatnonzero(cells["weight"])
    totals = {"positives": outline.positives, "negatives": outline.negatives}
    owner = slice_of[held]
    counts = {name: column[held] for name, column in cells.items()} | {name: totals[name][owner] for name in totals}
    steps, terms = pl.DataFrame(counts), [term.filled for term in formula.terms]

    # A sum depends on every step, and an extreme only on the step that has it.
    values = evaluated(terms, steps, **_THROUGH)
    depends = np.ones_like(values)
    for at, term in enumerate(formula.terms):
        if term.kind == "sum":
            totals[term.name] = np.bincount(owner, values[at], n_slices)
            continue
        order = np.lexsort([(values[at] if term.kind == "min" else -values[at]).round(12), owner])
        best = order[np.diff(owner, prepend=-1) > 0]
        totals[term.name], depends[at] = np.bincount(owner[best], values[at, best], n_slices), 0
        depends[at, best] = 1
    outer = slopes_of(formula.value, pl.DataFrame(totals), list(totals))
    depends *= np.stack([outer[term.name][owner] for term in formula.terms])

    used = {name for term in terms for name in term.meta.root_names()}
    used |= {name for through in used & set(_THROUGH) for name in _THROUGH[through].meta.root_names()}
    moved = {name: either_side(column, _WIDE_STEP) for name, column in counts.items() if name in used}
    inner = {name: np.zeros(len(slice_of)) for name in counts}
    for name, sides in on_moved(terms, steps, moved, **_THROUGH).items():
        slopes = (depends * (sides[:, 1] - sides[:, 0])).sum(axis=0) / (moved[name][1] - moved[name][0])
        inner[name][held] = np.where((counts[name] > 0) & np.isfinite(slopes), slopes, 0)

    # Times its slice's weight every slope is of one size, so that one running sum serves all slices.
    size = (outline.positives + outline.negatives)[slice_of]
    last = slice_of.searchsorted(np.arange(n_slices), "right")[slice_of] - 1

    def of_class(own: str, above: str, total: str) -> Array:
        running = (inner[above] * size).cumsum()
        in_total = outer[total] + np.bincount(slice_of, inner[total], n_slices)
        slopes: Array = np.nan_to_num(inner[own] + (running[last] - running) / size + in_total[slice_of])
        return slopes

    slopes = np.stack([of_class(*names) for names in _OF_CLASS], axis=1).reshape(1, -1)
    return RowCells(slice_of.repeat(2), np.stack([cells["tied"], cells["weight"]], axis=1).ravel(), slopes)


def _sum_of_entries(pooled: PooledScores, locate: Locator, slopes: Array, rows: pl.DataFrame) -> pl.Series:
    """For each row, the sum of the slopes of its entries' cells."""
    sums = np.zeros(rows.height)
    for entries in pooled.spread(rows.with_row_index("row number"), [pl.col(SLICE, "row number")]):
        np.add.at(sums, entries["row number"].to_numpy(), slopes[locate(entries).to_numpy()])
    return pl.Series(sums)


def _upward_bias(gap: Array, noise: Array) -> Array:
    """How far the widest of many noisy gaps between two distributions lies above the true widest `gap`.

    Around its top the true gap is a parabola and the noise a random walk. Their highest point rises with the noise to
    the power 4/3 (Groeneboom 1989), and where there is no true gap, with the noise itself.
    """
    bias: Array = _MEAN_PEAK * np.fmin(np.cbrt(noise**4 / (4 * np.maximum(gap, 0))), noise)
    return bias


def _of_median(ranked: _Ranked, found: Findings) -> Influence | None:
    outline, rows = ranked.outline(found), ranked.rows
    if outline is None:
        return None
    value, size = evaluated([ranked.value, ranked.sizes[0]], found.per_slice)[:, None]
    reach = np.fmin(1 / np.sqrt(size), 0.5)
    low, high = _quantiles(outline, 0.5 - SIDES * reach)
    steepness = np.nan_to_num((high - low) / (2 * reach))
    side = (rows.prediction - of_slice(np.nan_to_num(value[0]))).sign() * (
        0.5 if rows.weight is None else rows.weight / 2
    )
    return MedianInfluence(
        value, [side * of_slice(np.nan_to_num(steepness[0] / outline.positives))], outline, steepness
    )


def _quantiles(outline: Outline, shares: Array) -> Array:
    """The scores above which lie these shares, by slice last, of the positives."""
    slices = outline.steps[SLICE].to_numpy()
    if not len(slices):
        return shares * np.nan
    ends = outline.steps.select("tp_above", "tp").to_numpy() / outline.positives[slices, None]
    places, wanted = ends + 2.0 * slices[:, None], shares.clip(1e-6, 1 - 1e-6) + 2 * np.arange(len(outline.positives))
    scores: Array = np.interp(wanted, places.ravel(), outline.steps["score"].to_numpy().repeat(2))
    return scores
