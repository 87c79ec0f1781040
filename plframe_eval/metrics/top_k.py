"""Metrics of one ranked list. Tied scores count as the average over all their orders."""

from collections.abc import Callable

import polars as pl

from plframe_eval.errors import require_count
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.labels import Label
from plframe_eval.inputs.readers import Relevance
from plframe_eval.inputs.rows import Rows, divided, ratio
from plframe_eval.inputs.values import Missing
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.recipes import FromGroup, Recipe

# More rows than any list can hold.
_WHOLE_LIST = 2**32 - 1


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def precision_at_k(
    relevance: Column, score: Column, *, k: int, pos_label: Label | None = None, missing: Missing = "raise"
) -> Recipe:
    """The relevant items among the top `k`, divided by `k` even if the list is shorter; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.precision_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list("precision_at_k", Relevance(relevance, score, None, missing, pos_label), k, _precision)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def recall_at_k(
    relevance: Column, score: Column, *, k: int, pos_label: Label | None = None, missing: Missing = "raise"
) -> Recipe:
    """The share of the relevant items that are in the top `k`; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.recall_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list("recall_at_k", Relevance(relevance, score, None, missing, pos_label), k, _recall)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def hit_rate_at_k(
    relevance: Column, score: Column, *, k: int, pos_label: Label | None = None, missing: Missing = "raise"
) -> Recipe:
    """1 if the top `k` hold a relevant item and 0 if not; null if none is relevant.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.hit_rate_at_k("liked", "score", k=2)).item()
    1.0
    """
    return _of_list("hit_rate_at_k", Relevance(relevance, score, None, missing, pos_label), k, _hit)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def ndcg(
    relevance: Column,
    score: Column,
    *,
    k: int | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """The sum of relevance / log2(rank + 1) over the top `k`, as a share of the best order's; null if none is relevant.

    By default the whole list counts. For exponential gain, pass `2 ** pl.col(relevance) - 1`.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.ndcg("liked", "score", k=2)).item()
    0.3868...
    """
    return _of_list(
        "ndcg", Relevance(relevance, score, None, missing, pos_label), _WHOLE_LIST if k is None else k, _ndcg
    )


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def reciprocal_rank(
    relevance: Column,
    score: Column,
    *,
    k: int | None = None,
    pos_label: Label | None = None,
    missing: Missing = "raise",
) -> Recipe:
    """1 / the rank of the first relevant item, or 0 if that is beyond `k`; null if none is relevant.

    By default the whole list counts.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.reciprocal_rank("liked", "score", k=2)).item()
    0.5
    """
    return _of_list(
        "reciprocal_rank",
        Relevance(relevance, score, None, missing, pos_label),
        _WHOLE_LIST if k is None else k,
        _reciprocal_rank,
    )


def _of_list(caller: str, reader: Relevance, k: int, formula: Callable[[pl.Expr, pl.Expr, int], pl.Expr]) -> Recipe:
    require_count(caller, "k", k, least=1)

    def value(rows: Rows) -> pl.Expr:
        gain, score = rows.kept(rows.truth), rows.kept(rows.prediction)
        return pl.when(gain.max() > 0).then(formula(gain, score, min(int(k), _WHOLE_LIST)).clip(0, 1))

    return FromGroup(reader, value)


def _precision(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return divided(_found(gain, score, k), k)


def _recall(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return ratio(_found(gain, score, k), (gain > 0).sum())


def _found(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """How many relevant items the top `k` hold. Those tied with the last of them share the places left."""
    last = score.top_k(k).min()
    above, tied, relevant = score > last, score == last, gain > 0
    places = (k - above.sum().cast(pl.Int64)).clip(upper_bound=tied.sum())
    return (above & relevant).sum() + ratio((tied & relevant).sum().cast(pl.Float64) * places, tied.sum())


def _hit(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return 1 - (1 - _chance_of_first(gain, score, _ranks(score, k))).product()


def _reciprocal_rank(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    rank = _ranks(score, k)
    chance = _chance_of_first(gain, score, rank)
    return (chance * (1 - chance).cum_prod().shift(1, fill_value=1.0) / rank).sum()


def _chance_of_first(gain: pl.Expr, score: pl.Expr, rank: pl.Expr) -> pl.Expr:
    """The chance that the item at each rank is relevant, given that none before it was."""
    best = pl.when(gain > 0).then(score).max()
    tied_left = (score >= best).sum() - rank + 1
    relevant = ((score == best) & (gain > 0)).sum()
    chance = pl.when(tied_left > relevant).then(relevant / tied_left).otherwise(1.0)
    return chance * (rank > (score > best).sum())


def _ndcg(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    first, last = (score.rank(method, descending=True).cast(pl.Int64) for method in ("min", "max"))
    discount = 1 / (_ranks(score, k) + 1).log(2)
    running = discount.cum_sum()

    def up_to(rank: pl.Expr) -> pl.Expr:
        return pl.when(rank > 0).then(running.gather(rank.clip(1, k) - 1)).otherwise(0.0)

    shared_discount = (up_to(last) - up_to(first - 1)) / (last - first + 1)
    return ratio((gain * shared_discount).sum(), (gain.sort(descending=True).head(k) * discount).sum())


def _ranks(score: pl.Expr, k: int) -> pl.Expr:
    """1 to `k`, or to the length of a shorter list."""
    return score.head(k).is_null().cum_count().cast(pl.Float64)
