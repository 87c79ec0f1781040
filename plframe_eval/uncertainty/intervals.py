"""Each measure's interval, by the method that suits it."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.uncertainty.bootstrap.blocks import Statistic
from plframe_eval.uncertainty.bootstrap.bounds import bca_interval, percentile_interval
from plframe_eval.uncertainty.bootstrap.calibration_noise import calibration_noise
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, TableMaker, beside
from plframe_eval.uncertainty.bootstrap.statistics import bare
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.delong import variance
from plframe_eval.uncertainty.wilson import wilson


class Intervals:
    """The intervals of some measures. Creating it plans the passes that they need."""

    def __init__(self, request: Request, plan: Measures, measures: Sequence[Measure], confidence: Confidence) -> None:
        self._request, self._plan, self._confidence = request, plan, confidence
        self._bootstrap = Bootstrap(request, confidence)
        self._planned = [(measure, *self._choose(measure)) for measure in measures]

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """Each measure's table, with the fields of an interval."""
        resampled, value = self._bootstrap.run(found), pl.col("value")
        bounds = {"lower": pl.col("lower").clip(upper_bound=value), "upper": pl.col("upper").clip(value)}
        for measure, method, table in self._planned:
            limits = measure.metric.bounds_for(by_class=isinstance(measure.recipe.reader.y_pred, Mapping))
            in_range = {name: bound.clip(*limits) for name, bound in bounds.items()}
            yield table(found, resampled).with_columns(**in_range, method=pl.lit(method))

    def _choose(self, measure: Measure) -> tuple[Method, TableMaker]:
        trials, z = measure.recipe.trials(measure.rows), self._confidence.z
        formula: Method | None = "delong" if measure.recipe.is_auc else None if trials is None else "wilson"
        method = self._confidence.method_for(measure.metric.name, formula, weighted=self._request.weight is not None)
        if method == "bootstrap":
            return method, self._resampled(measure)
        if trials is not None:
            self._request.survey.want(trials)
            bounds = wilson(measure.value, trials, z)
        else:
            spread = self._plan.sorts.want(measure.rows, variance)
            # Perfect order, or a single score, leaves no variance in the sample, whatever there is beyond it.
            margin = pl.when(spread > 0).then(z * spread.sqrt())
            bounds = {"lower": measure.value - margin, "upper": measure.value + margin}
        return method, lambda found, _: measure.table(found, **bounds, n_undefined=pl.lit(None))

    def _resampled(self, measure: Measure) -> TableMaker:
        metric, position = measure.metric, self._bootstrap.want_measure(bca_interval, measure)
        if measure.recipe.bins is None:
            return lambda found, resampled: beside(measure.table(found), metric.name, resampled[position])
        statistic = Statistic(partial(calibration_noise, bare(measure.rows), *measure.recipe.bins), 64)
        of_noise = self._bootstrap.want(percentile_interval, statistic, measure.rows.counted)

        def table(found: Findings, resampled: list[pl.DataFrame]) -> pl.DataFrame:
            noise = resampled[of_noise].select(SLICE, noise="upper")
            rows = beside(measure.table(found), metric.name, resampled[position].join(noise, on=SLICE))
            return rows.with_columns(pl.col("lower").clip(upper_bound=pl.col("value") - pl.col("noise")))

        return table
