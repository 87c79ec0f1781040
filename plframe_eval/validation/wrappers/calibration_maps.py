"""Maps from a model's scores to probabilities, and how each is learnt.

Scores and truths have a row for each class, or just one for the positive class of two. A map's parameters are plain
numbers, since fitted models keep them in their pickles.
"""

from typing import Literal, TypeAlias

import numpy as np

from plframe_eval.models.data.task import Floats
from plframe_eval.splits.codes import Ints

Method: TypeAlias = Literal["sigmoid", "isotonic", "temperature"]
# For "sigmoid", a slope and an intercept per row of scores. For "isotonic", each row's knots and then their values.
# For "temperature", one entry that holds it.
Parameters: TypeAlias = tuple[tuple[float, ...], ...]
# The least rise in log-odds for one standard deviation of the scores. It is too small to matter to a probability, and
# keeps the order of scores in which the rows show no merit.
_LEAST_SLOPE = 1e-3
# How seldom random folds may be taken for folds with rates of their own, or useless scores for reversed ones.
_CHANCE = 1e-4


def learnt(method: Method, scores: Floats, truth: Floats, weights: Floats) -> Parameters:
    if method == "temperature":
        return ((_temperature(scores, truth, weights),),)
    learn = _sigmoid if method == "sigmoid" else _isotonic
    return tuple(tuple(learn(one, is_class, weights).tolist()) for one, is_class in zip(scores, truth, strict=True))


def applied(method: Method, parameters: Parameters, scores: Floats) -> Floats:
    """The probabilities, in the shape of `scores`."""
    from scipy.special import expit, softmax

    if method == "temperature":
        return np.asarray(softmax(_both_sides(scores) / parameters[0][0], axis=0)[-len(scores) :])
    pairs = zip(scores, parameters, strict=True)
    if method == "sigmoid":
        shares = np.array([expit(slope * one + intercept) for one, (slope, intercept) in pairs])
    else:
        shares = np.array([np.interp(one, *np.reshape(knots, (2, -1))) for one, knots in pairs])
    if len(shares) == 1:
        return shares
    # Each class was mapped against the rest, so they need not sum to 1, and may all be 0.
    shares[:, shares.sum(axis=0) == 0] = 1
    return np.asarray(shares / shares.sum(axis=0))


def aligned(scores: Floats, truth: Floats, weights: Floats, fits: Ints) -> Floats:
    """The scores, less the part of each fit's mean that falls as the rate of its own test rows rises.

    A fit that lacks the fold with the most positives scores lowest, and it is the one that scores that fold. The refit
    has no such offset. Between random folds it is too small to matter; between sites it can turn the map around.
    `fits` numbers the fit that scored each row.
    """
    _, first, fit = np.unique(fits, return_index=True, return_inverse=True)
    totals, centred = np.bincount(fit, weights), scores - np.average(scores, weights=weights)
    excess = (np.bincount(fit, weights * truth) / totals - np.average(truth, weights=weights))[fit]
    between, overall = (weights * centred) @ excess, (weights * centred) @ truth
    if len(first) == 1 or between >= 0 or (overall >= 0 and not _rates_differ(truth, fit)):
        return scores
    if (scores == scores[first][fit]).all():
        return np.full_like(scores, np.average(scores, weights=weights))
    return np.asarray(scores - excess * between / (weights @ excess**2))


def falls_clearly(scores: Floats, truth: Floats) -> bool:
    """Whether the scores' correlation with the truth is further below 0 than chance would take it."""
    from scipy.special import ndtri

    covariance = np.mean((scores - scores.mean()) * (truth - truth.mean()))
    return bool(np.ptp(scores) > 0 and covariance * np.sqrt(len(truth)) < ndtri(_CHANCE) * scores.std() * truth.std())


def _rates_differ(truth: Floats, fit: Ints) -> bool:
    """Whether the fits' test rows differ in their share of positives by more than chance, by Pearson's test."""
    from scipy.special import chdtrc

    sizes, rate = np.bincount(fit), truth.mean()
    deviation = np.sum((np.bincount(fit, truth) - sizes * rate) ** 2 / sizes)
    return bool(0 < rate < 1 and chdtrc(len(sizes) - 1, deviation / (rate * (1 - rate))) < _CHANCE)


def _sigmoid(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """Platt's fit (1999). Its targets stop short of 0 and 1, so that separable classes still give a finite slope."""
    from scipy.optimize import minimize
    from scipy.special import expit

    # How far they stop short depends on the numbers of rows. The lightest counts as one, whatever the weights' scale.
    weights = weights / weights.min()
    positive, negative = weights @ truth, weights @ (1 - truth)
    target, shares = np.where(truth > 0, (positive + 1) / (positive + 2), 1 / (negative + 2)), weights / weights.sum()
    centre = shares @ scores
    spread = np.sqrt(shares @ (scores - centre) ** 2) if np.ptp(scores) > 0 else np.inf
    design = np.array([(scores - centre) / spread, np.ones(len(scores))])

    def loss(point: Floats) -> tuple[float, Floats]:
        logits = point @ design
        return shares @ (np.logaddexp(0, logits) - target * logits), design @ (shares * (expit(logits) - target))

    start = np.array([_LEAST_SLOPE, np.log((positive + 1) / (negative + 1))])
    bounds = [(_LEAST_SLOPE, np.inf), (-np.inf, np.inf)]
    slope, level = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-15, "gtol": 1e-11}
    ).x
    return np.array([slope / spread, level - slope / spread * centre])


def _isotonic(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """The rising curve of least squared error, as the two ends of each of its steps."""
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

    scores, truth = _both_sides(scores), truth if len(truth) > 1 else np.concatenate([1 - truth, truth])

    def slope(log_inverse: float) -> float:
        # The loss is convex in the inverse temperature, so this rises through zero once at most.
        return float(((softmax(np.exp(log_inverse) * scores, axis=0) - truth) * scores).sum(axis=0) @ weights)

    return float(np.exp(10 if slope(-10) >= 0 else -10 if slope(10) <= 0 else -brentq(slope, -10, 10)))


def _both_sides(scores: Floats) -> Floats:
    """The positive class's log-odds as a score for each of the two classes."""
    return scores if len(scores) > 1 else np.concatenate([np.zeros_like(scores), scores])
