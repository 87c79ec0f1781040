"""What gets resampled: the rows that count, or ranked lists."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import polars as pl

from plframe_eval.engine.list_means import per_list
from plframe_eval.errors import InputError, keyword


class Sample(Protocol):
    def of(self, rows: pl.DataFrame, cluster: Sequence[str]) -> pl.DataFrame:
        """One row for each thing to resample, in order, with `slice` and the `cluster` columns."""
        ...


@dataclass(frozen=True, eq=False)
class CountedRows:
    """Dropped rows and rows without weight are left out first, so the draws are those of a frame without them."""

    counted: pl.Expr | None

    def of(self, rows: pl.DataFrame, cluster: Sequence[str]) -> pl.DataFrame:
        return rows if self.counted is None else rows.filter(self.counted)


@dataclass(frozen=True, eq=False)
class Lists:
    """The lists that have a weight and at least one of the `values`."""

    caller: str
    keys: Sequence[str]
    values: Mapping[str, pl.Expr]
    weight: pl.Expr | None
    complete: pl.Expr | None

    def of(self, rows: pl.DataFrame, cluster: Sequence[str]) -> pl.DataFrame:
        rows = CountedRows(self.complete).of(rows, cluster)
        lists = per_list(self.caller, [*self.keys, *cluster], self.values, self.weight, rows)
        if cluster and lists.select(pl.exclude(*cluster, *self.values, "weight")).is_duplicated().any():
            raise InputError(
                f"{self.caller}: top-k metrics resample whole lists, so all rows of a query must be in one cluster. "
                f"Leave {keyword('cluster')} out, or pass a column that groups the queries."
            )
        return lists.filter(pl.any_horizontal(pl.col(*self.values).is_not_null()), pl.col("weight") > 0)
