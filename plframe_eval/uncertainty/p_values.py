"""Tests of differences from their standard errors, adjusted for the number of tests."""

from typing import Literal, TypeAlias, get_args

import polars as pl

from plframe_eval.metrics.declaration import Bounds
from plframe_eval.uncertainty.confidence import ROUNDING

Adjust: TypeAlias = Literal["holm", "bonferroni", "bh", "none"]
ADJUSTMENTS = get_args(Adjust)


def t_tests(table: pl.DataFrame, level: float, adjust: Adjust, family: str | None = None) -> pl.DataFrame:
    """Student's test for each row of `value, baseline_value, error, freedom, identical, widest`.

    It adds `difference, lower, upper, statistic, p_value, p_adjusted, lower_adjusted, upper_adjusted`. A difference of
    0 without error has a p-value of 1, and bounds only if the models are `identical`. Bounds stop at ± `widest`.
    All the tests are adjusted together, or those that share a value of the column `family`.
    """
    from scipy.special import stdtr, stdtrit

    difference, error = pl.col("value") - pl.col("baseline_value"), pl.col("error")
    slack = ROUNDING * pl.max_horizontal(pl.col("value", "baseline_value").abs())
    varies, tied = error > slack, (error <= slack) & (difference.abs() <= slack)
    statistic = pl.when(varies).then(difference / error).when(tied).then(0.0)
    table = table.with_columns(difference=difference, statistic=statistic)
    freedom = table["freedom"].cast(pl.Float64).to_numpy()
    p_values = pl.Series(2 * stdtr(freedom, -table["statistic"].abs().to_numpy()), nan_to_null=True)

    def together(formula: pl.Expr) -> pl.Expr:
        return formula if family is None else formula.over(family)

    table = table.with_columns(p_value=p_values).with_columns(p_adjusted=together(adjusted(pl.col("p_value"), adjust)))
    strict = table.with_columns(alpha=together((1 - level) / _strictness(pl.col("p_adjusted") < 1 - level, adjust)))
    for suffix, alpha in ("", 1 - level), ("_adjusted", strict["alpha"].to_numpy()):
        critical = pl.Series(-stdtrit(freedom, alpha / 2), nan_to_null=True)
        margin = pl.when(varies).then(error * critical).when(tied & pl.col("identical")).then(0.0)
        table = table.with_columns(
            (difference - margin).clip(-pl.col("widest")).alias(f"lower{suffix}"),
            (difference + margin).clip(None, pl.col("widest")).alias(f"upper{suffix}"),
        )
    return table


def span(bounds: Bounds) -> float:
    """The greatest difference between two values within the bounds."""
    return float("inf") if bounds[0] is None or bounds[1] is None else float(bounds[1] - bounds[0])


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
