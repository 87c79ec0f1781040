"""What gets resampled: the rows that count, or ranked lists."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

import polars as pl

from plframe_eval.engine.list_means import ListValues
from plframe_eval.engine.measures import Measure
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, keyword
from plframe_eval.uncertainty.bootstrap.statistics import bare

Sample: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""From rows to a row for each thing that is sampled, in order, with `slice` and the units' columns."""


def counted_rows(counted: pl.Expr | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Dropped rows and rows without weight are left out first, so the draws are those of a frame without them."""
    return rows if counted is None else rows.filter(counted)


def lists_of(request: Request, measures: Sequence[Measure]) -> tuple[Sample, list[str]]:
    """The sample of ranked lists for top-k measures of the same rows, and its column for each one's values."""
    values = ListValues({f"value {at}": (one.recipe, bare(one.rows)) for at, one in enumerate(measures)})
    complete = measures[0].rows.complete
    return partial(_scored_lists, request.units, values, request.weight, complete), values.names


def _scored_lists(
    units: Mapping[str, Sequence[str]],
    values: ListValues,
    weight: pl.Expr | None,
    complete: pl.Expr | None,
    rows: pl.DataFrame,
) -> pl.DataFrame:
    """A row for each ranked list that has a weight and at least one of the `values`, with its slice and units."""
    cluster, time = units["cluster"], units.get("time", [])
    # A list is from the time of its earliest row.
    rows = counted_rows(complete, rows).with_columns(pl.col(name).min().over(SLICE, *units["query"]) for name in time)
    lists = values.per_list([*units["query"], *cluster, *time], weight, rows)
    if cluster and lists.select(SLICE, *units["query"]).is_duplicated().any():
        raise InputError(
            f"top-k metrics take whole lists as their units, so all rows of a query must be in one cluster. "
            f"Leave {keyword('cluster')} out, or pass a column that groups the queries."
        )
    return lists.filter(pl.any_horizontal(pl.col(*values.names).is_not_null()), pl.col("weight") > 0)
