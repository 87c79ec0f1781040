"""P-values adjusted for the number of tests."""

from typing import Literal, TypeAlias, get_args

import polars as pl

Adjust: TypeAlias = Literal["holm", "bonferroni", "bh", "none"]
ADJUSTMENTS = get_args(Adjust)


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
