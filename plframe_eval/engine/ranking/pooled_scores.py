"""Rows with scores by class as one binary problem, as for `average="micro"`. It has an *entry* for each row and class.

The rows' prediction is a List of scores. Their truth is a class's position, or a List of positions if they `has_sets`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.reducer import Reducer

_ENTRIES_AT_ONCE = 2**18
"""A batch of rows has many times as many entries, so they are made about this many at a time."""
_SCORE = "pooled score"
_TRUTH = "pooled truth"
_POSITION = "pooled position"


@dataclass(frozen=True, eq=False)
class PooledScores:
    """How to explode rows into their entries. The rows must be detached from the survey, to go to a Dask worker."""

    rows: Rows
    entries = Rows(pl.col(_TRUTH), pl.col(_SCORE), None, None, (), Reducer())
    """The binary problem in the frames of `exploded`."""

    def exploded(self, batch: pl.DataFrame, carried: Sequence[pl.Expr]) -> Iterator[pl.DataFrame]:
        """The entries of the rows that count, beside their `carried` columns. There is one frame at least."""
        rows = self.rows
        counted = batch.lazy() if rows.counted is None else batch.lazy().filter(rows.counted)
        lists = counted.select(*carried, rows.prediction.alias(_SCORE), rows.truth.alias(_TRUTH)).collect()
        n_scores = pl.col(_SCORE).list.len()
        at_once = max(_ENTRIES_AT_ONCE // (lists.select(n_scores.max()).item() or 1), 1)
        holds = pl.col(_TRUTH).cast(pl.List(pl.Int64)).list.contains if rows.has_sets else pl.col(_TRUTH).eq
        for start in range(0, max(lists.height, 1), at_once):
            part = lists.slice(start, at_once).with_columns(pl.int_ranges(n_scores).alias(_POSITION))
            yield part.explode(_SCORE, _POSITION, empty_as_null=False).with_columns(holds(pl.col(_POSITION)))

    spread = exploded  # TRANSITION


def entry_totals(rows: Rows) -> tuple[pl.Expr, pl.Expr]:
    """The weight of the positive entries and of the negative ones."""
    n_labels = (rows.truth.list.n_unique() if rows.has_sets else rows.truth.is_not_null()).cast(pl.Int64)
    return rows.sum(n_labels), rows.sum(rows.prediction.list.len().cast(pl.Int64) - n_labels)
