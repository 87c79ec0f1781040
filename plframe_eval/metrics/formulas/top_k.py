"""Metrics of one ranked list. Tied scores count as the average over all their orders.

`pass_at_k` is here too: its list is a problem's samples, which have no order.

An item whose score is null has no rank, but counts among the relevant items that the list could have held.

Each function returns a recipe, which `declare` turns into the expression that users get: a reader that checks the
columns, and a formula of a `RankedList`. Its `by_score` applies a formula to the top `k` ranks in the order of the
scores, and `by_gain` in the best order. That formula reads `TopRanks`, written `at`, with an entry for each `rank`: how
many items are `above` its tie and `tied` in it, how many of each are relevant, and the tie's mean `gain` as a share of
the list's `greatest`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias, Unpack, cast, get_args

import polars as pl

from plframe_eval.errors import InputError, counted, in_this_call, keyword, require_choice, require_count, show
from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.columns import Column, name_of
from plframe_eval.inputs.guard import guarded
from plframe_eval.inputs.readers import NO_TRUTH_TYPE, Relevance, or_no_truth
from plframe_eval.inputs.values import Limits, Values
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.order.top_ranks import FromTop, RankedList, TopRanks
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

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    recall_at_k : Divides by the relevant items.
    ndcg : Also rewards the order within the top.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.precision_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list(Relevance(relevance, score, **options), k, _precision)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def recall_at_k(relevance: Column, score: Column, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """The share of the relevant items that are in the top `k`; null if none is relevant.

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    precision_at_k : Divides by k.
    hit_rate_at_k : Whether any is found.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.recall_at_k("liked", "score", k=2)).item()
    0.5
    """
    return _of_list(Relevance(relevance, score, **options), k, lambda ranked: ratio(_n_hits(ranked), ranked.relevant))


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def hit_rate_at_k(relevance: Column, score: Column, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """1 if the top `k` hold a relevant item and 0 if not; null if none is relevant.

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    reciprocal_rank : How early the first one comes.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.hit_rate_at_k("liked", "score", k=2)).item()
    1.0
    """
    return _of_list(Relevance(relevance, score, **options), k, lambda ranked: ranked.by_score(_hit))


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def average_precision_at_k(
    relevance: Column,
    score: Column,
    *,
    k: int | None = None,
    denominator: Denominator = "relevant",
    **options: Unpack[ListOptions],
) -> Recipe:
    """The sum of the precision at each relevant rank up to `k`, divided by the number of relevant items.

    It is null if no item is relevant. Without `k`, the whole list counts. Its mean over lists is known as MAP.

    Parameters
    ----------
    denominator
        "relevant" divides by all the relevant items, as trec_eval does. "k" divides by `k` where that is fewer, so that
        a perfect top `k` scores 1.

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    average_precision : Of all rows as one ranking.
    ndcg : For graded relevance.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.average_precision_at_k("liked", "score", k=2)).item()
    0.25
    """
    require_choice("denominator", denominator, get_args(Denominator))
    if denominator == "k" and k is None:
        raise InputError('denominator="k" needs k=. Pass one, or leave the denominator out.')

    def formula(ranked: RankedList) -> pl.Expr:
        relevant = ranked.relevant.clip(upper_bound=ranked.k) if denominator == "k" else ranked.relevant
        return ratio(ranked.by_score(_precisions), relevant)

    return _of_list(Relevance(relevance, score, **options), _or_all(k), formula)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True, title="NDCG")
def ndcg(
    relevance: Column, score: Column, *, k: int | None = None, gain: Gain = "linear", **options: Unpack[ListOptions]
) -> Recipe:
    """Normalized discounted cumulative gain: `dcg` as a share of the best order's.

    It is null if no item is relevant. Without `k`, the whole list counts.

    Parameters
    ----------
    gain
        "linear" is the relevance itself, as in trec_eval and scikit-learn. "exponential" is 2^relevance - 1, as in
        LightGBM and XGBoost. It takes grades up to 1,000.

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    dcg : In the relevance's own units.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.ndcg("liked", "score", k=2)).item()
    0.3868...
    """
    reader = _gains(gain)(relevance, score, **options)
    return _of_list(reader, _or_all(k), lambda ranked: ranked.by_score(_discounted) / ranked.by_gain(_discounted))


@declare(takes="score", higher_is_better=True, bounds=(0, None), per_query=True, title="DCG")
def dcg(
    relevance: Column, score: Column, *, k: int | None = None, gain: Gain = "linear", **options: Unpack[ListOptions]
) -> Recipe:
    """Discounted cumulative gain: the sum of gain / log2(rank + 1) over the top `k`.

    It is null if no item is relevant. Without `k`, the whole list counts.

    Parameters
    ----------
    gain
        As for `ndcg`.

    Returns
    -------
    pl.Expr
        One Float64 for each list, of at least 0. Higher is better.

    See Also
    --------
    ndcg : As a share of the best order's.

    Examples
    --------
    >>> ranked = pl.DataFrame({"stars": [3, 0, 4, 5], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.dcg("stars", "score", k=3)).item()
    5.0
    """
    overflow = (
        f"the gains of {show(name_of(relevance))} add up to more than a Float64 can hold. "
        "Rescale the column to be nearer to 1."
    )
    reader = _gains(gain)(relevance, score, **options, overflow=overflow)
    return _of_list(reader, _or_all(k), lambda ranked: ranked.by_score(_discounted) * ranked.greatest, most=None)


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True)
def reciprocal_rank(
    relevance: Column, score: Column, *, k: int | None = None, **options: Unpack[ListOptions]
) -> Recipe:
    """1 / the rank of the first relevant item, or 0 if that is beyond `k`; null if none is relevant.

    Without `k`, the whole list counts. Its mean over lists is the mean reciprocal rank (MRR).

    Returns
    -------
    pl.Expr
        One Float64 for each list, from 0 to 1. Higher is better.

    See Also
    --------
    hit_rate_at_k : Whether the top holds a relevant item at all.

    Examples
    --------
    >>> ranked = pl.DataFrame({"liked": [0, 1, 0, 1], "score": [4, 3, 2, 1]})
    >>> ranked.select(pe.reciprocal_rank("liked", "score", k=2)).item()
    0.5
    """
    reader = Relevance(relevance, score, **options)
    return _of_list(reader, _or_all(k), lambda ranked: ranked.by_score(_reciprocal_rank))


@declare(takes="score", higher_is_better=True, bounds=(0, 1), per_query=True, title="pass@k")
def pass_at_k(y_true: Column | None, y_pred: Column | None = None, *, k: int, **options: Unpack[ListOptions]) -> Recipe:
    """The chance that at least one of `k` samples solves a problem, from a group's n samples of which c passed.

    It is 1 - C(n - c, k) / C(n, k), the unbiased estimate of Chen et al. (2021). A problem that no sample solves gets
    0, and counts. Fewer than `k` samples are an error: they give no unbiased estimate, and leaving such problems out
    would change the benchmark.

    Parameters
    ----------
    y_true
        None. It may be left out, as in `pe.pass_at_k("passed", k=5)`.
    y_pred
        Whether each sample passed: Booleans, 0/1, or two labels with `pos_label`.
    k
        How many samples may be tried.
    missing
        A null or NaN is an error. With "drop", a sample without a result has failed.

    Returns
    -------
    pl.Expr
        One Float64 for each problem, from 0 to 1. Higher is better.

    See Also
    --------
    mean : The share of all samples that pass.
    hit_rate_at_k : For the `k` that a score ranks first.

    Examples
    --------
    >>> samples = pl.DataFrame({"passed": [True, False, False, False]})
    >>> samples.select(pe.pass_at_k("passed", k=2)).item()
    0.5
    """
    require_count("k", k, least=1)
    reader = _Samples(or_no_truth(y_true), cast(Column, y_pred), **options, needs_truth=False)
    return FromGroup(reader, in_this_call(partial(_chance_to_pass, int(k))))


class _Samples(Relevance):
    """The prediction says whether a sample passed. With `missing="drop"`, one without a result did not."""

    def complete_rows(self, columns: list[Values]) -> pl.Expr | None:
        absent, passed = columns
        if absent.dtype != NO_TRUTH_TYPE:
            raise InputError(
                f"reads only whether each sample passed, and would ignore {show(absent.name)}. Give no truth, "
                "and as the predictions a column that is true where the answer is right."
            )
        if self.missing == "drop":
            return ~absent.is_missing
        passed.check_complete(f"Fill them, or pass {keyword('missing', 'drop')}: such a sample has then failed.")
        return None

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        passed = self.positives(prediction.only(~prediction.is_missing))
        return Rows(truth.expr, passed.fill_null(False))


def _chance_to_pass(k: int, rows: Rows) -> pl.Expr:
    """The chance that `k` of a problem's samples, drawn without replacement, hold one that passed."""

    def message(count: int) -> str:
        return (
            f"a problem has {counted(count, 'sample')}, and an unbiased estimate needs at least k={k} of each. "
            "Lower k, draw more samples, or filter such problems out for all models."
        )

    n_samples = rows.n
    n_failed = n_samples - rows.count(rows.prediction)
    # C(n - c, k) / C(n, k) is the product of 1 - k / i for i from n - c + 1 to n, which cannot overflow.
    # Polars adds the logarithms of many lists several times as fast as it multiplies their elements.
    logarithms = pl.int_ranges(n_failed + 1, n_samples + 1).list.eval((-k / pl.element()).clip(-1).log1p())
    none_passes = logarithms.list.sum().exp()
    chance = pl.when(n_samples > 0).then(1 - none_passes)
    return guarded(chance, n_samples.is_between(1, k - 1), message, count=n_samples)


class _ExponentialGains(Relevance):
    """The truth is 2^relevance - 1."""

    def interpret(self, truth: Values, prediction: Values) -> Rows:
        rows = super().interpret(truth, prediction)
        if self.pos_label is None:
            wanted = f"relevance from 0 to {_HIGHEST_GRADE} for exponential gain"
            truth.check_limits(Limits(wanted, 'Use grades, or gain="linear".', 0, _HIGHEST_GRADE))
        # Subtracting 1 would lose the digits of a small relevance, and this form of the same number does not.
        half = rows.truth * (math.log(2) / 2)
        gain = pl.when(rows.truth < 1).then(2 * half.sinh() * half.exp()).otherwise(2**rows.truth - 1)
        return Rows(gain, rows.prediction)


def _gains(gain: Gain) -> type[Relevance]:
    """The reader that turns relevance into this kind of gain."""
    require_choice("gain", gain, get_args(Gain))
    return Relevance if gain == "linear" else _ExponentialGains


def _or_all(k: int | None) -> int:
    return _WHOLE_LIST if k is None else k


def _of_list(reader: Relevance, k: int, formula: Callable[[RankedList], pl.Expr], most: int | None = 1) -> Recipe:
    """The recipe of a formula of the top `k`. Rounding cannot take its value above `most`."""
    require_count("k", k, least=1)
    return FromTop(reader, min(int(k), _WHOLE_LIST), formula, most)


def _precision(ranked: RankedList) -> pl.Expr:
    # Polars would divide by a bare constant inexactly, through its inverse, so the divisor is made a column.
    return _n_hits(ranked) / (ranked.relevant * 0 + ranked.k)


def _n_hits(ranked: RankedList) -> pl.Expr:
    """How many relevant items the top `k` hold."""

    def hits(at: TopRanks) -> pl.Expr:
        # A tie counts once, at its last rank, so that one within the top gives a whole number.
        is_last = at.rank == (at.above + at.tied).clip(upper_bound=ranked.k)
        return (is_last * at.relevant_tied * (at.rank - at.above) / at.tied).sum()

    return ranked.by_score(hits)


def _precisions(at: TopRanks) -> pl.Expr:
    """The sum of the precisions at the relevant ranks."""
    # If this rank holds a relevant item, each earlier rank of its tie holds one of the others with equal chance.
    earlier = (at.rank - at.above - 1) * (at.relevant_tied - 1) / (at.tied - 1).clip(1)
    return (at.relevant_tied / at.tied * (at.relevant_above + earlier + 1) / at.rank).sum()


def _discounted(at: TopRanks) -> pl.Expr:
    """The discounted cumulative gain."""
    return (at.gain / (at.rank + 1.0).log(2)).sum()


def _hit(at: TopRanks) -> pl.Expr:
    """The chance that some rank holds a relevant item."""
    return 1 - (1 - _chance_of_first(at)).product()


def _reciprocal_rank(at: TopRanks) -> pl.Expr:
    """The sum of 1 / rank, each times the chance that the first relevant item is there."""
    chance = _chance_of_first(at)
    return (chance * (1 - chance).cum_prod().shift(1, fill_value=1.0) / at.rank).sum()


def _chance_of_first(at: TopRanks) -> pl.Expr:
    """The chance that the item at each rank is relevant, given that none before it was."""
    return (at.relevant_tied / (at.above + at.tied - at.rank + 1)).clip(upper_bound=1)
