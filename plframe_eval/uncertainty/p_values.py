"""Tests of estimated differences, adjusted for the number of tests."""

from typing import Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.looks import Looks
from plframe_eval.uncertainty.spreads.margins import error_at, margins, sides_of, unseen_margins
from plframe_eval.uncertainty.spreads.spread import NO_SPREAD, ROUNDING, Spread

Adjust: TypeAlias = Literal["holm", "bonferroni", "bh", "none"]
ADJUSTMENTS = get_args(Adjust)


def paired_tests(
    differences: Estimate, confidence: Confidence, adjust: Adjust, *, family: str | None = None, looks: int | None = 1
) -> pl.DataFrame:
    """The table with `difference, lower, upper, statistic, p_value, p_adjusted, lower_adjusted, upper_adjusted`.

    A difference must stand out from two things: its error, by Student's test, and the few rows that a sample of its
    size could have missed. All the tests are adjusted together, or those that share a value of the column `family`.
    Rows that are marked `is_copy` compare a model with itself.
    """
    table, spread = differences.table, differences.spread
    difference = (table["value"] - table["baseline_value"]).cast(pl.Float64).to_numpy()
    is_tie = np.abs(difference) <= ROUNDING * differences.size
    is_copy = is_tie & (spread.error == 0) & table["is_copy"].to_numpy()
    repeated = Looks(looks, table["n"].to_numpy())
    with np.errstate(all="ignore"):
        unseen = _unseen_effects(differences) * ~is_copy
        has_no_spread = (spread.error == 0) & ~(unseen > 0).all(axis=0) & ~is_copy
        is_tested = (spread.reason == "") & np.isfinite(spread.error + difference) & ~has_no_spread
        statistic = np.where(is_tie, 0, difference / np.where(spread.error > 0, spread.error, np.nan))
        p_value = _p_values(np.where(is_tie, 0, difference), spread, unseen)

    def column(values: Array, where: Array = is_tested) -> pl.Series:
        return pl.Series(np.where(where, values, np.nan), nan_to_null=True)

    def together(formula: pl.Expr) -> pl.Expr:
        return formula if family is None else formula.over(family)

    # Without a spread a tie has no bounds, but it is surely no finding.
    has_p_value = is_tested | (has_no_spread & is_tie)
    reason = pl.coalesce("reason", pl.when(pl.Series(has_no_spread)).then(pl.lit(NO_SPREAD)))
    table = table.with_columns(
        difference=pl.Series(difference, nan_to_null=True),
        statistic=column(statistic, has_p_value),
        p_value=column(p_value if looks == 1 else repeated.overall(p_value), has_p_value),
        method=confidence.named(pl.col("method"), pl.when(pl.Series(np.isfinite(difference))).then(reason)),
    ).with_columns(p_adjusted=together(adjusted(pl.col("p_value"), adjust)))

    alpha = 1 - confidence.level
    strict = table.with_columns(alpha=together(alpha / _strictness(pl.col("p_adjusted") < alpha, adjust)))
    widest = (table["most"] - table["least"]).fill_null(np.inf).to_numpy()
    for suffix, chance in ("", alpha), ("_adjusted", strict["alpha"].to_numpy()):
        tail = repeated.chance_at_one(chance) / 2
        reach = np.fmax(margins(difference, spread, (), tail), unseen_margins(unseen, tail))
        lower, upper = (difference + sides_of(difference) * reach).clip(-widest, widest)
        table = table.with_columns(column(lower).alias(f"lower{suffix}"), column(upper).alias(f"upper{suffix}"))
    return table


def _unseen_effects(differences: Estimate) -> Array:
    """By side, how far a unit of a kind that the sample lacks would move each difference.

    It may be one on which the models disagree, or one with the rare outcome.
    """
    value, baseline, least, most = differences.numbers("value", "baseline_value", "least", "most")
    flip, disagreement = differences.numbers("flip", "disagreement")
    # Where the recipe does not tell, a row may move the value by its share of the metric's range, or of the value.
    end = np.nan_to_num(np.fmin(least, most))
    extent = np.where(np.isfinite(most - least), most - least, np.fmax(np.abs(value - end), np.abs(baseline - end)))
    disagreement = np.where(np.isnan(disagreement), extent * differences.say_of_unseen_row, disagreement)
    effects: Array = np.fmax(np.nan_to_num(disagreement * differences.rows_at_once, posinf=0), sides_of(flip) * flip)
    return effects


def _p_values(difference: Array, spread: Spread, unseen: Array) -> Array:
    """The two-sided level at which each difference's interval just reaches 0."""
    from scipy.special import ndtr, stdtr

    distance = np.abs(difference)
    in_errors = distance / error_at(-difference, spread)
    in_unseen_rows = np.sqrt(distance / np.where(difference > 0, *unseen))
    by_student = np.fmax(stdtr(spread.freedom, -in_errors), stdtr(spread.plain_freedom, -distance / spread.error))
    p_values = 2 * np.fmax(by_student, ndtr(-in_unseen_rows))
    return np.where(distance > 0, p_values, 1)


def _strictness(is_finding: pl.Expr, method: Adjust) -> pl.Expr:
    """What the adjustment divides the cut for a p-value by: at its last finding, or else at its first test."""
    tests, findings = is_finding.count().clip(1), is_finding.sum().clip(1)
    return {"holm": tests - findings + 1, "bonferroni": tests, "bh": tests / findings, "none": tests / tests}[method]


def adjusted(p_values: pl.Expr, method: Adjust) -> pl.Expr:
    """Holm's, Bonferroni's or Benjamini and Hochberg's adjustment. A null is no test, and stays null."""
    if method == "none":
        return p_values
    tests = p_values.count()
    if method == "bonferroni":
        return (p_values * tests).clip(upper_bound=1)
    order = p_values.arg_sort(nulls_last=True)
    ascending = p_values.gather(order)
    rank = ascending.cum_count().cast(pl.Float64)
    if method == "holm":
        scaled = (ascending * (tests - rank + 1)).cum_max()
    else:
        scaled = (ascending * tests / rank).cum_min(reverse=True)
    return scaled.clip(upper_bound=1).gather(order.arg_sort())
