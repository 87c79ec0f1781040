"""Top-k metrics of many lists at once, from one sort of all their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from plframe_eval.engine.ranking.ranges import Opening
from plframe_eval.engine.ranking.steps import steps_of
from plframe_eval.engine.runs import Array, Run, sort_frames
from plframe_eval.engine.sort_keys import SLICE, Encoding
from plframe_eval.engine.strips import on_threads
from plframe_eval.engine.workers.interface import piece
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
        starts = np.cumsum(relevant) - relevant
        greatest = np.zeros(n_lists)
        greatest[relevant > 0] = best["gain"][starts[relevant > 0]]
        columns = {"relevant": relevant, "greatest": greatest}

        ideal = {SLICE: best[SLICE], "rank": np.arange(1, relevant.sum() + 1) - starts.take(best[SLICE])}
        ideal["gain"] = best["gain"] / greatest.take(best[SLICE])
        parts = _aggregated(pl.DataFrame(ideal), self._by_gain)
        ranked, hit = _sorted(items.drop_nulls("score"), "score"), _sorted(hits.drop_nulls("score"), "score", "gain")
        cuts = np.unique([*ranked[SLICE].searchsorted(ranked[SLICE][::_PIECE]), len(ranked[SLICE])]).tolist()
        pieces = [piece(ranked, start, stop) for start, stop in pairwise(cuts)]
        for tables in on_threads(
            partial(_of_piece, self._by_score, hit[SLICE], hit["gain"] / greatest.take(hit[SLICE])),
            pieces,
            pl.thread_pool_size(),
        ):
            parts += tables
        names = [name for wanted in (*self._by_score.values(), *self._by_gain.values()) for name in wanted]
        columns |= {name: np.zeros(n_lists) for name in names}
        for part in parts:
            for column in part.drop(SLICE):
                columns[column.name][part[SLICE].to_numpy()] = column.to_numpy()
        return pl.DataFrame(columns).select(**self._values).get_columns()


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
    return sort_frames([collected(keyed, items.height)], pl.thread_pool_size(), exact=False)


def _of_piece(
    wanted: Mapping[int, Mapping[str, pl.Expr]], lists: Array, shares: Array, rows: Run
) -> list[pl.DataFrame]:
    """The aggregates of some whole lists, from their sorted rows and the `lists` and `shares` of all ranked hits."""
    ties = steps_of(rows, Opening.first(rows), positives_only=True)
    counts = (ties["tp"] - ties["tp_above"]).to_numpy()
    shares = shares[lists.searchsorted(rows[SLICE][0]) :][: counts.sum()]
    above = pl.col("tp_above") + pl.col("fp_above")
    tied = pl.col("tp") + pl.col("fp") - above
    ties = ties.select(
        SLICE,
        above=above,
        tied=tied,
        relevant_above="tp_above",
        relevant_tied=counts,
        gain=pl.lit(np.add.reduceat(shares, np.cumsum(counts) - counts)) / tied,
    ).filter(pl.col("above") < max(wanted))
    last = (_RANKS.above + _RANKS.tied).clip(upper_bound=max(wanted))
    ranks = ties.with_columns(rank=pl.int_ranges(_RANKS.above + 1, last + 1)).explode("rank", empty_as_null=False)
    return _aggregated(ranks, wanted)


def _aggregated(ranks: pl.DataFrame, wanted: Mapping[int, Mapping[str, pl.Expr]]) -> list[pl.DataFrame]:
    """For each cutoff, its aggregates of those lists that have a rank within it."""
    lists = ranks.lazy().set_sorted(SLICE)
    return [
        lists.filter(_RANKS.rank <= k).group_by(SLICE).agg(**aggregates).collect(engine="in-memory")
        for k, aggregates in wanted.items()
        if aggregates
    ]
