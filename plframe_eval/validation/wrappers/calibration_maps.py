"""Maps from a model's scores to probabilities, and how each is learnt.

Scores and truths have a row for each class, or just one for the positive class of two. A map's parameters are plain
numbers, since fitted models keep them in their pickles.
"""

from typing import Literal, TypeAlias

import numpy as np

from plframe_eval.models.data.task import Floats

Method: TypeAlias = Literal["sigmoid", "isotonic", "temperature"]
# For "sigmoid", a slope and an intercept per row of scores. For "isotonic", each row's knots and then their values.
# For "temperature", one entry that holds it.
Parameters: TypeAlias = tuple[tuple[float, ...], ...]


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


def _sigmoid(scores: Floats, truth: Floats, weights: Floats) -> Floats:
    """Platt's fit (1999). Its targets stop short of 0 and 1, so that separable classes still give a finite slope."""
    from scipy.optimize import minimize
    from scipy.special import expit

    positive, negative = weights @ truth, weights @ (1 - truth)
    target, shares = np.where(truth > 0, (positive + 1) / (positive + 2), 1 / (negative + 2)), weights / weights.sum()
    centre = shares @ scores
    spread = np.sqrt(shares @ (scores - centre) ** 2) if np.ptp(scores) > 0 else np.inf
    design = np.array([(scores - centre) / spread, np.ones(len(scores))])

    def loss(point: Floats) -> tuple[float, Floats]:
        logits = point @ design
        return shares @ (np.logaddexp(0, logits) - target * logits), design @ (shares * (expit(logits) - target))

    start = np.array([0, np.log((positive + 1) / (negative + 1))])
    slope, level = minimize(loss, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-15, "gtol": 1e-11}).x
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
