"""Each measure's interval, by the method that suits it."""

from collections.abc import Iterator, Sequence

import polars as pl

from plframe_eval.evaluation.delong import variance
from plframe_eval.evaluation.engine.survey import Findings
from plframe_eval.evaluation.measures import Measure, Measures
from plframe_eval.evaluation.request import Request
from plframe_eval.evaluation.uncertainty.bootstrap import Bootstrap, beside
from plframe_eval.evaluation.uncertainty.bounds import interval
from plframe_eval.evaluation.uncertainty.confidence import Confidence, Method
from plframe_eval.evaluation.uncertainty.wilson import wilson
from plframe_eval.metrics.confusion import accuracy
from plframe_eval.metrics.recipes import FromCounts, FromOrder, FromTable, Recipe
from plframe_eval.metrics.score_order import pairs_in_order


class Intervals:
    """Creating it plans all that the intervals need."""

    def __init__(self, request: Request, plan: Measures, measures: Sequence[Measure], confidence: Confidence) -> None:
        self._bootstrap = Bootstrap(request, confidence, interval, ["lower", "upper"])
        self._planned: list[tuple[Measure, Method, int | dict[str, pl.Expr]]] = []
        for measure in measures:
            trials = _trials(measure)
            formula: Method | None = "wilson" if trials is not None else None
            formula = "delong" if is_plain_auc(measure.recipe) else formula
            method = confidence.method_for(measure.metric.name, formula, weighted=request.weight is not None)
            source: int | dict[str, pl.Expr]
            if method == "bootstrap":
                source = self._bootstrap.want_measure(measure)
            elif trials is not None:
                request.survey.want(trials)
                source = wilson(measure.value, trials, confidence.z)
            else:
                spread = plan.sorts.want(measure.rows, variance)
                # Perfect order, or a single score, leaves no variance in the sample, whatever there is beyond it.
                margin = pl.when(spread > 0).then(confidence.z * spread.sqrt())
                source = {"lower": measure.value - margin, "upper": measure.value + margin}
            self._planned.append((measure, method, source))

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """Each measure's table, with the fields of an interval."""
        resampled = self._bootstrap.run(found)
        for measure, method, source in self._planned:
            if isinstance(source, int):
                table = beside(measure.table(found), measure.metric.name, resampled[source])
            else:
                table = measure.table(found, **source, n_undefined=pl.lit(None))
            value = pl.col("value")
            bounds = {"lower": pl.col("lower").clip(upper_bound=value), "upper": pl.col("upper").clip(value)}
            in_range = {name: bound.clip(*measure.metric.bounds) for name, bound in bounds.items()}
            yield table.with_columns(**in_range, method=pl.lit(method))


def is_plain_auc(recipe: Recipe) -> bool:
    return type(recipe) is FromOrder and recipe.formula is pairs_in_order


def _trials(measure: Measure) -> pl.Expr | None:
    """For a metric that is a share of some rows, how many those are."""
    recipe = measure.recipe
    if isinstance(recipe, FromCounts) and recipe.trials is not None:
        return recipe.trials(recipe.counts(measure.rows))
    return measure.rows.n if isinstance(recipe, FromTable) and measure.metric.function is accuracy else None
