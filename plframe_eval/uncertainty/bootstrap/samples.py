"""What gets resampled: the rows that count or, for a top-k metric, whole ranked lists.

A `Measure` is one metric of one model. `Request.units` names the working columns of `query=`, `cluster=` and `time=`.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import polars as pl

from plframe_eval.engine.list_means import ListValues
from plframe_eval.engine.measures import Measure
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.errors import InputError, keyword

Sample: TypeAlias = Callable[[pl.DataFrame], pl.DataFrame]
"""From rows to a row for each thing that is sampled, in order, with `slice` and the columns of clusters and times."""


def counted_rows(counted: pl.Expr | None, rows: pl.DataFrame) -> pl.DataFrame:
    """Dropped rows and rows without weight are left out first, so the draws are those of a frame without them."""
    return rows if counted is None else rows.filter(counted)


def lists_of(request: Request, measures: Sequence[Measure]) -> tuple[Sample, list[str]]:
    """The sample of ranked lists for top-k measures of the same rows, and its column for each one's values.

    It has a row for each list that has a `weight` above 0 and at least one of the values.
    """
    named = {f"value {number}": (measure.recipe, measure.rows) for number, measure in enumerate(measures)}
    values = ListValues(named, request.weight)
    complete = measures[0].rows.complete
    query, cluster, time = (request.units[argument] for argument in ("query", "cluster", "time"))

    def scored_lists(rows: pl.DataFrame) -> pl.DataFrame:
        # A list is from the time of its earliest row.
        rows = counted_rows(complete, rows).with_columns(pl.min(name).over(SLICE, *query) for name in time)
        lists = values.per_list([*query, *cluster, *time], rows)
        if cluster and lists.select(SLICE, *query).is_duplicated().any():
            raise InputError(
                "top-k metrics take whole lists as their units, so all rows of a query must be in one cluster. "
                f"Leave {keyword('cluster')} out, or pass a column that groups the queries."
            )
        return lists.filter(pl.any_horizontal(pl.col(values.names).is_not_null()), pl.col("weight") > 0)

    return scored_lists, values.names
