"""The estimates of a call's measures and differences, each by the method that suits it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty import delong
from plframe_eval.uncertainty.bootstrap.blocks import LABEL, Statistic
from plframe_eval.uncertainty.bootstrap.bounds import bca_interval, percentile_interval, standard_error, why_none
from plframe_eval.uncertainty.bootstrap.calibration_noise import calibration_noise
from plframe_eval.uncertainty.bootstrap.jackknife import jackknife
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, beside, with_metric
from plframe_eval.uncertainty.bootstrap.statistics import bare
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.delta.delta_method import Delta, Summary, bounds_of, is_linear
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.rare_outcomes import ONE_OUTCOME, Outcomes
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION
from plframe_eval.uncertainty.spreads.units import UNIT, Units
from plframe_eval.uncertainty.wilson import wilson


@dataclass(frozen=True, eq=False)
class Estimand:
    """A measure, or its difference from a second, with what has been planned for it."""

    measures: Sequence[Measure]
    method: Method
    formula: Mapping[str, pl.Expr] = field(default_factory=dict)
    """`below` and `above` by the method's formula, if it has one. They hold only where any `sound` does."""
    may_use_delta: bool = False
    outcomes: Outcomes | None = None

    @property
    def bounds(self) -> Bounds:
        return bounds_of(self.measures[0])

    def values(self, found: Findings, **more: pl.Expr) -> pl.DataFrame:
        """The measure's table, with any `baseline_value` and `more`."""
        table = self.measures[0].table(found, **more)
        for baseline in self.measures[1:]:
            others = baseline.table(found).select(SLICE, "metric", baseline_value="value")
            table = table.join(others, on=[SLICE, "metric"], how="left", maintain_order="left")
        return table

    def unestimated(self, found: Findings) -> pl.DataFrame:
        """The values, with a `reason` where the rows have one outcome only. No resample can then show the other."""
        lacks_one = pl.lit(False) if self.outcomes is None else self.outcomes.has_one_only
        return self.values(found, reason=pl.when(lacks_one).then(pl.lit(ONE_OUTCOME)))


class Estimates:
    """Collects the measures and differences of a call. Wanting one plans the passes that it needs.

    The estimates take the units to be independent. `allowing_for_time` is a step of its own, so that a combination of
    estimates can take it once, at the end.
    """

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        self._request, self._plan, self._confidence = request, plan, confidence
        self._delta = Delta(request, plan, confidence)
        self.units = Units(request, confidence.seed)

    def want(self, *measures: Measure) -> Estimand:
        """Plan the estimate of a measure, or of its difference from a second one of the same rows."""
        request, measure = self._request, measures[0]
        trials = measure.recipe.trials(measure.rows)
        formula: Method | None = "delong" if measure.recipe.is_auc else None if trials is None else "wilson"
        formula = formula if len(measures) == 1 else None
        method = self._confidence.method_for(
            request, measure.metric.name, formula, linear=all(map(is_linear, measures))
        )
        if method == "wilson" and trials is not None:
            request.survey.want(trials)
            ends = wilson(measure.value, trials, self._confidence.z)
            return Estimand(
                measures, method, {"below": measure.value - ends["lower"], "above": ends["upper"] - measure.value}
            )
        if method == "delong":
            return self._by_delong(measure)
        if method == "delta":
            return Estimand(measures, method, may_use_delta=self._delta.want(*measures))
        return Estimand(measures, method, outcomes=Outcomes.of(request.survey, measure))

    def run(
        self, found: Findings, wanted: Sequence[Estimand], *, combined: bool = False, resample: bool = True
    ) -> list[Estimate]:
        """The estimates, from completed findings.

        If they are to be `combined`, even those that the bootstrap gives have their clusters' deviations. Without
        `resample`, those deviations stand in for the bootstrap, at a small part of its cost.
        """
        by_delta = [one for one in wanted if one.may_use_delta]
        found_by_delta = self._delta.run(found, [one.measures for one in by_delta], self.units.keys(found))
        summaries = dict(zip(by_delta, found_by_delta, strict=True))
        estimates = {}
        for one in wanted:
            if (summary := summaries.get(one)) is not None:
                estimates[one] = self._by_delta(found, one, summary)
            elif one.formula:
                estimates[one] = Estimate.of(one.values(found, **one.formula, method=pl.lit(one.method)), one.bounds)
        rest = [one for one in wanted if one not in estimates]
        if resample:
            estimates |= self._resampled(found, rest, with_deviations=combined or self._has_time)
        else:
            estimates |= {one: self._by_jackknife(found, one) for one in rest}
        return [estimates[one] for one in wanted]

    def finished(self, found: Findings, wanted: Sequence[Estimand]) -> list[Estimate]:
        """The estimates, allowing for time. It completes the findings itself."""
        estimates = self.run(self._plan.complete(found), wanted)
        return [self.allowing_for_time(estimate) for estimate in estimates]

    def allowing_for_time(self, estimate: Estimate) -> Estimate:
        """The estimate, widened if the call has a time."""
        if not self._has_time:
            return estimate
        return estimate.over_time(self._confidence.tail, crossed=bool(self._request.units["cluster"]))

    @property
    def _has_time(self) -> bool:
        return bool(self._request.units.get("time"))

    def _by_delong(self, measure: Measure) -> Estimand:
        rows = measure.rows
        variance = self._plan.sorts.want(rows, delong.variance)
        # Perfect order, or a single score, leaves no variance in the sample, whatever there is beyond it.
        margin = pl.when(variance > 0).then(self._confidence.z * variance.sqrt())
        formula = {"below": margin, "above": margin}
        if self._confidence.method == "delong":
            return Estimand([measure], "delong", formula)
        positives = rows.count(rows.truth)
        sound = delong.is_sound(positives, rows.n - positives, measure.value) & (variance > 0)
        return Estimand([measure], "delong", formula | {"sound": sound}, self._delta.want(measure))

    def _by_delta(self, found: Findings, wanted: Estimand, summary: Summary) -> Estimate:
        name = wanted.measures[0].metric.name
        formula = {f"formula {column}": value for column, value in wanted.formula.items()}
        table = beside(wanted.values(found, **formula, method=pl.lit("delta")), name, summary.table)
        if formula:
            sound = {
                "below": pl.col("formula below"),
                "above": pl.col("formula above"),
                "method": pl.lit(wanted.method),
                "reason": pl.lit(None),
            }
            chosen = {column: pl.when("formula sound").then(value).otherwise(column) for column, value in sound.items()}
            table = table.with_columns(**chosen)
        deviations = None if summary.deviations is None else with_metric(summary.deviations, name)
        estimate = Estimate.of(table, wanted.bounds, deviations)
        return estimate.with_unseen_rows(self._confidence.tail) if len(wanted.measures) == 1 else estimate

    def _resampled(
        self, found: Findings, wanted: Sequence[Estimand], *, with_deviations: bool
    ) -> dict[Estimand, Estimate]:
        bootstrap, positions, of_noise = Bootstrap(self._request, self._confidence), {}, {}
        for one in wanted:
            measure, *baseline = one.measures
            positions[one] = bootstrap.want_measure(standard_error if baseline else bca_interval, one.measures)
            if not baseline and measure.recipe.bins is not None:
                statistic = Statistic(partial(calibration_noise, bare(measure.rows), *measure.recipe.bins), 64)
                of_noise[one] = bootstrap.want(percentile_interval, statistic, measure.rows.counted)
        summaries, estimates = bootstrap.run(found), {}
        for one, position in positions.items():
            name, value = one.measures[0].metric.name, pl.col("value")
            table = beside(one.unestimated(found), name, summaries[position])
            reason = why_none(pl.col("lower" if "lower" in table else "error"))
            table = table.with_columns(method=pl.lit("bootstrap"), reason=pl.coalesce("reason", reason))
            if "lower" in table:
                table = table.with_columns(below=value - pl.col("lower"), above=pl.col("upper") - value)
            if one in of_noise:
                table = table.join(summaries[of_noise[one]].select(SLICE, noise="upper"), on=SLICE, how="left")
                table = table.with_columns(pl.col("below").clip(pl.col("noise")))
            deviations = self._deviations(found, one, summaries[position]) if with_deviations else None
            estimates[one] = Estimate.of(table, one.bounds, deviations)
        return estimates

    def _deviations(self, found: Findings, wanted: Estimand, resampled: pl.DataFrame) -> pl.LazyFrame | None:
        """The jackknife's deviations. Where they fall short of the bootstrap's error, they are scaled up to it."""
        keys = self.units.keys(found)
        if not keys.columns:
            return None
        deviations = jackknife(self._request, found, wanted.measures, keys).lazy()
        errors = resampled.lazy().select(SLICE, LABEL, "error")
        own_error = (pl.col(DEVIATION) ** 2).sum().sqrt().over(SLICE, LABEL, pl.col(UNIT).is_null())
        scale = (pl.col("error") / own_error).fill_nan(None).clip(1).fill_null(1)
        scaled = deviations.join(errors, on=[SLICE, LABEL], nulls_equal=True).with_columns(pl.col(DEVIATION) * scale)
        return with_metric(scaled, wanted.measures[0].metric.name)

    def _by_jackknife(self, found: Findings, wanted: Estimand) -> Estimate:
        measure = wanted.measures[0]
        deviations = jackknife(self._request, found, wanted.measures, self.units.keys(found)).lazy()
        table = wanted.unestimated(found).with_columns(method=pl.lit("jackknife"))
        estimate = Estimate.of(table, wanted.bounds, with_metric(deviations, measure.metric.name))
        spread = estimate.spread_of_units().refused(table["reason"].is_not_null().to_numpy(), ONE_OUTCOME)
        spread = spread.refused(spread.error == 0, NO_SPREAD)
        return estimate.with_spread(spread, estimate.margins(spread, self._confidence.tail))
