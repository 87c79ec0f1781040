"""Tests of one slice against the other rows."""

from typing import Any

import polars as pl

from plframe_eval.diagnosis.gaps import gaps
from plframe_eval.diagnosis.weakness.named_slices import has_keys as has_keys
from plframe_eval.engine.request import Models
from plframe_eval.inputs.columns import Column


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
