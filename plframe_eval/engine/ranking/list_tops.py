"""Top-k metrics of many lists at once, from one sort of all their rows."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from itertools import pairwise
from operator import itemgetter

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import extremes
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
_IS_HIT = pl.col("gain") > 0
_PIECE, _SAMPLE = 2**18, 2**12
_MOST_CANDIDATES = 0.5
"""If a greater share of the items may be in the top, picking them out costs more than sorting them all."""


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
        items = rows.with_columns(lists.alias(SLICE)).lazy().select(SLICE, gain=self._gain, score=self._score)
        hits = collected(items.filter(_IS_HIT), rows.height)
        numbers, greatest = hits[SLICE].to_numpy(), np.zeros(n_lists)
        np.maximum.at(greatest, numbers, hits["gain"].to_numpy())
        columns = {"relevant": np.bincount(numbers, minlength=n_lists), "greatest": greatest}
        if any(self._by_gain.values()):
            columns |= _aggregated(_ideal(hits, **columns), self._by_gain, n_lists)
        k = max(self._by_score)
        ranked = _ranks(_candidates(items, rows.height, n_lists, k), greatest, k)
        return as_frame(columns | _aggregated(ranked, self._by_score, n_lists)).select(**self._values).get_columns()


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


def _candidates(items: pl.LazyFrame, height: int, n_lists: int, k: int) -> pl.DataFrame:
    """Items with a score, among them all that are in a list's top `k` or tie with one of those.

    One bar is set for all the scores, so that most lists have `k` items that reach it. Those lists need no others.
    """
    score, share = pl.col("score"), (k + 2 * k**0.5) * n_lists / max(height, 1)
    if share > _MOST_CANDIDATES:
        return collected(items.drop_nulls("score"), height)
    sample = collected(items.gather_every(max(height // _SAMPLE, 1)).select(score.drop_nulls()), 0)["score"].sort()
    reaches = score >= pl.lit(sample.tail(int(share * len(sample)) + 1).first(), sample.dtype)
    above = collected(items.filter(reaches).select(SLICE), height)
    is_short = pl.Series(np.bincount(above[SLICE].to_numpy(), minlength=n_lists) < k)
    kept = reaches | pl.lit(is_short).gather(pl.col(SLICE))
    return collected(items.filter(kept & score.is_not_null()), height)


def _ideal(hits: pl.DataFrame, relevant: Array, greatest: Array) -> pl.DataFrame:
    """The `rank` and `gain` of each list's relevant items in their best order."""
    lists = np.arange(len(relevant), dtype=np.uint32).repeat(relevant)
    ranks = np.arange(1, hits.height + 1) - (np.cumsum(relevant) - relevant).repeat(relevant)
    return as_frame({SLICE: lists, "rank": ranks, "gain": _shares(hits, "gain", greatest)})


def _shares(hits: pl.DataFrame, by: str, greatest: Array) -> Array:
    """The gains as shares of their lists' greatest, in the order of `_sorted`."""
    # Equal gains, such as those of clicks, need no sort.
    gains = hits["gain"].to_numpy() if len(set(extremes(hits["gain"]))) == 1 else _sorted(hits, by, "gain")["gain"]
    shares: Array = gains / greatest.repeat(np.bincount(hits[SLICE].to_numpy(), minlength=len(greatest)))
    return shares


def _sorted(items: pl.DataFrame, by: str, *carried: str) -> Run:
    """The items by list and then by this column, falling."""
    key = Encoding.of(items.schema[by], *extremes(items[by])).encode(pl.col(by), _IS_HIT)
    keyed = collected(items.lazy().select(SLICE, **key, **{name: name for name in carried}), items.height)
    return sort_rows(as_runs(keyed), pl.thread_pool_size(), exact=False)


def _ranks(items: pl.DataFrame, greatest: Array, k: int) -> pl.DataFrame:
    """The `TopRanks` of all lists, from their items with a score."""
    hits = collected(items.lazy().filter(_IS_HIT), items.height)
    rows, shares = _sorted(items, "score"), _shares(hits, "score", greatest)
    cuts = np.unique([*rows[SLICE].searchsorted(rows[SLICE][::_PIECE]), items.height]).tolist()
    pieces = [piece(rows, start, stop) for start, stop in pairwise(cuts)] or [rows]
    steps = on_threads(
        lambda one: steps_of(one, Opening.first(one), positives_only=True), pieces, pl.thread_pool_size()
    )
    ties = pl.concat(steps).with_columns(relevant_tied=pl.col("tp") - pl.col("tp_above"))
    counts = ties["relevant_tied"].to_numpy()
    sums = np.add.reduceat(shares, np.cumsum(counts) - counts)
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
