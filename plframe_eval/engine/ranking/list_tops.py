"""Top-k metrics of many ranked lists at once, from one sort of all their rows.

A list's rows are its *items*. The truth is an item's `gain`, and an item with a gain above 0 is a *hit*. The sort takes
each list's number as its `slice`, and so orders by list and then by falling score. A formula sees the result as
`TopRanks`: one row for each rank up to k, with the counts of the items above it and tied with it.
"""

from collections.abc import Mapping
from dataclasses import fields
from functools import partial
from itertools import pairwise

import numpy as np
import polars as pl

from plframe_eval.engine.close_keys import extremes
from plframe_eval.engine.ranking.ranges import Opening
from plframe_eval.engine.ranking.steps import steps_of
from plframe_eval.engine.sorting.integer_sorts import sort_rows
from plframe_eval.engine.sorting.runs import WORTH_THREADS, Array, Run, as_frame, as_runs, on_threads, piece
from plframe_eval.engine.sorting.sort_keys import SLICE, Encoding
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.frames import collected
from plframe_eval.metrics.order.top_ranks import FromTop, OfRanks, RankedList, TopRanks

_RANKS = TopRanks(**{field.name: pl.col(field.name) for field in fields(TopRanks)})
_IDEAL_RANKS = TopRanks.ideal(_RANKS.rank, _RANKS.gain)
_IS_HIT = pl.col("gain") > 0
_SAMPLE = 2**12
"""About how many scores are looked at to set the bar for candidates."""
_MOST_CANDIDATES = 0.5
"""If a greater share of the items may be in the top, picking them out costs more than sorting them all."""


class ListTops:
    """The top-k values of one model. Their formulas share the sort by score, and that by gain."""

    def __init__(self, rows: Rows) -> None:
        self._items = {"gain": rows.truth, "score": rows.prediction}
        # For each k, the named aggregates of a list's ranks that the formulas have asked for.
        self._by_score: dict[int, dict[str, pl.Expr]] = {}
        self._by_gain: dict[int, dict[str, pl.Expr]] = {}
        self._values: dict[str, pl.Expr] = {}

    def want(self, name: str, recipe: FromTop) -> None:
        """Have `values` give the recipe's value under this name."""

        def note(wanted: dict[int, dict[str, pl.Expr]], order: str, ranks: TopRanks, formula: OfRanks) -> pl.Expr:
            aggregates = wanted.setdefault(recipe.k, {})
            column = f"{name} by {order} {len(aggregates)}"
            aggregates[column] = formula(ranks)
            return pl.col(column)

        by_score = partial(note, self._by_score, "score", _RANKS)
        by_gain = partial(note, self._by_gain, "gain", _IDEAL_RANKS)
        ranked = RankedList(recipe.k, pl.col("relevant"), pl.col("greatest"), by_score, by_gain)
        self._values[name] = recipe.of_list(ranked)

    def values(self, rows: pl.DataFrame, lists: pl.Series, n_lists: int) -> pl.DataFrame:
        """The wanted values with a row for each list, given the number of each row's list."""
        items = rows.with_columns(lists.alias(SLICE)).lazy().select(SLICE, **self._items)
        hits = collected(items.filter(_IS_HIT), rows.height)
        greatest = np.zeros(n_lists)
        np.maximum.at(greatest, hits[SLICE].to_numpy(), hits["gain"].to_numpy())
        columns = {"relevant": np.bincount(hits[SLICE].to_numpy(), minlength=n_lists), "greatest": greatest}
        if self._by_gain:
            columns |= _aggregated(_ideal_ranks(hits, **columns), self._by_gain, n_lists)
        k = max(self._by_score)
        ranks = _ranks(_candidates(items, rows.height, n_lists, k), greatest, k)
        return as_frame(columns | _aggregated(ranks, self._by_score, n_lists)).select(**self._values)


def _candidates(items: pl.LazyFrame, height: int, n_lists: int, k: int) -> pl.DataFrame:
    """Items with a score, among them all that are in a list's top `k` or tie with one of those.

    One bar is set for all the scores, so that most lists have `k` items that reach it. Those lists need no others.
    """
    score = pl.col("score")
    # A usual list gets two standard deviations of a Poisson count more than the k items that it needs.
    share = (k + 2 * k**0.5) * n_lists / max(height, 1)
    if share > _MOST_CANDIDATES:
        return collected(items.drop_nulls("score"), height)
    sample = collected(items.gather_every(max(height // _SAMPLE, 1)).select(score.drop_nulls()), 0)["score"].sort()
    reaches = score >= pl.lit(sample.tail(int(share * len(sample)) + 1).first(), sample.dtype)
    above = collected(items.filter(reaches).select(SLICE), height)
    is_short = pl.Series(np.bincount(above[SLICE].to_numpy(), minlength=n_lists) < k)
    kept = reaches | pl.lit(is_short).gather(pl.col(SLICE))
    return collected(items.filter(kept & score.is_not_null()), height)


def _ranks(items: pl.DataFrame, greatest: Array, k: int) -> pl.DataFrame:
    """The `TopRanks` of all lists, from their items with a score and each list's `greatest` gain."""
    rows = _sorted(items, "score")
    shares = _shares(collected(items.lazy().filter(_IS_HIT), items.height), "score", greatest)
    # The rows are cut between lists, so that threads can count the pieces on their own.
    cuts = np.unique([*rows[SLICE].searchsorted(rows[SLICE][::WORTH_THREADS]), items.height]).tolist()
    pieces = [piece(rows, start, stop) for start, stop in pairwise(cuts)] or [rows]
    steps = on_threads(
        lambda run: steps_of(run, Opening.first(run), positives_only=True), pieces, pl.thread_pool_size()
    )
    # A row of `ties` is a score that some hits have. `tp` counts the hits that reach it, and `fp` the other items.
    ties = pl.concat(map(as_frame, steps)).with_columns(relevant_tied=pl.col("tp") - pl.col("tp_above"))
    n_hits = ties["relevant_tied"].to_numpy()
    ties = ties.with_columns(gain=np.add.reduceat(shares, np.cumsum(n_hits) - n_hits))
    above = pl.col("tp_above") + pl.col("fp_above")
    through = pl.col("tp") + pl.col("fp")
    top = ties.lazy().filter(above < k)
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


def _ideal_ranks(hits: pl.DataFrame, relevant: Array, greatest: Array) -> pl.DataFrame:
    """The `rank` and `gain` of each list's hits in their best order, given each list's number of them."""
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
    """The items' keys and `carried` columns as NumPy arrays, by list and then by this column, falling."""
    key = Encoding.of(items.schema[by], *extremes(items[by])).encode(pl.col(by), _IS_HIT)
    keyed = collected(items.lazy().select(SLICE, **key, **{name: name for name in carried}), items.height)
    return sort_rows(as_runs(keyed), pl.thread_pool_size(), exact=False)


def _aggregated(ranks: pl.DataFrame, wanted: Mapping[int, Mapping[str, pl.Expr]], n_lists: int) -> Run:
    """Each aggregate of the ranks up to its k, list by list; 0 for a list without such ranks."""
    columns = {}
    for k, aggregates in wanted.items():
        lists = ranks.lazy().filter(_RANKS.rank <= k).set_sorted(SLICE).group_by(SLICE).agg(**aggregates)
        table = collected(lists, ranks.height)
        for name in aggregates:
            columns[name] = np.zeros(n_lists)
            columns[name][table[SLICE].to_numpy()] = table[name].to_numpy()
    return columns
