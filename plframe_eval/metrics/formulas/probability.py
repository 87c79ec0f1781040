"""Metrics of predicted probabilities."""

import sys
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.classes import TopClass, rounded_sum
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.readers import Prediction, Probabilities
from plframe_eval.metrics.averaging import scores_by_class
from plframe_eval.metrics.binding import Bound
from plframe_eval.metrics.bins import Strategy, as_edge, quantile_bin, require_bins, uniform_bin
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.keyed_sums import SHARE, ByRank, FromKeyedSums, Total
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import FromSums, Recipe

_EPSILON = sys.float_info.epsilon
# Each streamed bin is a sum over all the rows.
_MOST_STREAMED_BINS = 100


@declare(takes="probability", higher_is_better=False, bounds=(0, None))
def log_loss(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The mean of -ln(the probability given to the true class).

    That probability is clipped at Float64 epsilon, so a row that is sure and wrong costs 36.04 and not infinity.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.2]}).select(pe.log_loss("y", "p")).item()
    0.16425...
    """
    reader = Probabilities(y_true, y_score, **options)
    if not isinstance(y_score, Mapping):
        return FromSums(reader, lambda rows: -rows.mean(log_probability(rows)), is_mean=True)
    classes = scores_by_class(reader, probabilities=True)
    return FromSums(classes, lambda rows: -rows.mean(_clipped_log(_of_truth(rows))), is_mean=True)


@declare(takes="probability", higher_is_better=False, bounds=(0, 2), binary_bounds=(0, 1), title="Brier score")
def brier(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The mean squared distance between the probability and the outcome, 0 or 1.

    With probabilities for three classes or more it is summed over them, so it runs up to 2 and not 1.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.5, 0.0]}).select(pe.brier("y", "p")).item()
    0.125
    """
    reader = Probabilities(y_true, y_score, **options)
    if not isinstance(y_score, Mapping):
        return FromSums(reader, lambda rows: rows.mean(_residual(rows) ** 2), is_mean=True)
    classes = scores_by_class(reader, probabilities=True)

    def formula(rows: Rows) -> pl.Expr:
        # The second of two classes only repeats the first one's error.
        return rows.mean(_squared_distance(rows) * pl.when(rows.matrix.width == 2).then(0.5).otherwise(1.0))

    return FromSums(classes, formula, is_mean=True)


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

    This is the expected calibration error. Noise alone makes it positive, the more so with few rows per bin.
    With three classes or more, it compares each row's highest probability with whether that class is the true one.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 0, 0], "p": [0.75, 0.75, 0, 0]}).select(pe.calibration_error("y", "p")).item()
    0.125
    """
    require_bins(n_bins, strategy)
    binary = Probabilities(y_true, y_score, **options)
    by_class = isinstance(y_score, Mapping)
    reader = scores_by_class(binary, TopClass, probabilities=True) if by_class else binary

    def from_sums(rows: Rows) -> pl.Expr:
        ends = [-1.0, *((one + 1) / n_bins for one in range(n_bins))]
        edges = pairwise(as_edge(pl.lit(end, pl.Float64), rows.given_as) for end in ends)
        bins = [(rows.prediction > start) & (rows.prediction <= end) for start, end in edges]
        gaps = [(rows.count(rows.truth & one) - rows.sum(pl.when(one).then(rows.prediction))).abs() for one in bins]
        return ratio(pl.sum_horizontal(gaps), rows.total)

    if strategy == "uniform" and n_bins <= _MOST_STREAMED_BINS:
        return FromSums(reader, from_sums, bins=(n_bins, strategy))
    by_rank = ByRank(lambda rows: -rows.prediction, lambda below, *_: quantile_bin(below, n_bins))
    return FromKeyedSums(
        reader,
        by_rank if strategy == "quantile" else lambda rows: uniform_bin(rows.prediction, n_bins, rows.given_as),
        lambda rows: {"gap": _residual(rows)},
        lambda at, total: total(at["gap"].abs()),
        bins=(n_bins, strategy),
    )


@declare(takes="probability", higher_is_better=True, bounds=(None, 1), title="D² of log loss")
def d2_log_loss(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """1 - `log_loss` / that of giving every row the classes' shares: McFadden's R². Null if one class occurs.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.2]}).select(pe.d2_log_loss("y", "p")).item()
    0.76303...
    """

    def loss(rows: Rows) -> pl.Expr:
        return -(log_probability(rows) if rows.scores is None else _clipped_log(_of_truth(rows)))

    reader = Probabilities(y_true, y_score, **options)
    return _skill(reader, loss, lambda share: pl.when(share > 0).then(-share * share.log()))


@declare(takes="probability", higher_is_better=True, bounds=(None, 1), title="Brier skill score")
def d2_brier(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """1 - `brier` / that of giving every row the classes' shares: the Brier skill score. Null if one class occurs.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.5, 0.0]}).select(pe.d2_brier("y", "p")).item()
    0.5
    """

    def loss(rows: Rows) -> pl.Expr:
        return 2 * _residual(rows) ** 2 if rows.scores is None else _squared_distance(rows)

    return _skill(Probabilities(y_true, y_score, **options), loss, lambda share: share * (1 - share))


def log_probability(rows: Rows) -> pl.Expr:
    """The logarithm of the probability that each row gives to its true class."""
    return _clipped_log(pl.when(rows.truth).then(rows.prediction).otherwise(1 - rows.prediction))


def _skill(reader: Probabilities, loss: Callable[[Rows], pl.Expr], of_share: Callable[[pl.Expr], pl.Expr]) -> Recipe:
    """1 - the mean loss / the loss of the best constant, which is the sum over the classes `of_share`."""

    def of_two(rows: Rows) -> pl.Expr:
        sizes = [rows.count(one) for one in (rows.truth, ~rows.truth)]
        constant = pl.sum_horizontal(of_share(ratio(size, sizes[0] + sizes[1])) for size in sizes)
        return 1 - ratio(rows.mean(loss(rows)), constant)

    def of_several(at: Bound, total: Total) -> pl.Expr:
        return 1 - ratio(total(at["loss"]), total(of_share(at[SHARE])))

    if isinstance(reader.y_pred, Mapping):
        classes = scores_by_class(reader, probabilities=True)
        return FromKeyedSums(classes, lambda rows: rows.truth, lambda rows: {"loss": loss(rows)}, of_several)
    return FromSums(reader, of_two)


def _of_truth(rows: Rows) -> pl.Expr:
    return rows.matrix.at(rows.truth).cast(pl.Float64) / rounded_sum(rows.matrix)


def _squared_distance(rows: Rows) -> pl.Expr:
    """From the probabilities by class to a probability of 1 for the true class."""
    total = rounded_sum(rows.matrix)
    return rows.matrix.squared_distance(rows.truth, total) / total**2


def _clipped_log(probability: pl.Expr) -> pl.Expr:
    return probability.clip(_EPSILON, 1 - _EPSILON).log()


def _residual(rows: Rows) -> pl.Expr:
    return rows.truth.cast(pl.Float64) - rows.prediction
