"""The first ranks of a ranked list. Top-k metrics are sums over these."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeAlias

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, divided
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
        """The ranks of the relevant items in the order of their gains."""
        return cls(rank, rank - 1, rank * 0 + 1, rank - 1, rank * 0 + 1, gain)


OfRanks: TypeAlias = Callable[[TopRanks], pl.Expr]
"""One Float64 from a list's ranks; 0 from none."""


class RankedList(ABC):
    """What a top-k formula may ask of a list. An item without a score has no rank, but may still be relevant."""

    k: int
    relevant: pl.Expr
    """The number of relevant items."""
    greatest: pl.Expr
    """The greatest gain."""

    @abstractmethod
    def by_score(self, formula: OfRanks) -> pl.Expr:
        """The formula's value for the ranks that the scores give."""

    @abstractmethod
    def by_gain(self, formula: OfRanks) -> pl.Expr:
        """The formula's value for the best order possible."""


@dataclass(frozen=True, eq=False)
class FromTop(Recipe):
    """A formula of the top `k` ranks of one list, from 0 to `most`. It is null for a list with nothing relevant."""

    k: int
    formula: Callable[[RankedList], pl.Expr]
    most: int | None = 1

    def value(self, rows: Rows) -> pl.Expr:
        return self.of_list(_InGroup(rows.kept(rows.truth), rows.kept(rows.prediction), self.k))

    def of_list(self, ranked: RankedList) -> pl.Expr:
        return pl.when(ranked.greatest > 0).then(self.formula(ranked).clip(0, self.most))


class _InGroup(RankedList):
    """The list that a group's rows make."""

    def __init__(self, gain: pl.Expr, score: pl.Expr, k: int) -> None:
        self._gain, self._score, self.k = gain, score, k
        self.relevant, self.greatest = (gain > 0).sum().cast(pl.Int64), gain.max()

    def by_score(self, formula: OfRanks) -> pl.Expr:
        def value(at: Bound) -> pl.Expr:
            top = at["scores"].reverse().head(self.k)

            def above_and_tied(ordered: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
                left, right = (ordered.search_sorted(top, side).cast(pl.Int64) for side in ("left", "right"))
                return ordered.len().cast(pl.Int64) - right, right - left

            (above, tied), (first, count) = above_and_tied(at["scores"]), above_and_tied(at["relevant"])
            shares = divided(at["gains"], at["greatest"].first())
            # Summed from the top, where all that comes before a tie is worth more, so the difference loses nothing.
            running = shares.cum_sum().extend_constant(0.0, 1).shift(1, fill_value=0.0)
            gains = running.gather(first + count) - running.gather(first)
            gains = pl.when(count == 1).then(shares.gather(first, null_on_oob=True)).otherwise(gains)
            return formula(TopRanks(top.cum_count().cast(pl.Int64), above, tied, first, count, gains / tied))

        is_hit = (self._gain > 0) & self._score.is_not_null()
        relevant = self._score.filter(is_hit)
        lists = {"scores": self._score.drop_nulls().sort(), "relevant": relevant.sort(), "greatest": self.greatest}
        lists["gains"] = self._gain.filter(is_hit).sort_by(relevant, descending=True)
        # Polars would make every list, whether or not the formula reads it.
        named = {name: pl.col(name) for name in lists}
        read = {"scores", *value(named).meta.root_names()}
        return bind({name: lists[name].implode() for name in lists if name in read}, lambda at: value({**named, **at}))

    def by_gain(self, formula: OfRanks) -> pl.Expr:
        best = self._gain.filter(self._gain > 0).sort(descending=True).head(self.k).implode()
        gain = pl.element()
        return best.list.agg(formula(TopRanks.ideal(gain.cum_count().cast(pl.Int64), divided(gain, gain.first()))))
