"""The differences between pairs of a call's models, each a model less its baseline, on the rows that both scored.

A `Request` is a checked call with its rows, and a `Measure` one metric of one model. The `Findings` hold what the first
pass over the rows found, for each slice (the rows of one value of `by=`). An `Estimate` is a table of values with their
standard errors.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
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
from plframe_eval.metrics.recipes import Recipe
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.delong import PairedAuc, paired_errors
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.estimates import Estimand, Estimates
from plframe_eval.uncertainty.stacks import PAIR, MeasureStack, are_stackable
from plframe_eval.uncertainty.stand_ins import has_stand_ins, scarce_key
from plframe_eval.uncertainty.strata import StrataEstimates
from plframe_eval.uncertainty.unscored import (
    UNSCORED,
    Counter,
    may_skip_a_class,
    of_undefined_classes,
    without_a_label,
    without_a_score,
)

ScoreColumns: TypeAlias = pl.Expr | Mapping[Any, pl.Expr]
Pair: TypeAlias = tuple[str, str]
"""The names of a model and of its baseline."""

# A row of an estimate's table, with the copies that its joins and its test make.
_BYTES_PER_TEST = 1024


@dataclass(frozen=True, eq=False)
class _Contrast:
    """One model against its baseline on one metric, or all the pairs as a difference of two stacks."""

    pair: int | MeasureStack
    """The pair's number, or the stack of the pairs' models."""
    metric: Metric
    unscored: list[Counter]
    """What counts the rows for which only one of the two has a value."""
    planned: Estimand | PairedAuc


def all_pairs(models: Sequence[str]) -> list[Pair]:
    """Each model against every earlier one: all against the first, then the rest against the second, and so on."""
    return [(model, baseline) for baseline, model in combinations(models, 2)]


class Differences:
    """The estimated differences of a request. Creating it plans all that they need.

    A model is measured once, however many pairs it is in, unless each pair has rows of its own.
    """

    def __init__(
        self,
        request: Request,
        confidence: Confidence,
        pairs: Sequence[Pair],
        *,
        prefers_delong: bool = True,
        have_same_rows: bool = False,
    ) -> None:
        """Unless it `prefers_delong`, an AUC gets that test only by name, since it sorts the rows anew for each pair.

        With `have_same_rows`, the caller makes sure that `missing="drop"` drops the same rows for every model.
        """
        self._request = request
        self._confidence = confidence
        self._may_use_delong = prefers_delong or confidence.method == "delong"
        self._have_same_rows = have_same_rows or request.missing != "drop"
        self._options = {"sample_weight": request.weight, "missing": request.missing, **request.options}
        self._plan = Measures(request, request.options)
        self._estimates = (StrataEstimates if request.units["within"] else Estimates)(request, self._plan, confidence)
        self._measures: dict[tuple[str, str], Measure] = {}
        self._values: list[Estimand] = []
        self._pairs = pairs
        self._contrasts = [contrast for metric in request.metrics for contrast in self._contrasts_of(metric)]

    def want_values(self) -> None:
        """Also plan each model's own estimate of each metric, from the same measures."""
        request = self._request
        measures = [self._measure(model, metric) for model in request.models for metric in request.metrics]
        self._values = list(map(self._estimates.want, measures))

    def run(self, findings: Findings) -> tuple[Estimate, list[Estimate]]:
        """The differences by pair and then by metric, with `model, baseline` and `UNSCORED`; and any wanted values."""
        if any(isinstance(contrast.pair, MeasureStack) for contrast in self._contrasts):
            n_pairs = len(self._pairs)
            n_slices = len(findings.slices)
            purpose = f"for {n_pairs:,} pairs of models in each of {n_slices:,} slices or strata"
            findings.workers.budget.require(n_pairs * n_slices * _BYTES_PER_TEST, purpose, ", or pass fewer models")
        wanted = [contrast.planned for contrast in self._contrasts if isinstance(contrast.planned, Estimand)]
        estimates = iter(self._estimates.finished(findings, wanted + self._values))
        tables = []
        for contrast in self._contrasts:
            if isinstance(contrast.planned, PairedAuc):
                table = contrast.planned.table(findings).with_columns(metric=pl.lit(contrast.metric.name))
                table = paired_errors(table, is_classic=self._confidence.method == "delong")
                table = Estimate.of(table, contrast.metric.bounds).table
            else:
                table = next(estimates).table
            table = self._with_unscored(table, contrast.unscored, findings)
            if isinstance(contrast.pair, MeasureStack):
                tables.append(contrast.pair.unstacked(table))
            else:
                tables.append(table.with_columns(pl.lit(contrast.pair, pl.Int64).alias(PAIR)))
        table = pl.concat(tables, how="diagonal_relaxed").sort(PAIR, maintain_order=True)
        names = pl.DataFrame(self._pairs, ["model", "baseline"], orient="row")[table[PAIR]]
        return Estimate(table.with_columns(names)), list(estimates)

    def _contrasts_of(self, metric: Metric) -> list[_Contrast]:
        """Plan the metric's differences: as one, where the pairs outnumber the models and their rows are the same."""
        request = self._request
        models = list(request.models)
        has_many_pairs = len(self._pairs) >= len(models)
        # Each pair has a correction of its own from any stand-ins.
        may_stack = has_many_pairs and (self._have_same_rows or metric.per_query) and not has_stand_ins(request)
        if may_stack and not self._delong_recipes(metric, list(map(self._scores, models))):
            members = [self._measure(model, metric) for model in models]
            if are_stackable(members) and not any(map(may_skip_a_class, members)):
                stacks = [
                    MeasureStack.of(members, list(map(models.index, side))) for side in zip(*self._pairs, strict=True)
                ]
                return [_Contrast(stacks[0], metric, [], self._estimates.want(*stacks))]
        return [self._contrast(number, metric) for number in range(len(self._pairs))]

    def _delong_recipes(self, metric: Metric, scores: Sequence[ScoreColumns]) -> list[Recipe]:
        """The metric's recipes for these scores if DeLong's test is to compare them, and otherwise none."""
        request = self._request
        if not (self._may_use_delong and recipe_of(metric).is_auc):
            return []
        # With scores by class, the same metric is a mean of several AUCs.
        recipes = [recipe_of(metric, request.truth, side, **self._options) for side in scores]
        is_binary = all(recipe.is_auc for recipe in recipes)
        is_chosen = is_binary and self._confidence.method_for(request, metric.name, "delong", linear=True) == "delong"
        return recipes if is_chosen else []

    def _contrast(self, number: int, metric: Metric) -> _Contrast:
        """Plan one pair's difference: by DeLong's test for a plain AUC, and otherwise as any other estimate."""
        request = self._request
        pair = self._pairs[number]
        sides = list(map(self._scores, pair))
        unscored = []
        # A ranked list stays as its own model made it: an item without a score is not in it, and a user without a list
        # scores 0. Otherwise each model's scores are missing wherever the other's are.
        has_own_rows = not (self._have_same_rows or metric.per_query)
        if has_own_rows:
            are_scored = [self.is_scored(model, metric) for model in pair]
            unscored.append(without_a_score(request.survey, *are_scored))
            sides = list(map(_only, sides, reversed(are_scored)))
        if recipes := self._delong_recipes(metric, sides):
            with concerning(metric.name):
                rows = [request.survey.read(recipe.reader) for recipe in recipes]
            return _Contrast(number, metric, unscored, PairedAuc(request.survey, *rows))
        if has_own_rows:
            measures = [self._plan.add(model, metric, side) for model, side in zip(pair, sides, strict=True)]
        else:
            measures = [self._measure(model, metric) for model in pair]
        planned = self._estimates.want(*measures)
        # With stand-ins, the estimand's own measures are those of the labelled rows.
        if all(scarce_key(model) in request.carried for model in pair):
            unscored.append(without_a_label(request.survey, measures[0].rows.n, *planned.measures))
        if all(map(may_skip_a_class, measures)):
            unscored.append(of_undefined_classes(request.survey, *planned.measures))
        return _Contrast(number, metric, unscored, planned)

    def _measure(self, model: str, metric: Metric) -> Measure:
        """The model's measure on all the rows that it scored, which is planned only once."""
        if (model, metric.name) not in self._measures:
            self._measures[model, metric.name] = self._plan.add(model, metric, self._scores(model))
        return self._measures[model, metric.name]

    def _scores(self, model: str) -> ScoreColumns:
        """The model's scores, with any classes in the order of the first model's."""
        scores = self._request.models[model]
        first = next(iter(self._request.models.values()))
        if isinstance(scores, dict) and isinstance(first, dict) and scores.keys() == first.keys():
            return {label: scores[label] for label in first}
        return scores

    def is_scored(self, model: str, metric: Metric) -> pl.Expr:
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
