"""The delta method: the standard errors of a call's measures and differences, from one further pass for all of them.

A `Measure` is one metric of one model. Its `Influence` says how far each row moves its values, of which there is one
for each slice (the rows of one value of `by=`), or for each *label* in each slice, as for a metric per class. A
`Target` is one influence or the difference of two, and a `Variability` holds the standard errors that the pass finds
for it. The `Findings` hold what the earlier passes found.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
from plframe_eval.uncertainty.delta.of_lines import of_line
from plframe_eval.uncertainty.delta.of_order import of_order
from plframe_eval.uncertainty.delta.of_ranks import of_ranks
from plframe_eval.uncertainty.delta.of_sums import of_keyed_sums, of_sums
from plframe_eval.uncertainty.delta.of_tables import of_table
from plframe_eval.uncertainty.delta.pair_sums import measure_pairs, stacked_target
from plframe_eval.uncertainty.delta.slopes import evaluated
from plframe_eval.uncertainty.delta.unit_sums import Measured, Target, UnitSums, measure_targets
from plframe_eval.uncertainty.estimate import margin_columns
from plframe_eval.uncertainty.stacks import MeasureStack, members_of
from plframe_eval.uncertainty.variance.units import UnitKeys

# What plans the influence, for each kind of recipe that has one.
_PLANNERS = {
    "sums": of_sums,
    "keyed_sums": of_keyed_sums,
    "fit": of_line,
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


class ListInfluences:
    """The influence of ranked lists on some top-k measures. The first one's rows hold those of the others.

    Its expressions read a table with a row for each list, which only `summed` makes.
    """

    def __init__(self, request: Request, findings: Findings, measures: Sequence[Measure]) -> None:
        self._findings = findings
        self._query = request.units["query"]
        self._purpose = measures[0].metric.name
        self._lists_in, names = lists_of(request, measures)
        self._values = dict(zip(measures, map(pl.col, names), strict=True))

    def is_scored(self, measure: Measure) -> pl.Expr:
        """Whether a list has a value."""
        return self._values[measure].is_not_null()

    def weight(self, measure: Measure) -> pl.Expr:
        """A list's weight; null if it has no value."""
        return pl.when(self.is_scored(measure)).then(pl.col("weight"))

    def undivided(self, measure: Measure) -> Influence:
        """The influence, times the total weight of the slice's lists."""
        (mean,) = evaluated([measure.value], self._findings.per_slice)
        return Influence(mean, [pl.col("weight") * (self._values[measure] - of_slice(np.nan_to_num(mean)))])

    def summed(self, plan: UnitSums) -> pl.DataFrame:
        """The sums of the plan's terms, from a pass over the lists."""
        # The step may go to other processes, so it must not hold the findings.
        lists_in = self._lists_in
        parts = whole_queries(self._findings, lambda rows: plan.of_batch(lists_in(rows)), self._query, self._purpose)
        return added(plan.by, parts, self._findings.workers.budget)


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
        for measure in members_of(measures):
            if measure not in self._planned and not measure.metric.per_query:
                name = f"position {len(self._planned)}"
                self._planned[measure] = _PLANNERS[measure.recipe.kind](self._request, self._plan, measure, name)
        return True

    @np.errstate(all="ignore")
    def run(
        self, findings: Findings, wanted: Sequence[tuple[Measure, ...]], keys: UnitKeys
    ) -> dict[tuple[Measure, ...], Summary]:
        """The summary of each measure, or difference of two. Those that turn out to need resampling are left out."""
        influences = self.influences(findings, set(chain(*map(members_of, wanted))))
        summaries = {}
        targets = {}
        for measures in wanted:
            known = list(filter(None, map(influences.get, measures)))
            if isinstance(measures[0], MeasureStack):
                if (summary := self._of_stacks(findings, measures, influences, keys)) is not None:
                    summaries[measures] = summary
            elif measures[0].metric.per_query:
                summaries[measures] = self._of_lists(findings, measures, keys)
            elif len(known) == len(measures) and known[0].labels == known[-1].labels:
                targets[measures] = Target(known, measures[0].rows.counted)
        results = measure_targets(self._request, findings, list(targets.values()), keys)
        for measures, target in targets.items():
            summaries[measures] = self.summary(findings, measures[0], target, results[target])
        return summaries

    def influences(self, findings: Findings, measures: Collection[Measure]) -> dict[Measure, Influence | None]:
        """The influence on each of these wanted measures, but those of lists. None for one that needs resampling."""
        return {measure: planned(findings) for measure, planned in self._planned.items() if measure in measures}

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
        lists = ListInfluences(self._request, findings, measures)
        target = Target([lists.undivided(measure) for measure in measures], lists.is_scored(measures[0]))
        # The influence must still be divided by the lists' total weight, which the same pass sums.
        plan = UnitSums(findings, [*target.terms, lists.weight(measures[0])], {}, keys)
        sums = lists.summed(plan)
        total_weight = plan.power_sums(sums, position=1)[1]
        return self.summary(findings, measures[0], target, plan.measured(target, sums, 0, "lists", 1 / total_weight))

    def _of_stacks(
        self,
        findings: Findings,
        stacks: Sequence[Measure],
        influences: Mapping[Measure, Influence | None],
        keys: UnitKeys,
    ) -> Summary | None:
        """For the differences of many pairs of models; None if a model needs resampling."""
        members = members_of(stacks)
        first = members[0]
        # Only time and strata read the deviations, which for all pairs are many.
        has_deviations = bool(self._request.units["time"] or self._request.units["within"])
        measure = partial(measure_pairs, findings, keys=keys, has_deviations=has_deviations)
        if first.metric.per_query:
            lists = ListInfluences(self._request, findings, members)
            target = stacked_target(stacks, list(map(lists.undivided, members)), lists.is_scored(first))
            weights = UnitSums(findings, [lists.weight(first)], {}, UnitKeys({}))
            total_weight = weights.power_sums(lists.summed(weights), position=0)[1]
            measured = measure(target, summed=lists.summed, unit="lists", factor=1 / total_weight)
        else:
            known = list(filter(None, map(influences.get, members)))
            if len(known) < len(members):
                return None
            target = stacked_target(stacks, known, first.rows.counted)
            measured = measure(target, summed=lambda plan: plan.of_rows(findings))
        return self.summary(findings, first, target, measured)

    def summary(self, findings: Findings, measure: Measure, target: Target, measured: Measured) -> Summary:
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
    # Rows also move a best value within limits through the threshold, by steps that have no slope.
    return measure.metric.per_query or (measure.recipe.kind in _PLANNERS and not measure.metric.has_limits)


def bounds_of(measure: Measure) -> Bounds:
    """The least and the greatest value that the measure can have."""
    return measure.metric.bounds_for(by_class=isinstance(measure.recipe.reader.y_pred, Mapping))
