"""The difference between two models on the same rows, with its standard error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, cast

import polars as pl

from plframe_eval.engine.measures import Measure, Measures, options_for
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.inputs.class_scores import ClassArray, map_scores, score_columns
from plframe_eval.inputs.columns import as_expr, name_of
from plframe_eval.metrics.declaration import Metric, recipe_of, shared_options
from plframe_eval.uncertainty.bootstrap.bounds import standard_error, why_none
from plframe_eval.uncertainty.bootstrap.resampling import Bootstrap, beside
from plframe_eval.uncertainty.confidence import NO_METHOD, NO_SPREAD, ONE_OF_A_CLASS, Confidence, Method
from plframe_eval.uncertainty.delong import PairedAuc, is_sound
from plframe_eval.uncertainty.delta.estimates import Delta, is_linear

ScoreColumns: TypeAlias = pl.Expr | Mapping[Any, pl.Expr]


@dataclass(frozen=True, eq=False)
class _Contrast:
    """One model against the baseline on one metric."""

    model: str
    metric: Metric
    identical: pl.Expr
    compared: tuple[Measure, Measure] | tuple[PairedAuc, pl.Expr]
    """The two measures, or DeLong's sorts and the number of rows."""
    estimate: int | None = None
    """Its position in the results of `Delta.run`."""


class Differences:
    """Each later model of a request against the first. Creating it plans all that they need."""

    def __init__(
        self, request: Request, metrics: Sequence[Metric], options: Mapping[str, Any], confidence: Confidence
    ) -> None:
        self._request, self._confidence = request, confidence
        self._options = {"sample_weight": request.weight, "missing": request.missing, **options}
        self._plan = Measures(request, options)
        self._delta = Delta(request, self._plan, confidence)
        self._baseline, *models = request.models
        self._baselines: dict[str, Measure] = {}
        self._contrasts = [self._contrast(model, metric) for model in models for metric in metrics]

    def tables(self, found: Findings) -> Iterator[pl.DataFrame]:
        """`slice, model, baseline, metric, value, baseline_value, n, error, freedom, n_undefined, method, identical`.

        There is a table for each model and then each metric. `freedom` is that of Student's t, and `identical` says
        whether the two models' predictions are the same in every row.
        """
        found = self._plan.complete(found)
        estimates, bootstrap = self._delta.run(found), Bootstrap(self._request, self._confidence)
        tables, positions, named = {}, {}, self._confidence.named
        for contrast in self._contrasts:
            match contrast.compared:
                case PairedAuc() as paired, pl.Expr() as n:
                    tables[contrast] = self._by_delong(found.select(n=n).hstack(paired.table(found)), contrast.metric)
                case Measure() as measure, Measure() as baseline:
                    table = _side_by_side(measure, baseline, found)
                    if contrast.estimate is not None and (estimate := estimates[contrast.estimate]) is not None:
                        table = beside(table, contrast.metric.name, estimate.table.drop("lower", "upper"))
                        reason = pl.when((pl.col("value") - pl.col("baseline_value")).is_not_null()).then("reason")
                        table = table.with_columns(n_undefined=pl.lit(None, pl.Int64), method=named("delta", reason))
                    else:
                        positions[contrast] = bootstrap.want_measure(standard_error, measure, baseline)
                    tables[contrast] = table
        resampled = bootstrap.run(found)
        for contrast, table in tables.items():
            if contrast in positions:
                table = beside(table, contrast.metric.name, resampled[positions[contrast]])
                table = table.with_columns(method=named("bootstrap", why_none(pl.col("error"))))
            names = {"model": pl.lit(contrast.model), "baseline": pl.lit(self._baseline)}
            table = table.join(found.select(identical=contrast.identical, **names), on=SLICE, maintain_order="left")
            flat = (pl.col("error") == 0) & ~pl.col("identical") & (self._confidence.method == "auto")
            yield table.with_columns(method=pl.when(flat).then(pl.lit(NO_METHOD + NO_SPREAD)).otherwise("method"))

    def _contrast(self, model: str, metric: Metric) -> _Contrast:
        request, survey = self._request, self._request.survey
        scores, baseline_scores, same = paired_scores(request, metric, self._options, model, self._baseline)
        pair = [scores, baseline_scores] if recipe_of(metric).is_auc else []
        recipes = [recipe_of(metric, request.truth, one, **self._options) for one in pair]
        formula: Method | None = "delong" if recipes and all(recipe.is_auc for recipe in recipes) else None
        choose = partial(self._confidence.method_for, metric.name, formula, weighted=request.weight is not None)
        if formula and choose(linear=True) == "delong":
            rows, baseline_rows = (survey.read(recipe.reader, metric.name) for recipe in recipes)
            survey.want(rows.n)
            return _Contrast(model, metric, same, (PairedAuc(survey, rows, baseline_rows), rows.n))
        if metric.name not in self._baselines or request.missing == "drop":
            self._baselines[metric.name] = self._plan.add(self._baseline, metric, baseline_scores)
        measures = self._plan.add(model, metric, scores), self._baselines[metric.name]
        by_delta = choose(linear=all(map(is_linear, measures))) == "delta"
        return _Contrast(model, metric, same, measures, self._delta.want(*measures) if by_delta else None)

    def _by_delong(self, table: pl.DataFrame, metric: Metric) -> pl.DataFrame:
        """Unless it was asked for by name, a rare class takes DeLong's test from the normal to Student's t."""
        normal = is_sound(pl.col("positives"), pl.col("negatives")) | (self._confidence.method == "delong")
        rarer = pl.min_horizontal("positives", "negatives")
        method = pl.when(normal).then(pl.lit("delong")).when(rarer == 1).then(pl.lit(NO_METHOD + ONE_OF_A_CLASS))
        return table.with_columns(
            metric=pl.lit(metric.name),
            error=pl.col("variance").sqrt(),
            freedom=pl.when(normal).then(float("inf")).otherwise(rarer - 1),
            n_undefined=pl.lit(None, pl.Int64),
            method=method.otherwise(pl.lit("delong-t")),
        )


def paired_scores(
    request: Request, metric: Metric, options: Mapping[str, Any], model: str, baseline: str
) -> tuple[ScoreColumns, ScoreColumns, pl.Expr]:
    """The two models' scores, and the formula, of a slice's totals, for whether they predict the same in every row.

    Each one's scores are missing wherever the other's are, but a ranked list stays as its own model made it.
    """
    own, other = request.models[model], request.models[baseline]
    if isinstance(own, dict) and isinstance(other, dict) and own.keys() == other.keys():
        own = {label: own[label] for label in other}

    def complete(name: str) -> pl.Expr:
        settings = options_for(name, options) | {"sample_weight": None, "missing": "drop"}
        reader = recipe_of(metric, request.truth, request.models[name], **settings).reader
        return cast(pl.Expr, request.survey.plain_rows(reader, metric.name).complete)

    if request.missing == "drop" and not metric.per_query:
        own, other = _only(own, complete(baseline)), _only(other, complete(model))
    cuts = {shared_options([metric], **options_for(one, options)).get("threshold") for one in (model, baseline)}
    return own, other, _identical(request.survey, own, other) if len(cuts) == 1 else pl.lit(False)


def _identical(survey: Survey, scores: ScoreColumns, other: ScoreColumns) -> pl.Expr:
    columns, others = ([as_expr(column) for column in score_columns(one)] for one in (scores, other))
    if _classes(scores) != _classes(other) or list(map(survey.dtype, columns)) != list(map(survey.dtype, others)):
        return pl.lit(False)
    differs = pl.any_horizontal(map(pl.Expr.ne_missing, columns, others))
    same = survey.recorder.count(differs) == 0
    survey.want(same)
    return same


def _classes(scores: ScoreColumns) -> object:
    """What tells which class each score is for."""
    return scores.positions if isinstance(scores, ClassArray) else list(scores) if isinstance(scores, Mapping) else None


def _only(scores: ScoreColumns, complete: pl.Expr) -> ScoreColumns:
    return map_scores(scores, lambda column: pl.when(complete).then(column).alias(name_of(column)))


def _side_by_side(measure: Measure, baseline: Measure, found: Findings) -> pl.DataFrame:
    others = baseline.table(found).select(SLICE, "metric", baseline_value="value")
    return measure.table(found).drop("model").join(others, on=[SLICE, "metric"], how="left", maintain_order="left")
