"""Each later model of a call against the first, on the rows that both scored."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import polars as pl

from plframe_eval.engine.measures import Measure, Measures, options_for
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings
from plframe_eval.engine.within import pools
from plframe_eval.inputs.class_scores import map_scores
from plframe_eval.inputs.columns import name_of
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delong import PLACED_AT_RANDOM, PairedAuc, is_sound
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.estimates import Estimand, Estimates
from plframe_eval.uncertainty.spreads.spread import ONE_OF_A_CLASS
from plframe_eval.uncertainty.strata import StrataEstimates
from plframe_eval.uncertainty.unscored import UNSCORED, may_skip_a_class, of_undefined_classes, without_a_score

ScoreColumns: TypeAlias = pl.Expr | Mapping[Any, pl.Expr]

Counter: TypeAlias = Callable[[Findings], pl.DataFrame]
"""Gives `slice` and `UNSCORED` for one cause."""


@dataclass(frozen=True, eq=False)
class _Contrast:
    """One model against the baseline on one metric."""

    model: str
    metric: Metric
    unscored: list[Counter]
    planned: Estimand | PairedAuc


class Differences:
    """The estimated differences of a request. Creating it plans all that they need."""

    def __init__(self, request: Request, options: Mapping[str, Any], confidence: Confidence) -> None:
        self._request, self._confidence = request, confidence
        self._options = {"sample_weight": request.weight, "missing": request.missing, **options}
        self._plan = Measures(request, options)
        self._estimates = (StrataEstimates if request.units["within"] else Estimates)(request, self._plan, confidence)
        self._baseline, *models = request.models
        self._baselines: dict[str, Measure] = {}
        self._contrasts = [self._contrast(model, metric) for model in models for metric in request.metrics]

    def run(self, found: Findings) -> Iterator[Estimate]:
        """An estimate for each model and then each metric, with `model, baseline` and `UNSCORED`."""
        wanted = [contrast.planned for contrast in self._contrasts if isinstance(contrast.planned, Estimand)]
        estimates = iter(self._estimates.finished(found, wanted))
        for contrast in self._contrasts:
            if isinstance(contrast.planned, PairedAuc):
                estimate = self._by_delong(contrast.planned.table(found), contrast.metric)
            else:
                estimate = next(estimates)
            table = self._with_unscored(estimate.table, contrast.unscored, found)
            yield Estimate(table.with_columns(model=pl.lit(contrast.model), baseline=pl.lit(self._baseline)))

    def _contrast(self, model: str, metric: Metric) -> _Contrast:
        request, survey = self._request, self._request.survey
        scores, baseline_scores, unscored = self._paired(model, metric)
        pair = [scores, baseline_scores] if recipe_of(metric).is_auc else []
        recipes = [recipe_of(metric, request.truth, one, **self._options) for one in pair]
        is_auc = bool(recipes) and all(recipe.is_auc for recipe in recipes)
        if is_auc and self._confidence.method_for(request, metric.name, "delong", linear=True) == "delong":
            rows, baseline_rows = (survey.read(recipe.reader) for recipe in recipes)
            return _Contrast(model, metric, unscored, PairedAuc(survey, rows, baseline_rows))
        if metric.name not in self._baselines or request.missing == "drop":
            self._baselines[metric.name] = self._plan.add(self._baseline, metric, baseline_scores)
        measures = self._plan.add(model, metric, scores), self._baselines[metric.name]
        if all(map(may_skip_a_class, measures)):
            unscored.append(of_undefined_classes(survey, *measures))
        return _Contrast(model, metric, unscored, self._estimates.want(*measures))

    def _paired(self, model: str, metric: Metric) -> tuple[ScoreColumns, ScoreColumns, list[Counter]]:
        """The model's and the baseline's scores, and what counts the rows that only one of them scored.

        Each one's scores are missing wherever the other's are. But a ranked list stays as its own model made it: an
        item without a score is not in it, and a user without a list scores 0.
        """
        request = self._request
        scores, others = request.models[model], request.models[self._baseline]
        if isinstance(scores, dict) and isinstance(others, dict) and scores.keys() == others.keys():
            scores = {label: scores[label] for label in others}
        if request.missing != "drop" or metric.per_query:
            return scores, others, []
        is_scored, other_is_scored = (self._is_scored(name, metric) for name in (model, self._baseline))
        unscored = [without_a_score(request.survey, is_scored, other_is_scored)]
        return _only(scores, other_is_scored), _only(others, is_scored), unscored

    def _is_scored(self, model: str, metric: Metric) -> pl.Expr:
        request = self._request
        options = options_for(model, self._options) | {"sample_weight": None}
        reader = recipe_of(metric, request.truth, request.models[model], **options).reader
        return cast(pl.Expr, request.survey.plain_rows(reader).complete)

    def _with_unscored(self, table: pl.DataFrame, counters: list[Counter], found: Findings) -> pl.DataFrame:
        """A mean over strata already counts the rows of the strata in which only one model has a value."""
        table = table.with_columns(
            pl.lit(0, dtype).alias(name) for name, dtype in UNSCORED.items() if name not in table
        )
        for count in counters:
            counts = count(found)
            if self._request.units["within"]:
                counts = counts.with_columns(pools(self._request, found).gather(counts[SLICE]).alias(SLICE))
            table = table.join(counts.group_by(SLICE).sum(), on=SLICE, how="left", maintain_order="left")
            table = table.with_columns(pl.sum_horizontal(name, f"{name}_right") for name in UNSCORED)
            table = table.drop(f"{name}_right" for name in UNSCORED)
        return table

    def _by_delong(self, table: pl.DataFrame, metric: Metric) -> Estimate:
        """Asked for by name, it is DeLong's test as it stands. Otherwise it allows for a rare class."""
        table = table.with_columns(metric=pl.lit(metric.name), error=pl.col("variance").sqrt())
        if self._confidence.method == "delong":
            return Estimate.of(table.with_columns(freedom=float("inf"), method=pl.lit("delong")), metric.bounds)
        is_normal, rarer = (
            is_sound(pl.col("positives"), pl.col("negatives")),
            pl.min_horizontal("positives", "negatives"),
        )
        return Estimate.of(
            table.with_columns(
                freedom=pl.when(is_normal).then(float("inf")).otherwise(rarer - 1),
                disagreement=PLACED_AT_RANDOM / rarer,
                method=pl.when(is_normal).then(pl.lit("delong")).otherwise(pl.lit("delong-t")),
                reason=pl.when(rarer == 1).then(pl.lit(ONE_OF_A_CLASS)),
            ),
            metric.bounds,
        )


def _only(scores: ScoreColumns, is_kept: pl.Expr) -> ScoreColumns:
    return map_scores(scores, lambda column: pl.when(is_kept).then(column).alias(name_of(column)))
