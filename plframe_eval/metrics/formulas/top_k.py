"""Metrics of one ranked list. Tied scores count as the average over all their orders.

An item whose score is null has no rank, but counts among the relevant items that the list could have held.
"""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias, Unpack, get_args

import polars as pl

from plframe_eval.errors import InputError, require_choice, require_count, show
from plframe_eval.inputs.checked_rows import Rows, divided, ratio
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.guard import Check
from plframe_eval.inputs.readers import Reading, Relevance
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.binding import Bound, bind
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.parameters import ListOptions
from plframe_eval.metrics.recipes import FromGroup, Recipe

Denominator: TypeAlias = Literal["relevant", "k"]
Gain: TypeAlias = Literal["linear", "exponential"]

# 2 to this power leaves room in a Float64 for the sum of a list's gains.
_HIGHEST_GRADE = 1000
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


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def average_precision_at_k(
    relevance: Column,
    score: Column,
    *,
    k: int | None = None,
    denominator: Denominator = "relevant",
    **options: Unpack[ListOptions],
) -> Recipe:
    """The precisions at the relevant ranks up to `k`, summed and divided by the relevant items; null if there is none.

    By default the whole list counts. Its mean over lists is known as MAP.

    Parameters
    ----------
    denominator
        "relevant" divides by all the relevant items, as trec_eval does. "k" divides by `k` where that is fewer, so that
        a perfect top `k` scores 1.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.average_precision_at_k("liked", "score", k=2)).item()
    0.25
    """
    caller = "average_precision_at_k"
    require_choice(caller, "denominator", denominator, get_args(Denominator))
    if denominator == "k" and k is None:
        raise InputError(f'{caller}: denominator="k" needs k=. Pass one, or leave the denominator out.')

    def formula(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
        relevant = (gain > 0).sum()
        return ratio(_precisions(gain, score, k), relevant.clip(upper_bound=k) if denominator == "k" else relevant)

    return _of_list(caller, Relevance(relevance, score, **options), _or_all(k), formula)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True, title="NDCG")
def ndcg(
    relevance: Column, score: Column, *, k: int | None = None, gain: Gain = "linear", **options: Unpack[ListOptions]
) -> Recipe:
    """The sum of gain / log2(rank + 1) over the top `k`, as a share of the best order's; null if none is relevant.

    By default the whole list counts.

    Parameters
    ----------
    gain
        "linear" is the relevance itself, as in trec_eval and scikit-learn. "exponential" is 2^relevance - 1, as in
        LightGBM and XGBoost.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.ndcg("liked", "score", k=2)).item()
    0.3868...
    """
    return _of_list("ndcg", _gains("ndcg", gain)(relevance, score, **options), _or_all(k), _ndcg)


@declare(takes="score", higher_is_better=True, bounds=(0, None), per_query=True, title="DCG")
def dcg(
    relevance: Column, score: Column, *, k: int | None = None, gain: Gain = "linear", **options: Unpack[ListOptions]
) -> Recipe:
    """The sum of gain / log2(rank + 1) over the top `k`, by default the whole list; null if none is relevant.

    Parameters
    ----------
    gain
        As for `ndcg`.

    Examples
    --------
    >>> ranked = pl.DataFrame({"stars": [3, 0, 4, 5], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.dcg("stars", "score", k=3)).item()
    5.0
    """
    reader = _gains("dcg", gain, linear=_SummedGains)(relevance, score, **options)
    return _of_list("dcg", reader, _or_all(k), _dcg, most=None)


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


class _ExponentialGains(Relevance):
    """The truth is 2^relevance - 1."""

    def interpret(self, truth: Values, prediction: Values) -> Reading:
        relevance, score, checks = super().interpret(truth, prediction)
        if self.pos_label is None:
            wanted = f"relevance from 0 to {_HIGHEST_GRADE} for exponential gain"
            checks.append(truth.check_range(0, _HIGHEST_GRADE, wanted, 'Use grades, or gain="linear".'))
        # Subtracting 1 would lose the digits of a small relevance, and this form of the same number does not.
        half = relevance * (math.log(2) / 2)
        return pl.when(relevance < 1).then(2 * half.sinh() * half.exp()).otherwise(2**relevance - 1), score, checks


class _SummedGains(Relevance):
    """For a value in the relevance's own units, which has no bound."""

    def check_result(self, caller: str, rows: Rows, value: pl.Expr) -> list[Check]:
        message = (
            f"{caller}: the gains of {show(name_of(self.y_true))} add up to more than a Float64 can hold. "
            "Rescale the column to be nearer to 1."
        )
        return [Check(~value.is_finite(), lambda: message, {})]


def _gains(caller: str, gain: Gain, linear: type[Relevance] = Relevance) -> type[Relevance]:
    require_choice(caller, "gain", gain, get_args(Gain))
    return linear if gain == "linear" else _ExponentialGains


def _or_all(k: int | None) -> int:
    return _WHOLE_LIST if k is None else k


def _of_list(
    caller: str, reader: Relevance, k: int, formula: Callable[[pl.Expr, pl.Expr, int], pl.Expr], most: int | None = 1
) -> Recipe:
    require_count(caller, "k", k, least=1)

    def value(rows: Rows) -> pl.Expr:
        gain, score = rows.kept(rows.truth), rows.kept(rows.prediction)
        return pl.when(gain.max() > 0).then(formula(gain, score, min(int(k), _WHOLE_LIST)).clip(0, most))

    return FromGroup(reader, value)


def _precision(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    # Polars would divide by a bare constant inexactly, through its inverse.
    return _found(gain, score, k) / (score.len().cast(pl.Int64) * 0 + k)


def _recall(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return ratio(_found(gain, score, k), (gain > 0).sum())


def _found(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """How many relevant items the top `k` hold."""
    return _sum_over_relevant(gain, score, lambda at, rank: rank.clip(upper_bound=k))


def _precisions(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """The sum of the precisions at the relevant ranks up to `k`."""

    def total(at: Bound) -> pl.Expr:
        top = at["scores"].reverse().head(k)

        def above_and_tied(ordered: pl.Expr) -> tuple[pl.Expr, pl.Expr]:
            left, right = (ordered.search_sorted(top, side).cast(pl.Int64) for side in ("left", "right"))
            return ordered.len().cast(pl.Int64) - right, right - left

        rank = top.cum_count().cast(pl.Int64)
        above, tied = above_and_tied(at["scores"])
        relevant_above, relevant_tied = above_and_tied(at["relevant"])
        # If this rank holds a relevant item, each earlier rank of its tie holds one of the others with equal chance.
        earlier = (rank - above - 1) * (relevant_tied - 1) / (tied - 1).clip(1)
        return (relevant_tied / tied * (relevant_above + earlier + 1) / rank).sum()

    relevant = score.filter(_is_hit(gain, score))
    return bind({"scores": score.drop_nulls().sort().implode(), "relevant": relevant.sort().implode()}, total)


def _ndcg(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    best = gain.filter(gain > 0).sort(descending=True).implode()
    shares = divided(pl.element(), pl.element().first())
    return _discounted(gain, score, k) / best.list.agg(shares.dot(_discount(pl.element().cum_count(), k)))


def _dcg(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    return _discounted(gain, score, k) * gain.max()


def _discounted(gain: pl.Expr, score: pl.Expr, k: int) -> pl.Expr:
    """The discounted gain of the top `k`, in units of the greatest gain."""
    ranks = pl.int_ranges(score.len().cast(pl.Int64).clip(upper_bound=k) + 1)
    return _sum_over_relevant(
        gain,
        score,
        lambda at, rank: at["running"].gather(rank.clip(upper_bound=k)),
        running=ranks.list.eval(_discount(pl.element(), k).cum_sum()),
        gain=gain.filter(_is_hit(gain, score)).implode(),
        greatest=gain.max().implode(),
    )


def _discount(rank: pl.Expr, k: int) -> pl.Expr:
    return pl.when(rank.is_between(1, k)).then(1 / (rank + 1.0).log(2)).otherwise(0.0)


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
