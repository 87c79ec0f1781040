"""Top-k metrics of many lists at once, from one sort of all their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import Opening
from plframe_eval.engine.ranking.steps import steps_of
from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import Array, Run, as_frame, as_runs, piece
from plframe_eval.engine.sorting.sort_keys import SLICE, Encoding
from plframe_eval.engine.sorting.strips import on_threads
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import collected
from plframe_eval.metrics.order.top_ranks import FromTop, OfRanks, RankedList, TopRanks

_RANKS = TopRanks(**{field.name: pl.col(field.name) for field in fields(TopRanks)})
_PIECE = 2**19


class ListTops:
    """The top-k values of one model. Their formulas share the sort by score, and that by gain."""

    def __init__(self, rows: Rows) -> None:
        self._gain, self._score = rows.truth, rows.prediction
        self._by_score: dict[int, dict[str, pl.Expr]] = {}
        self._by_gain: dict[int, dict[str, pl.Expr]] = {}
        self._values: dict[str, pl.Expr] = {}

    def want(self, name: str, recipe: FromTop) -> None:
        by_score, by_gain = (aggregates.setdefault(recipe.k, {}) for aggregates in (self._by_score, self._by_gain))
        self._values[name] = recipe.of_list(_Noted(name, recipe.k, by_score, by_gain))

    def values(self, rows: pl.DataFrame, lists: pl.Series, n_lists: int) -> list[pl.Series]:
        """Each wanted value, list by list, given the number of each row's list."""
        items = rows.select(lists.alias(SLICE), gain=self._gain, score=self._score)
        hits = collected(items.lazy().filter(pl.col("gain") > 0), items.height)
        best = _sorted(hits, "gain", "gain")
        relevant = np.bincount(best[SLICE], minlength=n_lists)
        starts, greatest = np.cumsum(relevant) - relevant, np.zeros(n_lists)
        greatest[relevant > 0] = best["gain"][starts[relevant > 0]]
        ranks = np.arange(1, hits.height + 1) - starts.take(best[SLICE])
        ideal = as_frame({SLICE: best[SLICE], "rank": ranks, "gain": best["gain"] / greatest.take(best[SLICE])})
        ranked = _ranks(items.drop_nulls("score"), hits.drop_nulls("score"), greatest, max(self._by_score))
        columns = {"relevant": relevant, "greatest": greatest}
        columns |= _aggregated(ranked, self._by_score, n_lists) | _aggregated(ideal, self._by_gain, n_lists)
        return as_frame(columns).select(**self._values).get_columns()


@dataclass
class _Noted(RankedList):
    """Notes each aggregate of ranks that a formula asks for, and answers with the column that will hold it."""

    name: str
    k: int
    of_scores: dict[str, pl.Expr]
    of_gains: dict[str, pl.Expr]
    relevant = pl.col("relevant")
    greatest = pl.col("greatest")

    def by_score(self, formula: OfRanks) -> pl.Expr:
        return self._note(self.of_scores, formula(_RANKS))

    def by_gain(self, formula: OfRanks) -> pl.Expr:
        return self._note(self.of_gains, formula(TopRanks.ideal(_RANKS.rank, _RANKS.gain)))

    def _note(self, aggregates: dict[str, pl.Expr], aggregate: pl.Expr) -> pl.Expr:
        name = f"{self.name} part {len(self.of_scores) + len(self.of_gains)}"
        aggregates[name] = aggregate
        return pl.col(name)


def _sorted(items: pl.DataFrame, by: str, *carried: str) -> Run:
    """The items by list and then by this column, falling."""
    ends: tuple[Any, Any] = items.select(least=pl.col(by).to_physical().min(), most=pl.col(by).to_physical().max()).row(
        0
    )
    key = Encoding.of(items.schema[by], *ends).encode(pl.col(by), pl.col("gain") > 0)
    keyed = items.lazy().select(SLICE, **key, **{name: name for name in carried})
    return sort_rows(as_runs(collected(keyed, items.height)), pl.thread_pool_size(), exact=False)


def _ranks(items: pl.DataFrame, hits: pl.DataFrame, greatest: Array, k: int) -> pl.DataFrame:
    """The `TopRanks` of all lists, from their items with a score and the relevant ones among those."""
    rows, gains = _sorted(items, "score"), _sorted(hits, "score", "gain")
    cuts = np.unique([*rows[SLICE].searchsorted(rows[SLICE][::_PIECE]), items.height]).tolist()
    pieces = [piece(rows, start, stop) for start, stop in pairwise(cuts)] or [rows]
    steps = on_threads(
        lambda one: steps_of(one, Opening.first(one), positives_only=True), pieces, pl.thread_pool_size()
    )
    ties = pl.concat(steps).with_columns(relevant_tied=pl.col("tp") - pl.col("tp_above"))
    counts = ties["relevant_tied"].to_numpy()
    sums = np.add.reduceat(gains["gain"] / greatest.take(gains[SLICE]), np.cumsum(counts) - counts)
    above, through = pl.col("tp_above") + pl.col("fp_above"), pl.col("tp") + pl.col("fp")
    top = ties.with_columns(gain=sums).lazy().filter(above < k)
    top = top.select(
        SLICE,
        "relevant_tied",
        above=above,
        tied=through - above,
        relevant_above="tp_above",
        gain=pl.col("gain") / (through - above),
        rank=pl.int_ranges(above + 1, through.clip(upper_bound=k) + 1),
    )
    return collected(top.explode("rank", empty_as_null=False), ties.height)


def _aggregated(ranks: pl.DataFrame, wanted: Mapping[int, Mapping[str, pl.Expr]], n_lists: int) -> dict[str, Array]:
    """Each aggregate of the ranks up to its cutoff, list by list."""
    columns = {name: np.zeros(n_lists) for aggregates in wanted.values() for name in aggregates}
    for k, aggregates in filter(itemgetter(1), wanted.items()):
        lists = ranks.lazy().filter(_RANKS.rank <= k).set_sorted(SLICE).group_by(SLICE).agg(**aggregates)
        table = collected(lists, ranks.height)
        for name in aggregates:
            columns[name][table[SLICE].to_numpy()] = table[name].to_numpy()
    return columns
