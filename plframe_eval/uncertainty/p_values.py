"""Tests of estimated differences, adjusted for the number of tests and for repeated looks at growing data.

Each look at the same table is another chance of a false finding, so each must be stricter. A fixed number of looks
share that chance equally. For any number, the bounds are an asymptotic confidence sequence (Waudby-Smith, Arbour,
Sinha, Kennedy and Ramdas 2024), which holds at all sample sizes at once.

An `Estimate` is a table of values with their standard errors. Arrays have an entry for each of its rows, and those "by
side" have two rows: below, then above.
"""

from typing import Literal, TypeAlias, get_args

import numpy as np
import polars as pl

from plframe_eval.engine.sorting.runs import Array
from plframe_eval.uncertainty.confidence import Confidence
from plframe_eval.uncertainty.estimate import Estimate
from plframe_eval.uncertainty.variance.margins import SIDES, score_margins, unseen_margins
from plframe_eval.uncertainty.variance.variability import NO_VARIANCE, ROUNDING, Variability, finite_or_zero, floats

Adjust: TypeAlias = Literal["holm", "bonferroni", "bh", "none"]
ADJUSTMENTS = get_args(Adjust)

# The confidence sequence mixes over a normal prior that is worth this many rows, and is narrowest near 8 times as many.
# It is then 3.0 to 3.6 standard errors from 50 rows to 30,000, and 4.0 at a million. Any number would be as valid.
_ROWS_OF_PRIOR = 40
# A test at this level or below, as each of three or more is at 5% together, must hold by the `tail_freedom` too.
_FAR_TAIL = 0.02


@np.errstate(all="ignore")
def paired_tests(
    differences: Estimate, confidence: Confidence, adjust: Adjust, *, family: str | None = None, looks: int | None = 1
) -> pl.DataFrame:
    """The table with `difference, lower, upper, statistic, p_value, p_adjusted, lower_adjusted, upper_adjusted`.

    A difference must stand out from two things: its standard error, by Student's test, and the few rows that a sample
    of its size could have missed. All the tests are adjusted together, or those that share a value of the column
    `family`. Rows that are marked `is_copy` compare a model with itself. `looks` is None for any number of looks.
    """
    table = differences.table
    variability = differences.variability
    value, baseline, n_rows = floats(table, "value", "baseline_value", "n")
    difference = value - baseline
    is_tie = np.abs(difference) <= ROUNDING * differences.size
    is_copy = is_tie & (variability.error == 0) & table["is_copy"].to_numpy()
    unseen = unseen_effects(differences) * ~is_copy
    is_constant = (variability.error == 0) & ~(unseen > 0).all(axis=0) & ~is_copy
    is_tested = (variability.reason == "") & np.isfinite(variability.error + difference) & ~is_constant

    statistic = np.where(is_tie, 0, difference / np.where(variability.error > 0, variability.error, np.nan))
    information = np.maximum(n_rows, 1) / _ROWS_OF_PRIOR
    in_tails = variability.with_freedom_at_most(variability.tail_freedom)
    p_value = _p_values(difference, variability, unseen)
    p_value = np.maximum(p_value, np.minimum(_p_values(difference, in_tails, unseen), _FAR_TAIL))
    p_value = np.where(is_tie, 1, _p_value_of_all_looks(p_value, looks, information))

    def column(values: Array, where: Array = is_tested) -> pl.Series:
        return pl.Series(np.where(where, values, np.nan), nan_to_null=True)

    def in_family(formula: pl.Expr) -> pl.Expr:
        return formula if family is None else formula.over(family)

    # Without any variance a tie has no bounds, but it is surely no finding.
    has_p_value = is_tested | (is_constant & is_tie)
    reason = pl.coalesce("reason", pl.when(pl.Series(is_constant)).then(pl.lit(NO_VARIANCE)))
    table = table.with_columns(
        difference=pl.Series(difference, nan_to_null=True),
        statistic=column(statistic, has_p_value),
        p_value=column(p_value, has_p_value),
        method=confidence.named(pl.col("method"), pl.when(pl.Series(np.isfinite(difference))).then(reason)),
    ).with_columns(p_adjusted=in_family(adjusted(pl.col("p_value"), adjust)))

    alpha = 1 - confidence.level
    strict = table.with_columns(alpha=in_family(alpha / _strictness(pl.col("p_adjusted") < alpha, adjust)))
    widest = (table["most"] - table["least"]).fill_null(np.inf).to_numpy()
    for suffix, chance in ("", alpha), ("_adjusted", strict["alpha"].to_numpy()):
        tail = _alpha_of_one_look(chance, looks, information) / 2
        at_level = variability.replaced(2 * tail <= _FAR_TAIL, in_tails)
        margins = np.fmax(score_margins(difference, at_level, (), tail), unseen_margins(unseen, tail))
        lower, upper = (difference + SIDES * margins).clip(-widest, widest)
        table = table.with_columns(column(lower).alias(f"lower{suffix}"), column(upper).alias(f"upper{suffix}"))
    return table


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


def _strictness(is_finding: pl.Expr, method: Adjust) -> pl.Expr:
    """What the adjustment divides alpha by: at its last finding, or else at its first test."""
    tests = is_finding.count().clip(1)
    findings = is_finding.sum().clip(1)
    return {"holm": tests - findings + 1, "bonferroni": tests, "bh": tests / findings, "none": tests / tests}[method]


def unseen_effects(differences: Estimate) -> Array:
    """By side, how far a unit of a kind that the sample lacks would move each difference.

    It may be one on which the models disagree, or one with the rare outcome.
    """
    value, baseline, least, most = floats(differences.table, "value", "baseline_value", "least", "most")
    rare_effect, disagreement = floats(differences.table, "rare_effect", "disagreement")
    share, n_together = differences.unseen_row()
    # Where the metric does not tell, a row may move the value by its share of the metric's range. Without a range, it
    # is its share of the larger value's distance from the one bound, or from 0.
    bound = np.nan_to_num(np.fmin(least, most))
    extent = np.where(np.isfinite(most - least), most - least, np.fmax(np.abs(value - bound), np.abs(baseline - bound)))
    disagreement = np.where(np.isnan(disagreement), extent * share, disagreement)
    effects: Array = np.fmax(finite_or_zero(disagreement * n_together), SIDES * rare_effect)
    return effects


def _p_values(difference: Array, variability: Variability, unseen: Array) -> Array:
    """The two-sided level at which each difference's interval just reaches 0.

    That interval is the widest of three: the score interval, Student's, and that for `unseen` rows.
    """
    from scipy.special import ndtr, stdtr

    distance = np.abs(difference)
    error = variability.error
    # The variance grows in a straight line on the side to which the estimate is skewed.
    error_at_zero = np.sqrt(error) * np.sqrt(error + np.maximum(-variability.skew * difference, 0))
    by_score = stdtr(variability.freedom, -distance / error_at_zero)
    by_student = stdtr(variability.plain_freedom, -distance / error)
    by_unseen_rows = ndtr(-np.sqrt(distance / np.where(difference > 0, *unseen)))
    p_values: Array = 2 * np.fmax.reduce([by_score, by_student, by_unseen_rows])
    return p_values


def _alpha_of_one_look(alpha: Array | float, looks: int | None, information: Array) -> Array:
    """The two-sided chance of a miss that this look may take, for a chance `alpha` of a miss in any.

    `information` is the rows so far over those that the sequence's prior is worth.
    """
    from scipy.special import ndtr

    z = np.sqrt(2 * (1 + 1 / information) * np.log(np.sqrt(1 + information) / alpha))
    of_sequence: Array = 2 * ndtr(-z)
    return of_sequence if looks is None else np.maximum(alpha / looks, of_sequence)


def _p_value_of_all_looks(p_value: Array, looks: int | None, information: Array) -> Array:
    """The p-value that allows for all looks, from that of this look alone: the inverse of `_alpha_of_one_look`."""
    from scipy.special import ndtri

    of_sequence = np.sqrt(1 + information) * np.exp(-(ndtri(p_value / 2) ** 2) / 2 / (1 + 1 / information))
    overall: Array = of_sequence if looks is None else np.minimum(p_value * looks, of_sequence)
    return overall.clip(p_value, 1)
