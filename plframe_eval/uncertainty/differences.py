"""The difference between two models on the same rows, with its standard error."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import polars as pl

from plframe_eval.engine.measures import Measure, Measures
from plframe_eval.engine.request import Request
from plframe_eval.engine.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.inputs.columns import name_of
from plframe_eval.inputs.readers import AsGiven
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.uncertainty.bootstrap.bounds import standard_error
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, TableMaker, beside
from plframe_eval.uncertainty.confidence import Confidence, Method
from plframe_eval.uncertainty.delong import PairedAuc

ScoreColumns: TypeAlias = pl.Expr | Mapping[Any, pl.Expr]


class Differences:
    """Each later model of a request against the first. Creating it plans all that they need."""

    def __init__(self, request: Request, metric: Metric, options: Mapping[str, Any], confidence: Confidence) -> None:
        self._request, self._metric, self._confidence = request, metric, confidence
        self._options = {"sample_weight": request.weight, "missing": request.missing, **options}
        self._plan = Measures(request, options)
        self._bootstrap = Bootstrap(request, confidence)
        self._baseline, *models = request.models
        self._baseline_measure: Measure | None = None
        self._pairs = [(model, *self._pair(model)) for model in models]

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """`slice, model, baseline, metric, value, baseline_value, n, error, freedom, n_undefined, method, identical`.

        `freedom` is that of Student's t, and `identical` says whether the two models' scores are the same in every row.
        """
        found = self._plan.complete(found)
        resampled = self._bootstrap.run(found)
        for model, method, table, identical in self._pairs:
            names = {"model": pl.lit(model), "baseline": pl.lit(self._baseline), "method": pl.lit(method)}
            rest = found.per_slice.select(SLICE, identical=identical, **names)
            yield table(found, resampled).join(rest, on=SLICE, maintain_order="left")

    def _pair(self, model: str) -> tuple[str, TableMaker, pl.Expr]:
        request, metric, survey = self._request, self._metric, self._request.survey
        own, other = request.models[model], request.models[self._baseline]
        scores, baseline_scores = self._where_scored(own, other), self._where_scored(other, own)
        pair = [scores, baseline_scores] if recipe_of(metric).is_auc else []
        recipes = [recipe_of(metric, request.truth, one, **self._options) for one in pair]
        formula: Method | None = "delong" if recipes and all(recipe.is_auc for recipe in recipes) else None
        method = self._confidence.method_for(metric.name, formula, weighted=request.weight is not None)
        if method == "delong":
            rows, baseline_rows = (survey.read(recipe.reader, metric.name) for recipe in recipes)
            survey.want(rows.n)
            table: TableMaker = partial(_delong_table, PairedAuc(survey, rows, baseline_rows), metric.name, rows.n)
        else:
            if self._baseline_measure is None or request.missing == "drop":
                self._baseline_measure = self._plan.add(self._baseline, metric, baseline_scores)
            measure, baseline = self._plan.add(model, metric, scores), self._baseline_measure
            table = partial(
                _bootstrap_table, measure, baseline, self._bootstrap.want_measure(standard_error, measure, baseline)
            )
        return method, table, self._identical(scores, baseline_scores)

    def _where_scored(self, scores: ScoreColumns, other: ScoreColumns) -> ScoreColumns:
        """The scores, missing wherever the other model's are. A ranked list stays as its own model made it."""
        request = self._request
        if request.missing == "raise" or self._metric.per_query:
            return scores
        complete = request.survey.plain_rows(AsGiven(request.truth, other, None, "drop"), request.caller).complete
        assert complete is not None

        def masked(column: pl.Expr) -> pl.Expr:
            return pl.when(complete).then(column).alias(name_of(column))

        return {key: masked(one) for key, one in scores.items()} if isinstance(scores, Mapping) else masked(scores)

    def _identical(self, scores: ScoreColumns, other: ScoreColumns) -> pl.Expr:
        survey = self._request.survey
        columns, others = (one if isinstance(one, Mapping) else {None: one} for one in (scores, other))
        if {key: survey.dtype(one) for key, one in columns.items()} != {k: survey.dtype(v) for k, v in others.items()}:
            return pl.lit(False)
        differs = pl.any_horizontal(column.ne_missing(others[key]) for key, column in columns.items())
        identical = survey.recorder.count(differs) == 0
        survey.want(identical)
        return identical


def _delong_table(
    paired: PairedAuc, metric: str, n: pl.Expr, found: Findings, resampled: list[pl.DataFrame]
) -> pl.DataFrame:
    table = found.per_slice.select(SLICE, n=n).hstack(paired.table(found))
    return table.with_columns(
        metric=pl.lit(metric), error=pl.col("variance").sqrt(), freedom=float("inf"), n_undefined=pl.lit(None, pl.Int64)
    )


def _bootstrap_table(
    measure: Measure, baseline: Measure, position: int, found: Findings, resampled: list[pl.DataFrame]
) -> pl.DataFrame:
    others = baseline.table(found).select(SLICE, "metric", baseline_value="value")
    table = measure.table(found).drop("model").join(others, on=[SLICE, "metric"], how="left", maintain_order="left")
    return beside(table, measure.metric.name, resampled[position])
