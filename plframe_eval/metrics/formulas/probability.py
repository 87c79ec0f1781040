"""Metrics of predicted probabilities: of a positive label, or of each class.

Each function returns a recipe, a reader of the columns with a formula of their `Rows`, which `declare` turns into the
expression that users get. With one probability, `rows.truth` says whether a row is positive. With probabilities by
class it is the position of the true class, and `rows.scores` holds them. A `FromSums` formula aggregates the rows
itself. A `FromKeyedSums` formula gets a table, with each key's `SHARE` of the weight and its part of each term's mean.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import Prediction, pair_labels
from plframe_eval.inputs.classes import ClassScores, common_dtype, rounded_sum
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Probabilities, Reader
from plframe_eval.inputs.reducer import indicator
from plframe_eval.inputs.values import Values
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.bins import Strategy, as_edge, quantile_bin, require_bins, uniform_bin
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.keyed_sums import SHARE, ByRank, FromKeyedSums, SumOverKeys
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import FromSums, OfRows, Recipe

_EPSILON = sys.float_info.epsilon
# Up to this many bins, each is a sum over all the rows, which streams. More are cheaper as one group-by.
_MOST_STREAMED_BINS = 100


@declare(takes="probability", higher_is_better=False, bounds=(0, None))
def log_loss(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """Cross-entropy: the mean of -ln(the probability given to the true class).

    That probability is clipped at Float64 epsilon, so a row that is sure and wrong costs 36.04 and not infinity.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    brier : Punishes sure mistakes less.
    d2_log_loss : On a scale from the best constant to a perfect model.

    References
    ----------
    scikit-learn's user guide, "Metrics and scoring", section "Log loss".

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.2]}).select(pe.log_loss("y", "p")).item()
    0.16425...
    """
    return FromSums(
        probability_reader(y_true, y_score, options), lambda rows: -rows.mean(log_probability(rows)), is_mean=True
    )


@declare(takes="probability", higher_is_better=False, bounds=(0, 2), binary_bounds=(0, 1), title="Brier score")
def brier(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The Brier score: the mean squared distance between the probability and the outcome, 0 or 1.

    With probabilities for three classes or more it is summed over them, so it runs up to 2 and not 1.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 2. Lower is better.

    See Also
    --------
    log_loss : Punishes sure mistakes more.
    d2_brier : On a scale from the best constant to a perfect model.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.5, 0.0]}).select(pe.brier("y", "p")).item()
    0.125
    """

    def formula(rows: Rows) -> pl.Expr:
        if rows.scores is None:
            return rows.mean(_residual(rows) ** 2)
        # The second of two classes only repeats the first one's error.
        return rows.mean(_squared_distance(rows) * pl.when(rows.scores.width == 2).then(0.5).otherwise(1.0))

    return FromSums(probability_reader(y_true, y_score, options), formula, is_mean=True)


@declare(takes="probability", higher_is_better=False, bounds=(0, 1))
def calibration_error(
    y_true: Column,
    y_score: Prediction,
    *,
    n_bins: int = 10,
    strategy: Strategy = "uniform",
    **options: Unpack[ScoreOptions],
) -> Recipe:
    """The gap between mean probability and share of positives in each bin, averaged with the bins' sizes as weights.

    This is the expected calibration error (ECE). Noise alone makes it positive, the more so with few rows per bin. With
    three classes or more, it compares each row's highest probability with whether that class is the true one.

    Returns
    -------
    pl.Expr
        One Float64 for each group, from 0 to 1. Lower is better.

    See Also
    --------
    calibration_curve : The bins themselves.
    brier : Also rewards telling the classes apart.

    Notes
    -----
    The "quantile" strategy puts a row into bin floor(`n_bins` * the share of rows with a lower probability). As an
    expression, this metric streams for up to 100 uniform bins, and otherwise holds its group in memory. In `evaluate`
    it never does.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 0, 0], "p": [0.75, 0.75, 0, 0]}).select(pe.calibration_error("y", "p")).item()
    0.125
    """
    require_bins(n_bins, strategy)
    reader = probability_reader(y_true, y_score, options, _TopClass)

    def from_sums(rows: Rows) -> pl.Expr:
        # The first bin starts below 0, so that it includes 0.
        edges = [as_edge(pl.lit(step / n_bins or -1.0, pl.Float64), rows.given_as) for step in range(n_bins + 1)]
        bins = [(rows.prediction > start) & (rows.prediction <= end) for start, end in pairwise(edges)]
        gaps = [rows.count(rows.truth & inside) - rows.sum(pl.when(inside).then(rows.prediction)) for inside in bins]
        return ratio(pl.sum_horizontal(map(abs, gaps)), rows.total)

    if strategy == "uniform" and n_bins <= _MOST_STREAMED_BINS:
        return FromSums(reader, from_sums, bins=(n_bins, strategy))
    # Ranks start at the highest value, so with negated probabilities the rows ahead are those below.
    by_rank = ByRank(lambda rows: -rows.prediction, lambda below, *_: quantile_bin(below, n_bins))
    return FromKeyedSums(
        reader,
        by_rank if strategy == "quantile" else lambda rows: uniform_bin(rows.prediction, n_bins, rows.given_as),
        lambda rows: {"gap": _residual(rows)},
        lambda sums, total: total(sums["gap"].abs()),
        bins=(n_bins, strategy),
    )


@declare(takes="probability", higher_is_better=True, bounds=(None, 1), title="D² of log loss")
def d2_log_loss(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """McFadden's R²: 1 - `log_loss` / the log loss of always predicting each class's share of the rows.

    It is null if only one class occurs.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    d2_brier : The same for the Brier score.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.2]}).select(pe.d2_log_loss("y", "p")).item()
    0.76303...
    """
    return _against_constant(probability_reader(y_true, y_score, options), _log_loss, _entropy_term, _skill)


@declare(takes="probability", higher_is_better=False, bounds=(0, None))
def normalized_entropy(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """`log_loss` / the log loss of always predicting each class's share. At 1, a model is no better than that.

    The shares are those of the rows that are scored, and it is null if one class occurs. Unlike the log loss, it does
    not fall merely because positives get rarer.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. Lower is better.

    See Also
    --------
    d2_log_loss : 1 less this.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.2]}).select(pe.normalized_entropy("y", "p")).item()
    0.23696...
    """
    return _against_constant(probability_reader(y_true, y_score, options), _log_loss, _entropy_term, ratio)


@declare(takes="probability", higher_is_better=True, bounds=(None, 1), title="Brier skill score")
def d2_brier(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The Brier skill score: 1 - `brier` / the Brier score of always predicting each class's share of the rows.

    It is null if only one class occurs.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at most 1. Higher is better.

    See Also
    --------
    d2_log_loss : The same for the log loss.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.5, 0.0]}).select(pe.d2_brier("y", "p")).item()
    0.5
    """
    reader = probability_reader(y_true, y_score, options)
    return _against_constant(reader, _squared_distance, lambda share: share * (1 - share), _skill)


def log_probability(rows: Rows) -> pl.Expr:
    """The logarithm of the probability that each row gives to its true class, kept away from 0 and 1."""
    if rows.scores is None:
        probability: pl.Expr = pl.when(rows.truth).then(rows.prediction).otherwise(1 - rows.prediction)
    else:
        probability = rows.scores.at(rows.truth).cast(pl.Float64) / rounded_sum(rows.scores)
    return probability.clip(_EPSILON, 1 - _EPSILON).log()


class _TopClass(ClassScores):
    """The truth says whether the most probable class is the right one; the prediction is its probability.

    Of two classes, the positive one takes its place.
    """

    def interpret(self, truth: Values, *scores: Values) -> Rows:
        rows = super().interpret(truth, *scores)
        matrix = rows.matrix
        judged = matrix.best
        probability = matrix.most
        if pair_labels(self.by_class) is not None:
            # A List may still turn out to hold more than two classes.
            if_pair = pl.when(matrix.width == 2)
            positive = self.positive(truth)
            judged = if_pair.then(positive).otherwise(judged)
            probability = if_pair.then(matrix.of_class(positive)).otherwise(probability)
        probability = probability.cast(pl.Float64) / rounded_sum(matrix)
        return replace(rows, truth=judged == rows.truth, prediction=probability, given_as=common_dtype(scores))


def probability_reader(
    y_true: Column, y_score: Prediction, options: ScoreOptions, by_class: type[ClassScores] = ClassScores
) -> Reader:
    """The reader of one probability, or `by_class` if there is one for each class."""
    if isinstance(y_score, Mapping):
        return by_class(y_true, y_score, **options, probabilities=True)
    return Probabilities(y_true, y_score, **options)


def binary_reader(y_true: Column, y_score: Prediction, options: ScoreOptions) -> Reader:
    """The reader of the positive class's probability, alone or as one of two. It refuses more classes."""
    if isinstance(y_score, Mapping) and len(y_score) == 2:
        return _TopClass(y_true, y_score, **options, probabilities=True)
    return Probabilities(y_true, y_score, **options)


def _against_constant(
    reader: Reader,
    loss: OfRows,
    of_share: Callable[[pl.Expr], pl.Expr],
    compared: Callable[[pl.Expr, pl.Expr], pl.Expr],
) -> Recipe:
    """The mean loss `compared` with that of the best constant: the sum of `of_share` over the classes' shares."""

    def of_two(rows: Rows) -> pl.Expr:
        positives = rows.count(rows.truth)
        negatives = rows.count(~rows.truth)
        constant = pl.sum_horizontal(of_share(ratio(size, positives + negatives)) for size in (positives, negatives))
        return compared(rows.mean(loss(rows)), constant)

    def of_several(sums: Bound, total: SumOverKeys) -> pl.Expr:
        return compared(total(sums["loss"]), total(of_share(sums[SHARE])))

    if isinstance(reader, ClassScores):
        return FromKeyedSums(reader, lambda rows: rows.truth, lambda rows: {"loss": loss(rows)}, of_several)
    return FromSums(reader, of_two, is_against_shares=True)


def _skill(loss: pl.Expr, of_constant: pl.Expr) -> pl.Expr:
    return 1 - ratio(loss, of_constant)


def _log_loss(rows: Rows) -> pl.Expr:
    return -log_probability(rows)


def _entropy_term(share: pl.Expr) -> pl.Expr:
    return pl.when(share > 0).then(-share * share.log())


def _squared_distance(rows: Rows) -> pl.Expr:
    """The squared distance from the probabilities of all classes to a probability of 1 for the true class."""
    if rows.scores is None:
        return 2 * _residual(rows) ** 2
    total = rounded_sum(rows.scores)
    return rows.scores.squared_distance(rows.truth, total) / total**2


def _residual(rows: Rows) -> pl.Expr:
    """The outcome, 0 or 1, less its probability."""
    return indicator(rows.truth) - rows.prediction
