"""Rows with scores by class as one binary problem, which has an entry for each row and class."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer

_ENTRIES_AT_ONCE = 2**18
_SCORE, _TRUTH, _POSITION = "pooled score", "pooled truth", "pooled position"


@dataclass(frozen=True, eq=False)
class PooledScores:
    """How to spread rows into their entries. It holds nothing of the survey, so that it can go to a Dask worker."""

    rows: Rows

    @classmethod
    def of(cls, rows: Rows) -> Self:
        return cls(replace(rows, checks=(), reduce=Reducer()))

    @property
    def entries(self) -> Rows:
        """The binary problem in the frames of `spread`."""
        return Rows(pl.col(_TRUTH), pl.col(_SCORE), None, None, (), Reducer())

    def spread(self, batch: pl.DataFrame, carried: Sequence[pl.Expr]) -> Iterator[pl.DataFrame]:
        """The entries of the rows that count, beside their `carried` columns. There is one frame at least."""
        rows, score, truth, position = self.rows, pl.col(_SCORE), pl.col(_TRUTH), pl.col(_POSITION)
        read = batch.lazy() if rows.counted is None else batch.lazy().filter(rows.counted)
        lists = read.select(*carried, rows.prediction.alias(_SCORE), rows.truth.alias(_TRUTH)).collect()
        width = lists.select(score.list.len().max()).item() or 1
        at_once = max(_ENTRIES_AT_ONCE // width, 1)
        holds = truth.cast(pl.List(pl.Int64)).list.contains(position) if rows.has_sets else truth == position
        for start in range(0, max(lists.height, 1), at_once):
            part = lists.slice(start, at_once).with_columns(pl.int_ranges(score.list.len()).alias(_POSITION))
            yield part.explode(_SCORE, _POSITION, empty_as_null=False).with_columns(holds.alias(_TRUTH))


def entry_totals(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    """The weight of the positive entries and of the negative ones."""
    labels = rows.truth.list.n_unique() if rows.has_sets else rows.truth.is_not_null()
    labels = labels.cast(pl.Int64)
    return rows.sum(labels), rows.sum(rows.prediction.list.len().cast(pl.Int64) - labels)
