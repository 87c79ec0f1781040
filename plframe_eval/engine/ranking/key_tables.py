"""The sums of each slice's keys, for a `FromKeyedSums`: from the survey, or from a sort and one further pass."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import polars as pl

from plframe_eval.engine.later_sums import later_sums
from plframe_eval.engine.ranking.many_classes import per_slice
from plframe_eval.engine.ranking.ranked_rows import Ranking, as_score
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.engine.sorting.sort_keys import SLICE
from plframe_eval.engine.survey import Findings, Survey
from plframe_eval.engine.whole_groups import whole_slices
from plframe_eval.errors import opening
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.metrics.keyed_sums import KEY, SHARE, ByRank, FromKeyedSums
from plframe_eval.metrics.order.ranks import ranked_by

_LEAST = "least"


class KeyTable:
    """One measure of a `FromKeyedSums`. Creating it plans what it needs of the survey."""

    def __init__(self, survey: Survey, recipe: FromKeyedSums, rows: Rows, name: str) -> None:
        self.recipe, self.rows, self.name = recipe, rows, name
        self.value = recipe.of_table(pl.col(name), rows)
        """A formula of `Findings.per_slice`, once that has the `lists` under `name`."""
        self._counted = pl.lit(True) if rows.counted is None else rows.counted
        if isinstance(recipe.key, ByRank):
            self._ranking = Ranking(survey, ranked_by(rows, recipe.key.column(rows)))
            self._read = as_score(self._ranking.rows.prediction, self._ranking.dtype)
            self._size = rows.n if rows.counted is None else rows.reduce.count(rows.counted)
            self._in_memory = {name: recipe.table(survey.plain_rows(recipe.reader))}
            self._purpose = opening().rpartition(": ")[2]
            survey.want(self._size)
        else:
            self._read = recipe.key(rows)
            self._sums = {SHARE: rows.total.cast(pl.Float64)}
            self._sums |= {one: rows.sum(term) for one, term in recipe.terms(rows).items()}
            self._position = survey.want_table({KEY: self._read}, *self._sums.values())

    def lists(self, found: Findings) -> pl.Series:
        """For each slice, the recipe's `table`."""
        if not isinstance(self.recipe.key, ByRank):
            table = found.tables[self._position].select(SLICE, KEY, **self._sums).filter(pl.col(SHARE) > 0)
            table = table.sort(SLICE, KEY)
        elif (stretches := self._stretches(found, self.recipe.key)) is not None:
            terms = partial(_terms_by_cell, self._by_score(stretches), self.recipe.weighted_terms(self.rows))
            sums = later_sums(found, "cell", terms)
            table = stretches.with_row_index("cell").join(sums, on="cell", maintain_order="left").drop("cell")
        else:
            parts = whole_slices(found, partial(per_slice, self._in_memory), self._purpose)
            return found.aligned(pl.concat(parts))[self.name]
        return found.aligned(table.group_by(SLICE).agg(pl.struct(pl.exclude(SLICE)).alias(self.name)))[self.name]

    def cells(self, found: Findings) -> tuple[pl.DataFrame, Callable[[pl.DataFrame], pl.Series]] | None:
        """The `lists` as one table with `slice`, and what finds each row's position in it: null if it does not count.

        None if the ranked column holds whole numbers that Float64s cannot tell apart.
        """
        lists = found.per_slice.select(SLICE, self.name)
        table = lists.explode(self.name, empty_as_null=False, keep_nulls=False).unnest(self.name)
        if isinstance(self.recipe.key, ByRank):
            return (table, self._by_score(table)) if _LEAST in table.columns else None
        return table, partial(_locate_key, table.select(SLICE, KEY).with_row_index("cell"), self._read, self._counted)

    def _stretches(self, found: Findings, by_rank: ByRank) -> pl.DataFrame | None:
        """`slice, key` and the key's `least` score, in rising order. None if Float64s cannot tell two keys apart."""
        total, size = pl.col("positives"), pl.lit(found.select(size=self._size)["size"]).gather(pl.col(SLICE))
        key = by_rank.key(pl.col("tp_above") / total, pl.col("tp") / total, size)
        parts = pl.concat(self._ranking.read(found, partial(_ends, key), positives_only=True))
        table = parts.group_by(SLICE, KEY).agg(pl.col(_LEAST).min(), pl.col("most").max()).sort(SLICE, _LEAST)
        overlaps = (pl.col(_LEAST) <= pl.col("most").shift(1)) & (pl.col(SLICE) == pl.col(SLICE).shift(1))
        return None if table.select(overlaps.any()).item() else table.drop("most")

    def _by_score(self, stretches: pl.DataFrame) -> Callable[[pl.DataFrame], pl.Series]:
        edges = np.unique(stretches[_LEAST].to_numpy())
        starts = _in_order(edges, stretches[SLICE], stretches[_LEAST])
        return partial(_locate_score, edges, starts, self._read, self._counted)


def _ends(key: pl.Expr, steps: pl.LazyFrame) -> pl.DataFrame:
    score = pl.col("score")
    return steps.group_by(SLICE, key.alias(KEY)).agg(score.min().alias(_LEAST), most=score.max()).collect()


def _in_order(edges: Array, slices: pl.Series, scores: pl.Series) -> Array:
    """Whole numbers that rise with the slice, and within it with the number of edges that the score reaches."""
    numbers: Array = slices.cast(pl.Int64).to_numpy() * (len(edges) + 1) + edges.searchsorted(
        scores.to_numpy(), "right"
    )
    return numbers


def _locate_score(edges: Array, starts: Array, score: pl.Expr, counted: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    read = rows.select(SLICE, score=score, counted=counted)
    cells = pl.Series(starts.searchsorted(_in_order(edges, read[SLICE], read["score"]), "right") - 1)
    return read.select(pl.when("counted").then(cells).cast(pl.UInt32)).to_series()


def _locate_key(numbered: pl.DataFrame, key: pl.Expr, counted: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    read = rows.select(SLICE, pl.when(counted).then(key).alias(KEY))
    return read.join(numbered, on=[SLICE, KEY], how="left", maintain_order="left")["cell"]


def _terms_by_cell(
    locate: Callable[[pl.DataFrame], pl.Series], terms: Mapping[str, pl.Expr], rows: pl.DataFrame
) -> pl.DataFrame:
    return rows.select(cell=locate(rows), **terms).drop_nulls("cell")
