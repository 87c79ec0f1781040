"""The recipe for top-k metrics, which are sums over the first ranks of a ranked list.

A list is a group's rows, or *items*. The truth is an item's *gain*, and an item with a gain above 0 is *relevant*.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, divided
from plframe_eval.inputs.reducer import columns_read
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.recipes import Recipe


@dataclass(frozen=True, eq=False)
class TopRanks:
    """One entry per rank up to k, in order. Tied items share their ranks, and each is as likely at one as at another.

    Ranks whose tie holds nothing relevant may be left out, so a formula must give them no worth. Counts are Int64s.
    """

    rank: pl.Expr
    """From 1."""
    above: pl.Expr
    """The items with a higher score."""
    tied: pl.Expr
    """The items with this score."""
    relevant_above: pl.Expr
    relevant_tied: pl.Expr
    gain: pl.Expr
    """The tie's mean gain as a share of the list's greatest, so that sums neither overflow nor vanish."""

    @classmethod
    def ideal(cls, rank: pl.Expr, gain: pl.Expr) -> Self:
        """The ranks of the relevant items in the order of their gains, without ties."""
        return cls(rank, rank - 1, rank * 0 + 1, rank - 1, rank * 0 + 1, gain)


OfRanks: TypeAlias = Callable[[TopRanks], pl.Expr]
"""One Float64 from a list's ranks; 0 from none."""


@dataclass(frozen=True, eq=False)
class RankedList:
    """What a top-k formula may ask of a list. An item without a score has no rank, but may still be relevant."""

    k: int
    relevant: pl.Expr
    """The number of relevant items."""
    greatest: pl.Expr
    """The greatest gain."""
    by_score: Callable[[OfRanks], pl.Expr]
    """Gives a formula's value for the ranks that the scores give."""
    by_gain: Callable[[OfRanks], pl.Expr]
    """Gives a formula's value for the best order possible."""


@dataclass(frozen=True, eq=False)
class FromTop(Recipe):
    """A formula of the top `k` ranks of one list, from 0 to `most`. It is null for a list with nothing relevant."""

    kind = "top"
    k: int
    formula: Callable[[RankedList], pl.Expr]
    most: int | None = 1

    def value(self, rows: Rows) -> pl.Expr:
        gain = rows.kept(rows.truth)
        by_score = partial(_by_score, gain, rows.kept(rows.prediction), self.k)
        relevant = (gain > 0).sum().cast(pl.Int64)
        return self.of_list(RankedList(self.k, relevant, gain.max(), by_score, partial(_by_gain, gain, self.k)))

    def of_list(self, ranked: RankedList) -> pl.Expr:
        """The metric's value, however the list's ranks are found."""
        return pl.when(ranked.greatest > 0).then(self.formula(ranked).clip(0, self.most))


def _by_score(gain: pl.Expr, score: pl.Expr, k: int, formula: OfRanks) -> pl.Expr:
    """The formula's value for the top `k` ranks of a group's items, by falling score."""
    is_hit = (gain > 0) & score.is_not_null()
    lists = {
        "scores": score.drop_nulls().sort(),
        "relevant": score.filter(is_hit).sort(),
        "gains": gain.filter(is_hit).sort_by(score.filter(is_hit), descending=True),
        "greatest": gain.max(),
    }
    # Polars would make every column, whether or not the formula reads it. A trial on plain ones tells which it does.
    plain_lists = {name: pl.col(name) for name in lists}
    trial = _searched(plain_lists, k)
    plain_counts = {name: pl.col(name) for name in trial}
    counts_read = columns_read([formula(_top_ranks(plain_counts))])
    lists_read = columns_read(trial[name] for name in counts_read)

    def of_lists(bound: Bound) -> pl.Expr:
        # It would also search again at each mention of a count, so those are bound in turn.
        searched = _searched({**plain_lists, **bound}, k)
        counts = {name: searched[name].implode() for name in counts_read}
        return bind(counts, lambda bound: formula(_top_ranks({**plain_counts, **bound})))

    return bind({name: lists[name].implode() for name in lists_read}, of_lists)


def _searched(lists: Bound, k: int) -> Bound:
    """From the sorted lists of `_by_score`: how many items are above each of the top scores, and how many reach it."""
    top = lists["scores"].reverse().head(k)

    def count_from(side: Literal["left", "right"], rising: pl.Expr) -> pl.Expr:
        return rising.len().cast(pl.Int64) - rising.search_sorted(top, side)

    return {
        "rank": top.cum_count().cast(pl.Int64),
        "above": count_from("right", lists["scores"]),
        "reached": count_from("left", lists["scores"]),
        "hits above": count_from("right", lists["relevant"]),
        "hits reached": count_from("left", lists["relevant"]),
        "shares": divided(lists["gains"], lists["greatest"].first()),
    }


def _top_ranks(searched: Bound) -> TopRanks:
    """The ranks from the counts of `_searched`."""
    tied = searched["reached"] - searched["above"]
    hits_above = searched["hits above"]
    hits_tied = searched["hits reached"] - hits_above
    shares = searched["shares"]
    # Summed from the top, where all that comes before a tie is worth more, so the difference loses nothing.
    running = shares.cum_sum()

    def of_first(count: pl.Expr) -> pl.Expr:
        return running.gather(pl.when(count > 0).then(count - 1), null_on_oob=True).fill_null(0.0)

    of_several = of_first(searched["hits reached"]) - of_first(hits_above)
    gains = pl.when(hits_tied == 1).then(shares.gather(hits_above, null_on_oob=True)).otherwise(of_several)
    return TopRanks(searched["rank"], searched["above"], tied, hits_above, hits_tied, gains / tied)


def _by_gain(gain: pl.Expr, k: int, formula: OfRanks) -> pl.Expr:
    """The formula's value for the top `k` ranks of a group's items, by falling gain."""
    best = gain.filter(gain > 0).sort(descending=True).head(k).implode()
    item = pl.element()
    return best.list.agg(formula(TopRanks.ideal(item.cum_count().cast(pl.Int64), divided(item, item.first()))))
