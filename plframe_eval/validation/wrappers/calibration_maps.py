"""Maps from a model's scores to probabilities, and how each is learnt.

Scores and truths have a row for each class, or just one for the positive class of two. A map's parameters are plain
numbers, since fitted models keep them in their pickles.
"""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from plframe_eval.errors import InputError
from plframe_eval.models.data.task import Floats, class_struct
from plframe_eval.models.predictor import fields_of
from plframe_eval.splits.codes import Ints

Method: TypeAlias = Literal["sigmoid", "isotonic", "temperature"]
# For "sigmoid", a slope and an intercept per row of scores. For "isotonic", each row's knots and then their values.
# For "temperature", one entry that holds it.
Parameters: TypeAlias = tuple[tuple[float, ...], ...]
# What a map takes: the prediction as it is, each probability's own log-odds, or the probabilities' logarithms less
# their mean. "log_odds" is "log" under the name that older pickles have for it.
Scale: TypeAlias = Literal["given", "logit", "log", "log_odds"]

# What keeps a logarithm finite, unless the fit has found a larger floor.
_LEAST = {"logit": 2.0**-53, "log": 1e-12, "log_odds": 2.0**-53}
# How far rounding may take a probability beyond 0 or 1.
_ROUNDING = 1e-6
# The least rise in log-odds for one standard deviation of the scores. It is too small to matter to a probability, and
# keeps the order of scores in which the rows show no merit.
_LEAST_SLOPE = 1e-3
# How seldom random folds may be taken for folds with rates of their own, or useless scores for reversed ones.
_CHANCE = 1e-4
# The logarithm of a temperature stays within this distance of 0. Beyond it, probabilities are all alike or all 0 and 1.
_MOST_LOG_TEMPERATURE = 10


class Calibration(NamedTuple):
    """A learnt map, with how it reads predictions. A probability counts as no nearer to 0 or 1 than `floor`."""

    method: Method
    parameters: Parameters
    scale: Scale
    floor: float

    def mapped(self, prediction: pl.Series) -> pl.Series:
        """The calibrated probabilities, of the same type as the prediction: a number, or a struct by class."""
        from scipy.special import expit, softmax

        scores = _on_scale(fields_of(prediction).to_numpy().T, self.scale, self.floor)
        pairs = zip(scores, self.parameters, strict=True)
        if self.method == "temperature":
            shares = softmax(_both_sides(scores) / self.parameters[0][0], axis=0)[-len(scores) :]
        elif self.method == "sigmoid":
            shares = np.array([expit(slope * of_class + intercept) for of_class, (slope, intercept) in pairs])
        else:
            shares = np.array([np.interp(of_class, *np.reshape(knots, (2, -1))) for of_class, knots in pairs])
        if len(shares) == 1:
            return pl.Series(shares[0], nan_to_null=True)
        if self.method != "temperature":
            # Each class was mapped against the rest, so they need not sum to 1, and may all be 0.
            shares[:, shares.sum(axis=0) == 0] = 1
            shares /= shares.sum(axis=0)
        return class_struct(tuple(prediction.struct.fields), shares)


def learn_calibration(
    method: Method,
    values: Floats,
    truth: Floats,
    weights: Floats,
    fits: Ints,
    may_be_probabilities: bool,
    notes: list[str],
) -> Calibration:
    """The map for these out-of-fold predictions. `fits` numbers the inner fit that made each; `notes` gets warnings."""
    from scipy.special import expit

    # An expression or a user's own model does not say whether it gives probabilities, but its values do.
    scale: Scale = "logit" if may_be_probabilities and _are_probabilities(values) else "given"
    if may_be_probabilities and method == "temperature":
        scale = "log"
    floor = _floor(values)
    unaligned = _on_scale(values, scale, floor)
    scores = np.array([_aligned(*of_class, weights, fits) for of_class in zip(unaligned, truth, strict=True)])
    if len(scores) == 1 and _falls_clearly(scores[0], truth[0]):
        notes.append(
            "the scores to calibrate are lower for the positive class, and a map never reverses them, so every row "
            "gets about the same probability. Negate the score, or check pos_label=."
        )
    if method == "temperature":
        return Calibration(method, ((_temperature(scores, truth, weights),),), scale, floor)
    if method == "isotonic" and scale == "logit":
        # It needed the log-odds only for the fits' offsets, and joins its steps on the scale of probabilities.
        scale = "given"
        scores = np.where(scores == unaligned, values, expit(scores))
    learn = _sigmoid if method == "sigmoid" else _isotonic
    parameters = [tuple(learn(*of_class, weights).tolist()) for of_class in zip(scores, truth, strict=True)]
    return Calibration(method, tuple(parameters), scale, floor)


def _floor(probabilities: Floats) -> float:
    """What stands for a probability of exactly 0, if there is one: half of the least other.

    From a model that counts, such as a forest, 0 means "less than one vote". Far out at the limit of floating point,
    such rows would decide the whole map.
    """
    distances = np.minimum(probabilities, 1 - probabilities)
    others = distances[distances > 0]
    return float(others.min() / 2) if 0 < others.size < distances.size else 0.0


def _are_probabilities(values: Floats) -> bool:
    """Whether all lie between 0 and 1, but for rounding. NaN passes."""
    return not (np.abs(values - 0.5) > 0.5 + _ROUNDING).any()


def _on_scale(values: Floats, scale: Scale, floor: float) -> Floats:
    """Predictions as the scores that a map of this scale takes."""
    if scale == "given":
        return values
    floor = max(floor, _LEAST[scale])
    if scale != "logit" and not _are_probabilities(values):
        raise InputError('a temperature needs probabilities, and some lie outside 0 to 1. Use method="sigmoid".')
    logs = np.log(np.maximum(values, floor))
    is_against_rest = scale == "logit" or len(values) == 1
    return np.asarray(logs - (np.log(np.maximum(1 - values, floor)) if is_against_rest else logs.mean(axis=0)))


def _aligned(scores: Floats, truth: Floats, weights: Floats, fits: Ints) -> Floats:
    """The scores, less the part of each fit's mean that falls as the rate of its own test rows rises.

    A fit that lacks the fold with the most positives scores lowest, and it is the one that scores that fold. The refit
    has no such offset. Between random folds it is too small to matter; between sites it can turn the map around.
    `fits` numbers the fit that scored each row.
    """
    _, first, fit = np.unique(fits, return_index=True, return_inverse=True)
    mean = np.average(scores, weights=weights)
    deviations = weights * (scores - mean)
    # For each row, how far the rate of positives among its fit's test rows is above the overall rate.
    excess = (np.bincount(fit, weights * truth) / np.bincount(fit, weights) - np.average(truth, weights=weights))[fit]
    between = deviations @ excess
    if len(first) == 1 or between >= 0 or (deviations @ truth >= 0 and not _rates_differ(truth, fit)):
        return scores
    # If each fit gives one score to all of its rows, there is nothing but the offsets.
    if (scores == scores[first][fit]).all():
        return np.full_like(scores, mean)
    return np.asarray(scores - excess * between / (weights @ excess**2))


def _falls_clearly(scores: Floats, truth: Floats) -> bool:
    """Whether the scores' correlation with the truth is further below 0 than chance would take it."""
    from scipy.special import ndtri

    covariance = np.mean((scores - scores.mean()) * (truth - truth.mean()))
    return bool(np.ptp(scores) > 0 and covariance * np.sqrt(len(truth)) < ndtri(_CHANCE) * scores.std() * truth.std())


def _rates_differ(truth: Floats, fit: Ints) -> bool:
    """Whether the fits' test rows differ in their share of positives by more than chance, by Pearson's test."""
    from scipy.special import chdtrc

    sizes = np.bincount(fit)
    rate = truth.mean()
    deviation = np.sum((np.bincount(fit, truth) - sizes * rate) ** 2 / sizes)
    return bool(0 < rate < 1 and chdtrc(len(sizes) - 1, deviation / (rate * (1 - rate))) < _CHANCE)


def _sigmoid(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """The slope and the intercept of Platt's fit (1999), which is a logistic regression on the scores.

    Its targets stop short of 0 and 1, so that separable classes still give a finite slope.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    # How far they stop short depends on the numbers of rows. The lightest counts as one, whatever the weights' scale.
    weights = weights / weights.min()
    positive = weights @ truth
    negative = weights @ (1 - truth)
    target = np.where(truth > 0, (positive + 1) / (positive + 2), 1 / (negative + 2))
    shares = weights / weights.sum()
    # It is solved on standardised scores. Constant ones get no slope.
    centre = shares @ scores
    std = np.sqrt(shares @ (scores - centre) ** 2) if np.ptp(scores) > 0 else np.inf
    design = np.array([(scores - centre) / std, np.ones(len(scores))])

    def loss(point: Floats) -> tuple[float, Floats]:
        """The mean log loss at a slope and an intercept, and its gradient."""
        logits = point @ design
        return shares @ (np.logaddexp(0, logits) - target * logits), design @ (shares * (expit(logits) - target))

    start = np.array([_LEAST_SLOPE, np.log((positive + 1) / (negative + 1))])
    bounds = [(_LEAST_SLOPE, np.inf), (-np.inf, np.inf)]
    slope, level = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-15, "gtol": 1e-11}
    ).x
    return np.array([slope / std, level - slope / std * centre])


def _isotonic(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """The rising curve of least squared error, as the two ends of each step: their scores, then their values."""
    from scipy.optimize import isotonic_regression

    knots, which = np.unique(scores, return_inverse=True)
    totals = np.bincount(which, weights)
    fit = isotonic_regression(np.bincount(which, weights * truth) / totals, weights=totals)
    ends = np.union1d(fit.blocks[:-1], fit.blocks[1:] - 1)
    return np.concatenate([knots[ends], fit.x[ends].clip(0, 1)])


def _temperature(scores: Floats, truth: Floats, weights: Floats) -> float:
    """The divisor of the scores whose softmax has the least log loss (Guo et al. 2017)."""
    from scipy.optimize import brentq
    from scipy.special import softmax

    scores = _both_sides(scores)
    truth = truth if len(truth) > 1 else np.concatenate([1 - truth, truth])

    def slope(log_inverse: float) -> float:
        # The loss is convex in the inverse temperature, so this rises through zero once at most.
        return float(((softmax(np.exp(log_inverse) * scores, axis=0) - truth) * scores).sum(axis=0) @ weights)

    limit = _MOST_LOG_TEMPERATURE
    log_inverse = -limit if slope(-limit) >= 0 else limit if slope(limit) <= 0 else brentq(slope, -limit, limit)
    return float(np.exp(-log_inverse))


def _both_sides(scores: Floats) -> Floats:
    """The positive class's log-odds as a score for each of the two classes."""
    return scores if len(scores) > 1 else np.concatenate([np.zeros_like(scores), scores])
