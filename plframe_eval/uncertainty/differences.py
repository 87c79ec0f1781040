"""Each later model of a call against the first, its baseline, on the rows that both scored.

A `Request` is a checked call with its rows, and a `Measure` one metric of one model. The `Findings` hold what the first
pass over the rows found, for each slice (the rows of one value of `by=`). An `Estimate` is a table of values with their
standard errors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import polars as pl

from plframe_eval.engine.measures import Measure, Measures, options_for
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import pools
from plframe_eval.errors import concerning
from plframe_eval.inputs.class_scores import map_scores
from plframe_eval.inputs.columns import name_of
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delong import PairedAuc, paired_errors
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.estimates import Estimand, Estimates
from plframe_eval.uncertainty.strata import StrataEstimates
from plframe_eval.uncertainty.unscored import UNSCORED, Counter, may_skip_a_class, of_undefined_classes, without_a_score

ScoreColumns: TypeAlias = pl.Expr | Mapping[Any, pl.Expr]


@dataclass(frozen=True, eq=False)
class _Contrast:
    """One model against the baseline on one metric."""

    model: str
    metric: Metric
    unscored: list[Counter]
    """What counts the rows for which only one of the two has a value."""
    planned: Estimand | PairedAuc


class Differences:
    """The estimated differences of a request. Creating it plans all that they need."""

    def __init__(self, request: Request, confidence: Confidence) -> None:
        self._request = request
        self._confidence = confidence
        self._options = {"sample_weight": request.weight, "missing": request.missing, **request.options}
        self._plan = Measures(request, request.options)
        self._estimates = (StrataEstimates if request.units["within"] else Estimates)(request, self._plan, confidence)
        self._baseline, *models = request.models
        self._baseline_measures: dict[str, Measure] = {}
        self._contrasts = [self._contrast(model, metric) for model in models for metric in request.metrics]

    def table(self, findings: Findings) -> pl.DataFrame:
        """The table of an `Estimate` for each model and then each metric, with `model, baseline` and `UNSCORED`."""
        wanted = [contrast.planned for contrast in self._contrasts if isinstance(contrast.planned, Estimand)]
        estimates = iter(self._estimates.finished(findings, wanted))
        tables = []
        for contrast in self._contrasts:
            if isinstance(contrast.planned, PairedAuc):
                table = contrast.planned.table(findings).with_columns(metric=pl.lit(contrast.metric.name))
                table = paired_errors(table, is_classic=self._confidence.method == "delong")
                table = Estimate.of(table, contrast.metric.bounds).table
            else:
                table = next(estimates).table
            table = self._with_unscored(table, contrast.unscored, findings)
            tables.append(table.with_columns(model=pl.lit(contrast.model), baseline=pl.lit(self._baseline)))
        return pl.concat(tables, how="diagonal_relaxed")

    def _contrast(self, model: str, metric: Metric) -> _Contrast:
        """Plan one difference: by DeLong's test for a plain AUC, and otherwise as any other estimate."""
        request = self._request
        scores, baseline_scores, unscored = self._paired(model, metric)
        if recipe_of(metric).is_auc:
            # With scores by class, the same metric is a mean of several AUCs.
            recipes = [recipe_of(metric, request.truth, side, **self._options) for side in (scores, baseline_scores)]
            is_binary = all(recipe.is_auc for recipe in recipes)
            if is_binary and self._confidence.method_for(request, metric.name, "delong", linear=True) == "delong":
                with concerning(metric.name):
                    rows = [request.survey.read(recipe.reader) for recipe in recipes]
                return _Contrast(model, metric, unscored, PairedAuc(request.survey, *rows))
        # Where rows are dropped, the baseline is measured anew on the rows of each model.
        if metric.name not in self._baseline_measures or request.missing == "drop":
            self._baseline_measures[metric.name] = self._plan.add(self._baseline, metric, baseline_scores)
        measures = self._plan.add(model, metric, scores), self._baseline_measures[metric.name]
        if all(map(may_skip_a_class, measures)):
            unscored.append(of_undefined_classes(request.survey, *measures))
        return _Contrast(model, metric, unscored, self._estimates.want(*measures))

    def _paired(self, model: str, metric: Metric) -> tuple[ScoreColumns, ScoreColumns, list[Counter]]:
        """The model's and the baseline's scores, and what counts the rows that only one of them scored.

        Each one's scores are missing wherever the other's are. But a ranked list stays as its own model made it: an
        item without a score is not in it, and a user without a list scores 0.
        """
        request = self._request
        scores = request.models[model]
        others = request.models[self._baseline]
        if isinstance(scores, dict) and isinstance(others, dict) and scores.keys() == others.keys():
            scores = {label: scores[label] for label in others}
        if request.missing != "drop" or metric.per_query:
            return scores, others, []
        is_scored, other_is_scored = (self._is_scored(name, metric) for name in (model, self._baseline))
        unscored = [without_a_score(request.survey, is_scored, other_is_scored)]
        return _only(scores, other_is_scored), _only(others, is_scored), unscored

    def _is_scored(self, model: str, metric: Metric) -> pl.Expr:
        """True for the rows in which nothing is missing that the metric reads of this model, but perhaps the weight."""
        request = self._request
        options = options_for(model, self._options) | {"sample_weight": None}
        reader = recipe_of(metric, request.truth, request.models[model], **options).reader
        return cast(pl.Expr, request.survey.plain_rows(reader).complete)

    def _with_unscored(self, table: pl.DataFrame, counters: list[Counter], findings: Findings) -> pl.DataFrame:
        """The table with `UNSCORED`. A mean over strata has counted the strata in which one model has no value."""
        table = table.with_columns(pl.lit(0, pl.Int64).alias(name) for name in UNSCORED if name not in table)
        for count in counters:
            counts = count(findings)
            if self._request.units["within"]:
                counts = counts.with_columns(pools(self._request, findings).gather(counts[SLICE]).alias(SLICE))
            counts = table[[SLICE]].join(counts.group_by(SLICE).sum(), on=SLICE, how="left", maintain_order="left")
            table = table.with_columns(pl.sum_horizontal(name, counts[name]) for name in UNSCORED)
        return table


def _only(scores: ScoreColumns, is_kept: pl.Expr) -> ScoreColumns:
    """The scores, with nulls for the rows that are not kept."""
    return map_scores(scores, lambda column: pl.when(is_kept).then(column).alias(name_of(column)))
