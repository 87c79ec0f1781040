"""Metrics of one ranked list. Tied scores count as the average over all their orders.

An item whose score is null has no rank, but counts among the relevant items that the list could have held.
"""

from collections.abc import Callable
from typing import Unpack

import polars as pl

from plframe_eval.errors import require_count
from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Relevance
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.parameters import ListOptions
from plframe_eval.metrics.recipes import FromGroup, Recipe

# More rows than any list can hold.
_WHOLE_LIST = 2**32 - 1


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def precision_at_k(relevance: Column, score: Column, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """The relevant items among the top `k`, divided by `k` even if the list is shorter; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.precision_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list("precision_at_k", Relevance(relevance, score, **options), k, _precision)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def recall_at_k(relevance: Column, score: Column, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """The share of the relevant items that are in the top `k`; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.recall_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list("recall_at_k", Relevance(relevance, score, **options), k, _recall)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def hit_rate_at_k(relevance: Column, score: Column, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """1 if the top `k` hold a relevant item and 0 if not; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.hit_rate_at_k("liked", "score", k=2)).item()
    1.0
    """
    return _of_list("hit_rate_at_k", Relevance(relevance, score, **options), k, _hit)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True, title="NDCG")
def ndcg(relevance: Column, score: Column, *, k: int | None = None, **options: Unpack[ListOptions]) -> Recipe:
    """The sum of relevance / log2(rank + 1) over the top `k`, as a share of the best order's; null if none is relevant.

    By default the whole list counts. For exponential gain, pass `2 ** pl.col(relevance) - 1`.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.ndcg("liked", "score", k=2)).item()
    0.3868...
    """
    return _of_list("ndcg", Relevance(relevance, score, **options), _or_all(k), _ndcg)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def reciprocal_rank(
    relevance: Column, score: Column, *, k: int | None = None, **options: Unpack[ListOptions]
) -> Recipe:
    """1 / the rank of the first relevant item, or 0 if that is beyond `k`; null if none is relevant.

    By default the whole list counts.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.reciprocal_rank("liked", "score", k=2)).item()
    0.5
    """
    return _of_list("reciprocal_rank", Relevance(relevance, score, **options), _or_all(k), _reciprocal_rank)


def _or_all(k: int | None) -> int:
    return _WHOLE_LIST if k is None else k


def _of_list(caller: str, reader: Relevance, k: int, formula: Callable[[pl.Expr, pl.Expr, int], pl.Expr]) -> Recipe:
    require_count(caller, "k", k, least=1)

    def value(rows: Rows) -> pl.Expr:
        gain, score = rows.kept(rows.truth), rows.kept(rows.prediction)
        return pl.when(gain.max() > 0).then(formula(gain, score, min(int(k), _WHOLE_LIST)).clip(0, 1))

    return FromGroup(reader, value)


def _precision(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    # Polars would divide by a bare constant inexactly, through its inverse.
    return _found(gain, score, k) / (score.len().cast(pl.Int64) * 0 + k)


def _recall(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return ratio(_found(gain, score, k), (gain > 0).sum())


def _found(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """How many relevant items the top `k` hold."""
    return _sum_over_relevant(gain, score, lambda at, rank: rank.clip(upper_bound=k))


def _ndcg(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    def discount(rank: pl.Expr) -> pl.Expr:
        return pl.when(rank.is_between(1, k)).then(1 / (rank + 1.0).log(2)).otherwise(0.0)

    ranks = pl.int_ranges(score.len().cast(pl.Int64).clip(upper_bound=k) + 1)
    running = ranks.list.eval(discount(pl.element()).cum_sum())
    best = gain.filter(gain > 0).sort(descending=True).implode()
    achieved = _sum_over_relevant(
        gain,
        score,
        lambda at, rank: at["running"].gather(rank.clip(upper_bound=k)),
        running=running,
        gain=gain.filter(_is_hit(gain, score)).implode(),
        greatest=gain.max().implode(),
    )
    shares = divided(pl.element(), pl.element().first())
    return achieved / best.list.agg(shares.dot(discount(pl.element().cum_count())))


def _sum_over_relevant(
    relevance: pl.Expr, score: pl.Expr, up_to: Callable[[Bound, pl.Expr], pl.Expr], **lists: pl.Expr
) -> pl.Expr:
    """The sum of what the relevant items' ranks are worth, each times its `gain` if that is among the `lists`.

    Gains count as shares of the `greatest`, so that their sum neither overflows nor vanishes.
    `up_to` gives the worth of all ranks up to one. Tied items each get the mean worth of the ranks that they share.
    """

    def total(at: Bound) -> pl.Expr:
        size = at["scores"].len().cast(pl.Int64)
        last = size - at["scores"].search_sorted(at["relevant"], "left")
        above = size - at["scores"].search_sorted(at["relevant"], "right")
        gain = divided(at["gain"], at["greatest"].first()) if "gain" in at else 1
        return (gain * (up_to(at, last) - up_to(at, above)) / (last - above)).sum()

    relevant = score.filter(_is_hit(relevance, score))
    return bind({"scores": score.drop_nulls().sort().implode(), "relevant": relevant.implode(), **lists}, total)


def _is_hit(gain: pl.Expr, score: pl.Expr) -> pl.Expr:
    return (gain > 0) & score.is_not_null()


def _hit(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return 1 - _chances_of_first(gain, score, k).list.agg((1 - pl.element()).product())


def _reciprocal_rank(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    chance = pl.element()
    none_before = (1 - chance).cum_prod().shift(1, fill_value=1.0)
    return _chances_of_first(gain, score, k).list.agg((chance * none_before / chance.cum_count()).sum())


def _chances_of_first(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """One list: the chance that the item at each rank up to `k` is relevant, given that none before it was."""

    def chances(at: Bound) -> pl.Expr:
        score, best, passed = at["score"], at["relevant"].max(), at["passed"]
        relevant, tied_left = (at["relevant"] == best).sum(), (score >= best).sum().cast(pl.Int64) - passed
        chance = pl.when(tied_left > relevant).then(relevant / tied_left).otherwise(1.0)
        return (chance * ((relevant > 0) & (passed >= (score > best).sum()))).implode()

    passed = pl.int_ranges(score.len().cast(pl.Int64).clip(upper_bound=k))
    return bind({"score": score.implode(), "relevant": score.filter(gain > 0).implode(), "passed": passed}, chances)
