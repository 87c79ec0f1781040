"""Intervals and tests of a cross-validation's mean scores over its splits.

They start from the estimate that the out-of-fold rows give for the fitted models (Bayle et al. 2020). That is widened
for uneven splits, for time, for splits that differ more than their rows explain, and for each row also helping to
predict the others.

By name there is also Nadeau and Bengio's (2003) corrected t-test, which uses the scores alone: the variance of the mean
of J of them is taken to be (1/J + test rows / training rows) times their variance.

`scores` has `model, metric, split, value, n`. The *evidence* is what each model's out-of-fold rows say about each
metric, as a stored `Estimate`: a table of values with their `Variability` (standard errors and degrees of freedom), and
their *deviations*, which say how far each row or group moves them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import require_level
from plframe_eval.evaluation.stored_estimates import STORED, restored
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.p_values import Adjust, paired_tests
from plframe_eval.uncertainty.rank_ranges import RANKING, with_ranks
from plframe_eval.uncertainty.variance.margins import critical
from plframe_eval.uncertainty.variance.time_dependence import widened_for_time
from plframe_eval.uncertainty.variance.units import DEVIATION, PERIOD, ROWS, UNIT
from plframe_eval.uncertainty.variance.variability import (
    NO_VARIANCE,
    PERFECT_ORDER,
    ROUNDING,
    Variability,
    finite_or_zero,
    floats,
)
from plframe_eval.validation.setting import Setting

SplitMethod: TypeAlias = Literal["auto", "nadeau_bengio"]
_KEYS = ["model", "metric"]
_SCORE = pl.col("value")
# How the scores of a mean's splits vary, where they have a value.
_OF_SCORES = {"std": _SCORE.std(), "n_scores": _SCORE.count().cast(pl.Int64)}

# That rows help to predict each other adds up to as much variance again as they show (Bates, Hastie and Tibshirani
# 2023). Only many more fits could measure how much, so three rules of thumb, set by simulation, give that share.
#
# A model without skill gets the whole of it. By chance alone, its score can lie this many standard errors from that of
# the same predictions shuffled.
_ERRORS_BY_CHANCE = 3
# At z standard errors beyond that, the share falls to _HALVED_AT / (_HALVED_AT + z²).
_HALVED_AT = 2
# Trees and other flexible models follow their training rows however skilled they are. They get at least this share.
_LEAST_IF_FLEXIBLE = 0.5


@dataclass(frozen=True, eq=False)
class Splitting:
    """What the intervals need to know of a cross-validation beside its scores."""

    bounds: Mapping[str, Bounds]
    """By metric, the least and the greatest value that it can have."""
    test_to_train: float
    """The test rows of a split over its training rows."""
    rounds: Sequence[int]
    """By split, which round of folds it belongs to. A round tests each row once."""
    evidence: pl.DataFrame | None
    """`model` and the columns of `OutOfFoldRows.evidence`; None for Nadeau and Bengio's method."""

    @classmethod
    def of(cls, setting: Setting, evidence: pl.DataFrame | None) -> Self:
        # The splits of one round share the object that assigns rows to folds.
        rounds: dict[int, int] = {}
        numbers = [rounds.setdefault(id(split.cells), len(rounds)) for split in setting.plan]
        return cls(setting.bounds, setting.test_to_train, numbers, evidence)


@np.errstate(all="ignore")
def summary(scores: pl.DataFrame, pooled: pl.DataFrame, splitting: Splitting, ci: float) -> pl.DataFrame:
    """`model, metric, mean, std, lower, upper, method, pooled, n_splits, n_undefined`.

    `pooled` has each metric's `value` on all the out-of-fold rows together.
    """
    confidence = Confidence(require_level(ci))
    means = scores.group_by(_KEYS, maintain_order=True).agg(
        _SCORE.mean(), **_OF_SCORES, n_splits=pl.len(), n_undefined=_SCORE.null_count()
    )
    if splitting.evidence is None:
        estimate = _nadeau_bengio(_with_bounds(means, splitting.bounds), splitting.test_to_train, confidence)
    else:
        rows = _of_rows(means, splitting.evidence)
        wide = _over_splits(rows, rows.variability, scores, splitting, _share_by_skill(rows))
        estimate = rows.widened(wide, confidence.tail)
    table = estimate.intervals(confidence).join(
        pooled.select(*_KEYS, pooled=_SCORE), _KEYS, "left", maintain_order="left"
    )
    method = pl.when(_SCORE.is_not_null()).then("method")
    counts = pl.col("n_splits", "n_undefined").cast(pl.Int64)
    return table.select(*_KEYS, _SCORE.alias("mean"), "std", "lower", "upper", method, "pooled", counts)


def comparison(scores: pl.DataFrame, baseline: str, splitting: Splitting, ci: float, adjust: Adjust) -> pl.DataFrame:
    """The test of each other model against `baseline`, on the splits where both have a score."""
    confidence = Confidence(require_level(ci))
    of_baseline = scores.filter(model=baseline).select("split", "metric", baseline_value=_SCORE)
    pairs = scores.filter(pl.col("model") != baseline).join(of_baseline, on=["split", "metric"], maintain_order="left")
    pairs = pairs.with_columns(_SCORE - pl.col("baseline_value"), model_value=_SCORE)
    means = pairs.group_by(_KEYS, maintain_order=True).agg(
        pl.col("model_value", "baseline_value").filter(_SCORE.is_not_null()).mean(), **_OF_SCORES
    )
    means = means.with_columns(value="model_value", is_copy=False)
    if splitting.evidence is None:
        estimate = _nadeau_bengio(_with_bounds(means, splitting.bounds), splitting.test_to_train, confidence)
    else:
        both = _of_rows(pl.concat([means, means.with_columns(model=pl.lit(baseline))]), splitting.evidence)
        estimate = _difference_of_rows(both, pairs, splitting)
    return paired_tests(estimate, confidence, adjust, family="metric").select(
        "model",
        pl.lit(baseline).alias("baseline"),
        *("metric", "value", "baseline_value", "difference", "lower", "upper", "statistic", "p_value", "p_adjusted"),
        pl.col("n_scores").alias("n_splits"),
        pl.when(pl.col("difference").is_not_null()).then("method"),
        "lower_adjusted",
        "upper_adjusted",
    )


def ranking(
    scores: pl.DataFrame, means: pl.DataFrame, splitting: Splitting, ci: float, *, higher_is_better: bool
) -> pl.DataFrame:
    """The leaderboard of one metric's `scores`, given their `summary` as `means`."""
    models = means["model"].to_list()
    tests = [
        comparison(scores.filter(pl.col("model").is_in(models[position:])), baseline, splitting, ci, "none")
        for position, baseline in enumerate(models[:-1])
    ]
    n_scored = pl.when(_SCORE.is_not_null()).then("n").fill_null(0)
    scored = scores.with_columns(n=n_scored, has_gaps=n_scored < n_scored.max().over("split"))
    values = means.join(
        scored.group_by("model").agg(pl.sum("n"), pl.any("has_gaps")), on="model", how="left", maintain_order="left"
    )
    one_slice = pl.lit(0).alias(SLICE)
    values = values.with_columns(one_slice, value="mean")
    ranked = with_ranks(values, pl.concat(tests).with_columns(one_slice), ci, higher_is_better=higher_is_better)
    return ranked.select(*RANKING, "n").cast(pl.Schema(RANKING | {"n": pl.Int64()}))


def mean_over_splits(values: pl.DataFrame, keys: Sequence[str], ratio: float, ci: float) -> pl.DataFrame:
    """`*keys, mean, lower, upper` of a `value` per split, by Nadeau and Bengio's method for this `ratio`."""
    confidence = Confidence(require_level(ci))
    means = values.group_by(keys, maintain_order=True).agg(_SCORE.mean(), **_OF_SCORES)
    return (
        _nadeau_bengio(means, ratio, confidence)
        .intervals(confidence)
        .select(*keys, _SCORE.alias("mean"), "lower", "upper")
    )


def migrated(evidence: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """The evidence in a pickle of version 0.1.0, which has a row for each unit, in today's form."""
    deviations = pl.struct(UNIT, pl.lit(None).alias(PERIOD), DEVIATION, pl.lit(None).alias(ROWS))
    table = evidence.group_by(_KEYS).agg(pl.first("skill"), n=pl.len(), deviations=deviations)
    # What that version did not keep is null, or taken to be what gives the wider interval.
    table = table.with_columns(fitting=pl.lit("flexible"), may_hide_groups=True, is_by_split=False, rare_effect=0.0)
    table = _with_bounds(table, setting.bounds)
    return pl.concat([pl.DataFrame(schema=STORED), table], how="diagonal_relaxed").drop("value")


def _with_bounds(table: pl.DataFrame, bounds: Mapping[str, Bounds]) -> pl.DataFrame:
    """The table with each metric's `least` and `most` value."""
    ends = pl.DataFrame(list(bounds.values()), {"least": pl.Float64, "most": pl.Float64}, orient="row")
    return table.join(ends.with_columns(metric=pl.Series(list(bounds))), on="metric", maintain_order="left")


@np.errstate(all="ignore")
def _nadeau_bengio(means: pl.DataFrame, ratio: float, confidence: Confidence) -> Estimate:
    """The corrected t estimate of `means` that have `_OF_SCORES`, for this ratio of test rows to training rows."""
    estimate = Estimate.of(means.with_columns(method=pl.lit("nadeau_bengio"), n="n_scores"))
    std, n_scores = floats(means, "std", "n_scores")
    error = std * np.sqrt(1 / n_scores + ratio)
    error = np.where(error <= ROUNDING * estimate.size, 0, error)
    variability = Variability.of_errors(error, n_scores - 1).refused(n_scores < 2, "fewer than 2 splits")
    # A difference that does not vary is left to its test.
    variability = variability.refused((error == 0) & ("baseline_value" not in means), NO_VARIANCE)
    return estimate.with_variability(variability, np.stack([error * critical(n_scores - 1, confidence.tail)] * 2))


def _of_rows(means: pl.DataFrame, evidence: pl.DataFrame) -> Estimate:
    """The estimate of the pooled out-of-fold rows, with the mean over the splits as its value."""
    table = means.join(evidence, on=_KEYS, how="left", maintain_order="left")
    reason = pl.when(pl.col("fitting").is_null()).then(pl.lit("its rows were not kept")).otherwise("reason")
    flags = pl.col("is_by_split", "may_hide_groups").fill_null(False)
    return restored(table.with_columns(flags, method=pl.lit("out_of_fold"), reason=reason))


@np.errstate(all="ignore")
def _difference_of_rows(both: Estimate, pairs: pl.DataFrame, splitting: Splitting) -> Estimate:
    """The estimate of the first half of `both`, the models, less its second half, the baseline beside each.

    `pairs` has their differences by split.
    """
    count = both.table.height // 2
    ours = both.table[:count]
    theirs = both.table[count:]
    # A model that shows no variance of its own can still be compared.
    reasons = (half["reason"].replace([NO_VARIANCE, PERFECT_ORDER], None) for half in (ours, theirs))
    table = ours.with_columns(
        pl.coalesce(reasons),
        pl.col("rare_effect") - theirs["rare_effect"],
        pl.max_horizontal("disagreement", theirs["disagreement"]),
        pl.col("is_by_split") & theirs["is_by_split"],
        fitting=pl.when(theirs["fitting"] == "flexible").then(theirs["fitting"]).otherwise("fitting"),
    )
    positions = pl.int_range(count, eager=True)
    rows = Estimate(table, both.less(positions, positions + count))
    variability = rows.of_units.replaced(rows.variability.reason != "", rows.variability)
    # What the fits of both models add is in their difference, up to as much again as its own variance.
    added = np.sqrt(_share_by_skill(both)) * np.nan_to_num(both.of_units.error)
    share = np.nan_to_num((np.hypot(added[:count], added[count:]) / variability.error) ** 2).clip(0, 1)
    return rows.with_variability(_over_splits(rows, variability, pairs, splitting, share))


def _share_by_skill(rows: Estimate) -> Array:
    """The share of the rows' variance that a model's fit adds, going by how little skill the model shows."""
    skill = np.abs(rows.table["skill"].fill_null(0).to_numpy()) / rows.of_units.error
    beyond_chance = finite_or_zero(skill - _ERRORS_BY_CHANCE).clip(0)
    return np.where(rows.table["fitting"].eq_missing("none"), 0, _HALVED_AT / (_HALVED_AT + beyond_chance**2))


def _over_splits(
    rows: Estimate, variability: Variability, scores: pl.DataFrame, splitting: Splitting, share_by_skill: Array
) -> Variability:
    """From the `variability` of the pooled `rows` to that of the mean of their `scores` over the splits."""
    round_number = pl.lit(pl.Series("round", splitting.rounds)).gather(pl.col("split"))
    by_round = scores.group_by(*_KEYS, round_number).agg(variance=_SCORE.var() / _SCORE.count(), folds=_SCORE.count())
    of_folds = by_round.group_by(_KEYS).agg(
        error=pl.mean("variance").sqrt(), freedom=(pl.col("folds").clip(1) - 1).sum()
    )
    # Every split with a value counts alike in the mean, however small, which multiplies the pooled variance by this.
    n = pl.col("n").cast(pl.Float64)
    uneven = scores.group_by(_KEYS).agg(
        uneven=n.sum() * (1 / n).filter(_SCORE.is_not_null()).sum() / _SCORE.count() ** 2
    )
    table = rows.table.select(_KEYS).join(of_folds.join(uneven, on=_KEYS), on=_KEYS, how="left", maintain_order="left")
    error_of_folds, freedom, unevenness = floats(table, "error", "freedom", "uneven")

    # Deviations that were taken within each split are those of the mean already, unevenness included.
    is_by_split = rows.table["is_by_split"].to_numpy()
    variability = variability.replaced(is_by_split, variability.or_wider(rows.of_units))
    crossed = rows.table["crossed"].any()
    variability = widened_for_time(variability, rows.deviations.collect(), rows.size, crossed=crossed, is_asked=False)
    variability = variability.scaled(np.sqrt(np.where(is_by_split, 1, np.fmax(unevenness, 1))))
    # The folds keep whole any groups that the units miss, so the folds' own scores show those.
    between = Variability.of_errors(np.where(error_of_folds > ROUNDING * rows.size, error_of_folds, 0), freedom)
    variability = variability.or_wider(between, is_expected=rows.table["may_hide_groups"].to_numpy())
    least_share = _LEAST_IF_FLEXIBLE * rows.table["fitting"].eq_missing("flexible").to_numpy()
    return variability.scaled(np.sqrt(1 + np.maximum(share_by_skill, least_share)))
