"""Each row's loss beyond what its prediction leads one to expect.

Some rows are hard for any model: a coin's toss costs more log loss than a near certainty, and a large count is missed
by more than a small one. Their loss is high, but their excess averages 0. It does not where the model is wrong.

Every `Request` here is a checked call of one model and one metric. A `Reader` applies the input rules for one kind of
prediction, and gives the truth, the prediction and the weight as expressions.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.diagnosis.weakness.sampling import row_losses
from plframe_eval.engine.request import Request
from plframe_eval.engine.sorting.runs import Array
from plframe_eval.inputs.checked_rows import Rows
from plframe_eval.inputs.classes import SUM_TOLERANCE, ClassScores
from plframe_eval.inputs.readers import Numbers, Probabilities, Reader, Scores
from plframe_eval.inputs.score_matrix import ScoreLists
from plframe_eval.metrics.formulas.calibration import excess_loss
from plframe_eval.uncertainty.confidence import Confidence

Fault: TypeAlias = Literal["more loss", "less loss", "too high", "too low"]
"""A way to be wrong. The last three are for probabilities, which can be far off and still cost what they expect."""

# The usual error at a prediction is that of so many rows, whose predictions differ little even in a long tail.
_NEIGHBOURS = 20
# A bias counts only beyond this many standard errors, or the noise of its estimate would pass for excess.
_BIAS_ERRORS = 3
_COLUMNS = Rows(pl.col("truth"), pl.col("prediction"))
_READERS: dict[str | None, type[Reader]] = {"probability": Probabilities, "score": Scores, "number": Numbers}


@dataclass(frozen=True, eq=False)
class Excess:
    """Each row's evidence of each fault, which averages 0 for a right model. A dropped row has no weight."""

    sample: Request
    """The rows, which are in memory."""
    faults: Mapping[Fault, Array]
    weights: Array

    def losses(self) -> dict[Fault, Array]:
        """By fault, each row's weighted evidence beyond both 0 and the mean, scaled so that its square is safe."""
        shares = self.weights / (self.weights.sum() or 1)
        return {fault: scaled(shares * (values - max(shares @ values, 0))) for fault, values in self.faults.items()}


def excess_of(sample: Request, confidence: Confidence) -> Excess | None:
    """The excess of rows that are in memory. None if their predictions do not say what loss to expect."""
    if (reader := reader_for_excess(sample)) is None:
        return None
    (metric,) = sample.metrics
    (scores,) = sample.models.values()
    settings = {**sample.options, **metric.options}
    pos_label = None if reader is ClassScores else settings.get("pos_label")
    rows = sample.survey.plain_rows(reader(sample.truth, scores, sample.weight, sample.missing, pos_label))
    counts = True if rows.counted is None else rows.counted.fill_null(False)
    table = sample.query.collect().with_columns(
        truth=rows.truth, prediction=rows.prediction, weight=rows.weight_or_one, counts=counts
    )
    is_counted = table["counts"].to_numpy()

    def of_all_rows(values: Array | float) -> Array:
        """The values of the rows that count, with 0 for the others."""
        filled = np.zeros(table.height)
        filled[is_counted] = values
        return filled

    if not is_counted.any():
        return Excess(sample, {}, of_all_rows(0))
    counted = table.filter("counts")
    truth = counted["truth"].to_numpy()
    prediction = counted["prediction"]
    weight = counted["weight"].to_numpy()
    if reader is Probabilities:
        excess = counted.select(excess_loss(_COLUMNS)).to_series().to_numpy()
    elif reader is ClassScores:
        excess = _of_class_scores(truth, prediction.explode().cast(pl.Float64).to_numpy().reshape(len(truth), -1))
    elif reader is Scores:
        loss = row_losses(sample, confidence)[is_counted] / weight
        excess = _of_scores(truth, prediction.rank("dense").to_numpy(), weight, loss)
    else:
        excess = _of_numbers(truth - prediction.to_numpy(), prediction, weight, settings.get("quantile"))
    faults: dict[Fault, Array] = {"more loss": of_all_rows(excess)}
    if metric.takes == "probability":
        faults["less loss"] = -faults["more loss"]
    if reader is Probabilities:
        faults["too high"] = of_all_rows(prediction.to_numpy() - truth)
        faults["too low"] = -faults["too high"]
    return Excess(sample, faults, of_all_rows(weight))


def reader_for_excess(request: Request) -> type[Reader] | None:
    """The kind of the predictions, if they say what loss to expect. Labels, ranked lists and ranges do not."""
    (metric,) = request.metrics
    if metric.per_query or not request.has_truth or request.dtype(request.truth).is_nested():
        return None
    if request.by_class:
        return ClassScores if metric.takes in ("probability", "score", "label") else None
    if metric.takes == "label":
        return Scores if metric.has_cut or request.options.get("threshold") is not None else None
    return _READERS.get(metric.takes)


def scaled(values: Array) -> Array:
    """The values over the largest of their sizes, so that their squares neither overflow nor all vanish."""
    return values / float(np.abs(values).max(initial=0) or 1)


def _of_class_scores(position: Array, scores: Array) -> Array:
    """The log loss less the entropy of the row's probabilities. Other scores are read as logits.

    `position` is that of the true class among a row's scores.
    """
    from scipy.special import softmax

    are_probabilities = scores.min() >= 0 and np.abs(scores.sum(axis=1) - 1).max() <= SUM_TOLERANCE
    probabilities = scores if are_probabilities else softmax(np.nan_to_num(scores), axis=1)
    table = pl.DataFrame({"truth": position, "prediction": probabilities})
    rows = replace(_COLUMNS, scores=ScoreLists(_COLUMNS.prediction.arr.to_list(), pl.Float64()))
    return table.select(excess_loss(rows)).to_series().to_numpy()


def _of_scores(is_positive: Array, rank: Array, weight: Array, loss: Array) -> Array:
    """The loss less that of a positive and of a negative with this score, mixed by the chance of a positive.

    The chance is fitted to the rows and rises with the score, so only the scores' order matters, as it does to the
    metric.
    """
    from scipy.optimize import isotonic_regression

    if is_positive.all() or not is_positive.any():
        return np.zeros(len(loss))
    place = rank.astype(np.intp) - 1
    totals = np.bincount(place, weight)
    chance = isotonic_regression(np.bincount(place, weight * is_positive) / totals, weights=totals).x[place]

    def loss_of(is_in_class: Array) -> Array:
        """For each row, the mean loss of this class at its score, interpolated where the class has no such score."""
        places, group = np.unique(place[is_in_class], return_inverse=True)
        return np.interp(place, places, _means(loss[is_in_class], group, weight[is_in_class]))

    return loss - chance * loss_of(is_positive) - (1 - chance) * loss_of(~is_positive)


def _of_numbers(residual: Array, prediction: pl.Series, weight: Array, quantile: float | None) -> Array:
    """The absolute error less the usual one at such a prediction, which is what remains once any bias is removed."""
    # Squares of these neither overflow nor vanish.
    scale = np.abs(residual).max() or 1.0
    residual = residual / scale
    below = prediction.rank("min").to_numpy() - 1
    # The bias needs many rows to show, and the usual error needs rows whose predictions are close.
    wide = _bins(below, max(math.isqrt(len(below)), _NEIGHBOURS))
    unbiased = np.abs(residual - _bias(residual, wide, weight, quantile)[wide])
    narrow = _bins(below, _NEIGHBOURS)
    excess: Array = scale * (np.abs(residual) - _means(unbiased, narrow, weight)[narrow])
    return excess


def _bias(residual: Array, bins: Array, weight: Array, quantile: float | None) -> Array:
    """In each bin, how far the predictions clearly are from the truth's mean, its median and any `quantile` alike."""
    mean = _means(residual, bins, weight)
    deviation = np.sqrt(_means((residual - mean[bins]) ** 2, bins, weight))
    levels = {0.5, quantile or 0.5}
    quantiles = (pl.col("residual").quantile(level, "linear").alias(str(level)) for level in levels)
    by_bin = pl.DataFrame({"bin": bins, "residual": residual}).group_by("bin").agg(quantiles).sort("bin")
    centres = np.c_[mean, by_bin.drop("bin").to_numpy()]
    noise = _BIAS_ERRORS * deviation / np.sqrt(np.bincount(bins))
    bias: Array = (centres.min(axis=1) - noise).clip(min=0) + (centres.max(axis=1) + noise).clip(max=0)
    return bias


def _bins(below: Array, size: int) -> Array:
    """Bins of about `size` rows, numbered from 0, for rows with so many lower predictions. Ties share a bin."""
    return np.unique(below // size, return_inverse=True)[1]


def _means(values: Array, groups: Array, weight: Array) -> Array:
    """The weighted mean of each group. The groups are numbered from 0."""
    return np.bincount(groups, weight * values) / np.bincount(groups, weight)
