"""Intervals and tests of mean scores over splits.

Nadeau and Bengio's corrected t-test (Machine Learning 52, 2003) uses the scores alone: the variance of the mean of J
of them is taken to be (1/J + test rows / training rows) times their variance.

The out-of-fold method starts from the variance that the rows show (Bayle et al. 2020). That misses the part that comes
from each row also helping to predict the others, which can be as large again (Bates, Hastie and Tibshirani 2023).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import LEAST_UNITS, ROUNDING
from plframe_eval.uncertainty.delta.margins import critical
from plframe_eval.uncertainty.p_values import Adjust, span, t_tests
from plframe_eval.validation.setting import Setting

SplitMethod: TypeAlias = Literal["auto", "nadeau_bengio"]
_KEYS = ["model", "metric"]
# The next four were set by simulation. A model without skill has twice the variance that its rows show, so luck alone
# gives it a skill of up to about this many of their standard errors.
_LUCK = 3
# With a skill of z errors beyond luck, _NOISY_FIT / (_NOISY_FIT + z²) of the rows' variance is added.
_NOISY_FIT = 2
# The most that the disagreement of rounds adds, over the rows' variance.
_MOST_OF_ROUNDS = 1.5
# About the skewness of squared normal errors. A sample that shows more has probably missed larger errors still.
_LIGHT_TAIL = 2.5


@dataclass(frozen=True, eq=False)
class Splitting:
    """What the intervals need to know of a cross-validation beside its scores."""

    bounds: Mapping[str, Bounds]
    test_to_train: float
    rounds: Sequence[int]
    """By split, which round of folds it belongs to."""
    evidence: pl.DataFrame | None
    """`model` and the columns of `row_evidence`. Where it has no rows, the method is Nadeau and Bengio's."""

    @classmethod
    def of(cls, setting: Setting, evidence: pl.DataFrame | None) -> Self:
        rounds: dict[int, int] = {}
        numbers = [rounds.setdefault(id(split.cells), len(rounds)) for split in setting.plan]
        return cls(setting.bounds, setting.test_to_train, numbers, evidence)


def summary(scores: pl.DataFrame, pooled: pl.DataFrame, splitting: Splitting, ci: float) -> pl.DataFrame:
    """`model, metric, mean, std, lower, upper, method, pooled, n_splits, n_undefined`."""
    value = pl.col("value")
    table = _by_scores(scores, _KEYS, splitting.test_to_train, n_splits=pl.len(), n_undefined=value.null_count())
    if splitting.evidence is not None:
        table = _by_rows(table, scores, _moments(splitting.evidence), splitting.rounds)
    sides = [{name: pair[side] for name, pair in splitting.bounds.items()} for side in (0, 1)]
    least, most = (pl.col("metric").replace_strict(side, return_dtype=pl.Float64) for side in sides)
    table = _with_bounds(table, ci, unbounded=least.is_null() | most.is_null())
    if splitting.evidence is not None:
        table = _around_fixed_models(table, splitting.evidence)
    table = table.join(pooled.select(*_KEYS, pooled=value), _KEYS, "left", maintain_order="left")
    bounds = pl.col("lower", "upper").clip(least.fill_null(-np.inf), most.fill_null(np.inf))
    counts = pl.col("n_splits", "n_undefined").cast(pl.Int64)
    return table.select(*_KEYS, "mean", "std", bounds, pl.when(pl.col("error") > 0).then("method"), "pooled", counts)


def comparison(scores: pl.DataFrame, baseline: str, splitting: Splitting, ci: float, adjust: Adjust) -> pl.DataFrame:
    """Each other model against `baseline`, on the splits where both have a score."""
    first = scores.filter(model=baseline).select("split", "metric", other="value")
    pairs = scores.filter(pl.col("model") != baseline).join(first, on=["split", "metric"], maintain_order="left")
    pairs = pairs.with_columns(own="value", value=pl.col("value") - pl.col("other"))
    own, other = (pl.col(name).filter(pl.col("value").is_not_null()) for name in ("own", "other"))
    size = pl.max_horizontal(pl.col("own", "other").abs()).max()
    table = _by_scores(pairs, _KEYS, splitting.test_to_train, size, value=own.mean(), baseline_value=other.mean())
    if splitting.evidence is not None:
        table = _by_rows(table, pairs, _paired_moments(scores, splitting.evidence, baseline), splitting.rounds)
    spans = {name: span(bounds) for name, bounds in splitting.bounds.items()}
    table = table.with_columns(identical=True, widest=pl.col("metric").replace_strict(spans, return_dtype=pl.Float64))
    tests = t_tests(table, ci, adjust, family="metric")
    return tests.select(
        "model",
        pl.lit(baseline).alias("baseline"),
        *("metric", "value", "baseline_value", "difference", "lower", "upper", "statistic", "p_value", "p_adjusted"),
        pl.col("count").alias("n_splits"),
        pl.when(pl.col("statistic").is_not_null()).then("method"),
        "lower_adjusted",
        "upper_adjusted",
    )


def mean_over_splits(values: pl.DataFrame, keys: Sequence[str], ratio: float, ci: float) -> pl.DataFrame:
    """`*keys, mean, lower, upper` of a `value` per split, by Nadeau and Bengio's method."""
    return _with_bounds(_by_scores(values, keys, ratio), ci, pl.lit(False)).select(*keys, "mean", "lower", "upper")


def _by_scores(
    scores: pl.DataFrame, keys: Sequence[str], ratio: float, size: pl.Expr | None = None, **more: pl.Expr
) -> pl.DataFrame:
    """`mean, std, count`, and Nadeau and Bengio's `error`: 0 if the values never vary, null for a single one."""
    value, count = pl.col("value"), pl.col("count")
    varies = value.max() - value.min() > (1e-14 * value.abs().max() if size is None else ROUNDING * size)
    table = scores.group_by(keys, maintain_order=True).agg(
        mean=value.mean(), std=value.std(), count=value.count().cast(pl.Int64), varies=varies, **more
    )
    error = (pl.col("std") * pl.col("varies") * (1 / count + ratio).sqrt()).fill_nan(None)
    freedoms = dict.fromkeys(["freedom", "plain_freedom"], count - 1.0)
    return table.with_columns(error=error, **freedoms, skew=0.0, heaviness=1.0, method=pl.lit("nadeau_bengio"))


def _moments(evidence: pl.DataFrame) -> pl.DataFrame:
    """By model and metric: `units, variance, skew, lumpiness`, and `refit`, the variance from a noisy fit."""
    variance = pl.col("variance")
    table = _of_deviations(evidence, skill=pl.col("skill").first().fill_null(0))
    beyond_luck = (pl.col("skill").abs() / variance.sqrt() - _LUCK).clip(0)
    return table.with_columns(refit=variance / (1 + beyond_luck**2 / _NOISY_FIT))


def _paired_moments(scores: pl.DataFrame, evidence: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """`_moments` of each other model's difference from the baseline."""
    # Pooled, a model's predictions can show a spread that no fold has, as a different constant in each fold does.
    varying = _by_scores(scores, _KEYS, 0).select(*_KEYS, "varies")
    evidence = evidence.join(varying, on=_KEYS).with_columns(pl.col("deviation") * pl.col("varies"))
    refits = _moments(evidence).select(*_KEYS, pl.col("refit").fill_nan(0))
    first = evidence.filter(model=baseline).select("metric", "unit", other="deviation")
    pairs = evidence.join(first, on=["metric", "unit"]).with_columns(pl.col("deviation") - pl.col("other"))
    table = _of_deviations(pairs).join(refits, on=_KEYS).join(refits.filter(model=baseline), on="metric")
    return table.with_columns(pl.col("refit") + pl.col("refit_right"))


def _of_deviations(evidence: pl.DataFrame, **more: pl.Expr) -> pl.DataFrame:
    offsets, units = pl.col("deviation") - pl.col("deviation").mean(), pl.len().cast(pl.Float64)
    shares = offsets / (offsets**2).sum().sqrt()
    return evidence.group_by(_KEYS).agg(
        units=units,
        variance=(offsets**2).sum() * units / (units - 1),
        skew=(shares**3).sum(),
        lumpiness=((shares**4).sum() - 3 / (units + 2)).clip(0),
        **more,
    )


def _by_rows(table: pl.DataFrame, scores: pl.DataFrame, moments: pl.DataFrame, rounds: Sequence[int]) -> pl.DataFrame:
    """The table, with the out-of-fold method's error in place of the other wherever the rows give one."""
    value, n, variance = pl.col("value"), pl.col("n").cast(pl.Float64), pl.col("variance")
    by_round = scores.group_by(*_KEYS, pl.lit(pl.Series("round", rounds)).gather(pl.col("split"))).agg(
        mean=value.mean(),
        folds=value.count(),
        of_folds=value.var() / value.count(),
        # Every fold has the same say in the mean, however small, and one without a value has none.
        uneven=n.sum() * (1 / n).filter(value.is_not_null()).sum() / value.count() ** 2,
    )
    spreads = (
        by_round.drop_nulls("mean")
        .group_by(_KEYS)
        .agg(pl.col("folds", "of_folds", "uneven").mean(), rounds=pl.len(), of_rounds=pl.col("mean").var().fill_null(0))
    )
    # Two rounds' fits differ by 1 / (folds - 1) of a fit's own noise, and half of that noise is in the rows' variance.
    folds, of_rounds = pl.col("folds"), pl.col("of_rounds")
    shown = (of_rounds * (folds - 1) / 2).clip(upper_bound=_MOST_OF_ROUNDS * variance)
    refit = pl.max_horizontal(pl.col("refit").clip(upper_bound=variance), shown)
    of_rows = (variance + refit) * pl.col("uneven") + of_rounds / pl.col("rounds")
    # Folds that differ more than their rows explain show a dependence that the units miss.
    total = pl.max_horizontal(of_rows, "of_folds")
    share = of_rows / total
    doubt = share / (pl.col("units") - 1) + (1 - share) / (folds - 1)
    found = moments.join(spreads, on=_KEYS).filter(
        pl.col("units") >= LEAST_UNITS, variance > 0, total.is_finite(), folds > 1
    )
    found = found.select(
        *_KEYS,
        "skew",
        heaviness=(pl.col("skew").abs() * pl.col("units").sqrt() / _LIGHT_TAIL).clip(1, 2),
        error=total.sqrt(),
        freedom=1 / (doubt + share * pl.col("lumpiness") / 2),
        plain_freedom=1 / doubt,
        method=pl.lit("out_of_fold"),
    )
    return table.update(found.join(table.filter("varies"), on=_KEYS, how="semi"), on=_KEYS)


def _with_bounds(table: pl.DataFrame, ci: float, unbounded: pl.Expr) -> pl.DataFrame:
    """The table with `lower, upper`. They reach farther on the side to which the units' deviations are skewed.

    Only an `unbounded` metric can have a heavy tail, for which the skew counts up to twice.
    """
    lean = (pl.col("skew").abs() * pl.when(unbounded).then("heaviness").otherwise(1.0)).clip(upper_bound=1)
    t, plain, skew = (table[name].to_numpy() for name in ("freedom", "plain_freedom", "skew"))
    t, plain = critical(t, (1 - ci) / 2), critical(plain, (1 - ci) / 2)
    far = np.maximum(t, plain * np.exp(plain / 2 * table.select(lean).to_series().to_numpy()))
    near = plain * np.maximum(np.exp(-1.25 * np.abs(skew)), 0.5)
    below, above = (pl.Series(np.where(is_far, far, near), nan_to_null=True) for is_far in (skew < 0, skew >= 0))
    mean, error = pl.col("mean"), pl.when(pl.col("error") > 0).then("error")
    return table.with_columns(lower=mean - error * below, upper=mean + error * above)


def _around_fixed_models(table: pl.DataFrame, evidence: pl.DataFrame) -> pl.DataFrame:
    """The table, with out-of-fold bounds that reach at least as far as those of the fitted models, taken as fixed.

    A rare class that happens to look steady does not narrow that interval. Its longer side is stretched to the error
    that includes the fitting. The evidence has one only for metrics with both bounds.
    """
    fixed = evidence.group_by(_KEYS).agg(pl.col("below", "above").first(), fixed=pl.col("error").first())
    stretch = (pl.col("error") / pl.when(pl.col("fixed") > 0).then("fixed")).clip(1).fill_null(1)
    below, above = (
        pl.when(method="out_of_fold").then(
            pl.col(one) * pl.when(pl.col(one) >= pl.col(other)).then(stretch).otherwise(1)
        )
        for one, other in [("below", "above"), ("above", "below")]
    )
    return table.join(fixed, on=_KEYS, how="left", maintain_order="left").with_columns(
        lower=pl.min_horizontal("lower", pl.col("mean") - below),
        upper=pl.max_horizontal("upper", pl.col("mean") + above),
    )
