"""Intervals and tests over splits, by Nadeau and Bengio's corrected resampled t-test (Machine Learning 52, 2003).

Splits share training rows, so their scores are correlated. The variance of the mean of J of them is taken to be
(1/J + test rows / training rows) times their variance. No number of repeats removes the second term.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.p_values import Adjust, adjusted

METHOD = "nadeau_bengio"


def summary(
    scores: pl.DataFrame, pooled: pl.DataFrame, bounds: Mapping[str, Bounds], ratio: float, ci: float
) -> pl.DataFrame:
    """`model, metric, mean, std, lower, upper, method, pooled, n_splits, n_undefined`."""
    value, keys = pl.col("value"), ["model", "metric"]
    table = scores.group_by(keys, maintain_order=True).agg(
        mean=value.mean(),
        std=value.std(),
        count=value.count(),
        varies=value.max() - value.min() > 1e-14 * value.abs().max(),
        n_splits=pl.len().cast(pl.Int64),
        n_undefined=value.null_count().cast(pl.Int64),
    )
    table = _with_interval(table, "mean", ratio, ci)
    least, most = _limits(bounds)
    return table.join(pooled.select(*keys, pooled=value), on=keys, how="left", maintain_order="left").select(
        *keys, "mean", "std", pl.col("lower", "upper").clip(least, most), "method", "pooled", "n_splits", "n_undefined"
    )


def comparison(
    scores: pl.DataFrame, baseline: str, bounds: Mapping[str, Bounds], ratio: float, ci: float, adjust: Adjust
) -> pl.DataFrame:
    """Each other model against `baseline`, on the splits where both have a score."""
    from scipy.special import stdtr

    first = scores.filter(pl.col("model") == baseline).select("split", "metric", baseline_value="value")
    pairs = scores.filter(pl.col("model") != baseline).join(first, on=["split", "metric"], maintain_order="left")
    difference = pl.col("value") - pl.col("baseline_value")
    rounding = 1e-12 * pl.max_horizontal(pl.col("value", "baseline_value").abs()).max()
    table = pairs.group_by("model", "metric", maintain_order=True).agg(
        pl.col("value", "baseline_value").filter(difference.is_not_null()).mean(),
        difference=difference.mean(),
        std=difference.std(),
        count=difference.count().cast(pl.Int64),
        varies=difference.max() - difference.min() > rounding,
        same=(difference.abs().max() <= rounding) & (difference.count() > 1),
    )
    table = _with_interval(table, "difference", ratio, ci)
    least, most = _limits(bounds)
    table = table.with_columns(pl.col("lower", "upper").clip(least - most, most - least))
    statistic = pl.when("same").then(0.0).otherwise(pl.col("difference") / pl.col("error"))
    table = table.with_columns(statistic=statistic, method=pl.when("same").then(pl.lit(METHOD)).otherwise("method"))
    p_values = 2 * stdtr(table["count"].to_numpy() - 1, -np.abs(table["statistic"].to_numpy()))
    return table.with_columns(p_value=pl.Series(p_values, nan_to_null=True)).select(
        "model",
        pl.lit(baseline).alias("baseline"),
        "metric",
        "value",
        "baseline_value",
        "difference",
        pl.when("same").then("difference").otherwise("lower").alias("lower"),
        pl.when("same").then("difference").otherwise("upper").alias("upper"),
        "statistic",
        "p_value",
        adjusted(pl.col("p_value"), adjust).over("metric").alias("p_adjusted"),
        pl.col("count").alias("n_splits"),
        "method",
    )


def _limits(bounds: Mapping[str, Bounds]) -> list[pl.Expr]:
    """The least and the greatest value of each row's metric."""
    sides = [
        {name: beyond if pair[side] is None else float(pair[side] or 0) for name, pair in bounds.items()}
        for side, beyond in enumerate([-np.inf, np.inf])
    ]
    return [pl.col("metric").replace_strict(side, return_dtype=pl.Float64) for side in sides]


def _with_interval(table: pl.DataFrame, centre: str, ratio: float, ci: float) -> pl.DataFrame:
    """Scores that never vary, or a single one, say nothing about their spread, and get no interval."""
    from scipy.special import stdtrit

    quantile = pl.Series(stdtrit(table["count"].to_numpy() - 1.0, (1 + ci) / 2), nan_to_null=True)
    error = pl.when("varies").then(pl.col("std") * (1 / pl.col("count") + ratio).sqrt()).fill_nan(None)
    return table.with_columns(
        error=error,
        lower=pl.col(centre) - error * quantile,
        upper=pl.col(centre) + error * quantile,
        method=pl.when(error.is_not_null()).then(pl.lit(METHOD)),
    )
