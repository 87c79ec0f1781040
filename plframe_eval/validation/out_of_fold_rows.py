"""What the out-of-fold rows say about the error of one model's mean scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.evaluation.stored_estimates import stored_estimates
from plframe_eval.inputs.columns import Columns, as_expr, unused_name
from plframe_eval.metrics.declaration import Metric, is_declared, recipe_of
from plframe_eval.models.predictor import PREDICTION
from plframe_eval.uncertainty.spreads.spread import LEAST_UNITS, NO_SPREAD, PERFECT_ORDER
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, ROWS
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT
from plframe_eval.validation.dependence import Dependence, Fitting
from plframe_eval.validation.scoring import Scorer

# More rows than this are shuffled at random, which needs no sort.
_MOST_SORTED = 2**16
# Within this many of its errors of the mean over splits, a pooled value is taken to vary as that mean does.
_NEAR = 0.25
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True, eq=False)
class OutOfFoldRows:
    """One model's predictions. `extras` are as for `Scorer.scores`, and `by` may part several cross-validations."""

    predictions: pl.DataFrame
    scorer: Scorer
    extras: Mapping[str, str]
    dependence: Dependence
    ci: float
    by: str | None = None

    def evidence(self, scores: pl.DataFrame, pooled: pl.DataFrame, fitting: Fitting) -> pl.DataFrame:
        """`[by,]` and the stored estimate of each metric of all the predictions, with what a mean over splits adds.

        That is `fitting`; `skill`, how far shuffling the predictions moves the `pooled` value; `may_hide_groups`; and
        `is_by_split`, whether the deviations are already those of the mean.
        """
        table = self._estimates(self.predictions)
        if self.predictions["row"].n_unique() < self.predictions.height and self.dependence.times is None:
            table = self._at_least_as_wide_as_one_round(table)
        table = self._with_deviations_by_split(table, scores).drop("value")
        if not self.dependence.tested_rows_train:
            fitting = "none"
        skills = (
            self._skills(pooled) if fitting != "none" else pooled.select(*self._keys, skill=pl.lit(None, pl.Float64))
        )
        table = table.join(skills, on=self._keys, how="left", maintain_order="left")
        return table.with_columns(fitting=pl.lit(fitting), may_hide_groups=self.dependence.may_hide_groups)

    @property
    def _keys(self) -> list[str]:
        return [*filter(None, [self.by]), "metric"]

    def _estimates(self, predictions: pl.DataFrame, *, by_split: bool = False) -> pl.DataFrame:
        rows, times = predictions["row"], self.dependence.times
        unit, time = (unused_name(name, predictions.columns) for name in ("unit", "time"))
        predictions = predictions.with_columns(self.dependence.units[rows].alias(unit))
        in_time: dict[str, Any] = {}
        if times is not None:
            predictions = predictions.with_columns(times[rows].alias(time))
            in_time = {"time": time, "crossed": self.dependence.has_groups}

        def estimated(frame: pl.DataFrame, metrics: Sequence[Metric], cluster: Columns) -> pl.DataFrame:
            measure = partial(stored_estimates, cluster=cluster, ci=self.ci, **in_time)
            return self._scores(replace(self.scorer, metrics=metrics, measure=measure), frame, by_split=by_split)

        of_lists = [metric for metric in self.scorer.metrics if metric.per_query]
        of_order = [metric for metric in self.scorer.metrics if metric.takes == "score" and not metric.per_query]
        others = [metric for metric in self.scorer.metrics if metric not in [*of_lists, *of_order]]
        tables = []
        if of_lists:
            # A list that lies in several units ties them together, so then the lists are the units.
            lists = pl.struct(map(as_expr, self.scorer.query))
            is_cut = predictions.select((as_expr(unit).n_unique().over(lists) > 1).any()).item()
            tables.append(estimated(predictions, of_lists, self.scorer.query if is_cut else unit))
        if of_order and self._is_constant_in_each_split():
            # Pooled, a different constant for each split would show an order that no split has.
            tables.append(estimated(predictions.with_columns(pl.first(PREDICTION)), of_order, unit))
        else:
            others += of_order
        return pl.concat([*tables, estimated(predictions, others, unit)] if others else tables)

    def _is_constant_in_each_split(self) -> bool:
        differs = pl.col(PREDICTION) != pl.first(PREDICTION).over(*self._keys[:-1], "split")
        return not self.predictions.select(differs.any()).item()

    def _at_least_as_wide_as_one_round(self, table: pl.DataFrame) -> pl.DataFrame:
        """Several tests of a row would hide how few rows a class has, so the margins of its first test count too."""
        is_first = pl.struct(*self._keys[:-1], "row").is_first_distinct()
        sizes = ["below", "above", "disagreement"]
        first = self._estimates(self.predictions.filter(is_first)).select(*self._keys, *sizes)
        table = table.join(first, on=self._keys, how="left", suffix=" of one", maintain_order="left")
        larger = (pl.max_horizontal(size, f"{size} of one") for size in sizes)
        return table.with_columns(larger).drop(f"{size} of one" for size in sizes)

    def _with_deviations_by_split(self, pooled: pl.DataFrame, scores: pl.DataFrame) -> pl.DataFrame:
        """The table, with the deviations of the mean over splits where those differ from the pooled metric's.

        They do if the splits are unlike, and the metric is no plain mean of rows: a pooled AUC also ranks one month's
        rows against another's, and so lies far from the mean of the splits' `scores`.
        Splits that are too small for an error of their own leave the pooled deviations.
        """
        means = pooled.join(scores.group_by(self._keys).agg(mean=pl.mean("value")), on=self._keys)
        is_near = (pl.col("value") - pl.col("mean")).abs() <= _NEAR * pl.col("error")
        far = means.filter(~is_near.fill_null(False))["metric"]
        metrics = [metric for metric in self.scorer.metrics if metric.name in far and not _is_mean_of_rows(metric)]
        are_alike = self.dependence.times is None and not self.dependence.may_hide_groups
        if are_alike or not metrics or scores["split"].n_unique() == 1 or (scores["n"] < LEAST_UNITS).any():
            return pooled.with_columns(is_by_split=False)
        splits = replace(self, scorer=replace(self.scorer, metrics=metrics))._estimates(self.predictions, by_split=True)
        means = _deviations_of_mean(splits.drop_nulls("value"), self._keys)
        table = pooled.join(means, on=self._keys, how="left", maintain_order="left")
        deviations = pl.coalesce("of mean", "deviations").alias("deviations")
        return table.with_columns(deviations, is_by_split=pl.col("of mean").is_not_null()).drop("of mean")

    def _skills(self, pooled: pl.DataFrame) -> pl.DataFrame:
        order = _shuffle(self.predictions, self.scorer.task.target, self.by)
        made = {PREDICTION, *self.extras.values()}
        shuffled = self.predictions.with_columns(self.predictions[name].gather(order) for name in made)
        by_chance = self._scores(self.scorer, shuffled).select(*self._keys, chance="value")
        return pooled.join(by_chance, on=self._keys).select(*self._keys, skill=pl.col("value") - pl.col("chance"))

    def _scores(self, scorer: Scorer, predictions: pl.DataFrame, *, by_split: bool = False) -> pl.DataFrame:
        by: Any = [*self._keys[:-1], *["split"] * by_split] or None
        return scorer.scores(predictions, [PREDICTION], by=by, extras=self.extras, lists_within="split")


def _is_mean_of_rows(metric: Metric) -> bool:
    return metric.per_query or (is_declared(metric) and recipe_of(metric).is_mean)


def _deviations_of_mean(splits: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """The keys and the deviations `of mean`, from the stored estimates of the splits that have a value."""
    has_deviations = pl.col("reason").is_null() | pl.col("reason").is_in([NO_SPREAD, PERFECT_ORDER])
    splits = splits.filter(has_deviations.all().over(keys))
    splits = splits.with_columns(share=1 / pl.len().over(keys), distance=pl.col("value") - pl.mean("value").over(keys))
    cells = splits.select(*keys, "split", "share", "distance", "deviations").explode("deviations", empty_as_null=False)
    cells = cells.unnest("deviations")
    # Rows move their own split's value, and have their part in its distance from the mean.
    part = pl.col(ROWS) / pl.sum(ROWS).over(*keys, "split", pl.col(UNIT).is_null())
    cells = cells.with_columns((pl.col(DEVIATION) + part * pl.col("distance")) * pl.col("share"))
    sums = cells.group_by(*keys, UNIT, PERIOD).agg(pl.sum(DEVIATION, ROWS)).sort(*keys, UNIT, PERIOD)
    return sums.group_by(keys).agg(pl.struct(UNIT, PERIOD, DEVIATION, ROWS).alias("of mean"))


def _shuffle(predictions: pl.DataFrame, target: str, by: str | None) -> pl.Series:
    """An order of the predictions in which they say nothing of the target.

    Multiples of the golden ratio spread them evenly over the target's ranks, so that no luck is left in their score.
    """
    slices = [] if by is None else [as_expr(by)]
    if not slices and predictions.height > _MOST_SORTED:
        return pl.Series(np.random.default_rng(0).permutation(predictions.height))
    by_target, by_prediction = (
        predictions.select(pl.arg_sort_by(*slices, as_expr(name), maintain_order=True)).to_series()
        for name in (target, PREDICTION)
    )
    turn = pl.int_range(pl.len()) * _GOLDEN % 1
    spread = predictions[by_target].select(pl.arg_sort_by(*slices, turn)).to_series()
    return by_prediction.gather(by_target.gather(spread).arg_sort())
