"""Each measure's interval, by the method that suits it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty import delong
from plframe_eval.uncertainty.bootstrap.blocks import Statistic
from plframe_eval.uncertainty.bootstrap.bounds import bca_interval, percentile_interval, why_none
from plframe_eval.uncertainty.bootstrap.calibration_noise import calibration_noise
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, beside
from plframe_eval.uncertainty.bootstrap.statistics import bare
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.delta.estimates import Delta, Estimate, bounds_of, is_linear
from plframe_eval.uncertainty.wilson import wilson


@dataclass(frozen=True, eq=False)
class _Route:
    """How a measure gets its interval: by a formula, by the delta method, or by the formula where that is `sound`."""

    method: Method
    formula: dict[str, pl.Expr] = field(default_factory=dict)
    estimate: int | None = None
    """Its position in the results of `Delta.run`."""


class Intervals:
    """The intervals of some measures. Creating it plans the passes that they need."""

    def __init__(self, request: Request, plan: Measures, measures: Sequence[Measure], confidence: Confidence) -> None:
        self._request, self._plan, self._confidence = request, plan, confidence
        self._delta = Delta(request, plan, confidence)
        self._routes = {measure: self._route(measure) for measure in measures}

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """Each measure's table, with the fields of an interval."""
        return (table for table, _ in self.with_estimates(found))

    def with_estimates(self, found: Findings) -> Iterator[tuple[pl.DataFrame, Estimate | None]]:
        """Each of the `tables`, with the delta method's estimate if it had one."""
        by_position = dict[int | None, Estimate | None](enumerate(self._delta.run(found)))
        estimates, tables = {measure: by_position.get(route.estimate) for measure, route in self._routes.items()}, {}
        for measure, route in self._routes.items():
            if (estimate := estimates[measure]) is not None:
                tables[measure] = self._estimated(measure, route, found, estimate.table)
            elif route.formula:
                tables[measure] = measure.table(found, **route.formula, method=pl.lit(route.method))
        tables = {measure: table.with_columns(n_undefined=None) for measure, table in tables.items()}
        tables |= self._resampled([measure for measure in self._routes if measure not in tables], found)
        value = pl.col("value")
        bounds = {"lower": pl.col("lower").clip(upper_bound=value), "upper": pl.col("upper").clip(value)}
        for measure, estimate in estimates.items():
            in_range = {name: bound.clip(*bounds_of(measure)) for name, bound in bounds.items()}
            defined = {name: pl.when(value.is_not_null()).then(one) for name, one in in_range.items()}
            yield tables[measure].with_columns(**defined), estimate

    def _route(self, measure: Measure) -> _Route:
        request, confidence, rows = self._request, self._confidence, measure.rows
        trials = measure.recipe.trials(rows)
        formula: Method | None = "delong" if measure.recipe.is_auc else None if trials is None else "wilson"
        method = confidence.method_for(
            measure.metric.name, formula, weighted=request.weight is not None, linear=is_linear(measure)
        )
        if method == "wilson" and trials is not None:
            request.survey.want(trials)
            return _Route(method, wilson(measure.value, trials, confidence.z))
        if method != "delong":
            return _Route(method, estimate=self._delta.want(measure) if method == "delta" else None)
        spread = self._plan.sorts.want(rows, delong.variance)
        # Perfect order, or a single score, leaves no variance in the sample, whatever there is beyond it.
        margin = pl.when(spread > 0).then(confidence.z * spread.sqrt())
        bounds = {"lower": measure.value - margin, "upper": measure.value + margin}
        if confidence.method == "delong":
            return _Route(method, bounds)
        positives = rows.count(rows.truth)
        sound = delong.is_sound(positives, rows.n - positives, measure.value) & (spread > 0)
        return _Route(method, bounds | {"sound": sound}, self._delta.want(measure))

    def _estimated(self, measure: Measure, route: _Route, found: Findings, estimate: pl.DataFrame) -> pl.DataFrame:
        formula = {f"formula {name}": column for name, column in route.formula.items()}
        table = beside(measure.table(found, **formula), measure.metric.name, estimate)
        reason = pl.when(pl.col("value").is_not_null()).then("reason")
        table = table.with_columns(method=self._confidence.named("delta", reason))
        if not formula:
            return table
        sound = {"lower": pl.col("formula lower"), "upper": pl.col("formula upper"), "method": pl.lit(route.method)}
        return table.with_columns(
            **{name: pl.when("formula sound").then(one).otherwise(name) for name, one in sound.items()}
        )

    def _resampled(self, measures: Sequence[Measure], found: Findings) -> dict[Measure, pl.DataFrame]:
        bootstrap, of_noise = Bootstrap(self._request, self._confidence), {}
        positions = {measure: bootstrap.want_measure(bca_interval, measure) for measure in measures}
        for measure in measures:
            if measure.recipe.bins is not None:
                statistic = Statistic(partial(calibration_noise, bare(measure.rows), *measure.recipe.bins), 64)
                of_noise[measure] = bootstrap.want(percentile_interval, statistic, measure.rows.counted)
        resampled, tables = bootstrap.run(found), {}
        for measure, position in positions.items():
            table = beside(measure.table(found), measure.metric.name, resampled[position])
            if measure in of_noise:
                table = table.join(resampled[of_noise[measure]].select(SLICE, noise="upper"), on=SLICE, how="left")
                table = table.with_columns(pl.col("lower").clip(upper_bound=pl.col("value") - pl.col("noise")))
            tables[measure] = table.with_columns(method=self._confidence.named("bootstrap", why_none(pl.col("lower"))))
        return tables
