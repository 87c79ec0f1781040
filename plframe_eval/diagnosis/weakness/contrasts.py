"""Tests of one slice against the other rows."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import polars as pl

from plframe_eval.diagnosis.gaps import gaps
from plframe_eval.diagnosis.weakness.excess import Excess, Fault
from plframe_eval.engine.request import Models
from plframe_eval.evaluation import evaluate
from plframe_eval.inputs.columns import Column


def has_keys(keys: pl.DataFrame) -> pl.Expr:
    """Whether a row has the values of this one row of working columns, which may be null or NaN."""
    return pl.all_horizontal(pl.col(key.name).is_in(key.implode(), nulls_equal=True) for key in keys)


def against_rest(
    rows: pl.LazyFrame | pl.DataFrame, y_true: Column, y_score: Models, inside: pl.Expr, **options: Any
) -> dict[str, Any] | None:
    """`n, rest, value, rest_value, difference, lower, upper` by `gaps`. None if a side has no rows."""
    table = gaps(rows, y_true, y_score, by=inside.alias("inside"), **options).lazy().collect()
    both = table.filter("inside").join(table.filter(~pl.col("inside")), how="cross", suffix=" rest")
    # The larger side was the reference, whose own gap is 0.
    gap = both.select(
        "n",
        "value",
        rest="n rest",
        rest_value="value rest",
        difference=pl.col("difference") - pl.col("difference rest"),
        lower=pl.col("lower") - pl.col("upper rest"),
        upper=pl.col("upper") - pl.col("lower rest"),
    )
    return gap.row(0, named=True) if gap.height else None


def excess_p_value(
    rows: pl.DataFrame, excess: Excess, inside: pl.Expr, fault: Fault, level: float, intervals: Mapping[str, Any]
) -> tuple[float | None, float]:
    """The slice's mean evidence of the fault, and the p-value of its being above both 0 and the other rows'.

    Above 0 alone would blame one slice for a fault of all. Above the rest alone would blame it for theirs.
    """
    table = rows.with_columns(excess=excess.faults[fault], weight=excess.weights).filter(pl.col("weight") > 0)
    weight = "weight" if table["weight"].n_unique() > 1 else None
    options = {"metrics": "bias", "sample_weight": weight, "missing": "drop", "ci": level, **intervals}
    if (gap := against_rest(table, pl.lit(0.0), "excess", inside, **options)) is None:
        return None, 1.0
    mean = evaluate(table.filter(inside), pl.lit(0.0), "excess", **options).row(0, named=True)
    return mean["value"], max(p_value(gap, "difference", 1, level), p_value(mean, "value", 1, level))


def p_value(estimate: Mapping[str, Any], name: str, direction: int, level: float) -> float:
    """The two-sided p-value of an estimate with `lower, upper` at this level. 1 unless it has that sign and bounds."""
    value, near_bound = estimate[name], estimate["lower" if direction > 0 else "upper"]
    if value is None or near_bound is None or not direction * value > 0:
        return 1.0
    if near_bound == value:
        return 0.0
    # The interval's reach towards zero stands for the standard error, so that the two agree and both allow for skew.
    normal = NormalDist()
    return 2 * normal.cdf(normal.inv_cdf((1 - level) / 2) * abs(value / (value - near_bound)))
