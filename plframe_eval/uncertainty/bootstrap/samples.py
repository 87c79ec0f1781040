"""What gets resampled: the rows that count, or ranked lists."""

from collections.abc import Mapping, Sequence

import polars as pl

from plframe_eval.engine.list_means import per_list
from plframe_eval.errors import InputError, keyword


def counted_rows(counted: pl.Expr | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Dropped rows and rows without weight are left out first, so the draws are those of a frame without them."""
    return rows if counted is None else rows.filter(counted)


def scored_lists(
    caller: str,
    units: Mapping[str, Sequence[str]],
    values: Mapping[str, pl.Expr],
    weight: pl.Expr | None,
    complete: pl.Expr | None,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    """A row for each ranked list that has a weight and at least one of the `values`, with its slice and cluster."""
    cluster = units["cluster"]
    lists = per_list(caller, [*units["query"], *cluster], values, weight, counted_rows(complete, rows))
    if cluster and lists.select(pl.exclude(*cluster, *values, "weight")).is_duplicated().any():
        raise InputError(
            f"{caller}: top-k metrics resample whole lists, so all rows of a query must be in one cluster. "
            f"Leave {keyword('cluster')} out, or pass a column that groups the queries."
        )
    return lists.filter(pl.any_horizontal(pl.col(*values).is_not_null()), pl.col("weight") > 0)
