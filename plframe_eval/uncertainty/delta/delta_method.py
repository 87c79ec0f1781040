"""The delta method: the standard errors of a call's measures and differences, from one further pass for all of them.

A `Measure` is one metric of one model. Its `Influence` says how far each row moves its values, of which there is one
for each slice (the rows of one value of `by=`), or for each *label* in each slice, as for a metric per class. A
`Target` is one influence or the difference of two, and a `Variability` holds the standard errors that the pass finds
for it. The `Findings` hold what the earlier passes found.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.passes import added, whole_queries
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.bootstrap.resampling import lists_of
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delta.influence import Influence, PlannedInfluence, is_counted, located, of_slice
from plframe_eval.uncertainty.delta.of_counts import of_counts
from plframe_eval.uncertainty.delta.of_order import of_order
from plframe_eval.uncertainty.delta.of_ranks import of_ranks
from plframe_eval.uncertainty.delta.of_sums import of_keyed_sums, of_sums
from plframe_eval.uncertainty.delta.of_tables import of_table
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target, UnitSums, measure_targets
from plframe_eval.uncertainty.estimate import margin_columns
from plframe_eval.uncertainty.variance.units import UnitKeys

# What plans the influence, for each kind of recipe that has one.
_PLANNERS = {
    "sums": of_sums,
    "keyed_sums": of_keyed_sums,
    "counts": of_counts,
    "table": of_table,
    "order": of_order,
    "ranks": of_ranks,
}


class Summary(NamedTuple):
    """What the delta method has found for a measure or a difference."""

    table: pl.DataFrame
    """`slice, label`, and those columns of an `Estimate` that the method knows."""
    deviations: pl.LazyFrame | None
    """With clusters or times: `slice, label, deviation, rows`, and `unit` or `period` or both."""


class Delta:
    """Collects the measures and differences of a call. Wanting one plans what it needs of the earlier passes."""

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        self._request = request
        self._plan = plan
        self._tail = confidence.tail
        self._planned: dict[Measure, PlannedInfluence] = {}

    def want(self, *measures: Measure) -> bool:
        """Plan the influence of these measures. False if one needs all of a slice's rows at once, and so has none."""
        if not all(map(is_linear, measures)):
            return False
        for measure in measures:
            if measure not in self._planned and not measure.metric.per_query:
                name = f"position {len(self._planned)}"
                self._planned[measure] = _PLANNERS[measure.recipe.kind](self._request, self._plan, measure, name)
        return True

    @np.errstate(all="ignore")
    def run(
        self, findings: Findings, wanted: Sequence[tuple[Measure, ...]], keys: UnitKeys
    ) -> dict[tuple[Measure, ...], Summary]:
        """The summary of each measure, or difference of two. Those that turn out to need resampling are left out."""
        needed = set(chain(*wanted))
        influences = {measure: planned(findings) for measure, planned in self._planned.items() if measure in needed}
        summaries = {}
        targets = {}
        for measures in wanted:
            known = list(filter(None, map(influences.get, measures)))
            if measures[0].metric.per_query:
                summaries[measures] = self._of_lists(findings, measures, keys)
            elif len(known) == len(measures) and known[0].labels == known[-1].labels:
                targets[measures] = Target(known, measures[0].rows.counted)
        results = measure_targets(self._request, findings, list(targets.values()), keys)
        for measures, target in targets.items():
            summaries[measures] = self._summary(findings, measures[0], target, results[target])
        return summaries

    @np.errstate(all="ignore")
    def of_rows(self, findings: Findings, measure: Measure, rows: pl.DataFrame) -> pl.Series | None:
        """The influence of each of these rows on a wanted measure of one value; None if it needs resampling."""
        if (influence := self._planned[measure](findings)) is None:
            return None
        rows = located(findings.slices.numbered(rows), influence.locators)
        of_row = pl.when(is_counted(measure.rows)).then(influence.of_rows[0]).fill_null(0.0)
        return rows.with_columns(influence=of_row)["influence"]

    def _of_lists(self, findings: Findings, measures: Sequence[Measure], keys: UnitKeys) -> Summary:
        """For a top-k metric: a weighted mean over ranked lists, which are the units unless clusters hold them."""
        lists_in, names = lists_of(self._request, measures)
        means = evaluated([measure.value for measure in measures], findings.per_slice)
        weight = pl.col("weight")
        influences = [
            Influence(mean, [weight * (pl.col(name) - of_slice(np.nan_to_num(mean)))])
            for name, mean in zip(names, means, strict=True)
        ]
        is_scored = pl.col(names[0]).is_not_null()
        target = Target(influences, is_scored)
        # The influence must still be divided by the lists' total weight, which the same pass sums.
        plan = UnitSums(findings, [*target.terms, pl.when(is_scored).then(weight)], {}, keys)
        query = self._request.units["query"]
        parts = whole_queries(findings, lambda rows: plan.of_batch(lists_in(rows)), query, measures[0].metric.name)
        sums = added(plan.by, parts, findings.workers.budget)
        total_weight = plan.power_sums(sums, position=1)[1]
        return self._summary(findings, measures[0], target, plan.measured(target, sums, 0, "lists", 1 / total_weight))

    def _summary(self, findings: Findings, measure: Measure, target: Target, measured: Measured) -> Summary:
        """The pass's result, with all that the kind of metric knows about its own errors."""
        model = target.influences[0]
        rare_effect = model.rare_effect
        disagreement = model.disagreement()
        columns = []
        if len(target.influences) == 1:
            margins, variability = model.margins(measured.variability, bounds_of(measure), self._tail)
            columns = margin_columns(margins)
        else:
            baseline = target.influences[1]
            # A difference gets the larger error and the fewer degrees of freedom that either model's rows call for.
            ours, theirs = (influence.corrected(measured.variability) for influence in target.influences)
            variability = replace(ours, error=np.maximum(ours.error, theirs.error)).with_reasons_of(theirs)
            variability = variability.with_freedom_at_most(theirs.freedom)
            rare_effect = rare_effect - baseline.rare_effect
            disagreement = np.fmax(disagreement, baseline.disagreement())
        variability = variability.refused(~np.isfinite(variability.error), "the error is too large or small to compute")
        # Where the other outcome has never been seen, it may come a whole cluster at a time.
        n_rows = np.fmax(model.rows_of_one_outcome, target.influences[-1].rows_of_one_outcome)
        rare_effect = rare_effect * np.fmax(n_rows / variability.units, 1)
        label, slice_of = np.divmod(np.arange(len(model.value)), len(findings.slices))
        columns += [
            pl.Series(SLICE, slice_of, pl.get_index_type()),
            pl.Series(LABEL, model.labels, pl.String)[label],
            pl.Series("rare_effect", np.nan_to_num(rare_effect)),
            pl.Series("disagreement", disagreement, nan_to_null=True),
        ]
        return Summary(pl.DataFrame(columns + variability.columns()), measured.deviations)


def is_linear(measure: Measure) -> bool:
    """Whether each row's influence on the measure is known."""
    return measure.metric.per_query or measure.recipe.kind in _PLANNERS


def bounds_of(measure: Measure) -> Bounds:
    """The least and the greatest value that the measure can have."""
    return measure.metric.bounds_for(by_class=isinstance(measure.recipe.reader.y_pred, Mapping))
