"""The sums of each slice's keys, for a `FromKeyedSums` such as the calibration error.

A key that each row has of its own, such as a class, needs only the first pass, the `Survey`. A key `ByRank`, such as a
quantile bin, needs a sort to find the least score of each key, and then a pass that sums the rows between those.
"""

from collections.abc import Callable

import numpy as np
import polars as pl

from plframe_eval.engine.passes import later_sums, slice_aggregates
from plframe_eval.engine.ranking.ranked_rows import Ranking, as_score
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey, detached
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.keyed_sums import KEY, SHARE, ByRank, FromKeyedSums
from plframe_eval.metrics.order.ranks import ranked_by

_LEAST = "least"
_POSITION = "position"


class KeyTable:
    """One measure of a `FromKeyedSums`. Creating it plans what it needs of the survey."""

    def __init__(self, survey: Survey, recipe: FromKeyedSums, rows: Rows, name: str, metric: str) -> None:
        """`name` is free for a column of `Findings.per_slice`, and `metric` is named if memory is too short."""
        self.recipe = recipe
        self.rows = rows
        self.name = name
        self._metric = metric
        self.value = recipe.of_table(pl.col(name), rows)
        """A formula of `Findings.per_slice`, once that has the `lists` under `name`."""
        if isinstance(recipe.key, ByRank):
            self._ranking = Ranking(survey, ranked_by(rows, recipe.key.column(rows)))
            read = as_score(self._ranking.rows.prediction, self._ranking.dtype)
            self._size = rows.n if rows.counted is None else rows.reduce.count(rows.counted)
            survey.want(self._size)
        else:
            read = recipe.key(rows)
            self._sums = {SHARE: rows.total.cast(pl.Float64)}
            self._sums |= {column: rows.sum(term) for column, term in recipe.terms(rows).items()}
            self._table = survey.want_table({KEY: read}, *self._sums.values())
        self._key_or_score = rows.masked(read)

    def lists(self, findings: Findings) -> pl.Series:
        """For each slice, a list of its keys with their sums, as the recipe's `table` gives it."""
        if not isinstance(self.recipe.key, ByRank):
            table = findings.tables[self._table].select(SLICE, KEY, **self._sums)
            table = table.filter(pl.col(SHARE) > 0).sort(SLICE, KEY)
        elif (edges := self._edges(findings, self.recipe.key)) is not None:
            locate = _score_locator(edges, self._key_or_score)
            terms = self.recipe.weighted_terms(self.rows)
            sums = later_sums(
                findings, _POSITION, lambda rows: rows.select(position=locate(rows), **terms).drop_nulls(_POSITION)
            )
            table = edges.with_row_index(_POSITION).join(sums, on=_POSITION, maintain_order="left").drop(_POSITION)
        else:
            return slice_aggregates(findings, {KEY: self.recipe.table(detached(self.rows))}, self._metric)[KEY]
        return findings.aligned(table.group_by(SLICE).agg(pl.struct(pl.exclude(SLICE)).alias(KEY)))[KEY]

    def located(self, findings: Findings) -> tuple[pl.DataFrame, Callable[[pl.DataFrame], pl.Series]] | None:
        """The `lists` as one table with `slice`, and what finds each row's position in it: null if it does not count.

        None if the ranked column holds whole numbers that Float64s cannot tell apart.
        """
        lists = findings.per_slice.select(SLICE, self.name)
        table = lists.explode(self.name, empty_as_null=False, keep_nulls=False).unnest(self.name)
        if isinstance(self.recipe.key, ByRank):
            return (table, _score_locator(table, self._key_or_score)) if _LEAST in table.columns else None
        numbered = table.select(SLICE, KEY).with_row_index(_POSITION)
        key = self._key_or_score.alias(KEY)

        def locate(rows: pl.DataFrame) -> pl.Series:
            return rows.select(SLICE, key).join(numbered, on=[SLICE, KEY], how="left", maintain_order="left")[_POSITION]

        return table, locate

    def _edges(self, findings: Findings, by_rank: ByRank) -> pl.DataFrame | None:
        """`slice, key` and the key's `least` score, in rising order. None if Float64s cannot tell two keys apart."""
        size = pl.lit(findings.values(size=self._size)["size"]).gather(pl.col(SLICE))
        key = by_rank.key(pl.col("tp_above") / pl.col("positives"), pl.col("tp") / pl.col("positives"), size)

        def ends(steps: pl.LazyFrame) -> pl.DataFrame:
            return steps.group_by(SLICE, key.alias(KEY)).agg(least=pl.min("score"), most=pl.max("score")).collect()

        parts = pl.concat(self._ranking.read(findings, ends, positives_only=True))
        table = parts.group_by(SLICE, KEY).agg(pl.min(_LEAST), pl.max("most")).sort(SLICE, _LEAST)
        overlaps = (pl.col(_LEAST) <= pl.col("most").shift()) & (pl.col(SLICE) == pl.col(SLICE).shift())
        return None if table.select(overlaps.any()).item() else table.drop("most")


def _score_locator(edges: pl.DataFrame, score: pl.Expr) -> Callable[[pl.DataFrame], pl.Series]:
    """The function that finds for each row the last of its slice's `least` scores that its own reaches.

    It gives the position in `edges`, which is sorted by `slice` and `least`, or null for a null score.
    """
    distinct = np.unique(edges[_LEAST].to_numpy())

    def in_order(slices: pl.Series, scores: pl.Series) -> Array:
        # These whole numbers rise with the slice, and within it with the score, so one search serves all slices.
        numbers: Array = distinct.searchsorted(scores.to_numpy(), "right")
        numbers += slices.cast(pl.Int64).to_numpy() * (len(distinct) + 1)
        return numbers

    starts = in_order(edges[SLICE], edges[_LEAST])

    def locate(rows: pl.DataFrame) -> pl.Series:
        # A Series' own methods would read a user's name such as `^x$` as a pattern.
        scores = rows.select(score=score).to_series()
        positions = pl.Series(starts.searchsorted(in_order(rows[SLICE], scores), "right") - 1)
        return pl.select(pl.when(scores.is_not_null()).then(positions).cast(pl.UInt32)).to_series()

    return locate
