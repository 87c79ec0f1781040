"""The delta method: the spreads of a call's measures and differences, from one pass for all of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures, is_mergeable
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.whole_groups import whole_queries
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.metrics.keyed_sums import FromKeyedSums
from plframe_eval.metrics.order.ranks import FromRanks
from plframe_eval.metrics.recipes import FromCounts, FromOrder, FromTable
from plframe_eval.uncertainty.bootstrap.blocks import LABEL
from plframe_eval.uncertainty.bootstrap.samples import Sample, lists_of
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import Influence, Linearise, of_slice
from plframe_eval.uncertainty.delta.of_counts import of_counts
from plframe_eval.uncertainty.delta.of_keyed_sums import of_keyed_sums
from plframe_eval.uncertainty.delta.of_order import of_order
from plframe_eval.uncertainty.delta.of_ranks import of_ranks
from plframe_eval.uncertainty.delta.of_sums import of_sums
from plframe_eval.uncertainty.delta.of_tables import of_table
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.delta.targets import Measured, Target, measured
from plframe_eval.uncertainty.delta.unit_sums import UnitSums
from plframe_eval.uncertainty.estimate import margin_columns
from plframe_eval.uncertainty.spreads.spread import Spread
from plframe_eval.uncertainty.spreads.units import UnitKeys


@dataclass(frozen=True, eq=False)
class Summary:
    """What a method has found for a measure or a difference."""

    table: pl.DataFrame
    """`slice, label`, and those columns of an `Estimate` that the method knows."""
    deviations: pl.LazyFrame | None
    """With clusters or times: `slice, label, deviation`, and `unit` or `period` or both."""


class Delta:
    """Collects the measures and differences of a call. Wanting one plans what it needs of the earlier passes."""

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        self._request, self._plan, self._confidence = request, plan, confidence
        self._linearisers: dict[Measure, Linearise] = {}

    def want(self, *measures: Measure) -> bool:
        """Plan the influence of these measures. False if one needs all of a slice's rows at once, and has none."""
        if not all(map(is_linear, measures)):
            return False
        for measure in measures:
            if measure not in self._linearisers and not measure.metric.per_query:
                self._linearisers[measure] = self._lineariser(measure)
        return True

    def run(self, found: Findings, wanted: Sequence[Sequence[Measure]], keys: UnitKeys) -> list[Summary | None]:
        """For each measure, or difference of two, its summary; None where the rows turn out to need resampling."""
        needed = {measure for measures in wanted for measure in measures}
        with np.errstate(all="ignore"):
            influences = {measure: plan(found) for measure, plan in self._linearisers.items() if measure in needed}
            targets = {}
            for position, measures in enumerate(wanted):
                known = [influence for one in measures if (influence := influences.get(one)) is not None]
                if len(known) == len(measures) and known[0].labels == known[-1].labels:
                    targets[position] = Target(known, measures[0].rows.counted)
            results = dict(zip(targets, measured(self._request, found, list(targets.values()), keys), strict=True))
            for position, measures in enumerate(wanted):
                if measures[0].metric.per_query:
                    targets[position], results[position] = self._of_lists(found, measures, keys)
            return [
                self._summary(measures[0], targets[position], results[position]) if position in targets else None
                for position, measures in enumerate(wanted)
            ]

    def of_rows(self, found: Findings, measure: Measure, rows: pl.DataFrame) -> pl.Series | None:
        """The influence of each of these rows on a wanted measure of one value; None if it needs resampling."""
        with np.errstate(all="ignore"):
            influence = self._linearisers[measure](found)
        if influence is None:
            return None
        rows, target = found.slices.numbered(rows), Target([influence], measure.rows.counted)
        rows = rows.with_columns(**{name: locate(rows) for name, locate in influence.locators.items()})
        return rows.with_columns(influence=target.terms[0].fill_null(0.0) * target.scale)["influence"]

    def _lineariser(self, measure: Measure) -> Linearise:
        survey, recipe, clustered = self._request.survey, measure.recipe, bool(self._request.units.get("cluster"))
        name = f"cell {len(self._linearisers)}"
        if isinstance(recipe, FromCounts):
            return of_counts(survey, measure, recipe, clustered=clustered)
        if isinstance(recipe, FromTable):
            return of_table(survey, measure, recipe, name, clustered=clustered)
        if isinstance(recipe, FromOrder):
            return of_order(survey, self._plan.sorts, measure, recipe, name)
        if isinstance(recipe, FromRanks):
            return of_ranks(self._plan.sorts, self._plan.ranked[recipe], name)
        if isinstance(recipe, FromKeyedSums):
            return of_keyed_sums(survey, self._plan.keyed[recipe], name)
        return of_sums(survey, measure)

    def _of_lists(self, found: Findings, measures: Sequence[Measure], keys: UnitKeys) -> tuple[Target, Measured]:
        """A mean over ranked lists, which are the units unless clusters hold them."""
        request, (sample, names) = self._request, lists_of(self._request, measures)
        means, weight = evaluated([one.value for one in measures], found.per_slice), pl.col("weight")
        offsets = [
            weight * (pl.col(name) - of_slice(np.nan_to_num(mean))) for name, mean in zip(names, means, strict=True)
        ]
        scored = pl.col(names[0]).is_not_null()
        target = Target([Influence(mean[None], [offset]) for mean, offset in zip(means, offsets, strict=True)], scored)
        terms = [*target.terms, pl.when(scored).then(weight)]
        plan = UnitSums.of(found, terms, {}, keys)
        step = partial(_sums_of_lists, sample, plan)
        sums = plan.collected(found, whole_queries(found, step, request.units["query"], measures[0].metric.name))
        total = plan.powers(sums, 1, len(found.slices))["first"]
        return target, target.measured(plan, sums, 0, "lists", 1 / total)

    def _summary(self, measure: Measure, target: Target, result: Measured) -> Summary:
        own, *baseline = target.influences
        flip, disagreement, margins = own.flip(result.spread), own.disagreement(), []
        if baseline:
            spread = _judged_by_both(own.judged(result.spread), baseline[0].judged(result.spread))
            flip = flip - baseline[0].flip(result.spread)
            disagreement = np.fmax(disagreement, baseline[0].disagreement())
        else:
            reach, spread = own.margins(result.spread, bounds_of(measure), self._confidence.tail)
            margins = margin_columns(reach)
        spread = spread.refused(~np.isfinite(spread.error), "the error is too large or small to compute")
        n_labels, n_slices = spread.error.shape
        columns = [
            pl.Series(SLICE, np.tile(np.arange(n_slices), n_labels), pl.get_index_type()),
            pl.Series(LABEL, [label for label in target.labels for _ in range(n_slices)], pl.String),
            pl.Series("flip", np.nan_to_num(np.broadcast_to(flip, spread.error.shape)).ravel()),
            pl.Series("disagreement", disagreement.ravel(), nan_to_null=True),
        ]
        return Summary(pl.DataFrame([*columns, *spread.columns(), *margins]), result.deviations)


def is_linear(measure: Measure) -> bool:
    """Whether its recipe tells each row's influence."""
    return measure.metric.per_query or is_mergeable(measure.recipe)


def bounds_of(measure: Measure) -> Bounds:
    return measure.metric.bounds_for(by_class=isinstance(measure.recipe.reader.y_pred, Mapping))


def _judged_by_both(one: Spread, other: Spread) -> Spread:
    """For a difference, the larger error and the fewer degrees of freedom that either model's rows call for."""
    reason = np.where(one.reason == "", other.reason, one.reason)
    return replace(one, error=np.maximum(one.error, other.error), reason=reason).with_freedom_at_most(other.freedom)


def _sums_of_lists(sample: Sample, plan: UnitSums, rows: pl.DataFrame) -> pl.DataFrame:
    return plan.of_part(sample(rows))
