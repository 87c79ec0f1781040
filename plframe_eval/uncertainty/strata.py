"""The estimate of a mean over strata, combined from the strata's own.

A stratum adds its own squared error, or else its squared distance from the mean, which on average is no smaller.
Clusters add what their rows in different strata have in common, as in Cameron, Gelbach and Miller's two-way variance.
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
from plframe_eval.metrics.recipes import FromOrder
from plframe_eval.uncertainty.bootstrap.jackknife import N_GROUPS
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.delta_method import bounds_of
from plframe_eval.uncertainty.delta.unit_sums import UnitSums
from plframe_eval.uncertainty.estimate import Estimate, as_deviations
from plframe_eval.uncertainty.estimates import Estimand, Estimates
from plframe_eval.uncertainty.rare_outcomes import ONE_OUTCOME
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, ROUNDING, Spread
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, OWNER
from plframe_eval.uncertainty.spreads.units import UNIT

# Strata are themselves the units if there are `_MANY`, with on average under `_SMALL` times as many rows as there are
# strata. Their own errors would then be rough and costly, and most of the spread between them is noise anyway.
_MANY, _SMALL = 10, 10
_STRATUM = "stratum"


class StrataEstimates(Estimates):
    """`Estimates` for `within=`, whose finished estimates are means over the strata."""

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        super().__init__(request, plan, confidence)
        self._means: dict[Estimand, StrataMean] = {}

    def want(self, *measures: Measure) -> Estimand:
        wanted = super().want(*measures)
        self._means[wanted] = StrataMean(self._request, *measures)
        self._request.survey.want(_squared_weights(self._means[wanted]))
        return wanted

    def finished(self, found: Findings, wanted: Sequence[Estimand]) -> list[Estimate]:
        are_units = {one: self._are_units(self._means[one], found) for one in wanted}
        held = self._held_weights(found, wanted)
        # Strata that are the units, and lie each in one cluster and period, need nothing but their values. That saves
        # the outline or the resamples of each. Sums and counts are cheap, and tell what an unseen row would do.
        is_cut = any(weights[SLICE].is_duplicated().any() for weights in held.values())
        is_costly = {one: one.method == "bootstrap" or isinstance(one.measures[0].recipe, FromOrder) for one in wanted}
        needed = [one for one in wanted if is_cut or not (are_units[one].all() and is_costly[one])]
        found = self._plan.complete(found, with_steps=any(is_costly[one] for one in needed))
        of_strata = dict(zip(needed, self.run(found, needed, combined=True), strict=True))
        estimates = []
        for one in wanted:
            strata = of_strata.get(one)
            if strata is None:
                strata = Estimate.of(
                    one.unestimated(found).with_columns(disagreement=pl.lit(None, pl.Float64)), one.bounds
                )
            estimates.append(self._mean(found, self._means[one], strata, are_units[one], held.get(one)))
        return estimates

    def _mean(
        self, found: Findings, mean: StrataMean, strata: Estimate, is_unit: pl.Series, held: pl.DataFrame | None
    ) -> Estimate:
        """`held` has the weight that each stratum has in each cluster and period, if there are any."""
        is_clustered, tail = bool(self._request.units["cluster"]), self._confidence.tail
        table = mean.weighed(strata.table, found, squared_weights=_squared_weights(mean), is_unit=pl.lit(is_unit))
        pooled = mean.pooled(table)
        parts = _parts(table, pooled, is_difference=mean.baseline is not None)
        if held is not None and is_clustered:
            squares = held.group_by(SLICE, UNIT).sum().group_by(SLICE).agg(squared_weights=(pl.col("held") ** 2).sum())
            parts = parts.drop("squared_weights").join(squares, on=SLICE, maintain_order="left")
        estimate = Estimate.of(pooled.hstack(_unseen_rows(parts, pooled.height)), bounds_of(mean.measure))
        spread = _independent_strata(parts, estimate.size)
        if held is not None:
            moves = _moves(parts, strata, held, is_clustered=is_clustered)
            estimate = replace(estimate, deviations=as_deviations(moves.lazy()))
            if is_clustered:
                spread = _across_clusters(spread, estimate.spread_of_units(), moves)

        estimate = estimate.with_spread(spread)
        if mean.baseline is None:
            spread = spread.refused(spread.error == 0, NO_SPREAD)
            estimate = estimate.with_spread(spread, estimate.margins(spread, tail)).with_unseen_rows(tail)
        is_crossed = is_clustered or bool(is_unit.all())
        return estimate.over_time(tail, crossed=is_crossed) if self._has_time else estimate

    def _are_units(self, mean: StrataMean, found: Findings) -> pl.Series:
        """For each stratum, whether it is among many small ones. A few that hold most of the weight count as few."""
        weight, n = pl.col("weight"), pl.col("n")
        strata = found.select(weight=mean.rows.total, n=mean.rows.n).with_columns(pools(self._request, found))
        number = 1 / ((weight / weight.sum()) ** 2).sum()
        many_small = (number > _MANY - 0.5) & (n.filter(n > 0).mean() < _SMALL * number)
        is_unit = many_small.over(POOL).fill_null(False) & (self._confidence.method == "auto")
        return strata.select(is_unit | (weight == 0)).to_series()

    def _held_weights(self, found: Findings, wanted: Sequence[Estimand]) -> dict[Estimand, pl.DataFrame]:
        """With clusters or times, each mean's weight that is `held` by each stratum in each cluster and period."""
        keys = self.units.keys(found)
        if not keys.columns:
            return {}
        weights = []
        for rows in (self._means[one].rows for one in wanted):
            weight = pl.col(SLICE).is_not_null().cast(pl.Float64) if rows.weight is None else rows.weight
            weights.append(weight if rows.counted is None else pl.when(rows.counted).then(weight))
        plan = UnitSums.of(found, weights, {}, keys)
        sums = plan.of_rows(found)
        return {one: plan.totals(sums, position, "held").collect() for position, one in enumerate(wanted)}


def _squared_weights(mean: StrataMean) -> pl.Expr:
    return mean.rows.n if mean.rows.weight is None else mean.rows.sum(mean.rows.weight)


def _parts(strata: pl.DataFrame, pooled: pl.DataFrame, *, is_difference: bool) -> pl.DataFrame:
    """The strata that count, with their mean's row as `owner`, their `share` of it and their `distance` from it.

    `stratum` is their own row, and `has_error` says whether their own error is used.
    """
    owners = pooled.select(pl.col(SLICE).alias(POOL), "metric").with_row_index(OWNER)
    parts = (
        strata.with_row_index(_STRATUM).drop_nulls("weight").join(owners, on=[POOL, "metric"], maintain_order="left")
    )
    value = pl.col("value") - pl.col("baseline_value") if is_difference else pl.col("value")
    parts = parts.with_columns(share=pl.col("weight") / pl.sum("weight").over(OWNER))
    return parts.with_columns(
        distance=value - (pl.col("share") * value).sum().over(OWNER),
        has_error=(~pl.col("is_unit") & (pl.col("error") > 0)).fill_null(False),
    )


def _unseen_rows(parts: pl.DataFrame, count: int) -> pl.DataFrame:
    """For each of `count` means: `flip, disagreement, method`. A new row is in a stratum as often as its share says."""
    effects = {name: (pl.col("share") ** 2 * pl.col(name)).sum() for name in ("flip", "disagreement")}
    effects["disagreement"] = pl.when(pl.col("disagreement").count() > 0).then(effects["disagreement"])
    method = pl.col("method").filter("has_error").first() if "method" in parts else pl.lit(None, pl.String)
    means = pl.DataFrame(height=count).with_row_index(OWNER)
    means = means.join(parts.group_by(OWNER).agg(**effects, method=method), on=OWNER, how="left", maintain_order="left")
    return means.select(pl.col("flip").fill_null(0), "disagreement", pl.col("method").fill_null("strata"))


def _independent_strata(parts: pl.DataFrame, size: Array) -> Spread:
    """The spread of each mean if its strata share no cluster."""
    owner, count = parts[OWNER].cast(pl.Int64).to_numpy(), len(size)
    share, distance, has_error = (parts[name].to_numpy() for name in ("share", "distance", "has_error"))
    n_strata = np.bincount(owner, minlength=count)
    with np.errstate(all="ignore"):
        # A stratum pulls the mean towards itself, which hides its share of its distance.
        apart = np.nan_to_num(share * distance / np.sqrt(1 - share), posinf=0, neginf=0)
        as_units = Spread.of_deviations(owner, apart * np.sqrt(1 - 1 / n_strata[owner]), size, "strata")
        # Even a stratum with an error of its own moves the mean by how many of the rows happen to fall in it.
        of_size = parts.select(pl.col("squared_weights").sqrt() / pl.col("weight")).to_series().to_numpy() * distance
        own = Spread.of_table(parts)
        own = replace(own, error=share * np.hypot(own.error, of_size))
        summed = Spread.of_errors(np.abs(apart), np.ones_like(apart)).replaced(has_error, own).summed(owner, count)
    spread = as_units.replaced(np.bincount(owner, has_error, count) > 0, summed)

    # Strata that are all alike, and show no spread within, agree on all their rows, however few the strata are.
    varies = (parts["error"].ne_missing(0).to_numpy()) | (np.abs(distance) > ROUNDING * size[owner])
    flat = replace(summed, error=np.zeros(count), units=np.bincount(owner, np.nan_to_num(own.units), count))
    spread = spread.replaced((np.bincount(owner, varies, count) == 0) & (n_strata > 0), flat)
    return spread.refused(np.bincount(owner, own.reason != ONE_OUTCOME, count) == 0, ONE_OUTCOME)


def _moves(parts: pl.DataFrame, strata: Estimate, held: pl.DataFrame, *, is_clustered: bool) -> pl.DataFrame:
    """`owner, stratum, unit, period, deviation`: how rows move a mean, within their stratum and by its size."""
    parts = parts.select(OWNER, _STRATUM, SLICE, "share", "distance", "weight", "is_unit")
    by_size = parts.join(held, on=SLICE).with_columns(deviation=pl.col("held") / pl.col("weight") * pl.col("distance"))
    within = pl.DataFrame()
    if strata.deviations is not None:
        within = parts.join(strata.deviations.collect().rename({OWNER: _STRATUM}), on=_STRATUM)
    moves = pl.concat([by_size, within], how="diagonal_relaxed").with_columns(pl.col(DEVIATION) * pl.col("share"))
    if not is_clustered:
        return moves.with_columns(pl.when("is_unit").then(pl.col(SLICE).cast(pl.UInt64)).alias(UNIT))
    is_resampled = "method" in strata.table and (strata.table["method"] == "bootstrap").any()
    return moves.with_columns(pl.col(UNIT) % N_GROUPS) if is_resampled else moves


def _across_clusters(strata: Spread, clusters: Spread, moves: pl.DataFrame) -> Spread:
    """The clusters' spread, plus as much of the strata's as lies between the clusters of one stratum."""
    cells = moves.drop_nulls(UNIT).group_by(OWNER, _STRATUM, UNIT).agg(pl.sum(DEVIATION))
    in_both = np.bincount(cells[OWNER].cast(pl.Int64), cells[DEVIATION] ** 2, len(strata.error))
    with np.errstate(all="ignore"):
        rest = np.maximum(strata.error**2 - in_both * clusters.units / (clusters.units - 1), 0)
    total = replace(clusters, error=np.hypot(clusters.error, np.sqrt(rest))).with_freedom_at_most(strata.freedom)
    return replace(total, reason=np.where(total.reason == "", strata.reason, total.reason))
