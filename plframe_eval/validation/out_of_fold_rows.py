"""What the out-of-fold rows say about the standard error of one model's mean scores over the splits.

The predictions of all splits are pooled, and each metric gets a *stored estimate*: a row with its value, its standard
`error`, its margins `below` and `above`, and a list of `deviations`, which say how far the rows of each independent
`unit` (a row or a group) and of each `period` move it. A `Scorer` computes metrics of predictions, and `Dependence`
says which rows form a unit, and what their times are.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.evaluation.stored_estimates import as_lists, stored_estimates
from plframe_eval.inputs.columns import Columns, as_expr, unused_name
from plframe_eval.metrics.declaration import Metric, recipe_of
from plframe_eval.metrics.formulas.deviances import rmsle
from plframe_eval.metrics.formulas.forecast_errors import rmsse
from plframe_eval.metrics.formulas.regression import rmse
from plframe_eval.models.predictor import PREDICTION
from plframe_eval.uncertainty.variance.units import DEVIATION, PERIOD, ROWS, UNIT
from plframe_eval.uncertainty.variance.variability import LEAST_UNITS, NO_VARIANCE, PERFECT_ORDER
from plframe_eval.validation.dependence import Dependence, Fitting
from plframe_eval.validation.scoring import Scorer

# More rows than this are shuffled at random, which needs no sort, and is even enough by then.
_MOST_SORTED = 2**16
_ROOTS_OF_MEANS = (rmse, rmsle, rmsse)
# A row moves a root of a mean in inverse proportion to that root. So if the splits' roots are within this ratio of each
# other, a row's pooled deviation is as near to that within its split.
_LEVEL_RATIO = 1.05
# Of all numbers, the multiples of this one fill the range from 0 to 1 most evenly, in their fractional parts.
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class OutOfFoldRows:
    """One model's predictions, with `row` and `split`, and what is needed to score them."""

    predictions: pl.DataFrame
    scorer: Scorer
    extras: Mapping[str, str]
    """The columns of what else the model predicts, such as a label or a range, by their usual names."""
    dependence: Dependence
    ci: float
    by: Sequence[str] = ()
    """Columns that tell several cross-validations apart, so that a simulation can judge them all at once."""
    level: Collection[str] = ()
    """The call's `level_metrics`, which need no deviations by split."""

    def evidence(self, scores: pl.DataFrame, pooled: pl.DataFrame, fitting: Fitting) -> pl.DataFrame:
        """`*by` and each metric's stored estimate, with what a mean of the `scores` over the splits needs besides.

        That is `fitting`; `skill`, how far shuffling the predictions moves the `pooled` value; `may_hide_groups`; and
        `is_by_split`, whether the deviations are already those of the mean.
        """
        table = self._estimates(self.predictions, self.scorer.metrics)
        if self.predictions["row"].n_unique() < self.predictions.height and self.dependence.times is None:
            # Several tests of a row would hide how few rows a class has, so the margins of its first test count too.
            is_first = pl.struct(*self.by, "row").is_first_distinct()
            first = self._estimates(self.predictions.filter(is_first), self.scorer.metrics)
            first = self._beside(table.select(self._keys), first)
            table = table.with_columns(
                pl.max_horizontal(name, first[name]) for name in ("below", "above", "disagreement")
            )
        table = self._with_deviations_by_split(table, scores).drop("value")
        if not self.dependence.tested_rows_train:
            fitting = "none"
        if fitting == "none":
            table = table.with_columns(skill=pl.lit(None, pl.Float64))
        else:
            table = self._beside(table, self._skills(pooled))
        return table.with_columns(fitting=pl.lit(fitting), may_hide_groups=self.dependence.may_hide_groups)

    @property
    def _keys(self) -> list[str]:
        return [*self.by, "metric"]

    def _beside(self, table: pl.DataFrame, more: pl.DataFrame) -> pl.DataFrame:
        return table.join(more, on=self._keys, how="left", maintain_order="left")

    def _estimates(self, predictions: pl.DataFrame, metrics: Sequence[Metric], *more_by: str) -> pl.DataFrame:
        """The stored estimates of the metrics on these predictions: pooled, or sliced by more columns."""
        unit, time = (unused_name(name, predictions.columns) for name in ("unit", "time"))
        predictions = predictions.with_columns(self.dependence.units[predictions["row"]].alias(unit))
        measure = partial(stored_estimates, ci=self.ci)
        if self.dependence.times is not None:
            predictions = predictions.with_columns(self.dependence.times[predictions["row"]].alias(time))
            measure = partial(measure, time=time, crossed=self.dependence.has_groups)

        def estimated(frame: pl.DataFrame, some: Sequence[Metric], cluster: Columns) -> pl.DataFrame:
            scorer = replace(self.scorer, metrics=some, measure=partial(measure, cluster=cluster))
            return self._scores(scorer, frame, *more_by)

        tables = []
        others = [metric for metric in metrics if not metric.per_query]
        if of_lists := [metric for metric in metrics if metric.per_query]:
            # A list that lies in several units ties them together, so then the lists are the units.
            lists = pl.struct(map(as_expr, self.scorer.query))
            is_cut = predictions.select((as_expr(unit).n_unique().over(lists) > 1).any()).item()
            tables.append(estimated(predictions, of_lists, self.scorer.query if is_cut else unit))
        of_order = [metric for metric in others if metric.takes == "score"]
        varies_in_a_split = (pl.col(PREDICTION) != pl.first(PREDICTION).over(*self.by, "split")).any()
        if of_order and not self.predictions.select(varies_in_a_split).item():
            # Pooled, a different constant for each split would show an order that no split has.
            tables.append(estimated(predictions.with_columns(pl.first(PREDICTION)), of_order, unit))
            others = [metric for metric in others if metric.takes != "score"]
        return pl.concat([*tables, estimated(predictions, others, unit)] if others else tables)

    def _with_deviations_by_split(self, pooled: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
        """The `pooled` estimates, with the deviations of the mean over splits where those differ from their own.

        They do if the splits are unlike, and the metric is no plain mean of rows: a pooled AUC also ranks one month's
        rows against another's. Splits that are too small for an error of their own, as their `scores` show, leave the
        pooled deviations. The choice must not go by one model's values, or a comparison would subtract two kinds.
        """
        metrics = [
            metric for metric in self.scorer.metrics if not (_is_mean_of_rows(metric) or metric.name in self.level)
        ]
        are_alike = self.dependence.times is None and not self.dependence.may_hide_groups
        if are_alike or not metrics or scores["split"].n_unique() == 1 or (scores["n"] < LEAST_UNITS).any():
            return pooled.with_columns(is_by_split=False)
        splits = self._estimates(self.predictions, metrics, "split").drop_nulls("value")
        of_mean = self._beside(pooled.select(self._keys), _deviations_of_mean(splits, self._keys))["deviations"]
        return pooled.with_columns(pl.coalesce(of_mean, "deviations"), is_by_split=of_mean.is_not_null())

    def _skills(self, pooled: pl.DataFrame) -> pl.DataFrame:
        """Each metric's `skill`: its `pooled` value less that of the same predictions shuffled."""
        order = _shuffle(self.predictions, self.scorer.task.target, self.by)
        predicted = {PREDICTION, *self.extras.values()}
        shuffled = self.predictions.with_columns(self.predictions[name].gather(order) for name in predicted)
        both = pooled.join(self._scores(self.scorer, shuffled), on=self._keys)
        return both.select(*self._keys, skill=pl.col("value") - pl.col("value_right"))

    def _scores(self, scorer: Scorer, predictions: pl.DataFrame, *more_by: str) -> pl.DataFrame:
        by: Any = [*self.by, *more_by] or None
        return scorer.scores(predictions, [PREDICTION], by=by, extras=self.extras, lists_within="split")


def level_metrics(metrics: Sequence[Metric], scores: pl.DataFrame) -> set[str]:
    """The names of the roots of means, such as RMSE, in which each model `scores` nearly the same on all its splits."""
    is_level = pl.max("value") <= _LEVEL_RATIO * pl.min("value")
    uneven = scores.group_by("model", "metric").agg(is_level=is_level).remove("is_level")["metric"]
    return {metric.name for metric in metrics if metric.function in _ROOTS_OF_MEANS}.difference(uneven)


def _is_mean_of_rows(metric: Metric) -> bool:
    return metric.per_query or recipe_of(metric).is_mean


def _deviations_of_mean(splits: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The `keys` and the `deviations` of the mean over the splits, from the splits' own stored estimates."""
    # Any other reason for having no interval leaves a split's deviations unknown, and so those of the mean.
    splits = splits.filter(pl.col("reason").is_in([NO_VARIANCE, PERFECT_ORDER]).all().over(keys))
    distance = pl.col("value") - pl.mean("value").over(keys)
    rows = splits.select(*keys, "split", "deviations", distance=distance, n_splits=pl.len().over(keys))
    rows = rows.explode("deviations", empty_as_null=False).unnest("deviations")
    # Rows move their own split's value, and have their part in its distance from the mean.
    part = pl.col(ROWS) / pl.sum(ROWS).over(*keys, "split", pl.col(UNIT).is_null())
    rows = rows.with_columns((pl.col(DEVIATION) + part * pl.col("distance")) / pl.col("n_splits"))
    return as_lists(rows.group_by(*keys, UNIT, PERIOD).agg(pl.sum(DEVIATION, ROWS)), keys)


def _shuffle(predictions: pl.DataFrame, target: str, by: Sequence[str]) -> pl.Series:
    """An order of the predictions in which they say nothing of the target, within each value of `by`.

    Multiples of the golden ratio deal them evenly over the target's ranks, so that their score is free of chance.
    """
    if not by and predictions.height > _MOST_SORTED:
        return pl.Series(np.random.default_rng(0).permutation(predictions.height))
    by_target, by_prediction = (
        predictions.select(order=pl.arg_sort_by(*by, as_expr(name), maintain_order=True)).to_series()
        for name in (target, PREDICTION)
    )
    dealt = predictions[by_target].select(pl.arg_sort_by(*by, pl.int_range(pl.len()) * _GOLDEN % 1)).to_series()
    return by_prediction.gather(by_target.gather(dealt).arg_sort())
