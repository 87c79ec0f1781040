"""The estimate of a weighted mean over strata, for `within=`, combined from the strata's own estimates.

A stratum adds its own variance, or else its squared distance from the mean, which on average is no smaller. Clusters
add what their rows in different strata have in common, as in Cameron, Gelbach and Miller's two-way variance.

Strata that count by their size also move the mean by how many rows happen to fall in each. Equal weights are fixed.

Here the engine's slices are the strata, and a *pool* is the strata that make one row of the result. An `Estimate` is a
table of values with their standard errors (a `Variability`), and their *deviations*: how far each cluster (`unit`) and
each `period` moves the value in row `owner`. An `Estimand` is a metric, or a difference, that has been planned.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import POOL, StrataMean, pools
from plframe_eval.uncertainty.bootstrap.jackknife import N_GROUPS
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import is_counted
from plframe_eval.uncertainty.delta.rare_outcomes import ONE_OUTCOME
from plframe_eval.uncertainty.delta.unit_sums import UnitSums
from plframe_eval.uncertainty.estimate import Estimate, as_deviations
from plframe_eval.uncertainty.estimates import Estimand, Estimates
from plframe_eval.uncertainty.variance.units import DEVIATION, OWNER, UNIT
from plframe_eval.uncertainty.variance.variability import (
    NO_VARIANCE,
    ROUNDING,
    Variability,
    finite_or_zero,
    floats,
    indices,
)

# Strata are themselves the units if their effective number rounds to `_MANY` or more, and their mean number of rows is
# under `_SMALL` times that. Their own errors would then be rough and costly, and most of the variance between them is
# noise anyway. Equal weights are mostly for a fixed suite of benchmarks, whose differences in difficulty are no noise.
# Such strata count as drawn at random only if they outnumber their rows, as users do.
_MANY = 10
_SMALL = {"size": 10, "equal": 1}
_STRATUM = "stratum"


class StrataEstimates(Estimates):
    """`Estimates` for `within=`, whose finished estimates are means over the strata."""

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        super().__init__(request, plan, confidence)
        self._means: dict[Estimand, StrataMean] = {}

    def want(self, *measures: Measure) -> Estimand:
        estimand = super().want(*measures)
        self._means[estimand] = StrataMean(self._request, *measures)
        self._request.survey.want(_squared_weights(self._means[estimand]))
        return estimand

    def finished(self, findings: Findings, wanted: Sequence[Estimand]) -> list[Estimate]:
        """The estimates of the means, allowing for time. `wanted` is all that was planned, in that order."""
        are_units = {estimand: self._are_units(mean, findings) for estimand, mean in self._means.items()}
        weights = self._weights_by_unit(findings)
        # Strata that are the units, and lie each in one cluster and period, need nothing but their values. That saves
        # the knots or the resamples of each. Sums and counts are cheap, and tell what an unseen row would do.
        is_cut = any(table[SLICE].is_duplicated().any() for table in weights.values())
        kinds = {estimand: estimand.measures[0].recipe.kind for estimand in wanted}
        costly = [estimand for estimand in wanted if estimand.method == "bootstrap" or kinds[estimand] == "order"]
        needed = [estimand for estimand in wanted if is_cut or estimand not in costly or not are_units[estimand].all()]
        needs_knots = any(kinds[estimand] in ("order", "ranks") for estimand in needed)
        findings = self._plan.complete(findings, with_steps=needs_knots)
        of_strata = dict(zip(needed, self.run(findings, needed, combined=True), strict=True))
        estimates = []
        for estimand, mean in self._means.items():
            strata = of_strata.get(estimand) or Estimate.of(
                estimand.values(findings, "strata", disagreement=pl.lit(None, pl.Float64))
            )
            sizes = {"size": mean.rows.total.cast(pl.Float64), "squared_weights": _squared_weights(mean)}
            table = mean.weighed(strata.table, findings, **sizes, is_unit=pl.lit(are_units[estimand]))
            estimate = self._mean(estimand, replace(strata, table=table), mean.pooled(table), weights.get(estimand))
            estimates.append(self.allowing_for_time(estimate, crossed=are_units[estimand].all()))
        return estimates

    @np.errstate(all="ignore")
    def _mean(
        self, estimand: Estimand, strata: Estimate, pooled: pl.DataFrame, weights: pl.DataFrame | None
    ) -> Estimate:
        """The estimate of the `pooled` means of the `strata`, with their `weights` by cluster and period, if any."""
        is_clustered = bool(self._request.units["cluster"])
        is_equal = self._request.within_weight == "equal"
        table = _with_least_errors(strata.table, self._confidence.z) if is_equal else strata.table
        parts = _parts(table, pooled, is_equal=is_equal)
        if weights is not None and is_clustered:
            squares = (
                weights.group_by(SLICE, UNIT).sum().group_by(SLICE).agg(squared_weights=pl.col("part").dot("part"))
            )
            parts = parts.drop("squared_weights").join(squares, on=SLICE, maintain_order="left")
        bounds = {end: pl.lit(table[end].first(), pl.Float64) for end in ("least", "most")}
        estimate = estimand.estimate(_with_unseen_effects(pooled, parts).with_columns(**bounds))
        variability = _of_independent_strata(parts, estimate.size)
        if weights is not None:
            deviations = _deviations(parts, strata, weights, is_clustered=is_clustered)
            estimate = replace(estimate, deviations=as_deviations(deviations.lazy()))
            if is_clustered:
                variability = _across_clusters(variability, estimate.of_units, deviations)
        if estimand.is_difference:
            return estimate.with_variability(variability)
        return estimate.with_score_margins(variability, self._confidence.tail).with_unseen_rows(self._confidence.tail)

    def _are_units(self, mean: StrataMean, findings: Findings) -> pl.Series:
        """For each stratum, whether it is among many small ones. A few that hold most of the weight count as few."""
        strata = findings.select(weight=mean.weight, n=mean.rows.n).with_columns(pools(self._request, findings))
        weight = pl.col("weight")
        n_rows = pl.col("n")
        effective_number = weight.sum() ** 2 / (weight**2).sum()
        are_small = n_rows.filter(n_rows > 0).mean() < _SMALL[self._request.within_weight] * effective_number
        many_small = (effective_number > _MANY - 0.5) & are_small
        is_unit = many_small.over(POOL).fill_null(False) & (self._confidence.method == "auto")
        return strata.select(is_unit | (weight == 0)).to_series()

    def _weights_by_unit(self, findings: Findings) -> dict[Estimand, pl.DataFrame]:
        """With clusters or times, for each mean, the `part` of a stratum's weight in each cluster and period."""
        keys = self._units.keys(findings)
        if not keys.columns:
            return {}
        weights = [
            pl.when(is_counted(mean.rows)).then(1.0 if mean.rows.weight is None else mean.rows.weight)
            for mean in self._means.values()
        ]
        plan = UnitSums(findings, weights, {}, keys)
        sums = plan.of_rows(findings)
        return {
            estimand: plan.totals(sums, position).rename({DEVIATION: "part"}).collect()
            for position, estimand in enumerate(self._means)
        }


def _squared_weights(mean: StrataMean) -> pl.Expr:
    """The formula for the sum of the squares of a stratum's weights."""
    return mean.rows.n if mean.rows.weight is None else mean.rows.sum(mean.rows.weight)


def _with_least_errors(strata: pl.DataFrame, z: float) -> pl.DataFrame:
    """The strata, with an error for each whose units all agree, if the metric's range bounds what others could do.

    With equal weights, one small benchmark that is all right may hold most of the doubt, and the mean's own allowance
    for unseen rows would miss that. The error is such that the interval reaches as far as z² unseen units would.
    """
    rows_per_unit = (pl.coalesce("^n_queries$", "n") / pl.col("units")).clip(1)
    of_range = (pl.col("most") - pl.col("least")) / pl.col("units")
    effect = pl.coalesce(pl.col("disagreement") * rows_per_unit, of_range)
    agrees = (pl.col("error") == 0) | (pl.col("reason") == NO_VARIANCE)
    least_error = pl.when(agrees & (effect > 0) & effect.is_finite()).then(z * effect)
    freedom = pl.when(least_error.is_not_null()).then(np.inf).otherwise("freedom")
    return strata.with_columns(error=pl.coalesce(least_error, "error"), freedom=freedom)


def _parts(strata: pl.DataFrame, pooled: pl.DataFrame, *, is_equal: bool) -> pl.DataFrame:
    """The strata that count, with their mean's row as `owner`, their `share` of it and their `distance` from it.

    `stratum` is their own row, and `has_error` says whether their own standard error is used. `pull` is their distance,
    or 0 if that adds no variance, because their weight is fixed and their error is their own.
    """
    owners = pooled.select(pl.col(SLICE).alias(POOL), "metric").with_row_index(OWNER)
    counted = strata.with_row_index(_STRATUM).drop_nulls("weight")
    parts = counted.join(owners, on=[POOL, "metric"], maintain_order="left")
    value = pl.col("value") - pl.col("baseline_value") if "baseline_value" in strata else pl.col("value")
    parts = parts.with_columns(share=pl.col("weight") / pl.sum("weight").over(OWNER)).with_columns(
        distance=value - value.dot("share").over(OWNER),
        has_error=(~pl.col("is_unit") & (pl.col("error") > 0)).fill_null(False),
    )
    return parts.with_columns(pull=pl.when(pl.col("has_error") & is_equal).then(0.0).otherwise("distance"))


def _with_unseen_effects(pooled: pl.DataFrame, parts: pl.DataFrame) -> pl.DataFrame:
    """The means with their `method`, and with how far an unseen row moves them: `rare_effect` and `disagreement`.

    Such a row falls in a stratum as often as that one's share says, and then moves the mean by that share again.
    """
    squared_share = pl.col("share") ** 2
    disagreement = pl.col("disagreement")
    effects = parts.group_by(OWNER).agg(
        pl.col("rare_effect").dot(squared_share),
        pl.when(disagreement.count() > 0).then(disagreement.dot(squared_share)),
        pl.col("method").filter("has_error").first(),
    )
    means = pooled.with_row_index(OWNER).join(effects, on=OWNER, how="left", maintain_order="left")
    return means.with_columns(pl.col("rare_effect").fill_null(0), pl.col("method").fill_null("strata"))


def _of_independent_strata(parts: pl.DataFrame, size: Array) -> Variability:
    """The variability of each mean, of the magnitude `size`, if its strata share no cluster."""
    owner = indices(parts[OWNER])
    share, distance, pull = floats(parts, "share", "distance", "pull")
    total, squared_weights = floats(parts, "size", "squared_weights")
    has_error = parts["has_error"].to_numpy()

    def how_many(strata: Array) -> Array:
        return np.bincount(owner, strata, len(size))

    # A stratum's leverage on the mean is its share, which hides that much of its squared distance.
    deviation = finite_or_zero(share * distance / np.sqrt(1 - share))
    n_strata = np.bincount(owner, minlength=len(size))
    # The leverage has done what Bessel's correction would, so that is undone beforehand.
    as_units = Variability.of_deviations(owner, deviation * np.sqrt(1 - 1 / n_strata[owner]), size, "strata")
    # Even a stratum with an error of its own moves the mean by how many of the rows happen to fall in it.
    within = Variability.of_table(parts)
    within = replace(within, error=share * np.hypot(within.error, np.sqrt(squared_weights) / total * pull))
    by_distance = Variability.of_errors(np.abs(deviation), np.ones_like(deviation))
    summed = by_distance.replaced(has_error, within).summed(owner, len(size))
    variability = as_units.replaced(how_many(has_error) > 0, summed)

    # Strata that are all alike, and show no variance within, agree on all their rows, however few the strata are.
    varies = parts["error"].ne_missing(0).to_numpy() | (np.abs(distance) > ROUNDING * size[owner])
    constant = replace(summed, error=np.zeros(len(size)), units=how_many(np.nan_to_num(within.units)))
    variability = variability.replaced((how_many(varies) == 0) & (n_strata > 0), constant)
    return variability.refused(how_many(within.reason != ONE_OUTCOME) == 0, ONE_OUTCOME)


def _deviations(parts: pl.DataFrame, strata: Estimate, weights: pl.DataFrame, *, is_clustered: bool) -> pl.DataFrame:
    """`owner, stratum, unit, period, deviation`: how rows move a mean, within their stratum and by its size."""
    parts = parts.select(OWNER, _STRATUM, SLICE, "share", "pull", "size", "is_unit")
    by_size = parts.join(weights, on=SLICE).with_columns(deviation=pl.col("part") / pl.col("size") * pl.col("pull"))
    within = parts.join(strata.deviations.collect(), left_on=_STRATUM, right_on=OWNER)
    deviations = pl.concat([by_size, within], how="diagonal_relaxed").with_columns(pl.col(DEVIATION) * pl.col("share"))
    if not is_clustered:
        return deviations.with_columns(pl.when("is_unit").then(pl.col(SLICE).cast(pl.UInt64)).alias(UNIT))
    # Resampled strata have the jackknife's deviations, which are those of its groups of clusters.
    is_resampled = (strata.table["method"] == "bootstrap").any()
    return deviations.with_columns(pl.col(UNIT) % N_GROUPS) if is_resampled else deviations


def _across_clusters(of_strata: Variability, of_clusters: Variability, deviations: pl.DataFrame) -> Variability:
    """The two-way variability: that of the clusters plus that of the strata, less what both count."""
    sums = deviations.drop_nulls(UNIT).group_by(OWNER, _STRATUM, UNIT).agg(pl.sum(DEVIATION))
    in_both = np.bincount(indices(sums[OWNER]), sums[DEVIATION] ** 2, len(of_strata.error))
    beyond_clusters = np.maximum(of_strata.error**2 - in_both * of_clusters.units / (of_clusters.units - 1), 0)
    total = replace(of_clusters, error=np.hypot(of_clusters.error, np.sqrt(beyond_clusters)))
    return total.with_freedom_at_most(of_strata.freedom).with_reasons_of(of_strata)
