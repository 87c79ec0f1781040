"""The estimates of a call's measures and differences, each by the method that suits it.

A `Measure` is one metric of one model, and `Measures` plans the passes that give their values. The `Findings` hold what
those passes found, for each slice (the rows of one value of `by=`). An `Estimate` is a table of values with their
standard errors and the margins `below` and `above`, and the *deviations*: how far each cluster and period moves them.

A method is a closed formula (Wilson's or DeLong's), the delta method, or the bootstrap, which serves any metric.
With `proxy=`, it is the delta method on the labelled rows, with `Corrections` from the stand-ins.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, detached
from plframe_eval.errors import show
from plframe_eval.inputs.frames import collected
from plframe_eval.inputs.guard import Check
from plframe_eval.uncertainty import delong
from plframe_eval.uncertainty.bootstrap.bounds import percentile_interval, why_none
from plframe_eval.uncertainty.bootstrap.jackknife import jackknife
from plframe_eval.uncertainty.bootstrap.limit_margins import plan_least_margins
from plframe_eval.uncertainty.bootstrap.resampling import Job, bootstrap
from plframe_eval.uncertainty.bootstrap.slice_groups import LABEL, Statistic
from plframe_eval.uncertainty.bootstrap.statistics import calibration_noise
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.delta.delta_method import Delta, Summary, bounds_of, is_linear
from plframe_eval.uncertainty.delta.rare_outcomes import ONE_OUTCOME, Outcomes
from plframe_eval.uncertainty.estimate import Estimate, as_deviations
from plframe_eval.uncertainty.proxies.corrections import Corrections, corrected
from plframe_eval.uncertainty.stand_ins import has_stand_ins
from plframe_eval.uncertainty.variance.margins import wilson_margins
from plframe_eval.uncertainty.variance.time_dependence import widened_for_time
from plframe_eval.uncertainty.variance.units import DEVIATION, OWNER, UNIT, UnitKeys, Units

# The memory that resampling the noise in a calibration error takes for each row.
_NOISE_BYTES_PER_ROW = 64


@dataclass(frozen=True, eq=False)
class Estimand:
    """What is to be estimated: a measure, or its difference from a second, with what has been planned for it."""

    measures: tuple[Measure, ...]
    method: Method
    formula: Mapping[str, pl.Expr] = field(default_factory=dict)
    """`below` and `above` by the method's closed formula, if it has one. With `is_sound`, they hold only there."""
    may_use_delta: bool = False
    """Whether the delta method has been planned for it. The rows may still turn out to need resampling."""
    outcomes: Outcomes | None = None
    """For the bootstrap of a metric of probabilities, the counts of its outcomes."""
    least_margins: Mapping[str, pl.Expr] = field(default_factory=dict)
    """For the bootstrap, the formulas for how far `below` and `above` must reach whatever the resamples show."""

    @property
    def is_difference(self) -> bool:
        return len(self.measures) > 1

    def uses_delta(self, findings: Findings) -> bool:
        """Whether the delta method is to be run. A mean that has turned out to be a share has Wilson's formula."""
        if self.method == "wilson" and (is_binary := self.measures[0].is_binary) is not None:
            return not findings.values(is_binary=is_binary).item()
        return self.may_use_delta

    def values(
        self, findings: Findings, method: str, summary: pl.DataFrame | None = None, **more: pl.Expr
    ) -> pl.DataFrame:
        """The measure's table, with any `baseline_value`, the `method`, its `summary` by label, and `more` formulas.

        With `outcomes`, it has a `reason` where the rows have only one. No resample can then show the other.
        """
        if self.outcomes is not None:
            more["reason"] = pl.when(self.outcomes.has_one_only).then(pl.lit(ONE_OUTCOME))
        table = self.measures[0].table(findings, **_bounds_of_share(self.measures), method=pl.lit(method), **more)
        for baseline in self.measures[1:]:
            others = baseline.table(findings).select(SLICE, "metric", baseline_value="value")
            table = table.join(others, on=[SLICE, "metric"], how="left", maintain_order="left")
        if summary is None:
            return table
        joined = table.lazy().join(self._named(summary.lazy()), on=[SLICE, "metric"], how="left", maintain_order="left")
        return collected(joined, table.height)

    def estimate(self, table: pl.DataFrame, deviations: pl.LazyFrame | None = None) -> Estimate:
        """The estimate with this table of `values`, and any deviations by `slice` and `label`."""
        estimate = Estimate.of(table, bounds_of(self.measures[0]))
        if deviations is None:
            return estimate
        owners = table.lazy().select(SLICE, "metric").with_row_index(OWNER)
        owned = self._named(deviations).join(owners, on=[SLICE, "metric"])
        return Estimate(estimate.table, as_deviations(owned))

    def _named(self, table: pl.LazyFrame) -> pl.LazyFrame:
        """The table with `metric` in place of `label`: the metric's name, and the label in brackets if there is one."""
        name = pl.lit(self.measures[0].metric.name)
        return table.with_columns(metric=pl.coalesce(pl.format("{}[{}]", name, LABEL), name)).drop(LABEL)


class Estimates:
    """Collects the measures and differences of a call. Wanting one plans the passes that it needs.

    The estimates take the units to be independent. `allowing_for_time` is a step of its own, so that a combination of
    estimates can take it once, at the end.
    """

    def __init__(self, request: Request, plan: Measures, confidence: Confidence) -> None:
        self._request = request
        self._plan = plan
        self._confidence = confidence
        self._delta = Delta(request, plan, confidence)
        self._units = Units(request, confidence.seed)
        self._corrections = None
        if has_stand_ins(request):
            self._corrections = Corrections(request, plan, self._delta, confidence)
            # A correction needs each row's influence, so nothing may choose a method that does without.
            self._confidence = replace(confidence, method="delta")

    def want(self, *measures: Measure) -> Estimand:
        """Plan the estimate of a measure, or of its difference from a second one of the same rows."""
        if self._corrections is not None:
            of_labels = self._corrections.want(*measures)
            self._request.survey.want(*_bounds_of_share(of_labels).values())
            return Estimand(of_labels, "delta")
        measure = measures[0]
        self._request.survey.want(*_bounds_of_share(measures).values())
        trials = measure.recipe.trials(measure.rows)  # For a share of rows, the formula for their number.
        formula: Method | None = None if trials is None else "wilson"
        if measure.recipe.is_auc:
            formula = "delong"
        method = self._confidence.method_for(
            self._request,
            measure.metric.name,
            formula if len(measures) == 1 else None,
            linear=all(map(is_linear, measures)),
        )
        if method == "wilson" and trials is not None:
            return self._plan_wilson(measure, trials)
        if method == "delong":
            return self._plan_delong(measure)
        if method == "delta":
            return Estimand(measures, method, may_use_delta=self._delta.want(*measures))
        outcomes = Outcomes.of(self._request.survey, measure)
        least_margins = plan_least_margins(self._plan.sorts, measure, self._confidence) if len(measures) == 1 else {}
        return Estimand(measures, method, outcomes=outcomes, least_margins=least_margins)

    def run(
        self, findings: Findings, wanted: Sequence[Estimand], *, combined: bool = False, resample: bool = True
    ) -> list[Estimate]:
        """The estimates, from findings in which the measures' own passes have run.

        If they are to be `combined`, even those that the bootstrap gives have their clusters' deviations, from a
        jackknife. Without `resample`, those deviations stand in for the bootstrap, at a small part of its cost.
        """
        keys = self._units.keys(findings)
        if self._corrections is not None:
            summaries = self._corrections.run(findings, [estimand.measures for estimand in wanted], keys)
            return [self._by_correction(findings, estimand, summaries[estimand.measures]) for estimand in wanted]
        by_delta = [estimand.measures for estimand in wanted if estimand.uses_delta(findings)]
        summaries = self._delta.run(findings, by_delta, keys)
        estimates = {}
        for estimand in wanted:
            if estimand.measures in summaries:
                estimates[estimand] = self._by_delta(findings, estimand, summaries[estimand.measures])
            elif estimand.formula:
                table = estimand.values(findings, estimand.method, summary=None, **estimand.formula)
                estimates[estimand] = estimand.estimate(table)
            elif not resample:
                estimates[estimand] = self._by_jackknife(findings, estimand, keys)
        rest = [estimand for estimand in wanted if estimand not in estimates]
        needs_deviations = keys.columns and (combined or self._request.units["time"])
        estimates |= self._by_bootstrap(findings, rest, keys if needs_deviations else None)
        for estimand in wanted:
            if estimand.least_margins:
                estimates[estimand] = estimates[estimand].reaching(findings.select(**estimand.least_margins))
        return [estimates[estimand] for estimand in wanted]

    def finished(self, findings: Findings, wanted: Sequence[Estimand]) -> list[Estimate]:
        """The estimates, allowing for time, from the findings of the first pass alone."""
        return list(map(self.allowing_for_time, self.run(self._plan.complete(findings), wanted)))

    def allowing_for_time(self, estimate: Estimate, *, crossed: bool = False) -> Estimate:
        """The estimate, widened if the call has a time. `crossed` says that its units span periods, as clusters may."""
        if not self._request.units["time"]:
            return estimate
        crossed = crossed or bool(self._request.units["cluster"])
        wide = widened_for_time(estimate.variability, estimate.deviations.collect(), estimate.size, crossed=crossed)
        return estimate.widened(wide, self._confidence.tail)

    def _plan_wilson(self, measure: Measure, trials: pl.Expr) -> Estimand:
        """Wilson's interval of a share. For a mean that turns out to be none, it gives way to the delta method."""
        survey = self._request.survey
        survey.want(trials)
        below, above = wilson_margins(pl.col("value"), self._confidence.z**2 / trials.cast(pl.Float64))
        formula = {"below": below, "above": above}
        if measure.is_binary is not None and self._confidence.method == "wilson":
            message = f'method="wilson" is for shares, and {show(measure.metric.name)} has values other than 0 and 1.'
            survey.check(Check(~measure.is_binary, lambda: f"{message} Leave method= out.", {}))
        return Estimand((measure,), "wilson", formula, measure.is_binary is not None and self._delta.want(measure))

    def _plan_delong(self, measure: Measure) -> Estimand:
        """DeLong's interval of an AUC. Unless asked for by name, it gives way to the delta method where unsound."""
        rows = measure.rows
        variance = self._plan.sorts.want(rows, delong.variance)
        # Perfect order, or a single score, leaves no variance in the sample, whatever there is beyond it.
        margin = pl.when(variance > 0).then(self._confidence.z * variance.sqrt())
        formula: dict[str, pl.Expr] = {"below": margin, "above": margin}
        if self._confidence.method == "delong":
            return Estimand((measure,), "delong", formula)
        positives = rows.count(rows.truth)
        formula["is_sound"] = delong.is_sound(positives, rows.n - positives, measure.value) & (variance > 0)
        return Estimand((measure,), "delong", formula, self._delta.want(measure))

    def _by_delta(self, findings: Findings, estimand: Estimand, summary: Summary) -> Estimate:
        table = estimand.values(findings, "delta", summary.table)
        if estimand.method == "delong":
            # An AUC has one row for each slice, in order.
            closed = findings.select(**estimand.formula, method=pl.lit(estimand.method), reason=pl.lit(None, pl.String))
            table = table.with_columns(
                pl.when(closed["is_sound"]).then(column).otherwise(column.name) for column in closed.drop("is_sound")
            )
        estimate = estimand.estimate(table, summary.deviations)
        return estimate if estimand.is_difference else estimate.with_unseen_rows(self._confidence.tail)

    def _by_correction(self, findings: Findings, estimand: Estimand, summary: Summary) -> Estimate:
        """The estimate of the labelled rows' values, moved by the corrections that the summary holds."""
        estimate = estimand.estimate(estimand.values(findings, "delta", summary.table), summary.deviations)
        return corrected(estimate, self._confidence.tail)

    def _by_bootstrap(
        self, findings: Findings, wanted: Sequence[Estimand], keys: UnitKeys | None
    ) -> dict[Estimand, Estimate]:
        """The estimates, from one resampling for all. With `keys`, they have deviations."""
        jobs = {estimand: Job.of(self._request, estimand.measures) for estimand in wanted}
        noise_jobs = {}
        for estimand in wanted:
            measure = estimand.measures[0]
            if measure.recipe.bins is not None and not estimand.is_difference:
                of_noise = partial(calibration_noise, detached(measure.rows), *measure.recipe.bins)
                noise = Statistic(of_noise, _NOISE_BYTES_PER_ROW)
                noise_jobs[estimand] = Job(percentile_interval, noise, measure.rows.counted)
        summaries = bootstrap(self._request, self._confidence, findings, [*jobs.values(), *noise_jobs.values()])

        estimates = {}
        value = pl.col("value")
        for estimand, job in jobs.items():
            table = estimand.values(findings, "bootstrap", summaries[job])
            reason = why_none(pl.col("error" if estimand.is_difference else "lower"))
            # The pattern matches no column if the table has no reason yet.
            table = table.with_columns(reason=pl.coalesce("^reason$", reason))
            if not estimand.is_difference:
                table = table.with_columns(below=value - pl.col("lower"), above=pl.col("upper") - value)
            if estimand in noise_jobs:
                # Noise alone makes a calibration error positive, so its interval reaches down by all that it could add.
                most_noise = summaries[noise_jobs[estimand]].select(SLICE, noise="upper")
                table = table.join(most_noise, on=SLICE, how="left").with_columns(pl.col("below").clip("noise"))
            deviations = None if keys is None else self._deviations(findings, estimand, keys, summaries[job])
            estimates[estimand] = estimand.estimate(table, deviations)
        return estimates

    def _deviations(
        self, findings: Findings, estimand: Estimand, keys: UnitKeys, resampled: pl.DataFrame
    ) -> pl.LazyFrame:
        """The jackknife's deviations. Where they fall short of the `resampled` error, they are scaled up to it."""
        deviations = jackknife(self._request, findings, estimand.measures, keys)
        # Those of the clusters and those of the periods each make a whole error.
        jackknife_error = (pl.col(DEVIATION) ** 2).sum().sqrt().over(SLICE, LABEL, pl.col(UNIT).is_null())
        scale = (pl.col("error") / jackknife_error).fill_nan(None).clip(1).fill_null(1)
        return (
            deviations.join(resampled, [SLICE, LABEL], nulls_equal=True).with_columns(pl.col(DEVIATION) * scale).lazy()
        )

    def _by_jackknife(self, findings: Findings, estimand: Estimand, keys: UnitKeys) -> Estimate:
        deviations = jackknife(self._request, findings, estimand.measures, keys).lazy()
        estimate = estimand.estimate(estimand.values(findings, "jackknife"), deviations)
        variability = estimate.of_units.with_reasons_of(estimate.variability)
        return estimate.with_score_margins(variability, self._confidence.tail)


def _bounds_of_share(measures: Sequence[Measure]) -> dict[str, pl.Expr]:
    """For means of a user's term, the formulas for `least` and `most`: 0 and 1 if all turn out to be shares."""
    are_binary = [measure.is_binary for measure in measures if measure.is_binary is not None]
    if not are_binary:
        return {}
    least, most = (pl.lit(end, pl.Float64) for end in bounds_of(measures[0]))
    if_shares = pl.when(*are_binary)
    return {"least": if_shares.then(0.0).otherwise(least), "most": if_shares.then(1.0).otherwise(most)}
