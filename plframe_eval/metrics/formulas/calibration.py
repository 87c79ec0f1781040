"""Whether probabilities can be taken at face value: in total, and in how far they spread.

Each of these metrics has an ideal value, and neither end is better. A function returns a recipe, a reader of the
columns with a formula of their `Rows`, which `declare` turns into the expression that users get.
"""

from __future__ import annotations

from typing import Unpack

import polars as pl

from plframe_eval.inputs.checked_rows import Rows, ratio
from plframe_eval.inputs.class_scores import Prediction
from plframe_eval.inputs.classes import rounded_sum
from plframe_eval.inputs.columns import Column
from plframe_eval.inputs.reducer import indicator
from plframe_eval.metrics.bins import log_odds
from plframe_eval.metrics.declaration import declare
from plframe_eval.metrics.formulas.probability import binary_reader, log_probability, probability_reader
from plframe_eval.metrics.logistic_lines import FromLogisticLine
from plframe_eval.metrics.parameters import ScoreOptions
from plframe_eval.metrics.recipes import FromSums, Recipe


@declare(takes="probability", higher_is_better=None, bounds=(0, None), best=1)
def calibration_ratio(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The positives that the probabilities expect, over those observed (E/O). Above 1, the probabilities run high.

    It is null without positives, where `calibration_test` still has an answer.

    Parameters
    ----------
    y_score
        The probability of the positive class, or the probabilities of two classes.

    Returns
    -------
    pl.Expr
        One Float64 for each group, of at least 0. The best is 1.

    See Also
    --------
    calibration_test : Whether the gap could be chance.
    calibration_intercept : The same gap in log-odds.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0, 0], "p": [0.75, 0.5, 0.25]}).select(pe.calibration_ratio("y", "p")).item()
    1.5
    """
    reader = binary_reader(y_true, y_score, options)
    return FromSums(
        reader, lambda rows: ratio(rows.sum(rows.prediction), rows.count(rows.truth)), is_over_positives=True
    )


@declare(takes="probability", higher_is_better=None, bounds=(None, None), best=1)
def calibration_slope(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """The slope b of the logistic regression logit P(positive) = a + b logit(p), where p is the probability.

    Below 1 the probabilities are too extreme, as an overfitted model's are. Above 1 they are too timid.

    It is null where no finite slope fits best: if one class occurs, if all probabilities are equal, or if the
    probabilities separate the classes completely. Probabilities of 0 and 1 are clipped as in `log_loss`, to log-odds of
    ±36.04. So a row that is sure and right barely counts, and one that is sure and wrong pulls the slope far down.

    The expression holds a group in memory. `evaluate` does not, and reads the rows about five times.

    Parameters
    ----------
    y_score
        The probability of the positive class, or the probabilities of two classes.

    Returns
    -------
    pl.Expr
        One Float64 for each group. The best is 1.

    See Also
    --------
    calibration_intercept : Whether the probabilities are too high or too low on the whole.
    Calibrated : Corrects them.

    Examples
    --------
    >>> scored = pl.DataFrame({"y": [1, 0, 0, 0, 1, 1, 1, 0], "p": [0.1] * 4 + [0.9] * 4})
    >>> round(scored.select(pe.calibration_slope("y", "p")).item(), 6)
    0.5
    """
    return FromLogisticLine(binary_reader(y_true, y_score, options), has_slope=True)


@declare(takes="probability", higher_is_better=None, bounds=(None, None), best=0)
def calibration_intercept(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """Calibration in the large: the a of logit P(positive) = a + logit(p), whose slope is held at 1.

    Adding it to each row's log-odds makes the expected positives equal the observed. Above 0, the probabilities run
    low. It differs from the intercept of the regression in `calibration_slope`, which describes only rows with p = 0.5.

    It is null if one class occurs. Probabilities of 0 and 1 are clipped as in `log_loss`. The expression holds a group
    in memory, and `evaluate` does not.

    Parameters
    ----------
    y_score
        The probability of the positive class, or the probabilities of two classes.

    Returns
    -------
    pl.Expr
        One Float64 for each group. The best is 0.

    See Also
    --------
    calibration_ratio : The same gap as a ratio of counts.
    calibration_slope : Whether the probabilities are too extreme.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.2, 0.2]}).select(pe.calibration_intercept("y", "p")).item()
    1.38629...
    """
    return FromLogisticLine(binary_reader(y_true, y_score, options), has_slope=False)


@declare(takes="probability", higher_is_better=None, bounds=(None, None), best=0)
def excess_log_loss(y_true: Column, y_score: Prediction, **options: Unpack[ScoreOptions]) -> Recipe:
    """`log_loss` less the loss that the model expects of itself, which is the mean entropy of its probabilities.

    A calibrated model has about 0, however hard the rows are, so slices can be compared. Above 0 it is too sure of
    itself, and below 0 not sure enough. A probability of 0.5 adds 0 whatever happens, so see `calibration_ratio` too.

    Returns
    -------
    pl.Expr
        One Float64 for each group. The best is 0.

    See Also
    --------
    log_loss : Also rewards telling the classes apart.
    weak_slices : Searches for the rows that have such an excess.

    Examples
    --------
    >>> pl.DataFrame({"y": [1, 0], "p": [0.9, 0.9]}).select(pe.excess_log_loss("y", "p")).item()
    0.87888...
    """
    reader = probability_reader(y_true, y_score, options)
    return FromSums(reader, lambda rows: rows.mean(excess_loss(rows)), is_mean=True)


def excess_loss(rows: Rows) -> pl.Expr:
    """Each row's log loss less the entropy of its probabilities."""
    if rows.scores is None:
        return (rows.prediction - indicator(rows.truth)) * log_odds(rows.prediction)
    score = pl.element().cast(pl.Float64)
    total = rounded_sum(rows.scores)
    entropy = total.log() - rows.scores.lists.list.agg(pl.when(score > 0).then(score * score.log()).sum()) / total
    return -log_probability(rows) - entropy
