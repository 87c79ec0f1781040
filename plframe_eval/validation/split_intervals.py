"""Intervals and tests of mean scores over splits.

They start from the estimate that the out-of-fold rows give for the fitted models (Bayle et al. 2020).
That is widened for uneven splits, for time, for splits that differ more than their rows explain, and for each row also
helping to predict the others.

By name there is also Nadeau and Bengio's (2003) corrected t-test, which uses the scores alone: the variance of the mean
of J of them is taken to be (1/J + test rows / training rows) times their variance.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.evaluation.stored_estimates import STORED, restored
from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.p_values import Adjust, paired_tests
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, PERFECT_ORDER, ROUNDING, Spread, critical
from plframe_eval.uncertainty.spreads.time_dependence import DEVIATION, ROWS, over_time
from plframe_eval.uncertainty.spreads.units import PERIOD, UNIT
from plframe_eval.validation.setting import Setting

SplitMethod: TypeAlias = Literal["auto", "nadeau_bengio"]
_KEYS = ["model", "metric"]

# That rows help to predict each other adds up to as much variance again as they show (Bates, Hastie and Tibshirani
# 2023). Only many more fits could measure how much, so these rules of thumb give that share.
#
# A model without skill is all luck, and gets the whole of it. Its skill can then reach this many of the rows' errors.
_LUCK = 3
# With a skill of z errors beyond that, the share falls to _HALVED_AT / (_HALVED_AT + z²).
_HALVED_AT = 2
# Trees and other flexible models follow their training rows however skilled they are. They get at least this share.
_OF_FLEXIBLE = 0.5


@dataclass(frozen=True, eq=False)
class Splitting:
    """What the intervals need to know of a cross-validation beside its scores."""

    bounds: Mapping[str, Bounds]
    test_to_train: float
    rounds: Sequence[int]
    """By split, which round of folds it belongs to."""
    evidence: pl.DataFrame | None
    """`model` and the columns of `OutOfFoldRows.evidence`; None for Nadeau and Bengio's method."""

    @classmethod
    def of(cls, setting: Setting, evidence: pl.DataFrame | None) -> Self:
        rounds: dict[int, int] = {}
        numbers = [rounds.setdefault(id(split.cells), len(rounds)) for split in setting.plan]
        return cls(setting.bounds, setting.test_to_train, numbers, evidence)


def summary(scores: pl.DataFrame, pooled: pl.DataFrame, splitting: Splitting, ci: float) -> pl.DataFrame:
    """`model, metric, mean, std, lower, upper, method, pooled, n_splits, n_undefined`."""
    score, confidence = pl.col("value"), _confidence(ci)
    means = scores.group_by(_KEYS, maintain_order=True).agg(
        value=score.mean(), std=score.std(), n_splits=pl.len(), n_undefined=score.null_count()
    )
    if splitting.evidence is None:
        estimate = _by_scores(_with_bounds(means, splitting.bounds), scores, _KEYS, splitting.test_to_train, confidence)
    else:
        rows = _of_rows(means, splitting.evidence)
        share = _refit_share(rows.table, _skill_share(rows))
        estimate = rows.widened(lambda spread: _over_splits(spread, rows, scores, splitting, share), confidence.tail)
    table = estimate.intervals(confidence).join(
        pooled.select(*_KEYS, pooled=score), _KEYS, "left", maintain_order="left"
    )
    method = pl.when(score.is_not_null()).then("method")
    counts = pl.col("n_splits", "n_undefined").cast(pl.Int64)
    return table.select(*_KEYS, score.alias("mean"), "std", "lower", "upper", method, "pooled", counts)


def comparison(scores: pl.DataFrame, baseline: str, splitting: Splitting, ci: float, adjust: Adjust) -> pl.DataFrame:
    """Each other model against `baseline`, on the splits where both have a score."""
    first = scores.filter(model=baseline).select("split", "metric", other="value")
    pairs = scores.filter(pl.col("model") != baseline).join(first, on=["split", "metric"], maintain_order="left")
    pairs = pairs.with_columns(own="value", value=pl.col("value") - pl.col("other"))
    own, other = (pl.col(name).filter(pl.col("value").is_not_null()) for name in ("own", "other"))
    means = pairs.group_by(_KEYS, maintain_order=True).agg(
        value=own.mean(), baseline_value=other.mean(), n_splits=pl.col("value").count().cast(pl.Int64)
    )
    confidence = _confidence(ci)
    if splitting.evidence is None:
        estimate = _by_scores(_with_bounds(means, splitting.bounds), pairs, _KEYS, splitting.test_to_train, confidence)
    else:
        estimate = _difference_of_rows(means, pairs, baseline, splitting, splitting.evidence)
    table = paired_tests(Estimate(estimate.table.with_columns(is_copy=False)), confidence, adjust, family="metric")
    return table.select(
        "model",
        pl.lit(baseline).alias("baseline"),
        *("metric", "value", "baseline_value", "difference", "lower", "upper", "statistic", "p_value", "p_adjusted"),
        "n_splits",
        pl.when(pl.col("difference").is_not_null()).then("method"),
        "lower_adjusted",
        "upper_adjusted",
    )


def mean_over_splits(values: pl.DataFrame, keys: Sequence[str], ratio: float, ci: float) -> pl.DataFrame:
    """`*keys, mean, lower, upper` of a `value` per split, by Nadeau and Bengio's method."""
    means, confidence = values.group_by(keys, maintain_order=True).agg(pl.mean("value")), _confidence(ci)
    table = _by_scores(means, values, keys, ratio, confidence).intervals(confidence)
    return table.select(*keys, pl.col("value").alias("mean"), "lower", "upper")


def migrated(evidence: pl.DataFrame, setting: Setting) -> pl.DataFrame:
    """The evidence in a pickle of version 0.1.0, which has a row for each unit, in today's form."""
    deviations = pl.struct(UNIT, pl.lit(None, pl.Int32).alias(PERIOD), DEVIATION, pl.lit(None, pl.Float64).alias(ROWS))
    table = evidence.group_by(_KEYS).agg(pl.first("skill"), n=pl.len(), deviations=deviations)
    unknown = {name: pl.lit(None, dtype) for name, dtype in STORED.items() if name not in table}
    # What that version did not keep is taken to be what gives the wider interval.
    table = table.with_columns(**unknown, fitting=pl.lit("flexible"), may_hide_groups=True, is_by_split=False)
    table = _with_bounds(table.with_columns(flip=0.0), setting.bounds)
    return table.cast(pl.Schema(STORED)).drop("value")


def _confidence(ci: float) -> Confidence:
    return Confidence.of(ci, "auto", None, 1000, 0)


def _with_bounds(table: pl.DataFrame, bounds: Mapping[str, Bounds]) -> pl.DataFrame:
    """The table with each metric's `least` and `most`."""
    ends = [{metric: pair[side] for metric, pair in bounds.items()} for side in (0, 1)]
    least, most = (pl.col("metric").replace_strict(end, return_dtype=pl.Float64) for end in ends)
    return table.with_columns(least=least, most=most)


def _by_scores(
    means: pl.DataFrame, scores: pl.DataFrame, keys: Sequence[str], ratio: float, confidence: Confidence
) -> Estimate:
    """Nadeau and Bengio's estimate of each of the `means` of the `scores`, which come in the same order."""
    std, count = scores.group_by(keys, maintain_order=True).agg(std=pl.std("value"), count=pl.count("value"))[:, -2:]
    bounds = means.select(name for name in ("least", "most") if name in means)
    table = Estimate.of(means.with_columns(method=pl.lit("nadeau_bengio"), n=count), (None, None)).table
    estimate = Estimate(table.with_columns(*bounds))
    error = (std * (1 / count + ratio).sqrt()).to_numpy()
    error = np.where(error <= ROUNDING * estimate.size, 0, error)
    spread = Spread.of_errors(error, count.to_numpy() - 1.0).refused(count.to_numpy() < 2, "fewer than 2 splits")
    margin = error * critical(spread.freedom, confidence.tail)
    if "baseline_value" not in means:
        spread = spread.refused(error == 0, NO_SPREAD)
    return estimate.with_spread(spread, np.stack([margin, margin]))


def _of_rows(means: pl.DataFrame, evidence: pl.DataFrame) -> Estimate:
    """The estimate of the pooled rows, with the mean over the splits as its value."""
    table = means.join(evidence, on=_KEYS, how="left", maintain_order="left")
    reason = pl.when(pl.col("fitting").is_null()).then(pl.lit("its rows were not kept")).otherwise("reason")
    return restored(table.with_columns(method=pl.lit("out_of_fold"), reason=reason))


def _difference_of_rows(
    means: pl.DataFrame, pairs: pl.DataFrame, baseline: str, splitting: Splitting, evidence: pl.DataFrame
) -> Estimate:
    """The estimate of each model's mean less the baseline's. `pairs` has their differences by split."""
    of_baseline = means.with_columns(model=pl.lit(baseline))
    both = _of_rows(pl.concat([means, of_baseline]), evidence)
    own, other = pl.int_range(means.height, eager=True), pl.int_range(means.height, 2 * means.height, eager=True)
    table, theirs = both.table[own], both.table[other]

    def either(name: str) -> tuple[pl.Expr, pl.Expr]:
        return pl.col(name), pl.lit(theirs[name])

    # A model that shows no spread of its own can still be compared.
    reasons = (reason.replace([NO_SPREAD, PERFECT_ORDER], None) for reason in either("reason"))
    is_flexible = pl.any_horizontal(fitting == "flexible" for fitting in either("fitting"))
    table = table.with_columns(
        reason=pl.coalesce(reasons),
        flip=pl.col("flip") - theirs["flip"],
        disagreement=pl.max_horizontal(either("disagreement")),
        is_by_split=pl.all_horizontal(either("is_by_split")),
        fitting=pl.when(is_flexible).then(pl.lit("flexible")).otherwise("fitting"),
    )
    rows = Estimate(table, both.less(own, other))
    spread = rows.spread_of_units()
    spread = replace(spread, reason=np.where(rows.spread.reason == "", spread.reason, rows.spread.reason))
    # The luck of both fits is in their difference.
    with np.errstate(all="ignore"):
        luck = np.sqrt(_skill_share(both)) * np.nan_to_num(both.spread_of_units().error)
        share = np.nan_to_num((np.hypot(*luck.reshape(2, -1)) / spread.error) ** 2).clip(0, 1)
        return rows.with_spread(_over_splits(spread, rows, pairs, splitting, _refit_share(table, share)))


def _skill_share(rows: Estimate) -> Array:
    """The share of the rows' variance that a model's fit adds, going by how little skill the model shows."""
    with np.errstate(all="ignore"):
        skill = np.abs(rows.table["skill"].fill_null(0).to_numpy()) / rows.spread_of_units().error
    beyond_luck = np.nan_to_num(skill - _LUCK, posinf=0).clip(0)
    share: Array = _HALVED_AT / (_HALVED_AT + beyond_luck**2) * rows.table["fitting"].ne_missing("none").to_numpy()
    return share


def _refit_share(table: pl.DataFrame, by_skill: Array) -> Array:
    share: Array = np.maximum(by_skill, _OF_FLEXIBLE * table["fitting"].eq_missing("flexible").to_numpy())
    return share


def _over_splits(spread: Spread, rows: Estimate, scores: pl.DataFrame, splitting: Splitting, refit: Array) -> Spread:
    """From the `spread` of the pooled `rows` to that of the mean of their `scores`. The fits add the share `refit`."""
    score, n = pl.col("value"), pl.col("n").cast(pl.Float64)
    round_number = pl.lit(pl.Series("round", splitting.rounds)).gather(pl.col("split"))
    by_round = scores.group_by(*_KEYS, round_number).agg(variance=score.var() / score.count(), folds=score.count())
    of_splits = by_round.group_by(_KEYS).agg(pl.mean("variance"), freedom=(pl.col("folds").clip(1) - 1).sum())
    # Every split has the same say in the mean, however small, and one without a value has none.
    uneven = scores.group_by(_KEYS).agg(uneven=n.sum() * (1 / n).filter(score.is_not_null()).sum() / score.count() ** 2)
    table = rows.table.select(_KEYS).join(of_splits.join(uneven, on=_KEYS), on=_KEYS, how="left", maintain_order="left")
    variance, freedom, factor = table["variance", "freedom", "uneven"].cast(pl.Float64).to_numpy().T

    is_by_split = rows.table["is_by_split"].fill_null(False).to_numpy()
    if is_by_split.any():
        spread = spread.replaced(is_by_split, spread.or_wider(rows.spread_of_units()))
    assert rows.deviations is not None
    spread = over_time(
        spread, rows.deviations.collect(), rows.size, crossed=rows.table["crossed"].any(), is_asked=False
    )
    spread = replace(spread, error=spread.error * np.sqrt(np.where(is_by_split, 1, np.fmax(factor, 1))))
    # The folds keep whole any groups that the units miss, so the folds' own scores show those.
    between = np.where(np.sqrt(variance) > ROUNDING * rows.size, np.sqrt(variance), 0)
    may_hide_groups = rows.table["may_hide_groups"].fill_null(False).to_numpy()
    spread = spread.or_wider(Spread.of_errors(between, freedom), is_expected=may_hide_groups)
    return replace(spread, error=spread.error * np.sqrt(1 + refit))
